"""The events that a host emits to every subscriber: the terminal UI, `--json` output and library users.

`agent_id` is the `id` of the agent whose turn caused the event. It is empty for a host-level event.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, ClassVar, Literal

from mcp_chat.base.json_codec import JsonObject

Status = Literal["done", "cut_short", "failed", "interrupted"]


@dataclass(frozen=True)
class Usage:
    requests: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0  # an estimate; None when a price is unknown

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.requests + other.requests,
            self.input_tokens + other.input_tokens,
            self.cached_tokens + other.cached_tokens,
            self.output_tokens + other.output_tokens,
            None if self.cost_usd is None or other.cost_usd is None else self.cost_usd + other.cost_usd,
        )

    @property
    def formatted_cost(self) -> str:
        return "cost unknown" if self.cost_usd is None else f"~${self.cost_usd:.4f}"


@dataclass(frozen=True)
class TextDelta:
    type: ClassVar = "text"
    text: str
    agent_id: str = field(default="", compare=False)


@dataclass(frozen=True)
class ReasoningDelta:
    type: ClassVar = "reasoning"
    text: str
    agent_id: str = field(default="", compare=False)


@dataclass(frozen=True)
class ReplyFinished:
    type: ClassVar = "reply"
    text: str
    calls: int
    agent_id: str = field(default="", compare=False)


@dataclass(frozen=True)
class Retrying:
    """The model request is being retried. Discard the deltas since the last `ReplyFinished`."""

    type: ClassVar = "retry"
    reason: str
    seconds: float
    agent_id: str = field(default="", compare=False)


@dataclass(frozen=True)
class CallStreaming:
    """The model is still streaming a tool call's arguments."""

    type: ClassVar = "call_streaming"
    tool: str  # empty if the name is not known yet
    length: int
    agent_id: str = field(default="", compare=False)


@dataclass(frozen=True)
class CallStarted:
    type: ClassVar = "call"
    id: str
    tool: str
    arguments: JsonObject
    parent: str = ""  # the `id` of the script call that makes this call
    agent_id: str = field(default="", compare=False)


@dataclass(frozen=True)
class CallProgress:
    type: ClassVar = "progress"
    id: str
    fraction: float | None
    message: str
    agent_id: str = field(default="", compare=False)
    progress: float | None = field(default=None, compare=False)  # the server's own value, if it sent no total


@dataclass(frozen=True)
class CallFinished:
    """The result of a tool call. Also emitted for a call that never started, because it was malformed or denied."""

    type: ClassVar = "result"
    id: str
    tool: str
    arguments: JsonObject
    text: str
    is_error: bool
    seconds: float
    saved_files: tuple[str, ...] = ()  # the paths of the result's images and other binary content
    parent: str = ""
    is_for_user: bool = False  # the result has user-only content, which is not sent to the model
    agent_id: str = field(default="", compare=False)


@dataclass(frozen=True)
class Waiting:
    """The status of a pending operation. An empty `text` ends the operation with that `id`; several can overlap."""

    type: ClassVar = "waiting"
    text: str
    fraction: float | None = None
    id: int = 0
    agent_id: str = field(default="", compare=False)


@dataclass(frozen=True)
class Notice:
    type: ClassVar = "notice"
    text: str
    level: Literal["info", "warning", "error"] = "warning"
    agent_id: str = field(default="", compare=False)


@dataclass(frozen=True)
class ResourceUpdated:
    """A subscribed resource has changed."""

    type: ClassVar = "resource"
    server: str
    uri: str


@dataclass(frozen=True)
class ServerChanged:
    """A server's state or one of its lists changed."""

    type: ClassVar = "server"
    name: str
    state: str


@dataclass(frozen=True)
class Answer:
    """The last event of every turn."""

    type: ClassVar = "answer"
    text: str
    usage: Usage
    status: Status
    refused: tuple[str, ...]  # tools that required approval when no user could be asked
    session: str
    error: str = ""  # the error message, if the turn failed
    value: Any = None  # with a schema: the answer, parsed and validated
    agent_id: str = field(default="", compare=False)


Event = (
    TextDelta
    | ReasoningDelta
    | ReplyFinished
    | Retrying
    | CallStreaming
    | CallStarted
    | CallProgress
    | CallFinished
    | Waiting
    | Notice
    | ServerChanged
    | ResourceUpdated
    | Answer
)
type Emit = Callable[[Event], object]

_wait_ids = count(1)


class WaitStatus:
    def __init__(self, emit: Emit, text: str) -> None:
        self._emit = emit
        self._text = text
        self.id = next(_wait_ids)

    def update(self, fraction: float | None = None, detail: str = "") -> None:
        self._emit(Waiting(f"{self._text}  {detail}".strip(), fraction, self.id))


@contextmanager
def report_waiting(emit: Emit, text: str) -> Iterator[WaitStatus]:
    """Emit a `Waiting` event with `text`, and end it when the block exits."""
    status = WaitStatus(emit, text)
    status.update()
    try:
        yield status
    finally:
        emit(Waiting("", id=status.id))
