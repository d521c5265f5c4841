"""The terminal of the interactive chat.

Events are queued and rendered with the next frame, which keeps rendering off the critical path between requests.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial

from rich.text import Text

from mcp_chat.base.control_characters import strip_control_characters
from mcp_chat.base.json_codec import JsonObject
from mcp_chat.base.text import truncate_to_line
from mcp_chat.commands.output import PagedView, View
from mcp_chat.events import Answer, Event, ReasoningDelta, TextDelta
from mcp_chat.ui.live.screen import Frame, Screen
from mcp_chat.ui.mention_escaping import unescape_mentions
from mcp_chat.ui.styled_text import make_styled_text, render_ansi, truncate_line
from mcp_chat.ui.transcript import Transcript
from mcp_chat.ui.views import render_question, render_user_input, render_values, render_view

MAX_MERGED_CHARACTERS = 4000  # bounded because each merge copies the text
RESERVED_ROWS = 8  # for the input and the status line; unavailable to the live rows
_RESERVED_ROWS_WITH_QUESTION = 5  # a blank row, the input, the status line and a margin of two
USER_IDLE_SECONDS = 10  # the time without a key press after which the bell is enabled

type Renderer = Callable[[int], list[Text]]  # takes the width, which is known only when the frame is rendered


class LiveTerminal:
    def __init__(self, screen: Screen, color: bool, directory: str) -> None:
        self._screen = screen
        self._color = color
        self.queued_lines = screen.queued_lines
        # These two callbacks are replaced once the `Chat` exists.
        self.get_status: Callable[[], list[str]] = list
        self.get_busy_since: Callable[[], float] = lambda: 0.0
        self._render_queue: list[Event | Renderer] = []
        self._scrollback_lines: list[Text] = []
        self._render_pending_values: Callable[[int, int], list[Text]] | None = None  # set during an approval
        self._transcript = Transcript(self._scrollback_lines.extend, self._scrollback_lines.extend, directory)
        screen.render_frame = self._render_frame

    def _enqueue_output(self, item: Event | Renderer) -> None:
        self._render_queue.append(item)
        self._screen.schedule_redraw()

    def emit(self, event: Event) -> None:
        if isinstance(event, Answer):
            self._notify_idle_user()
        if isinstance(event, TextDelta | ReasoningDelta) and self._render_queue:
            previous = self._render_queue[-1]
            if (
                isinstance(previous, type(event))
                and previous.agent_id == event.agent_id
                and len(previous.text) < MAX_MERGED_CHARACTERS
            ):
                # One long delta renders faster than many short ones.
                self._render_queue[-1] = replace(event, text=previous.text + event.text)
                return
        self._enqueue_output(event)

    def _notify_idle_user(self) -> None:
        if time.monotonic() - self._screen.last_key_time > USER_IDLE_SECONDS:
            self._screen.app.output.bell()

    def render_finished_text(self, width: int) -> str:
        items = self._render_queue
        self._render_queue = []
        for item in items:
            if callable(item):
                self._scrollback_lines.extend(item(width))
            else:
                self._transcript.handle_event(item, width)
        text = render_ansi(self._scrollback_lines, self._color)
        self._scrollback_lines.clear()
        return text

    def _render_frame(self, width: int, height: int) -> Frame:
        scrollback = self.render_finished_text(width)
        max_rows = max(height - RESERVED_ROWS, 1)
        rows = self._render_live_rows(width)
        if self._render_pending_values:
            max_rows = max(height - self._screen.question_box.height - _RESERVED_ROWS_WITH_QUESTION, 3)
            rows += [Text(), *self._render_pending_values(width, max_rows)]
        live = render_ansi(rows[-max_rows:], self._color)
        return Frame(scrollback, live, _format_status_line(self.get_status(), width))

    def _render_live_rows(self, width: int) -> list[Text]:
        busy_since = self.get_busy_since()
        if self._screen.question_box.is_open():
            busy_since = 0  # waiting for the user does not count as busy
        rows = self._transcript.render_live_rows(width, busy_since)
        if self.get_busy_since():
            for line in map(unescape_mentions, self.queued_lines):
                rows.append(truncate_line(make_styled_text(f"queued: {truncate_to_line(line, 200)}", "dim"), width))
        if busy_since:
            elapsed = time.monotonic() - busy_since
            self._screen.schedule_redraw(max_delay=1 - elapsed % 1)  # update the timers at the next full second
        return rows

    def show_views(self, views: Sequence[View]) -> None:
        size = self._screen.app.output.get_size()
        for view in views:
            if isinstance(view, PagedView) and not self._screen.is_closed:
                text = render_ansi(render_view(view, size.columns - 1), color=False)
                if text.count("\n") + len(text) // size.columns >= size.rows:
                    self._screen.show_in_pager(text)
                    continue
            self._enqueue_output(partial(render_view, view))
        self._screen.schedule_redraw(max_delay=0)

    def print_details(self, title: str, details: str) -> None:
        self._enqueue_output(lambda width: render_question(title, details, width))

    @contextmanager
    def display_values(self, title: str, values: JsonObject) -> Iterator[None]:
        """Display `values` in the live rows, so that only the call's row remains in the scrollback afterwards."""

        @lru_cache(1)
        def render_truncated_values(width: int, max_rows: int) -> list[Text]:
            return render_values(title, values, width, max_rows)

        self._render_pending_values = render_truncated_values
        self._screen.expand_values = lambda: self._enqueue_output(lambda width: render_values(title, values, width))
        try:
            yield
        finally:
            self._render_pending_values = None
            self._screen.expand_values = None

    async def prompt_choice(self, title: str, options: Sequence[str], *, unsolicited: bool) -> int | None:
        if unsolicited:
            self._notify_idle_user()
        labels = [truncate_to_line(strip_control_characters(option), 200) for option in options]
        answer = await self._screen.question_box.ask_question(
            strip_control_characters(title), labels, secret=False, unsolicited=unsolicited
        )
        return answer if isinstance(answer, int) else None

    async def prompt_text(self, title: str, *, secret: bool) -> str | None:
        answer = await self._screen.question_box.ask_question(
            strip_control_characters(title), (), secret=secret, unsolicited=False
        )
        if not isinstance(answer, str):
            return None
        if answer and not secret:
            label = title.partition(":")[0]
            self.print_details("", f"{label}: {answer}")
        return answer

    async def read_line(self) -> str | None:
        while not self.queued_lines:
            self._screen.line_available.clear()
            self._screen.schedule_redraw(max_delay=0)
            await self._screen.line_available.wait()
        return self.queued_lines.popleft()

    def echo_input(self, line: str) -> None:
        self._enqueue_output(lambda width: self._transcript.record_user_lines(render_user_input(line, width)))

    def restore_input(self, text: str) -> None:
        self._screen.editor.restore_input(text)


def _format_status_line(parts: list[str], width: int) -> str:
    """Join `parts`, dropping metrics from the right until the line fits `width`. The model, servers and hint remain."""
    while True:
        line = make_styled_text(" · ".join(part for part in parts if part))
        if line.cell_len <= width or len(parts) <= 3:
            return truncate_line(line, width).plain
        *retained_parts, _last_metric, hint = parts
        parts = [*retained_parts, hint]
