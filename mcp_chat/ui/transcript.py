"""Renders events as final output lines, and as live rows for operations that are still in progress."""

import time
from collections.abc import Callable

from rich.text import Text

from mcp_chat import events
from mcp_chat.base.formatting import format_duration
from mcp_chat.base.text import truncate_to_line
from mcp_chat.ui.progress import render_waiting_line
from mcp_chat.ui.styled_text import make_styled_text, render_notice, truncate_line, wrap_paragraphs
from mcp_chat.ui.tool_call_view import RunningCall, render_finished_call, render_streaming_call
lazy from mcp_chat.ui.markdown import MarkdownStream

MAX_REASONING_ROWS = 3
REASONING_HEAD_CHARACTERS = 400  # retained for the summary
REASONING_TAIL_CHARACTERS = 600  # retained for the live rows
STALL_THRESHOLD_SECONDS = 2
type LineSink = Callable[[list[Text]], object]


class _ReasoningBuffer:
    """The model's reasoning text. The tail is displayed while it streams, and the head afterwards."""

    def __init__(self) -> None:
        self._start_time = time.monotonic()
        self._head = ""
        self._tail = ""

    def append_text(self, text: str) -> None:
        self._head = (self._head + text)[:REASONING_HEAD_CHARACTERS]
        self._tail = (self._tail + text)[-REASONING_TAIL_CHARACTERS:]

    def render_live_rows(self, width: int) -> list[Text]:
        text = truncate_to_line(self._tail, REASONING_TAIL_CHARACTERS)
        rows = wrap_paragraphs(text, width, "dim", make_styled_text("✻ ", "dim"))
        return rows[-MAX_REASONING_ROWS:]

    def render_summary(self, width: int) -> Text:
        text = truncate_to_line(self._head, 200)
        seconds = time.monotonic() - self._start_time
        if seconds >= 1:
            text = f"Thought for {seconds:.0f} s: {text}"
        return truncate_line(make_styled_text(f"✻ {text}", "dim"), width)


class Transcript:
    """Writes the model's response text to `response_sink`, and all other output to `status_sink`."""

    def __init__(self, response_sink: LineSink, status_sink: LineSink, directory: str) -> None:
        self._directory = directory
        self._response_sink = response_sink
        self._status_sink = status_sink
        self._markdown: MarkdownStream | None = None
        self._reasoning: _ReasoningBuffer | None = None
        self._last_block_kind = ""
        self._streaming_call: events.CallStreaming | None = None
        self._running_calls: dict[str, RunningCall] = {}
        self._active_waits: dict[int, events.Waiting] = {}
        self._last_event_time = time.monotonic()

    def handle_event(self, event: events.Event, width: int) -> None:
        self._last_event_time = time.monotonic()
        match event:
            case events.ReasoningDelta(text):
                self._reasoning = self._reasoning or _ReasoningBuffer()
                self._reasoning.append_text(text)
            case events.TextDelta(text):
                self._add_text(text, width)
            case events.ReplyFinished():
                self._finish_response(width)
            case events.Answer():
                self._finish_response(width)
                self._last_block_kind = ""
            case events.Retrying(reason, seconds):
                self._finish_response(width)
                delay = f" in {format_duration(seconds)}" if seconds else ""
                self._status_sink(render_notice(f"{reason}\nTrying again{delay}", "warning", width))
            case events.CallStreaming():
                self._streaming_call = event
            case events.CallStarted() | events.CallFinished() if event.parent:
                if isinstance(event, events.CallFinished) and event.parent in self._running_calls:
                    self._running_calls[event.parent].nested_call_count += 1
            case events.CallStarted():
                self._running_calls[event.id] = RunningCall(event, self._directory)
            case events.CallProgress() if event.id in self._running_calls:
                self._running_calls[event.id].progress = event
            case events.CallFinished():
                self._add_call(event, width)
            case events.Waiting(text=""):  # the wait has ended
                self._active_waits.pop(event.id, None)
            case events.Waiting():
                self._active_waits[event.id] = event
            case events.Notice(text, level):
                self._status_sink(render_notice(text, level, width))

    def record_user_lines(self, lines: list[Text]) -> list[Text]:
        """Record that the latest block is user input, and return `lines` unchanged."""
        self._last_block_kind = "user"
        return lines

    def _add_separator(self, block_kind: str, lines: list[Text]) -> list[Text]:
        """Prepend a blank line to `lines` if `block_kind` differs from the kind of the previous block."""
        if not lines:
            return lines
        needs_separator = self._last_block_kind not in ("", block_kind)
        self._last_block_kind = block_kind
        return [Text(), *lines] if needs_separator else lines

    def _add_call(self, call: events.CallFinished, width: int) -> None:
        running_call = self._running_calls.pop(call.id, None)
        nested_call_count = running_call.nested_call_count if running_call else 0
        lines = render_finished_call(call, width, self._directory, nested_call_count)
        block_kind = "calls" if len(lines) == 1 else call.id  # a call with detail rows forms a separate block
        self._status_sink(self._add_separator(block_kind, lines))

    def _add_text(self, text: str, width: int) -> None:
        self._finish_reasoning(width)
        if not self._markdown:
            self._markdown = MarkdownStream()
        self._response_sink(self._add_separator("prose", self._markdown.feed(text, width)))

    def _finish_reasoning(self, width: int) -> None:
        if self._reasoning:
            self._status_sink(self._add_separator("calls", [self._reasoning.render_summary(width)]))
            self._reasoning = None

    def _finish_response(self, width: int) -> None:
        self._streaming_call = None
        self._finish_reasoning(width)
        if self._markdown:
            self._response_sink(self._add_separator("prose", self._markdown.finish(width)))
            self._markdown = None

    def render_live_rows(self, width: int, busy_since: float) -> list[Text]:
        """Render the operations in progress. `busy_since` is a monotonic time, or 0 while the chat is idle."""
        rows: list[Text] = []
        if self._markdown:
            rows += self._markdown.render_preview(width)
        if self._reasoning:
            rows += self._reasoning.render_live_rows(width)
        if self._streaming_call:
            rows.append(render_streaming_call(self._streaming_call, width))
        for call in self._running_calls.values():
            rows += call.render_lines(width)
        rows += [render_waiting_line(wait, width) for wait in self._active_waits.values()]

        if busy_since and not self._running_calls and not self._active_waits:  # their rows already indicate activity
            idle_seconds = time.monotonic() - max(self._last_event_time, busy_since)
            is_streaming = bool(rows or self._markdown)
            if not is_streaming or idle_seconds > STALL_THRESHOLD_SECONDS:
                rows.append(_render_idle_timer(idle_seconds))
        is_new_block = self._last_block_kind == "user" or (self._markdown and self._last_block_kind != "prose")
        return [Text(), *rows] if rows and is_new_block else rows


def _render_idle_timer(seconds: float) -> Text:
    if seconds < 1:
        return make_styled_text("…", "dim")
    return make_styled_text(f"… {seconds:.0f} s", "dim")
