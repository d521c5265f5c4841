"""A line-oriented terminal, for `-p`, subcommands, pipes and dumb terminals."""

import asyncio
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TextIO

lazy from rich.text import Text

from mcp_chat import events
from mcp_chat.base.control_characters import strip_control_characters, strip_terminal_codes
from mcp_chat.base.json_codec import JsonObject
from mcp_chat.base.text import is_valid_unicode
from mcp_chat.commands.output import MessageView, PagedView, RawTextView, View
from mcp_chat.ui.menus import find_option_index
from mcp_chat.ui.notices import format_plain_notice
from mcp_chat.ui.piped_input import read_piped_lines
from mcp_chat.ui.streams import (
    PROMPT,
    discard_pending_input,
    get_stream_width,
    is_terminal,
    make_encoding_error,
    should_use_color,
)
lazy from mcp_chat.ui.live.password_prompt import read_secret
lazy from mcp_chat.ui.progress import render_waiting_line
lazy from mcp_chat.ui.styled_text import render_ansi
lazy from mcp_chat.ui.transcript import Transcript
lazy from mcp_chat.ui.views import render_values, render_view

_ERASE_LINE = "\r\x1b[K"


class PlainTerminal:
    def __init__(self, directory: str) -> None:
        self._directory = directory
        self.queued_lines = deque[str]()
        self._pending_read: asyncio.Future[str | None] | None = None
        self._piped_lines = read_piped_lines()
        self._active_waits: dict[int, events.Waiting] = {}
        self._last_progress_line = ""
        self._is_progress_visible = False

    @cached_property
    def _transcript(self) -> Transcript:
        return Transcript(
            response_sink=lambda lines: self._write_lines(lines, sys.stdout),
            status_sink=lambda lines: self._write_lines(lines, sys.stderr),
            directory=self._directory,
        )

    def _write_text(self, text: str, stream: TextIO) -> None:
        if self._is_progress_visible:
            self._is_progress_visible = False
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
        print(text, end="", file=stream, flush=True)

    def _write_lines(self, lines: list[Text], stream: TextIO) -> None:
        if lines:
            self._write_text(render_ansi(lines, should_use_color(stream)), stream)

    def emit(self, event: events.Event) -> None:
        is_piped = not is_terminal(sys.stdout)
        match event:
            case events.Waiting():
                self._update_progress(event)
            case events.ServerChanged() | events.CallStreaming():
                pass
            case events.Notice(text, level) if not is_terminal(sys.stderr):
                self._write_text(format_plain_notice(text, level) + "\n", sys.stderr)
            case events.TextDelta() if is_piped:
                pass  # a partial response could not be retracted from a pipe if the request is retried
            case events.ReplyFinished(text, calls) if is_piped:
                self._transcript.handle_event(event, get_stream_width(sys.stderr))
                self._write_piped_response(text, is_final=not calls)
            case _ if is_piped:
                self._transcript.handle_event(event, get_stream_width(sys.stderr))
            case _:
                self._transcript.handle_event(event, get_stream_width(sys.stdout))

    def _write_piped_response(self, text: str, *, is_final: bool) -> None:
        """Write the final response to stdout, and the model's text between tool calls to stderr."""
        if not text.strip():
            return
        if is_final:
            self._write_unformatted(text.strip("\n"), sys.stdout)
        else:
            self.print_details("", text.strip("\n"))

    def _update_progress(self, event: events.Waiting) -> None:
        if event.text:
            self._active_waits[event.id] = event
        else:
            self._active_waits.pop(event.id, None)
        if should_use_color(sys.stderr):
            self._redraw_progress_line()
        elif event.fraction is not None:  # log one line per 10% of progress
            progress_line = f"{event.text} {int(event.fraction * 10) * 10}%"
            if progress_line != self._last_progress_line:
                self._last_progress_line = progress_line
                self._write_text(strip_control_characters(progress_line) + "\n", sys.stderr)

    def _redraw_progress_line(self) -> None:
        text = ""
        if self._active_waits:
            latest_wait = list(self._active_waits.values())[-1]
            text = render_ansi([render_waiting_line(latest_wait, get_stream_width(sys.stderr))], color=True)
        self._write_text(text.removesuffix("\n"), sys.stderr)
        self._is_progress_visible = bool(self._active_waits)

    def show_views(self, views: Sequence[View]) -> None:
        for view in views:
            if isinstance(view, PagedView):
                self.show_views(view.views)
                continue
            stream = sys.stderr if isinstance(view, MessageView) else sys.stdout
            if isinstance(view, RawTextView | MessageView) and not is_terminal(stream):
                self._write_unformatted(view.text, stream)
            else:
                self._write_lines(render_view(view, get_stream_width(stream)), stream)

    def _write_unformatted(self, text: str, stream: TextIO) -> None:
        """Write `text` verbatim, so that `> file` preserves the data. Only terminal control codes are removed."""
        sanitized = strip_terminal_codes(text)
        self._write_text(sanitized.removesuffix("\n") + "\n", stream)
        if sanitized != text and stream is sys.stdout:
            self._write_text("Terminal control codes were removed from the output; --json keeps them.\n", sys.stderr)

    @contextmanager
    def display_values(self, title: str, values: JsonObject) -> Iterator[None]:
        self._write_lines(render_values(title, values, get_stream_width(sys.stderr) - 1), sys.stderr)
        yield

    def print_details(self, title: str, details: str) -> None:
        lines = [f"{strip_control_characters(text)}\n" for text in (title, details) if text]
        self._write_text("".join(lines), sys.stderr)

    async def prompt_choice(self, title: str, options: Sequence[str], *, unsolicited: bool) -> int | None:
        menu = [f"  {number}. {option}" for number, option in enumerate(options, 1)]
        self.print_details(title, "\n".join(menu))
        if unsolicited:
            discard_pending_input()  # input entered before the question appeared must not answer it
        while True:
            user_input = await self.prompt_text(f"Type a number, 1 to {len(options)}", secret=False)
            if user_input is None:
                return None
            index = find_option_index(user_input.strip(), options)
            if index is not None:
                return index

    async def prompt_text(self, title: str, *, secret: bool) -> str | None:
        self._write_text(f"{strip_control_characters(title)}: ", sys.stderr)
        if secret:
            try:
                return await read_secret()
            finally:
                self._write_text("\n", sys.stderr)
        return await self._read_stdin_line()

    async def read_line(self) -> str | None:
        if is_terminal(sys.stdin):
            self._write_text(f"\n{PROMPT}", sys.stderr)
        return await self._read_stdin_line()

    async def _read_stdin_line(self) -> str | None:
        if not self._pending_read:
            self._pending_read = asyncio.create_task(asyncio.to_thread(self._read_blocking_line))
        line = await asyncio.shield(self._pending_read)  # after a cancellation, the next call reuses the pending read
        self._pending_read = None
        if line is None:
            return None
        if not is_valid_unicode(line):
            raise make_encoding_error()
        return line.rstrip("\r\n")

    def _read_blocking_line(self) -> str | None:
        """Return the next line of stdin, or None at EOF."""
        if is_terminal(sys.stdin):
            return sys.stdin.readline() or None
        return next(self._piped_lines, None)

    def echo_input(self, line: str) -> None:
        """Do nothing, since the terminal has already echoed `line`."""

    def restore_input(self, text: str) -> None:
        self.print_details("", text)
