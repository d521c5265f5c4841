"""The stdio, HTTP and SSE transports, each exposed as one traced stream for the SDK client."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Self
from urllib.parse import urljoin, urlsplit

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import PARSE_ERROR, ErrorData, JSONRPCError, jsonrpc_message_adapter

from mcp_chat.base.http import create_http_client
from mcp_chat.base.json_codec import JsonObject, to_json
from mcp_chat.base.process import MAX_MESSAGE_BYTES
from mcp_chat.base.text import encode_utf8
from mcp_chat.servers.connection_candidates import ConnectionCandidate
from mcp_chat.servers.context import ServerContext
from mcp_chat.servers.parsing import MAX_NESTING_DEPTH, LenientResponse, parse_message
from mcp_chat.servers.stdio import StdioPipes
from mcp_chat.trace import Direction
lazy from mcp_chat.servers.oauth import build_authorization

_ID_AT_START = re.compile(rb'"id": ?(\d{1,15}), ?(?:"jsonrpc": ?"2.0", ?)?"(?:result|error)"')
_ID_AT_END = re.compile(rb'"jsonrpc": ?"2.0", ?"id": ?(\d{1,15})\}\s*$')
type IncomingItem = SessionMessage | Exception

# Import anyio's backend now, on the import thread, so that it does not delay keyboard input later.
anyio.get_available_backends()


class Channel:
    """The read and write streams of a connection. Every message is traced, and `closed` is set at the end."""

    def __init__(self, context: ServerContext) -> None:
        self._context = context
        self._receive: Callable[[], Awaitable[IncomingItem]]
        self._send: Callable[[SessionMessage], Awaitable[None]]
        self.closed = asyncio.Event()
        self.http_status = 0  # of the latest request; SDK errors do not include it
        self.has_session = False  # the latest request carried a session ID
        self.redirect_target = ""  # a cross-origin URL from a redirect or an SSE endpoint event

    @asynccontextmanager
    async def open_stdio(self, pipes: StdioPipes) -> AsyncIterator[tuple[Self, Self]]:
        async def receive() -> IncomingItem:
            while (line := await pipes.read_line()) is not None:
                message = _parse_line(line)
                if message:
                    pipes.record_valid_message()
                    return message
                pipes.record_invalid_line(line)
            raise anyio.EndOfStream

        async def send(item: SessionMessage) -> None:
            pipes.process.write(encode_utf8(to_json(_dump_message(item)) + "\n"))

        self._receive = receive
        self._send = send
        yield self, self

    @asynccontextmanager
    async def open_http(self, candidate: ConnectionCandidate) -> AsyncIterator[tuple[Self, Self]]:
        is_sse = candidate.transport == "sse"

        def check_endpoint(address: str) -> None:
            self.redirect_target = _get_cross_origin_url(candidate.url, address)
            if self.redirect_target:
                raise httpx2.SSEError("Another origin")  # the SDK would also reject it, but then hang

        async def record_response(response: httpx2.Response) -> None:
            if response.request.method == ("GET" if is_sse else "POST"):
                self.http_status = response.status_code
                self.has_session = "mcp-session-id" in response.request.headers
                self.redirect_target = _get_cross_origin_url(candidate.url, response.headers.get("location", ""))
                if is_sse and isinstance(response, LenientResponse):
                    response.on_endpoint = check_endpoint
            elif is_sse and response.status_code in (400, 404, 410):
                self.closed.set()  # the SDK only logs a rejected message, so the request would hang

        client = create_http_client(
            self._context.environment,
            LenientResponse,
            headers=self._context.config.request_headers,
            auth=await build_authorization(self._context, candidate.url),
            event_hooks={"response": [record_response]},
        )
        async with AsyncExitStack() as stack:
            streams: Any
            if is_sse:
                factory: Any = lambda **_: client  # noqa: E731
                streams = sse_client(candidate.url, httpx_client_factory=factory, max_sse_event_size=MAX_MESSAGE_BYTES)
            else:
                await stack.enter_async_context(client)
                streams = streamable_http_client(
                    candidate.url,
                    http_client=client,
                    max_sse_event_size=MAX_MESSAGE_BYTES,
                    keep_open_on_network_error=True,
                )
            incoming, outgoing = await stack.enter_async_context(streams)
            self._receive = incoming.receive
            self._send = outgoing.send
            yield self, self

    def _trace_item(self, direction: Direction, item: IncomingItem) -> None:
        if isinstance(item, Exception):
            self._context.log(f"not an MCP message: {item}")
        else:
            self._context.services.trace(self._context.name, direction, _dump_message(item))

    async def send(self, item: SessionMessage, /) -> None:
        self._trace_item("sent", item)
        await self._send(item)

    async def receive(self) -> IncomingItem:
        try:
            item = await self._receive()
        except anyio.EndOfStream, anyio.ClosedResourceError:
            self.closed.set()
            raise anyio.EndOfStream from None
        self._trace_item("received", item)
        return item

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> IncomingItem:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    async def aclose(self) -> None:
        self.closed.set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _get_cross_origin_url(url: str, address: str) -> str:
    """Return `address` resolved against `url` if their origins differ, else an empty string."""
    target = urljoin(url, address)
    return "" if urlsplit(target)[:2] == urlsplit(url)[:2] else target


def _dump_message(item: SessionMessage) -> JsonObject:
    return item.message.model_dump(by_alias=True, exclude_unset=True)


def _parse_line(line: bytes) -> SessionMessage | None:
    """Parse `line` as a JSON-RPC message, or return `None` if it is not one.

    An unparsable response with a recognizable ID becomes an error response, so that its request does not have to wait
    for the timeout.
    """
    try:
        return SessionMessage(jsonrpc_message_adapter.validate_python(parse_message(line), by_name=False))
    except RecursionError:
        reason = f"is nested more than {MAX_NESTING_DEPTH} levels deep"
    except ValueError:
        reason = f"is malformed: {line[:200].decode(errors='replace')}"
    request_id = _ID_AT_START.search(line[:100]) or _ID_AT_END.search(line[-100:])
    if not request_id:
        return None
    error = ErrorData(code=PARSE_ERROR, message=f"its response {reason}")
    return SessionMessage(JSONRPCError(jsonrpc="2.0", id=int(request_id[1]), error=error))
