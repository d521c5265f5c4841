"""A stdio MCP server. Its argument is the size of a result in bytes, or the count of resources or notifications."""

import base64
import json
import os
import sys

SIZE = int(sys.argv[1])
ROW_SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}, "tags": {"items": {"type": "string"}}}}
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("table", "lines", "image", "progress", "logs")]
TOOLS[0]["outputSchema"] = {"type": "object", "properties": {"rows": {"type": "array", "items": ROW_SCHEMA}}}


def send_message(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def make_text_result(value):
    return {"content": [{"type": "text", "text": value}]}


def generate_lines():
    return "".join(f"line {number:07} of the result, 中文 padding padding\n" for number in range(SIZE // 50))


def call_tool(name, _meta, **_):
    if name == "table":  # as both text and structured content, like the SDKs
        rows = [{"id": n, "name": f"用户 {n} of a table", "score": n / 7, "tags": ["a"]} for n in range(SIZE // 180)]
        return make_text_result(json.dumps({"rows": rows}, ensure_ascii=False)) | {"structuredContent": {"rows": rows}}
    if name == "image":
        data = base64.b64encode(os.urandom(SIZE * 3 // 4)).decode()
        return {"content": [{"type": "image", "mimeType": "image/png", "data": data}]}
    for step in range(SIZE if name == "progress" else 0):
        send_message(
            method="notifications/progress", params={"progressToken": _meta["progressToken"], "progress": step}
        )
    for step in range(SIZE if name == "logs" else 0):
        send_message(method="notifications/message", params={"level": "info", "data": f"step {step} of the work"})
    return make_text_result(generate_lines())


HANDLERS = {
    "initialize": lambda **_: {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}, "resources": {}},
        "serverInfo": {"name": "bulk", "version": "1"},
    },
    "tools/list": lambda **_: {"tools": TOOLS},
    "tools/call": call_tool,
    "resources/list": lambda **_: {"resources": [{"uri": f"file:///{n}.txt", "name": f"{n}"} for n in range(SIZE)]},
}

for request in map(json.loads, sys.stdin):
    if handler := HANDLERS.get(request.get("method")):
        send_message(id=request["id"], result=handler(**request.get("params", {})))
    elif "id" in request:
        send_message(id=request["id"], error={"code": -32601, "message": "Unknown method"})
