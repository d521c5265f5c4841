"""Runs an MCP server over stdio, Streamable HTTP or SSE, with access control and a log of tool calls."""

import asyncio
import secrets
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from mcp.server import CallNext, HandlerResult, ServerRequestContext
from mcp.server.mcpserver import MCPServer
from mcp.server.transport_security import TransportSecuritySettings
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from mcp_chat.base.control_characters import strip_control_characters
from mcp_chat.base.formatting import format_duration
from mcp_chat.base.json_codec import to_json, truncate_json
from mcp_chat.base.masking import mask_json
from mcp_chat.base.text import truncate_to_line
from mcp_chat.base.urls import is_loopback
from mcp_chat.errors import UsageError
from mcp_chat.serve.listen_options import ListenOptions

MAX_REQUEST_BYTES = 64_000_000


def _write_log_line(line: str) -> None:
    print(strip_control_characters(line), file=sys.stderr, flush=True)


async def _log_tool_call(ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
    """Log the name, masked arguments, outcome and duration of each tool call."""
    if ctx.method != "tools/call":
        return await call_next(ctx)
    start_time = time.monotonic()
    outcome = "failed"
    try:
        result = await call_next(ctx)
        if isinstance(result, dict) and not result.get("isError"):
            outcome = "ok"
        return result
    finally:
        params = ctx.params or {}
        # Truncate first: masking 10 MB would block every other client.
        arguments = mask_json(truncate_json(params.get("arguments") or {}))
        call_summary = truncate_to_line(f"{params.get('name')} {to_json(arguments)}", 300)
        _write_log_line(f"{call_summary} {outcome} in {format_duration(time.monotonic() - start_time)}")


def _require_bearer_token(token: str, app: ASGIApp) -> ASGIApp:
    """Wrap `app` so that a request without the bearer `token` gets a 401 response."""
    unauthorized_response = PlainTextResponse("A bearer token is needed", 401, {"WWW-Authenticate": "Bearer"})

    async def authenticate_request(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, received_token = dict(scope.get("headers", ())).get(b"authorization", b"").partition(b" ")
        has_valid_token = scheme.lower() == b"bearer" and secrets.compare_digest(received_token, token.encode())
        if has_valid_token or scope["type"] == "lifespan":
            await app(scope, receive, send)
        else:
            await unauthorized_response(scope, receive, send)

    return authenticate_request


class _WebServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # install no handlers: the CLI handles signals by canceling the task


async def run_server(server: MCPServer, options: ListenOptions) -> None:
    server.middleware.append(_log_tool_call)
    if options.transport == "stdio":
        # The SDK reads stdin on a thread. Without the shield, that thread would block the exit after a signal.
        await asyncio.shield(server.run_stdio_async())
        return
    app = _build_web_app(server, options)
    server_socket = _create_server_socket(options)
    path = "sse" if options.transport == "sse" else "mcp"
    _write_log_line(f"Listening on http://{options.host_in_url}:{server_socket.getsockname()[1]}/{path}")
    await _WebServer(uvicorn.Config(app, log_level="critical")).serve([server_socket])


def _build_web_app(server: MCPServer, options: ListenOptions) -> ASGIApp:
    allowed_hosts = []
    for hostname in ("127.0.0.1", "localhost", "[::1]", options.host_in_url):
        allowed_hosts += [hostname, f"{hostname}:*"]
    security = TransportSecuritySettings(
        # On a non-loopback address the server can have many host names, and the bearer token protects it.
        validate_host=is_loopback(options.host),
        allowed_hosts=allowed_hosts,
        allowed_origins=[*options.origins, *(f"http://{host}" for host in allowed_hosts)],
    )
    build_app = server.sse_app if options.transport == "sse" else server.streamable_http_app
    app: ASGIApp = build_app(transport_security=security, max_request_body_size=MAX_REQUEST_BYTES)
    if options.token:
        app = _require_bearer_token(options.token, app)
    return CORSMiddleware(
        app, options.origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["Mcp-Session-Id"]
    )


def _create_server_socket(options: ListenOptions) -> socket.socket:
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        server_socket = socket.create_server((options.host, options.port), family=family)
    except OSError as error:
        message = f"Cannot listen on {options.host_in_url}:{options.port}: {error.strerror}"
        raise UsageError(message, "Choose another --port or --host.") from None
    server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return server_socket
