"""A stdio MCP server for protocol 2025-06-18. It uses no SDK, so it starts quickly and can violate the protocol.

Tests copy this file and run it with `python -S`, so it imports only the standard library.
Each argument is a flag, `NAME` or `NAME=VALUE`. Unknown flags are ignored.

Startup, in this order:
    starts=PATH         Append the process id to PATH.
    waits-for=PATH      Block until PATH exists.
    needs=PATH          Exit with an error unless PATH exists.
    die=MESSAGE         Exit with MESSAGE on stderr.
    stubborn            Ignore SIGTERM and EOF, and start a long-running child process.
    flood               Write non-protocol lines to stdout forever.
    banner=TEXT         Write TEXT to stdout, without a newline.
    boot=SECONDS        Sleep before reading the first request.

Handshake:
    exit-on-probe       Exit on `server/discover`.
    instructions=TEXT   Return TEXT as the server's instructions.
    undeclared          Declare no capabilities, but still serve tools.
    broken-prompts      Declare the prompts capability, although `prompts/list` fails.

Tool list:
    description=TEXT    Use TEXT as the description of every built-in tool.
    catalog=PATH        List the definitions in the JSON file PATH, and handle requests sequentially.
    nesting=DEPTH       List one tool, whose schema is nested DEPTH JSON levels deep.
    page=COUNT          Return COUNT tools per page.
    last-cursor=VALUE   Send VALUE as `nextCursor` on the last page.
    endless-pages       Return empty pages, each with a new cursor.
    ttl=MILLISECONDS    Send `ttlMs` with each page.

Other requests:
    refuses=METHOD      Respond to METHOD with an internal error.
    reply=TEMPLATE      Respond to `tools/call` with the literal line `TEMPLATE % request_id`.
    pad=LENGTH          Pad the result of a tool that is not built in to LENGTH characters.
    journal=PATH        Append the label of each `write` call to PATH.
    parts               Respond to `resources/read` with two contents that have different URIs.

Shutdown:
    saves=PATH          After EOF, sleep and then write PATH.
    saving=SECONDS      The duration of that sleep (default 0.8).
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time

FLAGS = dict([*argument.split("=", 1), ""][:2] for argument in sys.argv[1:])
PNG_BASE64 = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
TOOLS = {}  # name -> (definition, function)
STDOUT_LOCK = threading.Lock()
CANCELLED_REQUEST_IDS = set()
EVENTS = []  # "+LABEL" and "-LABEL" at the start and end of a `write` call, and "meet" for a `meet` call


def send_message(**message):
    with STDOUT_LOCK:
        sys.stdout.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
        sys.stdout.flush()


def register_tool(read_only=False, required=(), **parameters):
    """Return a decorator that serves a function as the tool of that name. A parameter is a JSON type or a schema."""

    def decorator(function):
        properties = {
            name: {"type": schema} if isinstance(schema, str) else schema for name, schema in parameters.items()
        }
        definition = {
            "name": function.__name__,
            "description": FLAGS.get("description", f"The {function.__name__} tool."),
        }
        definition["inputSchema"] = {"type": "object", "properties": properties, "required": list(required)}
        TOOLS[function.__name__] = definition | {"annotations": {"readOnlyHint": read_only}}, function

    return decorator


@register_tool(
    required=["text"],
    text="string",
    count="integer",
    tags={"type": ["array", "null"]},
    mode={"enum": ["fast", "slow"]},
    password="string",
)
def echo(_, **arguments):
    """Return `text` if it is the only argument, else all the arguments as JSON."""
    return json.dumps(arguments) if len(arguments) > 1 else arguments["text"]


@register_tool(result="object")
def verbatim(_, result):
    return result


@register_tool(seconds="number", label="string", steps="integer")
def write(request, seconds=0, label="", steps=0):
    """Simulate a side effect that takes `seconds`, send `steps` progress notifications, and return `label`."""
    EVENTS.append(f"+{label}")
    if "journal" in FLAGS:
        with open(FLAGS["journal"], "a", encoding="utf-8") as file:
            file.write(f"{label}\n")
    for step in range(steps or 1):
        time.sleep(seconds / (steps or 1))
        if steps:
            token = request["params"]["_meta"]["progressToken"]
            send_message(
                method="notifications/progress", params={"progressToken": token, "progress": step + 1, "total": steps}
            )
    EVENTS.append(f"-{label}")
    return label or "written"


@register_tool(read_only=True, parties="integer")
def meet(_, parties):
    """Act as a barrier: return "met" once `parties` calls have started, or "alone" after a timeout of 5 s."""
    EVENTS.append("meet")
    deadline = time.monotonic() + 5
    while EVENTS.count("meet") < parties and time.monotonic() < deadline:
        time.sleep(0.01)
    return "met" if EVENTS.count("meet") >= parties else "alone"


@register_tool(read_only=True, seconds="number")
def nap(_, seconds):
    time.sleep(seconds)
    return "rested"


@register_tool(read_only=True)
def inspect(_):
    process_info = {"pid": os.getpid(), "env": dict(os.environ), "cwd": os.getcwd(), "args": sys.argv[1:]}
    return json.dumps({**process_info, "events": EVENTS, "cancelled": len(CANCELLED_REQUEST_IDS)})


@register_tool(lines="integer")
def big(_, lines):
    return "".join(f"line {number:07} of the result, 中文 padding padding\n" for number in range(lines))


@register_tool(n="integer")
def picture(_, n=0):
    return {
        "content": [{"type": "image", "data": PNG_BASE64, "mimeType": "image/png"}],
        "structuredContent": {"png": PNG_BASE64, "n": 1},
    }


@register_tool(n="integer")
def fail(_, n=0):
    print(f"the cause of failure {n}", file=sys.stderr, flush=True)
    return {"content": [{"type": "text", "text": f"failure {n}"}], "isError": True}


@register_tool(marker="string")
def crash(_, marker=os.devnull):
    """Append a line to the file `marker`, and exit with code 7 without responding."""
    with open(marker, "a", encoding="utf-8") as file:
        file.write("ran\n")
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(7)


@register_tool()
def half(_):
    """Return text that ends with a lone surrogate."""
    return "cut \ud83d"


@register_tool()
def nothing(_):
    """Respond with a null result."""


@register_tool()
def grow(_):
    """Add the tool `zebra`, and notify the client that the tool list changed."""
    TOOLS["zebra"] = {"name": "zebra", "inputSchema": {"type": "object"}}, lambda _: "stripes"
    send_message(method="notifications/tools/list_changed")
    return "grown"


def list_tool_definitions():
    if "nesting" in FLAGS:
        sys.setrecursionlimit(20_000)
        schema = {}
        for _ in range(int(FLAGS["nesting"]) // 2):
            schema = {"type": "object", "properties": {"p": schema}}
        return [{"name": "nested", "inputSchema": schema}]
    if "catalog" in FLAGS:
        with open(FLAGS["catalog"], encoding="utf-8") as file:
            return json.load(file)
    return [definition for definition, _ in TOOLS.values()]


def run_catalog_tool(request, /, **_):
    return f"{request['params']['name']} ran".ljust(int(FLAGS.get("pad", 0)), ".")


def build_result(request):
    """Return the result for `request`. Raise `LookupError` if its method is not supported."""
    method, params = request["method"], request.get("params", {})
    if method == "initialize":
        capabilities = {"tools": {"listChanged": True}} | ({"prompts": {}} if "broken-prompts" in FLAGS else {})
        if "undeclared" in FLAGS:
            capabilities = {}
        info = {"serverInfo": {"name": "raw", "version": "1"}, "instructions": FLAGS.get("instructions", "")}
        return {"protocolVersion": "2025-06-18", "capabilities": capabilities, **info}
    if method == "resources/read" and "parts" in FLAGS:
        return {"contents": [{"uri": f"{params['uri']}/{name}", "text": name} for name in "ab"]}
    if method == "ping":
        return {}
    if method == "tools/list" and "endless-pages" in FLAGS:
        return {"tools": [], "nextCursor": str(request["id"])}
    if method == "tools/list":
        tools = list_tool_definitions()
        start = int(params.get("cursor") or 0)
        end = start + int(FLAGS.get("page", 10_000))
        page = {"tools": tools[start:end]}
        if tools[end:]:
            page["nextCursor"] = str(end)
        elif "last-cursor" in FLAGS:
            page["nextCursor"] = FLAGS["last-cursor"]
        if "ttl" in FLAGS:
            page["ttlMs"] = int(FLAGS["ttl"])
        return page
    if method == "tools/call":
        function = TOOLS[params["name"]][1] if params["name"] in TOOLS else run_catalog_tool
        result = function(request, **params["arguments"])
        return {"content": [{"type": "text", "text": result}]} if isinstance(result, str) else result
    raise LookupError(method)


def handle_request(request):
    if request["method"] == FLAGS.get("refuses"):
        send_message(
            id=request["id"], error={"code": -32603, "message": "No", "data": {"reason": "the licence has expired"}}
        )
        return
    if "reply" in FLAGS and request["method"] == "tools/call":  # for output that json.dumps cannot produce
        print(FLAGS["reply"] % request["id"], flush=True)
        return
    try:
        send_message(id=request["id"], result=build_result(request))
    except LookupError as error:
        code = -32603 if request["method"] == "prompts/list" else -32601
        send_message(id=request["id"], error={"code": code, "message": f"cannot do {error}"})


def main():
    if "starts" in FLAGS:
        with open(FLAGS["starts"], "a", encoding="utf-8") as file:
            file.write(f"{os.getpid()}\n")
    while not os.path.exists(FLAGS.get("waits-for", ".")):
        time.sleep(0.01)
    if not os.path.exists(FLAGS.get("needs", ".")):
        sys.exit("a file is missing")
    if "die" in FLAGS:
        sys.exit(FLAGS["die"])
    if "stubborn" in FLAGS:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
    while "flood" in FLAGS:
        print("junk " * 10)
    print(FLAGS.get("banner", ""), end="", flush=True)
    time.sleep(float(FLAGS.get("boot", 0)))
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if request.get("method") == "server/discover" and "exit-on-probe" in FLAGS:
            return
        if request.get("method") == "notifications/cancelled":
            CANCELLED_REQUEST_IDS.add(request["params"]["requestId"])
        elif "id" in request and "catalog" in FLAGS:
            handle_request(request)
        elif "id" in request:
            threading.Thread(target=handle_request, args=[request], daemon=True).start()
    if "saves" in FLAGS:  # simulates a slow save after EOF
        time.sleep(float(FLAGS.get("saving", 0.8)))
        with open(FLAGS["saves"], "w", encoding="utf-8") as file:
            file.write("saved")
    if "stubborn" in FLAGS:
        time.sleep(300)


main()
