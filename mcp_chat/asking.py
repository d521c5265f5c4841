"""Questions for the user. An `Ask` callback is an async function that returns the answer; None always declines.

`agent_id` is the `id` of the agent whose turn caused the question. It is empty if no single agent did.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from mcp_chat.base.json_codec import JsonObject

Scope = Literal["once", "script", "conversation", "server", "always", "read_only"]


class TypedQuestion[AnswerType]:
    """Base class for questions, generic in the type of the answer."""


@dataclass(frozen=True)
class Refusal:
    """A rejected approval request, with a `message` for the model."""

    message: str


@dataclass(frozen=True)
class ApproveCall(TypedQuestion[Scope | Refusal]):
    """A request to approve a tool call. Answer with a `Scope` or a `Refusal`."""

    server: str
    tool: str
    arguments: JsonObject
    read_only: bool  # as declared by the server, not verified
    in_script: bool = False
    call_id: str = field(default="", compare=False)  # the `id` of this call's events
    agent_id: str = field(default="", compare=False)


@dataclass(frozen=True)
class Confirm(TypedQuestion[bool]):
    """A confirmation prompt. Answer True to proceed."""

    topic: Literal["trust", "sampling", "login", "continue", "prompt", "url"]
    title: str
    details: str = ""
    agent_id: str = field(default="", compare=False)


@dataclass(frozen=True)
class Choose(TypedQuestion[str]):
    """A selection prompt. Answer with one of the `options`."""

    title: str
    options: Sequence[str]
    agent_id: str = field(default="", compare=False)


@dataclass(frozen=True)
class Enter(TypedQuestion[str]):
    """A text prompt. Answer with one line of text."""

    title: str
    details: str = ""
    secret: bool = False
    agent_id: str = field(default="", compare=False)


@dataclass(frozen=True)
class FillForm(TypedQuestion[JsonObject | Literal[False]]):
    """A server's form. Answer with a dict that matches the JSON `schema`, or False to decline."""

    server: str
    message: str
    schema: JsonObject
    agent_id: str = field(default="", compare=False)


@dataclass(frozen=True)
class OpenUrl(TypedQuestion[bool]):
    """A server's request to open `url`. Answer True once the user has agreed and the page is open."""

    server: str
    message: str
    url: str
    agent_id: str = field(default="", compare=False)


@dataclass(frozen=True)
class LogIn(TypedQuestion[str]):
    """A request to show the login page at `url`.

    The question is canceled when the browser's redirect arrives. Alternatively, answer with the browser's final URL.
    """

    server: str
    url: str
    agent_id: str = field(default="", compare=False)


Question = ApproveCall | Confirm | Choose | Enter | FillForm | OpenUrl | LogIn
type Ask = Callable[[Question], Awaitable[Any]]


async def ask_user[AnswerType](ask: Ask | None, question: TypedQuestion[AnswerType]) -> AnswerType | None:
    """Return the answer to `question`, or None if the user declines or there is no `ask` callback."""
    if not ask:
        return None
    assert isinstance(question, Question)
    answer: AnswerType | None = await ask(question)
    return answer
