"""Opening and closing of a server session, using the first connection candidate that works."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from mcp_chat.base import background_imports
from mcp_chat.base.masking import mask_text
from mcp_chat.config.server import ServerConfig
from mcp_chat.errors import ChatError, ErrorHint, ServerError, UsageError, to_chat_error
from mcp_chat.servers.connection_candidates import ConnectionCandidate, list_connection_candidates
from mcp_chat.servers.context import ServerContext
from mcp_chat.servers.errors import ConnectionLostError, WrongTransportError
from mcp_chat.servers.protocol_probe_cache import store_probe_result
from mcp_chat.servers.stdio import StdioPipes, spawn_server
lazy from mcp_chat.servers.direct_session import DirectSession

type OpenCallback = Callable[[DirectSession], Awaitable[None]]
type Connector[S] = Callable[[ServerContext, Callable[[S], Awaitable[None]]], Awaitable[ChatError]]
_SLOW_PROBE_SECONDS = 9  # the SDK's version probe times out after 10 seconds
_CLOSE_TIMEOUT_SECONDS = 0.7  # time for the SDK to close a session
_LOG_TAIL_LINES = 8
_OLD_SDK_ERROR_PATTERN = re.compile(
    r"No module named 'mcp\.|cannot import name '\w+' from 'mcp\b"
    r"|'Server' object has no attribute '(list|call|get|read)_"
)


async def run_session[S](
    context: ServerContext, connect: Connector[S], on_open: Callable[[S], Awaitable[None]]
) -> ChatError:
    """Run a session until it ends, and return the cause as an error instead of raising it.

    The time spent in `on_open` counts toward `startup_timeout`.
    """
    config = context.config
    if config.config_error:
        return UsageError(f"{config.name} cannot start", config.config_error)

    async def finish_startup(session: S) -> None:
        await on_open(session)
        startup_timer.pause()

    try:
        async with context.enforce_timeout(config.startup_timeout) as startup_timer:
            return await connect(context, finish_startup)
    except TimeoutError:
        return ServerError(
            f"{config.name} did not start in {config.startup_timeout:g} s",
            *get_log_tail(context, since=0),
            f"If it is only slow, raise startup_timeout under [servers.{config.name}].",
        )
    except Exception as error:
        return to_chat_error(error)


async def wait_for_shutdown(session_task: asyncio.Task[None], config: ServerConfig) -> None:
    """Wait for `session_task`, which is shutting down, to finish.

    A stdio server gets an additional `2 * config.stop_timeout` seconds before the task is canceled. Canceling this
    coroutine ends the grace period early.
    """
    shutdown_timeout = _CLOSE_TIMEOUT_SECONDS
    if not config.url:
        shutdown_timeout += 2 * config.stop_timeout
    try:
        await asyncio.wait([session_task], timeout=shutdown_timeout)
    finally:
        while not session_task.done():  # no child process may outlive this process
            session_task.cancel()
            await asyncio.wait([session_task], timeout=_CLOSE_TIMEOUT_SECONDS)


async def run_direct_session(context: ServerContext, on_open: OpenCallback) -> ServerError:
    """Run a session in this process. Return the error that ended it or prevented it from opening."""
    errors: list[ServerError] = []
    for candidate in list_connection_candidates(context.config):
        attempt = _ConnectionAttempt(context, candidate, is_fallback=bool(errors))
        errors.append(await attempt.run(on_open))
        if not attempt.should_try_next_candidate(errors[-1]):
            return errors[-1]
    if context.config.url:
        return errors[0]  # this error refers to the URL as configured
    return errors[-1]


def get_log_tail(context: ServerContext, since: float) -> list[str]:
    lines = [line.text for line in context.log_lines if line.time >= since and line.text]
    # Mask before truncating, because a truncated secret would not be recognized.
    return [mask_text(line)[:300] for line in lines[-_LOG_TAIL_LINES:]]


def _format_old_sdk_hint(command: str) -> str:
    instruction = "install that in its environment: pip install 'mcp<2'"
    if re.search(r"\buvx(\.exe)?$", command):
        instruction = 'begin its args with "--with", "mcp<2"'
    elif re.search(r"\buv(\.exe)?$", command):
        instruction = 'put "--with", "mcp<2" after "run" in its args'
    return f"If it was written for version 1 of the mcp package, {instruction}."


class _ConnectionAttempt:
    def __init__(self, context: ServerContext, candidate: ConnectionCandidate, is_fallback: bool) -> None:
        self._context = context
        self._candidate = candidate
        self._is_fallback = is_fallback
        self._start_time = time.time()
        self._pipes: StdioPipes | None = None
        self._was_ready = False

    async def run(self, on_open: OpenCallback) -> ServerError:
        error: ServerError = ConnectionLostError(f"{self._context.name} closed the connection")
        try:
            await self._run_session(on_open)
        except ServerError as session_error:
            error = session_error
        if self._pipes and isinstance(error, ConnectionLostError):
            return self._make_exit_error(self._pipes)
        return error

    def should_try_next_candidate(self, error: ServerError) -> bool:
        """Return whether the next connection candidate might succeed after `error`."""
        if self._was_ready:
            return False
        if self._pipes:  # the protocol probe may have crashed the server
            return not self._pipes.process.kill_reason
        return isinstance(error, WrongTransportError)

    async def _run_session(self, on_open: OpenCallback) -> None:
        async with AsyncExitStack() as stack:
            if self._candidate.transport == "stdio":
                self._pipes = await stack.enter_async_context(spawn_server(self._context))
            await background_imports.import_sdk_in_background("mcp_chat.servers.direct_session")
            session = DirectSession(self._context, self._candidate)
            await stack.enter_async_context(session.open(self._pipes))
            if self._pipes and not self._context.config.protocol:
                self._record_probe_result(session.metadata.protocol_version)
            await on_open(session)
            self._was_ready = True
            self._start_time = time.time()
            if self._pipes:
                self._pipes.was_ready = True
            await session.closed.wait()

    def _record_probe_result(self, protocol_version: str) -> None:
        if self._candidate.mode == "auto":
            probe_failed = time.time() - self._start_time > _SLOW_PROBE_SECONDS
        else:
            probe_failed = self._is_fallback
            self._context.log("mcp-chat: the probe for the stateless protocol has failed before, and was skipped")
        store_probe_result(self._context.config, protocol_version, probe_failed)

    def _make_exit_error(self, pipes: StdioPipes) -> ServerError:
        name = self._context.name
        if self._was_ready:
            log_tail = get_log_tail(self._context, since=max(self._start_time, time.time() - 3))
            hint = ErrorHint(
                f"It restarts on next use. Full output: /logs {name}", "--trace FILE records all its output."
            )
            return ServerError(f"{name} {pipes.process.exit_reason}", *log_tail, hint)
        log_tail = get_log_tail(self._context, since=self._start_time)
        if _OLD_SDK_ERROR_PATTERN.search("\n".join(log_tail)):
            log_tail = [*log_tail[-3:], _format_old_sdk_hint(self._context.config.command)]
        hint = ErrorHint(
            f"Fix that, then /restart {name}. Full output:", "Fix that, then try again. Full output:", f"logs {name}"
        )
        return ServerError(f"{name} {pipes.process.exit_reason} while starting", *log_tail, hint)
