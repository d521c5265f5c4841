"""Polling of tool calls that run as tasks, in the legacy and stateless protocols. The SDK has no task client."""

import asyncio
from contextlib import suppress
from typing import Any, NamedTuple

import httpx2
from mcp import ClientSession, MCPError, Method, types
from mcp.client import ClientRequestContext
from pydantic import BaseModel, TypeAdapter

from mcp_chat.base.json_codec import JsonObject, to_json
from mcp_chat.base.watchdog import IdleTimer
from mcp_chat.errors import ServerError
from mcp_chat.servers.callbacks import to_wire_dict
from mcp_chat.servers.context import ProgressCallback
from mcp_chat.servers.error_mapping import format_sdk_error
from mcp_chat.servers.tool import Tool

EXTENSION = "io.modelcontextprotocol/tasks"
_DEFAULT_POLL_INTERVAL_MS = 500
_MIN_POLL_INTERVAL_MS = 20
_RETRY_DELAYS_SECONDS = (0.2, 0.5, 1, 2, 4)


class TaskCallContext(NamedTuple):
    tool: Tool
    on_progress: ProgressCallback
    idle_timer: IdleTimer


class UntypedPayload(BaseModel, extra="allow"):
    pass


async def follow_task(session: ClientSession, state: JsonObject, call: TaskCallContext) -> JsonObject:
    """Poll the task described by `state` until it ends, and return the tool call's raw result."""
    poller = _TaskPoller(session, state, call)
    try:
        return await poller.wait_for_result()
    except MCPError as error:  # the call has run, so the error must not look retryable
        raise ServerError(
            f"The task's result could not be fetched: {format_sdk_error(error)}", "The call may have run."
        ) from None
    except asyncio.CancelledError:
        with suppress(Exception):
            await asyncio.wait_for(poller.send_request("tasks/cancel"), 0.3)
        raise


class _TaskPoller:
    def __init__(self, session: ClientSession, state: JsonObject, call: TaskCallContext) -> None:
        self._session = session
        self._state = state
        self._call = call
        self._id = state["taskId"]
        self._is_stateless = state.get("resultType") == "task"
        self._handled_request_keys: set[str] = set()

    async def wait_for_result(self) -> JsonObject:
        await self._poll_status()
        if not self._is_stateless:
            return await self._read_task("tasks/result")  # blocks, and delivers the task's input requests
        if self._state["status"] != "completed":
            error = self._state.get("error", {})
            reason = error.get("message") or self._state.get("statusMessage")
            details = to_json(error["data"]) if error.get("data") else ""
            raise ServerError(f"The task {self._state['status']}", reason, details)
        if "result" not in self._state:
            self._state = await self._read_task("tasks/get")
        return dict(self._state["result"])

    async def _poll_status(self) -> None:
        pending_statuses = ("working", "input_required") if self._is_stateless else ("working",)
        while self._state["status"] in pending_statuses:
            # Report every poll, because a gateway's client resets its timeout only on progress.
            self._call.on_progress(None, self._state.get("statusMessage", ""), None)
            await self._handle_input_requests()
            await self._wait_for_next_poll()
            self._state = await self._read_task("tasks/get")

    async def _read_task(self, method: str) -> JsonObject:
        """Send the idempotent request `method`. Retry after a server or network error, which the task outlives."""
        for delay in _RETRY_DELAYS_SECONDS:
            try:
                return await self.send_request(method)
            except MCPError as error:
                is_task_error = method == "tasks/result" and self._state["status"] in ("failed", "cancelled")
                is_transient = error.code == types.INTERNAL_ERROR or isinstance(error.__cause__, httpx2.TransportError)
                if is_task_error or not is_transient:
                    raise
            await asyncio.sleep(delay)
        return await self.send_request(method)

    async def _wait_for_next_poll(self) -> None:
        """Sleep for the poll interval with the idle timer paused, since the server just responded and chose it."""
        interval_ms = self._state.get("pollIntervalMs") or self._state.get("pollInterval") or _DEFAULT_POLL_INTERVAL_MS
        self._call.idle_timer.pause()
        try:
            await asyncio.sleep(max(interval_ms, _MIN_POLL_INTERVAL_MS) / 1000)
        finally:
            self._call.idle_timer.resume()

    async def _handle_input_requests(self) -> None:
        responses = {}
        for key, raw_request in self._state.get("inputRequests", {}).items():
            if key not in self._handled_request_keys:
                self._handled_request_keys.add(key)
                responses[key] = await self._dispatch_input_request(key, raw_request)
        if responses:
            await self.send_request("tasks/update", inputResponses=responses)

    async def _dispatch_input_request(self, key: str, raw_request: JsonObject) -> JsonObject:
        request: types.InputRequest = TypeAdapter(types.InputRequest).validate_python(raw_request)
        context = ClientRequestContext(session=self._session, request_id=key, meta=None)
        response = await self._session.dispatch_input_request(context, request)
        if isinstance(response, types.ErrorData):
            raise ServerError(f"The task's request was refused: {response.message}")
        return to_wire_dict(response)

    async def send_request(self, method: str, **params: Any) -> JsonObject:
        method_definition = Method(
            method, UntypedPayload, UntypedPayload, name_param="taskId" if self._is_stateless else None
        )
        response = await self._session.request(
            method_definition, UntypedPayload.model_validate({"taskId": self._id, **params})
        )
        return response.model_dump()
