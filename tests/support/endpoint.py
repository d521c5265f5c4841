"""A scripted model endpoint on loopback. It rejects what real providers reject (see `request_validation`)."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from support.request_validation import RequestRejectedError, validate_request

OPAQUE_ERROR = "error 4012"  # an error message that names no cause
BYTES_PER_TOKEN = 4

_ids = count()


def make_delta(finish=None, **fields):
    """Return a Chat Completions chunk with the delta `fields` and the finish reason `finish`."""
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def make_call_fragment(index=None, id=None, name=None, arguments=None, **extra):
    """Return a chunk with one fragment of a streamed tool call. A parameter that is None is omitted."""
    function = {key: value for key, value in {"name": name, "arguments": arguments}.items() if value is not None}
    call = {key: value for key, value in {"index": index, "id": id}.items() if value is not None}
    return make_delta(tool_calls=[{**call, "type": "function", "function": function, **extra}])


def make_call(name, /, **arguments):
    """Return a tool call for `ScriptedResponse.calls`."""
    return name, arguments


@dataclass
class ScriptedResponse:
    """A well-formed model response, rendered in the API format of the request."""

    text: str = ""
    calls: list = field(default_factory=list)
    reasoning: str = ""
    chunk: int = 16  # characters per delta
    pause: float = 0  # seconds after each text delta
    prompt_tokens: int = 0  # the reported usage; 0 estimates it from the request size


def make_tool_call_response(*calls, **options):
    return ScriptedResponse(calls=list(calls), **options)


@dataclass
class HttpResponse:
    """A literal HTTP response. A string `body` is sent as HTML, and any other value as JSON."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)


class ScriptedEndpoint(ThreadingHTTPServer):
    """Responds to each valid POST request with the next step of `script`, or else with `default_response`.

    A step is a string, a `ScriptedResponse`, an `HttpResponse`, a list of raw chunks, or a function that maps the
    request body to one of those. In a list, a number is a delay in seconds and "drop" closes the connection.

    `profile` selects the provider's validation rules and stream format; None disables validation.
    `window` is the context window in tokens; 0 means unlimited.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, profile="generic", window=0):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.profile = profile
        self.window = window
        self.script = []
        self.default_response = "Done."
        # The JSON response to a GET request, by path.
        self.pages = {"/v1/models": {"data": [{"id": "scripted"}, {"id": "other-model"}]}}
        self.key = ""  # the API key that GET requests require, if any
        self.should_reject = lambda body: False  # a matching request is rejected with OPAQUE_ERROR
        self.hides_error_reason = False  # if true, OPAQUE_ERROR replaces the message of every rejection
        self.paths = []  # paths, requests and headers have one item per POST request
        self.requests = []
        self.headers = []
        self.refused = []  # the message of each rejection
        self.times = {}  # request index -> perf_counter() at its arrival and at the end of its response stream
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # tests disconnect clients deliberately

    def get_tool_results(self, request=-1):
        """Return the content of each tool message in the request with the index `request`."""
        return [message["content"] for message in self.requests[request]["messages"] if message["role"] == "tool"]

    def get_tool_names(self, request=-1):
        """Return the name of each tool definition in the request with the index `request`."""
        return [tool["function"]["name"] for tool in self.requests[request].get("tools", ())]


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    stream_end_time = 0

    def log_message(self, *_):
        pass

    def do_GET(self):
        endpoint = self.server
        endpoint.list_headers = self.headers
        if endpoint.key and self.headers["Authorization"] != f"Bearer {endpoint.key}":
            self._send_http_response(HttpResponse(401, {"error": {"message": "Incorrect API key"}}))
        elif self.path in endpoint.pages:
            self._send_http_response(HttpResponse(200, endpoint.pages[self.path]))
        else:
            self._send_http_response(HttpResponse(404, "Not found"))

    def do_POST(self):
        endpoint = self.server
        raw_body = self.rfile.read(int(self.headers["Content-Length"]))
        arrival_time = time.perf_counter()
        body = json.loads(raw_body)
        token_count = len(raw_body) // BYTES_PER_TOKEN
        request_index = len(endpoint.requests)
        endpoint.requests.append(body)
        endpoint.paths.append(self.path)
        endpoint.headers.append({name.lower(): value for name, value in self.headers.items()})
        try:
            if endpoint.should_reject(body):
                raise RequestRejectedError(OPAQUE_ERROR)
            if endpoint.profile:
                validate_request(self.path, body, endpoint.profile)
            if endpoint.window and token_count > endpoint.window:
                raise RequestRejectedError(f"This model's maximum context length is {endpoint.window} tokens.")
        except RequestRejectedError as error:
            endpoint.refused.append(str(error))
            reason = OPAQUE_ERROR if endpoint.hides_error_reason else str(error)
            return self._send_http_response(HttpResponse(error.status, {"error": {"message": reason}}))
        step = endpoint.script.pop(0) if endpoint.script else endpoint.default_response
        step = step(body) if callable(step) else step
        step = ScriptedResponse(step) if isinstance(step, str) else step
        if isinstance(step, ScriptedResponse) and not body["stream"]:
            step = HttpResponse(200, _render_chat_completion(step))
        elif isinstance(step, ScriptedResponse):
            render = _render_responses_events if self.path.endswith("/responses") else _render_chat_chunks
            step = render(step, endpoint.profile, step.prompt_tokens or token_count)
        if isinstance(step, HttpResponse):
            self._send_http_response(step)
        else:
            self._send_event_stream(step)
        endpoint.times[request_index] = arrival_time, self.stream_end_time
        return None

    def _send_http_response(self, response):
        is_text = isinstance(response.body, str)
        data = (response.body if is_text else json.dumps(response.body)).encode()
        headers = {"Content-Type": "text/html" if is_text else "application/json", **response.headers}
        self._send_headers(response.status, {**headers, "Content-Length": len(data)})
        self.wfile.write(data)

    def _send_headers(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_event_stream(self, chunks):
        self._send_headers(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        pending = bytearray()
        for chunk in [*chunks, "data: [DONE]\n\n"]:
            if isinstance(chunk, int | float) or chunk == "drop":
                self.wfile.write(pending)
                pending.clear()
                if chunk == "drop" or self.server.closing.wait(chunk):
                    self.close_connection = True
                    return
            else:
                data = (chunk if isinstance(chunk, str) else f"data: {json.dumps(chunk)}\n\n").encode()
                pending += b"%x\r\n%s\r\n" % (len(data), data)
        self.stream_end_time = time.perf_counter()
        self.wfile.write(pending + b"0\r\n\r\n")


def _split_text(text, chunk_size):
    for offset in range(0, len(text), chunk_size):
        yield text[offset : offset + chunk_size]


def _render_chat_completion(response):
    calls = [
        {"id": f"call_{next(_ids)}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for name, arguments in response.calls
    ]
    message = {"role": "assistant", "content": response.text or None, "tool_calls": calls}
    return {"object": "chat.completion", "choices": [{"message": message, "finish_reason": "stop"}]}


def _render_chat_chunks(response, profile, prompt_tokens):
    reasoning_field = "reasoning" if profile in ("ollama", "vllm", "openrouter", "groq") else "reasoning_content"
    chunks = [{"choices": []}] if profile == "azure" else []
    if profile not in ("azure", "gemini", "anthropic", "mistral"):
        chunks += [
            make_delta(**{reasoning_field: fragment}) for fragment in _split_text(response.reasoning, response.chunk)
        ]
    if profile == "openrouter":
        chunks.append(make_delta(reasoning_details=[{"type": "reasoning.encrypted", "data": "sealed", "index": 0}]))
    for fragment in _split_text(response.text, response.chunk):
        chunks.append(make_delta(content=fragment))
        if response.pause:
            chunks.append(response.pause)
    for index, (name, arguments) in enumerate(response.calls):
        arguments_json = json.dumps(arguments)
        call_id = f"{next(_ids):09}" if profile == "mistral" else f"call_00_{next(_ids)}"
        if profile == "gemini":
            chunks.append(
                make_call_fragment(
                    None, call_id, name, arguments_json, extra_content={"google": {"thought_signature": "signed"}}
                )
            )
        else:
            chunks += [
                make_call_fragment(index, call_id, name, arguments_json[:1]),
                make_call_fragment(index, arguments=arguments_json[1:]),
            ]
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 10, "prompt_cache_hit_tokens": prompt_tokens // 2}
    usage["total_tokens"] = prompt_tokens + 10
    chunks += [
        make_delta("tool_calls" if response.calls and profile != "gemini" else "stop"),
        {"choices": [], "usage": usage},
    ]
    envelope = {"id": f"reply-{next(_ids)}", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
    return [envelope | chunk if isinstance(chunk, dict) else chunk for chunk in chunks]


def _render_responses_events(response, profile, prompt_tokens):
    events = [
        {"type": "response.reasoning_summary_text.delta", "delta": fragment}
        for fragment in _split_text(response.reasoning, response.chunk)
    ]
    events += [
        {"type": "response.output_text.delta", "delta": fragment}
        for fragment in _split_text(response.text, response.chunk)
    ]
    items = [{"type": "reasoning", "id": f"rs_{next(_ids)}", "summary": [], "encrypted_content": "sealed"}]
    if response.text:
        content = [{"type": "output_text", "text": response.text, "annotations": []}]
        items.append({"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant", "content": content})
    for name, arguments in response.calls:
        ids = {"id": f"fc_{next(_ids)}", "call_id": f"call_{next(_ids)}"}
        items.append({"type": "function_call", **ids, "name": name, "arguments": json.dumps(arguments)})
    events += [{"type": "response.output_item.done", "item": item} for item in items]
    usage = {"input_tokens": prompt_tokens, "output_tokens": 10}
    return [*events, {"type": "response.completed", "response": {"usage": usage}}]
