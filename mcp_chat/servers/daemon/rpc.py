"""One end of the RPC connection between a client and the daemon. Either end can send and cancel requests."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import Any

from mcp_chat.base.json_codec import JsonObject, to_stored_json
from mcp_chat.base.process import MAX_MESSAGE_BYTES
from mcp_chat.errors import to_chat_error
from mcp_chat.servers.daemon import protocol
from mcp_chat.servers.errors import ConnectionLostError, RequestNotDeliveredError

MAX_LINE_BYTES = 3 * MAX_MESSAGE_BYTES
_MAX_WRITE_BUFFER_BYTES = 10_000_000  # above this, notifications to a suspended client are dropped

type RequestHandler = Callable[[protocol.Request], Awaitable[Any]]
type NotificationHandler = Callable[[protocol.Notification], None]


class RpcPeer:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._request_ids = count()
        self._pending_responses: dict[int, asyncio.Future[Any]] = {}
        self._handler_tasks: dict[int, asyncio.Task[None]] = {}
        self._is_closed = False

    async def send_request(self, request: protocol.Request) -> Any:
        if self._is_closed:
            raise RequestNotDeliveredError("The daemon has exited")
        request_id = next(self._request_ids)
        response = self._pending_responses[request_id] = asyncio.get_running_loop().create_future()
        # The keys "ask", "id", "params" and "result" must not change: `down` also reaches daemons of earlier versions.
        self._send_message({"ask": protocol.METHOD_NAMES[type(request)], "id": request_id, "params": request._asdict()})
        try:
            return await response
        except asyncio.CancelledError:
            self._send_message({"cancel": request_id})
            raise
        finally:
            del self._pending_responses[request_id]

    def send_notification(self, notification: protocol.Notification) -> None:
        if self._writer.transport.get_write_buffer_size() < _MAX_WRITE_BUFFER_BYTES:
            self._send_message({"notify": protocol.METHOD_NAMES[type(notification)], "params": notification._asdict()})

    def close(self) -> None:
        self._writer.close()

    def _send_message(self, message: JsonObject) -> None:
        if not self._writer.is_closing():
            self._writer.write(to_stored_json(message) + b"\n")

    async def run(self, request_handler: RequestHandler, notification_handler: NotificationHandler) -> None:
        """Dispatch messages until either end closes, then cancel the running handlers. Nothing is ever resent."""
        try:
            with suppress(ConnectionError, asyncio.IncompleteReadError):
                while True:
                    self._dispatch_message(
                        json.loads(await self._reader.readuntil(b"\n")), request_handler, notification_handler
                    )
        finally:
            self._is_closed = True
            self.close()
            for task in self._handler_tasks.values():
                task.cancel()
            for response in self._pending_responses.values():
                if not response.done():
                    response.set_exception(ConnectionLostError("The daemon has exited"))

    def _dispatch_message(
        self, message: JsonObject, request_handler: RequestHandler, notification_handler: NotificationHandler
    ) -> None:
        # "ask", "id", "params" and "result" are shared with earlier versions; see `send_request`.
        match message:
            case {"notify": method, "params": params}:
                notification_handler(protocol.NOTIFICATIONS[method](**params))
            case {"ask": method, "id": request_id, "params": params}:
                task = self._handler_tasks[request_id] = asyncio.create_task(
                    self._handle_request(request_id, request_handler, method, params)
                )
                task.add_done_callback(lambda _: self._handler_tasks.pop(request_id))
            case {"cancel": request_id} if request_id in self._handler_tasks:
                self._handler_tasks[request_id].cancel()
            case {"id": request_id} if (
                request_id in self._pending_responses and not self._pending_responses[request_id].done()
            ):
                if "error" in message:
                    self._pending_responses[request_id].set_exception(protocol.decode_error(message["error"]))
                else:
                    self._pending_responses[request_id].set_result(message["result"])

    async def _handle_request(
        self, request_id: int, request_handler: RequestHandler, method: str, params: JsonObject
    ) -> None:
        try:
            self._send_message({"id": request_id, "result": await request_handler(protocol.REQUESTS[method](**params))})
        except Exception as error:
            self._send_message({"id": request_id, "error": protocol.encode_error(to_chat_error(error))})
