"""The redrawn region at the bottom of the terminal: live rows, the question box, the input and the status line.

All other output goes to the terminal's native scrollback.
"""

import asyncio
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple
lazy import pydoc

from prompt_toolkit.application import Application, run_in_terminal
from prompt_toolkit.filters import Condition, has_completions, is_searching
from prompt_toolkit.formatted_text import ANSI, AnyFormattedText
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent, merge_key_bindings
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    ConditionalContainer,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.layout.processors import TabsProcessor
from prompt_toolkit.output import ColorDepth, create_output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from mcp_chat.ui.exit_handling import interrupt_handlers
from mcp_chat.ui.live.editor import Editor, MentionProcessor
from mcp_chat.ui.live.escape_sequences import EscapeSequenceDecoder
from mcp_chat.ui.live.paste_detection import PasteDetector
from mcp_chat.ui.live.question import QuestionBox
from mcp_chat.ui.streams import PROMPT, get_stream_width

FRAME_INTERVAL_SECONDS = 1 / 15
QUIT_TIMEOUT_SECONDS = 2  # a second Ctrl-C within this time quits
_BEGIN_SYNCHRONIZED_UPDATE = "\x1b[?2026h"  # the terminal defers drawing until the frame is complete
_END_SYNCHRONIZED_UPDATE = "\x1b[?2026l"
_ERASE_EARLY_PROMPT = "\r\x1b[A\x1b[J"
_STYLE = {
    "accent": "ansicyan",
    "question": "ansiyellow bold",
    "dim": "dim",
    "completion-menu": "bg:default fg:default",
    "completion-menu.completion.current": "bg:default fg:default reverse",
    "completion-menu.meta.completion": "bg:default fg:default dim",
    "completion-menu.meta.completion.current": "bg:default fg:default",
    "scrollbar.background": "bg:default",
    "scrollbar.button": "bg:default",
}


class Frame(NamedTuple):
    scrollback: str = ""  # final output, printed once above the redrawn region
    live: str = ""
    status: str = ""


class Screen:
    """The prompt_toolkit application. It starts before the remaining imports, so its callbacks are assigned later."""

    def __init__(self) -> None:
        self.render_frame: Callable[[int, int], Frame] = lambda width, height: Frame()
        self.intercept_line: Callable[[str], bool] = lambda line: False
        self.interrupt: Callable[[], bool] = lambda: False
        self.on_quit: Callable[[], object] = lambda: None
        self.expand_values: Callable[[], None] | None = None  # prints the values being approved without truncation
        self.last_key_time = time.monotonic()
        self.has_quit = False  # whether the user exited the application
        self.is_closed = False
        self._app_task: asyncio.Task[None] | None = None
        self.queued_lines = deque[str]()
        self.line_available = asyncio.Event()
        self.editor = Editor(self._submit_line)
        self.question_box = QuestionBox(self.editor.buffer)
        self._frame = Frame()
        self._quit_deadline = 0.0
        self._redraw_timer: asyncio.TimerHandle | None = None
        self.app = self._build_application()

    def _build_application(self) -> Application[None]:
        output = create_output()
        # Only a layout that fills the screen needs cursor position reports.
        output.enable_cpr = False  # type: ignore[attr-defined]
        app = Application[None](
            layout=self._build_layout(),
            key_bindings=merge_key_bindings(
                [self.editor.key_bindings, self._build_key_bindings(), self.question_box.key_bindings]
            ),
            style=Style.from_dict(_STYLE),
            color_depth=ColorDepth.MONOCHROME if os.environ.get("NO_COLOR") else ColorDepth.ANSI_COLORS_ONLY,
            output=output,
            erase_when_done=True,
            max_render_postpone_time=0,  # otherwise echoing a key would wait for other work on the event loop
            terminal_size_polling_interval=0.5 if os.name == "nt" else None,
            before_render=self._on_before_render,
            after_render=self._on_after_render,
        )
        EscapeSequenceDecoder(app.input)
        PasteDetector(app.input)
        app.ttimeoutlen = app.timeoutlen = 0.05  # by default, Esc waits half a second for the rest of a key sequence
        app.key_processor.after_key_press += self._on_key_press
        return app

    def _on_key_press(self, processor: object) -> None:
        self.last_key_time = time.monotonic()
        self.question_box.restart_focus_timer()

    def _build_layout(self) -> Layout:
        search = SearchToolbar(backward_search_prompt="search: ", ignore_case=True)
        tabs = TabsProcessor(char1=" ", char2=" ")
        input_window = Window(
            BufferControl(
                self.editor.buffer,
                [tabs, MentionProcessor()],
                search_buffer_control=search.control,
                preview_search=True,
            ),
            height=Dimension(min=1, max=10),
            wrap_lines=True,
            dont_extend_height=True,
            get_line_prefix=_get_input_prefix,
        )
        # A question that the user requested replaces the input window.
        is_input_visible = ~self.question_box.is_open | Condition(lambda: self.question_box.is_unsolicited)
        live_window = Window(FormattedTextControl(lambda: ANSI(self._frame.live)), dont_extend_height=True)
        status_window = Window(FormattedTextControl(self._get_status_text), height=1, style="class:dim")
        containers: list[AnyContainer] = [
            live_window,
            self.question_box.container,
            ConditionalContainer(input_window, is_input_visible),
            search,
            CompletionsMenu(max_height=8),
            ConditionalContainer(status_window, ~has_completions),
        ]
        return Layout(HSplit(containers), focused_element=input_window)

    def _get_status_text(self) -> str:
        if time.monotonic() < self._quit_deadline:
            return "Press Ctrl-C again to quit"
        return self._frame.status

    def _build_key_bindings(self) -> KeyBindings:
        bindings = KeyBindings()
        is_input_empty = Condition(lambda: not self.app.current_buffer.text)
        bindings.add("escape", filter=~is_searching)(self._on_escape)
        bindings.add("c-c", filter=~is_searching)(self._on_ctrl_c)
        bindings.add("c-d", filter=is_input_empty)(lambda event: event.app.exit())
        bindings.add("c-o")(self._on_ctrl_o)
        bindings.add("c-z")(lambda event: event.app.suspend_to_background())
        return bindings

    def _on_ctrl_o(self, event: KeyPressEvent) -> None:
        if self.expand_values:
            self.expand_values()
        elif not self.question_box.is_open():
            self._submit_line("/show")

    def show_in_pager(self, text: str) -> None:
        def run_pager() -> None:
            interrupt_handlers.append(lambda: True)  # the pager handles Ctrl-C
            try:
                pydoc.pager(text)
            finally:
                interrupt_handlers.pop()

        run_in_terminal(run_pager, in_executor=True)

    def _on_escape(self, event: KeyPressEvent) -> None:
        input_buffer = self.editor.buffer
        if input_buffer.complete_state:
            input_buffer.cancel_completion()
        else:
            self._cancel_operation()

    def _on_ctrl_c(self, event: KeyPressEvent) -> None:
        if self._cancel_operation():
            return
        input_buffer = self.editor.buffer
        if time.monotonic() < self._quit_deadline and not input_buffer.text:
            event.app.exit()
        input_buffer.reset()
        self._quit_deadline = time.monotonic() + QUIT_TIMEOUT_SECONDS
        asyncio.get_running_loop().call_later(QUIT_TIMEOUT_SECONDS, event.app.invalidate)

    def _cancel_operation(self) -> bool:
        """Dismiss the open question and interrupt the turn. Return whether there was anything to cancel."""
        if not self.question_box.is_open():
            return self.interrupt()
        self.question_box.set_answer(None)
        is_refusal_prompt = self.expand_values and self.question_box.is_text_prompt
        if self.question_box.is_unsolicited or is_refusal_prompt:  # a question the user requested is only dismissed
            self.interrupt()
        return True

    def _submit_line(self, line: str) -> None:
        if not self.intercept_line(line):
            self.queued_lines.append(line)
            self.line_available.set()

    def schedule_redraw(self, max_delay: float = FRAME_INTERVAL_SECONDS) -> None:
        """Schedule a redraw within `max_delay` seconds. Redraws caused by key presses are not throttled."""
        loop = asyncio.get_running_loop()
        if self._redraw_timer:
            if self._redraw_timer.when() <= loop.time() + max_delay:
                return
            self._redraw_timer.cancel()
        self._redraw_timer = loop.call_later(max_delay, self._on_redraw_timer)

    def _on_redraw_timer(self) -> None:
        self._redraw_timer = None
        if self.is_closed:
            self._flush_scrollback()
        else:
            self.app.invalidate()

    def _on_before_render(self, app: Application[None]) -> None:
        size = app.output.get_size()
        self._frame = self.render_frame(max(size.columns - 1, 10), size.rows)
        if self._frame.scrollback:
            app.output.write_raw(_BEGIN_SYNCHRONIZED_UPDATE)
            app.renderer.erase()
            app.output.write_raw(self._frame.scrollback)

    def _on_after_render(self, app: Application[None]) -> None:
        if self._frame.scrollback:
            app.output.write_raw(_END_SYNCHRONIZED_UPDATE)
            app.output.flush()

    def open(self) -> None:
        self._app_task = asyncio.create_task(self._run_application())

    async def _run_application(self) -> None:
        if os.name != "nt":
            self.app.output.write_raw(_ERASE_EARLY_PROMPT)
        try:
            with suppress(EOFError):
                await self.app.run_async(handle_sigint=False, set_exception_handler=False)
        finally:
            if not self.is_closed:
                self.has_quit = True
                self.on_quit()

    async def close(self) -> None:
        """Restore the terminal and print any pending output."""
        if self._app_task and not self.is_closed:
            self.is_closed = True
            self._app_task.cancel()
            await asyncio.wait([self._app_task])
            self._flush_scrollback()
            if not self._app_task.cancelled():
                self._app_task.result()

    def _flush_scrollback(self) -> None:
        with suppress(OSError):  # the terminal may have been closed
            frame = self.render_frame(get_stream_width(sys.stdout), 24)  # the height affects only the live rows
            print(frame.scrollback, end="", flush=True)


def _get_input_prefix(line_number: int, wrap_count: int) -> AnyFormattedText:
    if line_number == 0 and wrap_count == 0:
        return [("class:accent", PROMPT)]
    return "  "
