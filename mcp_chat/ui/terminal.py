"""The terminal interface that the chat and the dialogs use, implemented by `LiveTerminal` and `PlainTerminal`."""

from collections import deque
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.commands.output import View
from mcp_chat.events import Event


class Terminal(Protocol):
    queued_lines: deque[str]  # lines submitted while a turn or command was running

    def emit(self, event: Event) -> None: ...

    def show_views(self, views: Sequence[View]) -> None: ...

    def print_details(self, title: str, details: str) -> None:
        """Print the explanatory text of a question."""

    def display_values(self, title: str, values: JsonObject) -> AbstractContextManager[None]:
        """Display `values` while their approval is pending. Any truncation is marked."""

    async def prompt_choice(self, title: str, options: Sequence[str], *, unsolicited: bool) -> int | None:
        """Return the index of the selected option, or None if the user cancels.

        `unsolicited` marks a question that the user did not expect, which pending input must not answer.
        """

    async def prompt_text(self, title: str, *, secret: bool) -> str | None: ...

    async def read_line(self) -> str | None:
        """Return the next line of user input, or None at EOF."""

    def echo_input(self, line: str) -> None:
        """Print a `line` of user input when its processing starts."""

    def restore_input(self, text: str) -> None:
        """Return `text` to the user, to be edited and submitted again."""
