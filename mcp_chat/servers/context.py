"""State shared by a connection and its session: host services, the server log and request timeouts."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from mcp_chat.asking import Ask, TypedQuestion, ask_user
from mcp_chat.base.json_codec import JsonObject
from mcp_chat.base.process import MAX_LOG_LINE_LENGTH, MAX_LOG_LINES
from mcp_chat.base.watchdog import Watchdog, enforce_idle_timeout
from mcp_chat.config.server import ServerConfig
from mcp_chat.errors import ChatError
from mcp_chat.events import Event, ResourceUpdated
from mcp_chat.trace import Direction

# Takes the completed fraction, a message, and the server's own progress value if it sent no total.
type ProgressCallback = Callable[[float | None, str, float | None], object]
type Sampler = Callable[[ServerContext, JsonObject], Awaitable[JsonObject]]  # handles a sampling request


@dataclass(frozen=True)
class HostServices:
    """The host functions that are available to every server."""

    get_environment: Callable[[ServerConfig], Mapping[str, str]]  # for the server's process or HTTP client
    emit: Callable[[Event | ChatError], None]
    trace: Callable[[str, Direction, JsonObject], None]  # takes the server name, the direction and an MCP message
    ask: Ask | None
    can_sample: Callable[[], bool]
    sample: Sampler
    # Returns the question handler of the agent whose tool call the server is running.
    find_agent_ask: Callable[[str], Ask | None] = lambda server: None
    trace_log: Callable[[str, str], None] = lambda server, line: None
    traces_full_messages: bool = False
    relay_question: Ask | None = None  # handles a server's questions when there is no local user, as in the gateway
    relay_log: Callable[[str, JsonObject], None] = lambda server, params: None  # receives each log notification
    # Spawning blocks the event loop. The lock lets it process keyboard input between two spawns.
    spawn_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def accepts_questions(self) -> bool:
        return bool(self.ask or self.relay_question)


class LogLine(NamedTuple):
    time: float
    text: str


class ServerContext:
    def __init__(self, config: ServerConfig, services: HostServices, on_list_changed: Callable[[str], None]) -> None:
        self.config = config
        self.name = config.name
        self.services = services
        self.on_list_changed = on_list_changed
        self.list_expiry_times: dict[str, float] = {}  # by capability, if the server specifies a TTL for its lists
        self.first_invalid_line = ""  # the first stdout line that was not an MCP message
        self.ignored_eof = False
        self.shutdown_warning = ""  # set if the server had to be killed
        self.is_inspection = False  # the command must not start or restart the server in the daemon
        self.is_explicit_start = False  # the `up` command is starting the server
        self.on_log: Callable[[LogLine], None] = lambda line: None
        self.log_lines: deque[LogLine] = deque(maxlen=MAX_LOG_LINES)
        self._watchdogs: set[Watchdog] = set()
        self._pause_count = 0

    @property
    def environment(self) -> Mapping[str, str]:
        return self.services.get_environment(self.config)

    def log(self, text: str) -> None:
        line = LogLine(time.time(), text[:MAX_LOG_LINE_LENGTH].rstrip())
        self.log_lines.append(line)
        self.on_log(line)
        self.services.trace_log(self.name, line.text)

    def notify_resource_updated(self, uri: str) -> None:
        self.services.emit(ResourceUpdated(self.name, uri))

    @asynccontextmanager
    async def enforce_timeout(self, timeout: float) -> AsyncIterator[Watchdog]:
        async with enforce_idle_timeout(timeout) as watchdog:
            for _ in range(self._pause_count):
                watchdog.pause()
            self._watchdogs.add(watchdog)
            try:
                yield watchdog
            finally:
                self._watchdogs.remove(watchdog)

    @contextmanager
    def pause_timeouts(self) -> Iterator[None]:
        """Pause all request timeouts, so that time spent waiting for the host does not count against the server."""
        self._pause_count += 1
        for watchdog in self._watchdogs:
            watchdog.pause()
        try:
            yield
        finally:
            self._pause_count -= 1
            for watchdog in self._watchdogs:
                watchdog.resume()

    async def ask_user[T](self, question: TypedQuestion[T]) -> T | None:
        services = self.services
        with self.pause_timeouts():
            return await ask_user(
                services.find_agent_ask(self.name) or services.ask or services.relay_question, question
            )
