"""A session with a server through the SDK client. All results are returned in wire format."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from mcp import Client, MCPError, Method, types
from mcp.client import ClientSession, MCPMessage, SendNext
from mcp.client.extension import advertise
from mcp.shared.exceptions import UrlElicitationRequiredError

from mcp_chat import __version__
from mcp_chat.base.json_codec import JsonObject, to_json
from mcp_chat.base.watchdog import IdleTimer
from mcp_chat.errors import ChatError, unwrap_exception_group
from mcp_chat.events import Notice
from mcp_chat.schema.validation import find_validation_errors
from mcp_chat.servers import tasks
from mcp_chat.servers.callbacks import build_client_callbacks, open_url, to_wire_dict
from mcp_chat.servers.connection_candidates import ConnectionCandidate
from mcp_chat.servers.context import ProgressCallback, ServerContext
from mcp_chat.servers.error_mapping import format_sdk_error, map_sdk_error
from mcp_chat.servers.metadata import LIST_KINDS_BY_CAPABILITY, MAX_PAGES, ListKind, ServerMetadata, is_stateless
from mcp_chat.servers.result_normalization import normalize_result
from mcp_chat.servers.stdio import StdioPipes
from mcp_chat.servers.subscriptions import Subscriptions
from mcp_chat.servers.tool import Tool
from mcp_chat.servers.transports import Channel
lazy from mcp_chat.servers.skills import list_skills, read_skill

_UNDECLARED_TOOLS_TIMEOUT_SECONDS = 2
_SKILLS_EXTENSION = "io.modelcontextprotocol/skills"

# The middleware runs in the caller's task, and reads the current tool call from this variable.
_current_call = ContextVar[tasks.TaskCallContext]("current_call")
# While `send_probe` runs, this list collects the raw results, before normalization.
_raw_results = ContextVar[list[JsonObject] | None]("raw_results", default=None)


class _ProbeCompleteError(ValueError):
    """Stops the SDK from processing a result that `send_probe` has already captured."""


class DirectSession:
    metadata: ServerMetadata
    _client: Client
    _subscriptions: Subscriptions

    def __init__(self, context: ServerContext, candidate: ConnectionCandidate) -> None:
        self._context = context
        self._candidate = candidate
        self._channel = Channel(context)
        self._raw_tool_definitions: dict[str, JsonObject] = {}
        self.closed = self._channel.closed

    @asynccontextmanager
    async def open(self, pipes: StdioPipes | None) -> AsyncIterator[None]:
        self._client = Client(
            self._channel.open_stdio(pipes) if pipes else self._channel.open_http(self._candidate),
            mode=self._candidate.mode,
            client_info=types.Implementation(name="mcp-chat", version=__version__),
            middleware=[self._intercept_message],
            extensions=[advertise(tasks.EXTENSION), advertise(_SKILLS_EXTENSION)],
            validate_tool_results=False,  # validation would discard the result of a call that has already run
            **build_client_callbacks(self._context),
        )
        is_open = False
        try:
            with _suppress_sdk_logging():
                async with self._client:
                    self.metadata = self._read_metadata()
                    is_open = True
                    self._subscriptions = Subscriptions(self._client, self.metadata, self._context)
                    with closing(self._subscriptions):
                        await self._add_skills_to_metadata()
                        yield
        except Exception as error:
            raise self._map_error(error, is_connecting=not is_open) from error
        finally:
            self.closed.set()

    def _read_metadata(self) -> ServerMetadata:
        client = self._client
        return ServerMetadata(
            protocol_version=client.protocol_version,
            transport=self._candidate.transport,
            info=to_wire_dict(client.server_info) if client.server_info else {},
            capabilities=to_wire_dict(client.server_capabilities),
            instructions=client.instructions or "",
        )

    async def _add_skills_to_metadata(self) -> None:
        if _SKILLS_EXTENSION not in self.metadata.capabilities.get("extensions", {}):
            return
        try:
            self.metadata = replace(self.metadata, skills=await list_skills(self._client))
        except (MCPError, ValueError) as error:
            self._emit_warning(f"its skills could not be listed: {format_sdk_error(error)}")

    async def read_skill(self, uri: str, file: str) -> JsonObject:
        with self._map_errors():
            return await read_skill(self._client, uri, file)

    async def subscribe(self, uri: str) -> None:
        with self._map_errors():
            await self._subscriptions.subscribe(uri)

    async def unsubscribe(self, uri: str) -> None:
        with self._map_errors():
            await self._subscriptions.unsubscribe(uri)

    async def notify_roots_changed(self) -> None:
        """Notify a legacy server that the roots changed. A stateless server requests them each time."""
        if not is_stateless(self.metadata.protocol_version):
            with self._map_errors():
                await self._client.session.send_notification(types.RootsListChangedNotification())

    async def list_tools(self) -> list[Tool]:
        if "tools" in self.metadata.capabilities:
            definitions = await self.list_items("tools")
        else:
            definitions = await self._list_undeclared_tools()
        return [Tool(self._context.name, tool, self._raw_tool_definitions[tool["name"]]) for tool in definitions]

    async def _list_undeclared_tools(self) -> list[JsonObject]:
        """List the tools of a server that does not declare the `tools` capability, which some omit by mistake.

        A server that really has no tools may respond in any way, or not at all.
        """
        with suppress(ChatError, TimeoutError):
            async with asyncio.timeout(_UNDECLARED_TOOLS_TIMEOUT_SECONDS):
                return await self.list_items("tools")
        return []

    async def list_items(self, kind: ListKind) -> list[JsonObject]:
        capability, key, list_page = {
            "tools": ("tools", "tools", self._client.list_tools),
            "resources": ("resources", "resources", self._client.list_resources),
            "templates": ("resources", "resourceTemplates", self._client.list_resource_templates),
            "prompts": ("prompts", "prompts", self._client.list_prompts),
        }[kind]
        items: list[JsonObject] = []
        if capability not in self.metadata.capabilities and kind != "tools":
            return items
        cursor = None
        used_cursors = set()
        for _ in range(MAX_PAGES):
            page = await self._await_result(list_page(cursor=cursor), unsupported_result={key: []})
            items += page[key]
            cursor = page.get("nextCursor")
            if cursor is None:
                return items
            if cursor in used_cursors:  # the pagination loops, as when a server uses "" for the last page
                return list({to_json(item): item for item in items}.values())
            used_cursors.add(cursor)
        self._emit_warning(f"its {kind} have more than {MAX_PAGES:,} pages; the rest is omitted")
        return items

    async def call_tool(
        self, tool: Tool, arguments: JsonObject, report_progress: ProgressCallback, idle_timer: IdleTimer
    ) -> JsonObject:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            idle_timer.reset()
            fraction = min(max(progress / total, 0), 1) if total else None
            report_progress(fraction, message or "", None if total else progress)

        async def send_call() -> types.CallToolResult:
            try:
                return await self._client.call_tool(tool.name, arguments, progress_callback=on_progress)
            except MCPError as error:
                if not await self._handle_url_elicitation(error):
                    raise
            return await self._client.call_tool(tool.name, arguments, progress_callback=on_progress)

        _current_call.set(tasks.TaskCallContext(tool, report_progress, idle_timer))
        return await self._await_result(send_call())

    async def _handle_url_elicitation(self, error: MCPError) -> bool:
        """Return whether `error` only requires the user to visit some URLs first, and the user accepted them all."""
        if error.code != types.URL_ELICITATION_REQUIRED:
            return False
        for elicitation in UrlElicitationRequiredError.from_error(error.error).elicitations:
            if not await open_url(self._context, elicitation.message, elicitation.url):
                return False
        return True

    async def read_resource(self, uri: str) -> JsonObject:
        return await self._await_result(self._client.read_resource(uri))

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> JsonObject:
        return await self._await_result(self._client.get_prompt(name, arguments))

    async def complete_argument(
        self, reference: JsonObject, argument: str, prefix: str, other_arguments: dict[str, str]
    ) -> list[str]:
        if "completions" not in self.metadata.capabilities:
            return []
        reference_type = types.PromptReference if "name" in reference else types.ResourceTemplateReference
        pending = self._client.complete(
            reference_type(**reference), {"name": argument, "value": prefix}, other_arguments
        )
        result = await self._await_result(pending, unsupported_result={"completion": {"values": []}})
        return list(result["completion"]["values"])

    async def is_responsive(self, timeout: float) -> bool:
        """Return whether a legacy server responds to a ping within `timeout` seconds. An error response counts."""
        try:
            async with asyncio.timeout(timeout):
                with suppress(MCPError):
                    await self._client.session.send_request(types.PingRequest(), types.EmptyResult)
        except TimeoutError:
            return False
        return True

    async def find_validation_errors(self, value: object, schema: JsonObject) -> list[str]:
        return find_validation_errors(value, schema)

    async def send_probe(self, method: str, params: JsonObject, timeout: float) -> JsonObject:
        """Send a request for a protocol check. Return its raw `result`, its `error`, or `{}` after `timeout`."""
        results: list[JsonObject] = []
        token = _raw_results.set(results)
        try:
            async with asyncio.timeout(timeout):
                method_definition = Method(method, tasks.UntypedPayload, tasks.UntypedPayload)
                await self._client.session.request(method_definition, tasks.UntypedPayload.model_validate(params))
        except TimeoutError:
            return {}
        except (MCPError, ValueError) as error:
            if not results:  # otherwise this is the `_ProbeCompleteError` from `_intercept_message`
                return {"error": {"code": getattr(error, "code", 0), "message": format_sdk_error(error)}}
        finally:
            _raw_results.reset(token)
        return {"result": results[0]}

    async def _await_result(self, pending: Awaitable[Any], unsupported_result: JsonObject | None = None) -> JsonObject:
        with self._map_errors():
            try:
                return to_wire_dict(await pending)
            except MCPError as error:
                if unsupported_result and error.code == types.METHOD_NOT_FOUND:
                    return unsupported_result
                raise

    async def _intercept_message(self, message: MCPMessage[ClientSession], call_next: SendNext) -> Any:
        """Process each raw result as SDK middleware, before the SDK validates it."""
        version = message.context.protocol_version
        if message.is_notification or not version:
            return await call_next(message)
        if message.method == "tools/call":
            raw_result = await self._run_call_to_completion(message, call_next, version)
        else:
            raw_result = await call_next(message)
        results = _raw_results.get()
        if results is not None:
            results.append(dict(raw_result))
            raise _ProbeCompleteError
        self._record_list_expiry(message.method, raw_result.get("ttlMs"))
        if message.method == "tools/list":
            self._record_raw_tools(raw_result.get("tools"))
        return normalize_result(message.method, version, raw_result, self._emit_warning)

    async def _run_call_to_completion(
        self, message: MCPMessage[ClientSession], call_next: SendNext, version: str
    ) -> JsonObject:
        """Send a tool call and return its raw result, polling the task if the call becomes one.

        A stateless server can turn any call into a task. A legacy server does so only if the request asks for it.
        """
        call = _current_call.get()
        if call.tool.runs_as_task and not is_stateless(version):
            raw_result = await call_next(replace(message, params={**(message.params or {}), "task": {}}))
            task = raw_result.get("task")
        else:
            raw_result = await call_next(message)
            task = raw_result if raw_result.get("resultType") == "task" else None
        if task:
            return await tasks.follow_task(message.context, task, call)
        return raw_result

    def _record_list_expiry(self, method: str, ttl_ms: object) -> None:
        """Record when a list expires, if the server specifies `ttl_ms` and sends no change notifications."""
        capability = method.partition("/")[0]
        if not (
            capability in LIST_KINDS_BY_CAPABILITY and method.endswith("/list") and isinstance(ttl_ms, int | float)
        ):
            return
        if not self.metadata.capabilities.get(capability, {}).get("listChanged"):
            self._context.list_expiry_times[capability] = time.time() + ttl_ms / 1000

    def _record_raw_tools(self, tools: object) -> None:
        for tool in tools if isinstance(tools, list) else ():
            if isinstance(tool, dict) and isinstance(tool.get("name"), str):
                self._raw_tool_definitions[tool["name"]] = tool

    def _emit_warning(self, text: str) -> None:
        self._context.log(text)
        self._context.services.emit(Notice(f"{self._context.name}: {text}"))

    @contextmanager
    def _map_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self._map_error(error, is_connecting=False) from error

    def _map_error(self, error: BaseException, is_connecting: bool) -> ChatError:
        return map_sdk_error(unwrap_exception_group(error), self._context.config, self._channel, is_connecting)


@contextmanager
def _suppress_sdk_logging() -> Iterator[None]:
    """Discard the tracebacks that the SDK logs for recoverable errors, which Python prints if there is no handler."""
    handler = logging.NullHandler()
    loggers = [logging.getLogger(name) for name in ("mcp", "client")]  # the SDK's session logs to "client"
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
