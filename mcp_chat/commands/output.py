"""Command results: data for `--json`, and views for human-readable output."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mcp_chat.base.json_codec import JsonObject
lazy from mcp_chat.base.masking import mask_text
lazy from mcp_chat.model.messages import Message

# A NamedTuple evaluates its annotations. This alias keeps that from importing the model package for `--help`.
type Messages = Sequence[Message]


class TableView(NamedTuple):
    """A table with one line per row. The first column is the row's label; the widest columns are truncated to fit."""

    rows: Sequence[Sequence[str]]
    empty_message: str = ""  # displayed if there are no rows


class DetailsView(NamedTuple):
    title: str
    fields: Sequence[tuple[str, str]]
    text: str = ""


class RawTextView(NamedTuple):
    """Text that is neither wrapped nor truncated, such as a tool result."""

    text: str


class MessageView(NamedTuple):
    text: str


class ReplayView(NamedTuple):
    messages: Messages
    directory: str  # paths inside it are displayed relative to it


class PagedView(NamedTuple):
    """Views that the chat displays in a pager if they exceed the screen height."""

    views: Sequence[View]


type View = TableView | DetailsView | RawTextView | MessageView | ReplayView | PagedView


class CommandOutput(NamedTuple):
    data: Any = None
    views: Sequence[View] = ()
    failed: bool = False
    messages_to_send: Messages | None = None  # chat only: messages to append before running a turn
    restored_input: str = ""  # chat only: text to put in the input buffer

    def mask_secrets(self) -> CommandOutput:
        return self._replace(data=_mask_value(self.data), views=_mask_value(self.views))


def _mask_value(value: Any) -> Any:
    """Return a copy of `value` with the secrets in its strings masked, recursively."""
    match value:
        case str():
            return mask_text(value)
        case TableView() | DetailsView() | RawTextView() | MessageView():
            return type(value)(*map(_mask_value, value))
        case list() | tuple():
            return [_mask_value(item) for item in value]
        case dict():
            return {key: _mask_value(item) for key, item in value.items()}
    return value


def make_message_output(text: str, data: JsonObject | list[str] | None = None) -> CommandOutput:
    if data is None:
        data = {"message": text}
    return CommandOutput(data, [MessageView(text)])


class QuitRequested(Exception):
    """Raised by /quit to end the chat."""
