"""A request from a gateway client, and the input requests (elicitation, sampling) that arise while handling it.

A handshake client receives each input request as a request from the server. A stateless client receives it as an
`InputRequiredResult`, and then repeats the original request with the response attached.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, get_args

from mcp import MCPError, types
from mcp.server.mcpserver import Context
from mcp.shared.message import ServerMessageMetadata

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.errors import ChatError
from mcp_chat.serve.clients import ClientRegistry, GatewayClient
from mcp_chat.servers.callbacks import to_wire_dict
from mcp_chat.servers.metadata import is_stateless

INPUT_TIMEOUT_SECONDS = 30 * 60
_LOG_LEVELS = get_args(types.LoggingLevel)  # in ascending order of severity


@contextmanager
def convert_to_protocol_errors() -> Iterator[None]:
    """Re-raise a `ChatError` as an `MCPError`, since the SDK hides the message of any other exception."""
    try:
        yield
    except ChatError as error:
        raise MCPError(types.INVALID_PARAMS, error.format_for_caller("shell")) from None


class _InputRequest(NamedTuple):
    request: Any
    response: asyncio.Future[JsonObject | None]


class ClientRequest:
    def __init__(self, context: Context, client: GatewayClient) -> None:
        self.context = context  # replaced each time a stateless client repeats the request
        self.client = client
        self.is_stateless = is_stateless(context.request_context.protocol_version)
        self.input_requests = asyncio.Queue[_InputRequest | None]()  # None signals that the handler has finished
        self._notification_tasks: set[asyncio.Task[None]] = set()
        self._progress_count = 0
        self._response_futures: list[asyncio.Future[JsonObject | None]] = []

    async def request_input(self, method: str, params: JsonObject) -> JsonObject | None:
        """Send an elicitation or sampling request to the client, and return its result.

        Return None if the client lacks the capability, responds with an error, or does not respond.
        """
        request: Any
        result_type: Any
        if method == "elicitation/create":
            if params["mode"] == "url" and not self.is_stateless:
                params = {**params, "elicitationId": secrets.token_hex(8)}
            request = types.ElicitRequest.model_validate({"params": params})
            result_type = types.ElicitResult
        else:
            request = types.CreateMessageRequest.model_validate({"params": {**params, "_meta": None}})
            result_type = types.CreateMessageResultWithTools
        if not self._has_client_capability(method, params):
            return None
        if self.is_stateless:
            input_request = _InputRequest(request, asyncio.get_running_loop().create_future())
            self._response_futures.append(input_request.response)
            self.input_requests.put_nowait(input_request)
            return await input_request.response
        inbound = self.context.request_context
        metadata = ServerMessageMetadata(related_request_id=inbound.request_id)
        with suppress(MCPError, ValueError):
            result = await inbound.session.send_request(request, result_type, INPUT_TIMEOUT_SECONDS, metadata)
            return to_wire_dict(result)
        return None

    def cancel_input_requests(self) -> None:
        """Resolve all pending input requests with None, so that no server waits for a response that cannot arrive."""
        for future in self._response_futures:
            if not future.done():
                future.set_result(None)

    def _has_client_capability(self, method: str, params: JsonObject) -> bool:
        capabilities = self.context.request_context.session.client_capabilities
        declared = to_wire_dict(capabilities) if capabilities else {}
        if method == "elicitation/create":
            if declared.get("elicitation") == {}:  # the client predates elicitation modes
                return bool(params["mode"] == "form")
            return params["mode"] in declared.get("elicitation", {})
        if "tools" in params:
            return "tools" in declared.get("sampling", {})
        return "sampling" in declared

    def send_log_message(self, level: types.LoggingLevel, logger: str, data: Any) -> None:
        """Send a log notification if `level` is at least the level that the client requested."""
        inbound = self.context.request_context
        min_level: object = self.client.log_level
        if self.is_stateless:
            min_level = (inbound.params or {}).get("_meta", {}).get(types.LOG_LEVEL_META_KEY)
        if min_level in _LOG_LEVELS and _LOG_LEVELS.index(level) >= _LOG_LEVELS.index(min_level):
            params = types.LoggingMessageNotificationParams(level=level, logger=logger, data=data)
            notification = types.LoggingMessageNotification(params=params)
            self._send_in_background(inbound.session.send_notification(notification, inbound.request_id))

    def report_progress(self, fraction: float | None, message: str, progress: float | None) -> None:
        """Send `fraction` as a percentage, else the server's `progress` value, else a running count."""
        if fraction is None:
            value = self._progress_count if progress is None else progress
            self._send_in_background(self.context.report_progress(value, None, message or None))
        else:
            self._send_in_background(self.context.report_progress(fraction * 100, 100, message or None))
        self._progress_count += 1

    def _send_in_background(self, send_operation: Awaitable[None]) -> None:
        task = asyncio.ensure_future(send_operation)
        self._notification_tasks.add(task)
        task.add_done_callback(self._notification_tasks.discard)

    async def flush_notifications(self) -> None:
        await asyncio.gather(*self._notification_tasks, return_exceptions=True)


class _SuspendedRequest(NamedTuple):
    """A request that is waiting for a stateless client to repeat it with the response to `input_request`."""

    request: ClientRequest
    task: asyncio.Future[Any]
    input_request: _InputRequest
    expiry_timer: asyncio.TimerHandle


class ClientRequestRunner:
    def __init__(self, clients: ClientRegistry) -> None:
        self._clients = clients
        self._suspended: dict[str, _SuspendedRequest] = {}  # by request state

    async def run[T](
        self, context: Context, handler: Callable[[ClientRequest], Awaitable[T]]
    ) -> T | types.InputRequiredResult:
        """Run `handler` until it returns or needs input from a stateless client.

        `handler` is started only once. A repeated request resumes the same task.
        """
        task: asyncio.Future[T]
        if context.request_state:
            request, task = self._resume_request(context, context.request_state)
        else:
            request = ClientRequest(context, self._clients.get_client(context.request_context))
            task = asyncio.ensure_future(handler(request))
            # A pending input request outlives the handler, since it may belong to another call of the same client.
            task.add_done_callback(lambda _: request.input_requests.put_nowait(None))
        try:
            input_request = await request.input_requests.get()
            await request.flush_notifications()
        except asyncio.CancelledError:
            task.cancel()
            request.cancel_input_requests()
            raise
        if not input_request:
            return task.result()
        state = secrets.token_urlsafe()
        expiry_timer = asyncio.get_running_loop().call_later(INPUT_TIMEOUT_SECONDS, self._expire_request, state)
        self._suspended[state] = _SuspendedRequest(request, task, input_request, expiry_timer)
        return types.InputRequiredResult(input_requests={"question": input_request.request}, request_state=state)

    def _expire_request(self, state: str) -> None:
        suspended = self._suspended.pop(state)
        suspended.task.cancel()
        suspended.request.cancel_input_requests()

    def _resume_request(self, context: Context, state: str) -> tuple[ClientRequest, asyncio.Future[Any]]:
        """Pass the input response in `context` to the request that was suspended under `state`."""
        if state not in self._suspended:
            raise MCPError(types.INVALID_PARAMS, "That question has been answered already, or has expired")
        request, task, input_request, expiry_timer = self._suspended.pop(state)
        expiry_timer.cancel()
        request.context = context
        response = (context.input_responses or {}).get("question")
        is_elicitation = isinstance(input_request.request, types.ElicitRequest)
        has_expected_type = isinstance(response, types.ElicitResult) == is_elicitation
        if not input_request.response.done():
            input_request.response.set_result(to_wire_dict(response) if response and has_expected_type else None)
        return request, task
