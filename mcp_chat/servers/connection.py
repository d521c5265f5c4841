"""The lifecycle of one server.

One task owns the session and converts every failure into connection state. Other tasks only call methods.
"""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from functools import partial
from typing import cast

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.base.masking import mask_text
from mcp_chat.base.text import is_valid_unicode
from mcp_chat.base.watchdog import Watchdog
from mcp_chat.config.server import ServerConfig
from mcp_chat.errors import ChatError, ServerError, UsageError, to_chat_error
from mcp_chat.events import Notice, ServerChanged
from mcp_chat.schema.validation import find_validation_errors
from mcp_chat.servers.context import HostServices, ProgressCallback, ServerContext
from mcp_chat.servers.daemon import paths
from mcp_chat.servers.errors import ConnectionLostError, RequestNotDeliveredError
from mcp_chat.servers.list_cache import ListCache
from mcp_chat.servers.metadata import CallStatistics, ListKind, ServerMetadata, ServerState
from mcp_chat.servers.server_session import ServerSession
from mcp_chat.servers.session_lifecycle import run_direct_session, run_session, wait_for_shutdown
from mcp_chat.servers.tool import Tool
lazy from mcp_chat.servers.daemon.session_proxy import run_daemon_session
lazy from mcp_chat.servers.direct_session import DirectSession

_RESTART_DELAYS_SECONDS = (0, 0.25, 0.75, 1.75, 4, 8, 16, 30)  # indexed by the number of consecutive failures
_PING_TIMEOUT_SECONDS = 5


def validate_json_encodable(value: object) -> None:
    """Raise `UsageError` unless `value` can be serialized as JSON and encoded as UTF-8.

    Substituting a replacement character would change the request: "?" can be a wildcard, for example.
    """
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"Not sent: the arguments are not JSON: {error}") from None
    if not is_valid_unicode(text):
        raise UsageError(
            "Not sent: the text is not valid Unicode",
            "It holds half a surrogate pair, or bytes that are not UTF-8, as a file's name in another encoding does.",
        )


class Connection:
    def __init__(self, config: ServerConfig, services: HostServices) -> None:
        self.config = config
        self.name = config.name
        self.context = ServerContext(config, services, self._on_list_changed)
        self.state: ServerState = "stopped" if config.enabled else "disabled"
        self.error: ChatError | None = None
        self.is_persistent = False
        self.can_use_daemon = True
        self.started_at = 0.0
        self.running_call_count = 0
        self.call_statistics = CallStatistics()
        self._must_restart = False  # forces a restart even if the daemon hosts the server
        self._is_closed = False
        self._emit = services.emit
        self._list_cache = ListCache(self.context)
        self._subscribed_uris: set[str] = set()
        self._subscription_lock = asyncio.Lock()
        self._session: ServerSession | None = None
        self._session_task: asyncio.Task[None] | None = None
        self._stopping_tasks: set[asyncio.Task[None]] = set()  # the tasks of previous sessions
        self._startup_finished = asyncio.Event()
        self._consecutive_failures = 0
        self._next_restart_time = 0.0

    @property
    def tools(self) -> list[Tool]:
        return self._list_cache.tools

    @property
    def metadata(self) -> ServerMetadata | None:
        return self._list_cache.metadata

    @property
    def is_cached(self) -> bool:
        return self._list_cache.is_cached

    @property
    def has_failed(self) -> bool:
        return self.state == "failed" or (self.state == "ready" and self._list_cache.has_listing_failed)

    def has_capability(self, capability: str) -> bool:
        return bool(self.metadata and capability in self.metadata.capabilities)

    def load_cached_tools(self) -> bool:
        """Load the cached metadata and tools unless they are already known. Return whether they are now known."""
        if not self.metadata and self.state in ("stopped", "starting") and not self.config.config_error:
            self._list_cache.load_from_disk()
        return bool(self.metadata)

    def start(self) -> None:
        if self.state in ("stopped", "failed") and not self._is_closed:
            self._set_state("starting")
            # Use an empty context, so that the task does not inherit the first caller's context variables.
            self._session_task = asyncio.create_task(self._run_lifecycle(), context=Context())

    async def stop(self, state: ServerState = "stopped") -> None:
        session_task = self._session_task
        self._session_task = None
        self._set_state(state)
        if session_task:
            self._stopping_tasks.add(session_task)
            session_task.add_done_callback(self._stopping_tasks.discard)
            session_task.cancel()
        for stopping_task in list(self._stopping_tasks):
            await wait_for_shutdown(stopping_task, self.config)

    async def close(self) -> None:
        """Stop the server permanently. A restart that is in progress does not start it again."""
        self._is_closed = True
        await self.stop()

    async def restart(self) -> None:
        self._consecutive_failures = 0
        self._next_restart_time = 0
        self._must_restart = True
        await self.stop()
        await self.get_session()

    async def wait_for_startup(self) -> None:
        if self.state == "starting":
            await self._startup_finished.wait()

    async def get_session(self) -> ServerSession:
        """Return the open session, starting the server if necessary. Restarts after a failure use backoff."""
        if self._session and self._session.closed.is_set() and self._session_task:
            await asyncio.wait([self._session_task])
        delay = self._next_restart_time - time.monotonic()
        if self.state == "failed" and delay > 0:
            if delay > 2 and self.error:
                raise ServerError(*self.error.args)
            await asyncio.sleep(delay)
        self.start()
        await self.wait_for_startup()
        if self.state == "disabled":
            raise UsageError(f"{self.name} is disabled", f"Use /enable {self.name}, or set enabled = true.")
        if not self._session:
            raise self.error or ServerError(f"{self.name} was stopped")
        return self._session

    async def send_request[T](
        self, send: Callable[[ServerSession, Watchdog], Awaitable[T]], can_retry: bool = True
    ) -> T:
        """Call `send` with the open session under the idle timeout. Retry once if the request was not delivered."""
        session = await self.get_session()
        session_task = self._session_task
        try:
            async with self.context.enforce_timeout(self.config.timeout) as idle_timer:
                result = await send(session, idle_timer)
        except RequestNotDeliveredError:
            if not can_retry:
                raise
            session.closed.set()
            return await self.send_request(send, can_retry=False)
        except ConnectionLostError as error:
            if session.closed.is_set() and session_task:
                await asyncio.wait([session_task])  # the task collects the exit code
            cause = self.error if self.state == "failed" and self.error else error
            raise ServerError(*cause.args, "The request may have run; it was not repeated.") from None
        except TimeoutError:
            await self._close_if_unresponsive(session)
            raise ServerError(
                f"{self.name} did not answer within {self.config.timeout:g} s, so the request was cancelled",
                f"It may have run. To wait longer, set timeout under [servers.{self.name}].",
            ) from None
        self._consecutive_failures = 0
        return result

    async def _close_if_unresponsive(self, session: ServerSession) -> None:
        """Close an SSE `session` that fails a ping. All its responses share one stream, which can fail silently."""
        if session.metadata.transport == "sse" and not await session.is_responsive(
            min(self.config.timeout, _PING_TIMEOUT_SECONDS)
        ):
            session.closed.set()

    async def call_tool(self, tool: Tool, arguments: JsonObject, on_progress: ProgressCallback) -> JsonObject:
        """Call `tool` and record call statistics. Only `tools.runner` may call this method."""
        start_time = time.monotonic()
        failed = True
        self.running_call_count += 1
        try:
            result = await self.send_request(
                lambda session, idle_timer: session.call_tool(tool, arguments, on_progress, idle_timer)
            )
            failed = bool(result.get("isError"))
            return result
        finally:
            self.running_call_count -= 1
            self.call_statistics.record_call(time.monotonic() - start_time, failed)

    async def get_log_since(self, start_time: float) -> list[str]:
        await asyncio.sleep(0.05)  # stderr is a separate pipe, so its lines can arrive after the response
        return [mask_text(line.text) for line in self.context.log_lines if line.time >= start_time]

    async def get_live_tool(self, name: str) -> Tool:
        """Return the running server's definition of the tool `name`, which can differ from the cached one."""
        await self.get_session()
        if self._list_cache.has_tool_list_changed:
            await self.refresh_tools()
        tool = self._list_cache.find_tool(name)
        if not tool:
            raise UsageError(f"{self.name} no longer has the tool {name}")
        return tool

    async def find_validation_errors(self, value: object, schema: JsonObject) -> list[str]:
        if self._session:
            with suppress(ChatError):  # the daemon has just exited
                return await self._session.find_validation_errors(value, schema)
        return find_validation_errors(value, schema)

    async def read_resource(self, uri: str) -> JsonObject:
        validate_json_encodable(uri)
        return await self.send_request(lambda session, _: session.read_resource(uri))

    async def subscribe(self, uri: str) -> None:
        """Emit a `ResourceUpdated` event for every change of `uri`. The subscription survives restarts."""
        validate_json_encodable(uri)
        session = await self.get_session()
        if not (uri and session.metadata.capabilities.get("resources", {}).get("subscribe")):
            raise UsageError(f"{self.name} does not support subscribing to {uri}")
        async with self._subscription_lock:
            if uri not in self._subscribed_uris:
                await self.send_request(lambda session, _: session.subscribe(uri))
                self._subscribed_uris.add(uri)

    async def unsubscribe(self, uri: str) -> None:
        async with self._subscription_lock:
            if uri in self._subscribed_uris:
                self._subscribed_uris.remove(uri)
                if self._session:
                    await self.send_request(lambda session, _: session.unsubscribe(uri))

    async def try_apply_config(self, config: ServerConfig) -> bool:
        """Apply `config` if that requires no restart, and return whether it was applied."""
        if config == self.config:
            return True
        only_roots_differ = replace(config, roots=self.config.roots) == self.config
        if self.is_persistent or not (only_roots_differ and config.roots and self.config.roots):
            return False
        self.config = self.context.config = config
        if self._session:
            with suppress(ChatError):
                await cast("DirectSession", self._session).notify_roots_changed()
        return True

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> JsonObject:
        validate_json_encodable(arguments)
        for argument, value in arguments.items():
            if not isinstance(value, str):
                raise UsageError(f"Prompt argument {argument!r} must be a string, got {type(value).__name__}")
        return await self.send_request(lambda session, _: session.get_prompt(name, arguments))

    async def complete_argument(
        self, reference: JsonObject, argument: str, prefix: str, other_arguments: dict[str, str]
    ) -> list[str]:
        validate_json_encodable([argument, prefix, other_arguments])
        return await self.send_request(
            lambda session, _: session.complete_argument(reference, argument, prefix, other_arguments)
        )

    async def get_items(self, kind: ListKind) -> list[JsonObject]:
        """Return the server's resources, templates or prompts, refetching them after a change notification."""
        if self._list_cache.needs_refresh(kind):
            await self._list_cache.update_items(kind, self.send_request(lambda session, _: session.list_items(kind)))
        return self._list_cache.items[kind]

    async def refresh_tools(self) -> None:
        if self.state == "ready" and self._list_cache.needs_refresh("tools"):
            await self._list_cache.update_tools(self.send_request(lambda session, _: session.list_tools()))
            self._list_cache.save_to_disk()

    def _on_list_changed(self, capability: str) -> None:
        self._list_cache.invalidate(capability)
        self._emit(ServerChanged(self.name, self.state))

    def _set_state(self, state: ServerState, error: ChatError | None = None) -> None:
        self.state = state
        self.error = error
        if state != "ready":
            self._session = None
        if state == "starting":
            self._startup_finished.clear()
        else:
            self._startup_finished.set()
        self._emit(ServerChanged(self.name, state))

    async def _run_lifecycle(self) -> None:
        """Run one session to its end, then record the failure. This is the body of `_session_task`."""
        if self._stopping_tasks:  # the previous process may still be saving data that the next one reads
            await asyncio.wait(self._stopping_tasks)
        try:
            error = await self._run_session()
        except OSError as os_error:  # for example, the working directory was deleted
            error = to_chat_error(os_error)
        if self._session_task is asyncio.current_task():  # otherwise `stop` ended the session
            self._next_restart_time = time.monotonic() + _RESTART_DELAYS_SECONDS[self._consecutive_failures]
            self._consecutive_failures = min(self._consecutive_failures + 1, len(_RESTART_DELAYS_SECONDS) - 1)
            if self.is_cached:
                self._list_cache.discard()
            self._set_state("failed", error)
            self._emit(error)

    async def _run_session(self) -> ChatError:
        self._list_cache.reset_for_session()
        self.started_at = time.time()
        force_restart = self._must_restart
        self._must_restart = False
        self.is_persistent = self.can_use_daemon and paths.should_use_daemon(self.config)
        if self.is_persistent:
            return await run_session(
                self.context, partial(run_daemon_session, force_restart=force_restart), self._on_session_open
            )
        if self.config.keep and not paths.IS_AVAILABLE:
            self._emit(Notice(f"keep = true is not available on Windows, so {self.name} ends with this command"))
        return await run_session(self.context, run_direct_session, self._on_session_open)

    async def _on_session_open(self, session: ServerSession) -> None:
        await self._list_cache.update_tools(session.list_tools())
        for uri in list(self._subscribed_uris):
            with suppress(ChatError):
                await session.subscribe(uri)
            self.context.notify_resource_updated(uri)  # the resource may have changed while the server was down
        self._session = session
        self._list_cache.set_metadata(session.metadata)
        self._set_state("ready")
        self._list_cache.save_to_disk()
