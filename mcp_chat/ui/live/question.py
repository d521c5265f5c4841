"""The question box above the input editor. An unsolicited question gets focus only after the user stops typing."""

import asyncio
from collections.abc import Sequence

from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition, has_focus, is_searching
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import BufferControl, ConditionalContainer, FormattedTextControl, HSplit, Window
from prompt_toolkit.layout.processors import BeforeInput, ConditionalProcessor, PasswordProcessor

from mcp_chat.ui.menus import find_option_index
lazy from mcp_chat.ui.styled_text import wrap_paragraphs

FOCUS_DELAY_SECONDS = 0.5
MAX_MENU_OPTIONS = 9  # so that one digit selects any option
_RESERVED_ROWS = 10  # for the title, hints, the input, the status line, and some of the values being approved
_NO_SELECTION = -1


class QuestionBox:
    """Displays one question at a time: a numbered menu, a filterable list or a text field.

    The user does not expect an unsolicited question, so text being entered in `input_buffer` must not answer it.
    """

    def __init__(self, input_buffer: Buffer) -> None:
        self._input_buffer = input_buffer
        self._answer_future: asyncio.Future[int | str | None] | None = None
        self._title = ""
        self._options: list[str] = []
        self._secret = False
        self._unsolicited = False
        self._selected_index = 0  # an index into the options that match the filter
        self._was_focused_with_empty_input = False
        self._focus_timer: asyncio.TimerHandle | None = None
        self.buffer = Buffer(multiline=False, on_text_changed=self._reset_selection)
        self.is_open = Condition(lambda: self._answer_future is not None)
        self.container = self._build_container()
        self.key_bindings = self._build_key_bindings()

    def _build_container(self) -> ConditionalContainer:
        password_mask = ConditionalProcessor(PasswordProcessor(), Condition(lambda: self._secret))
        prefix = BeforeInput(self._get_field_prefix, "class:dim")
        field = Window(BufferControl(self.buffer, [password_mask, prefix]), wrap_lines=True, dont_extend_height=True)
        text = Window(FormattedTextControl(self._render_text), dont_extend_height=True)
        return ConditionalContainer(HSplit([text, field]), self.is_open)

    def _build_key_bindings(self) -> KeyBindings:
        bindings = KeyBindings()
        is_focused = has_focus(self.buffer)
        is_in_menu = is_focused & Condition(lambda: self._is_menu)
        is_input_an_answer = Condition(lambda: self._parse_input_answer() is not None)
        bindings.add("up", filter=is_focused)(lambda _: self._move_selection(-1))
        bindings.add("down", filter=is_focused)(lambda _: self._move_selection(+1))
        bindings.add("enter", filter=is_focused)(self._accept_answer)
        bindings.add("c-t", filter=self.is_open & ~is_focused & ~is_searching)(lambda _: self._acquire_focus())
        bindings.add(Keys.Any, filter=is_in_menu)(self._on_menu_key)
        bindings.add(Keys.BracketedPaste, filter=is_in_menu)(self._on_menu_key)
        # The last matching binding takes precedence, so this one clears only a number that matches no option.
        bindings.add("enter", filter=Condition(self._is_input_numeric))(lambda _: self._input_buffer.reset())
        bindings.add("enter", filter=is_input_an_answer)(self._accept_input_answer)
        return bindings

    @property
    def _is_menu(self) -> bool:
        """Whether the options are selected by number. A longer list is filtered by typing instead."""
        return 0 < len(self._options) <= MAX_MENU_OPTIONS

    @property
    def is_text_prompt(self) -> bool:
        return not self._options

    @property
    def height(self) -> int:
        return len(self._render_rows()) + 1  # plus one row for the text field

    @property
    def is_unsolicited(self) -> bool:
        return self._answer_future is not None and self._unsolicited

    async def ask_question(
        self, title: str, options: Sequence[str], *, secret: bool, unsolicited: bool
    ) -> int | str | None:
        """Return the selected index, the entered text if `options` is empty, or None if the user cancels."""
        self._answer_future = asyncio.get_running_loop().create_future()
        self._title = title
        self._options = list(options)
        self._secret = secret
        self._unsolicited = unsolicited
        self._was_focused_with_empty_input = False
        if unsolicited:
            self._selected_index = _NO_SELECTION  # an accidental Enter must not approve anything
            self.restart_focus_timer()
        else:
            self._selected_index = 0
            self._acquire_focus()
        get_app().invalidate()
        try:
            return await self._answer_future
        finally:
            self._answer_future = None
            self.buffer.reset()
            self.restart_focus_timer()
            get_app().layout.focus(self._input_buffer)
            get_app().invalidate()

    def set_answer(self, answer: int | str | None) -> None:
        if self._answer_future and not self._answer_future.done():
            self._answer_future.set_result(answer)

    def restart_focus_timer(self) -> None:
        """Schedule focusing the open question after `FOCUS_DELAY_SECONDS`. Called after every key press.

        While the input buffer contains text, only Ctrl-T moves the focus.
        """
        if self._focus_timer:
            self._focus_timer.cancel()
        if self._answer_future and not (self._input_buffer.text or is_searching()):
            self._focus_timer = asyncio.get_running_loop().call_later(FOCUS_DELAY_SECONDS, self._acquire_focus)

    def _acquire_focus(self) -> None:
        self._was_focused_with_empty_input = not self._input_buffer.text  # existing input is a message, not an answer
        get_app().layout.focus(self.buffer)
        get_app().invalidate()

    def _filter_options(self) -> list[int]:
        """Return the indexes of the options that match the filter text."""
        query = self.buffer.text.lower()
        return [index for index, option in enumerate(self._options) if query in option.lower()]

    def _reset_selection(self, buffer: Buffer) -> None:
        self._selected_index = 0

    def _move_selection(self, offset: int) -> None:
        self._selected_index = (self._selected_index + offset) % max(len(self._filter_options()), 1)

    def _accept_answer(self, event: KeyPressEvent) -> None:
        if self.is_text_prompt:
            self.set_answer(self.buffer.text)
            return
        matches = self._filter_options()
        if matches and self._selected_index != _NO_SELECTION:
            self.set_answer(matches[self._selected_index])

    def _on_menu_key(self, event: KeyPressEvent) -> None:
        """Select the option for the pressed key. As in every prompt, only Enter accepts the selection."""
        index = None
        if not self._unsolicited:
            index = find_option_index(event.data.strip(), self._options)
        elif self._input_buffer.text:  # focused with Ctrl-T
            index = find_option_index(event.data, self._options)

        key_press = event.key_sequence[0]
        is_text = event.data.isprintable() or key_press.key == Keys.BracketedPaste
        if index is not None:
            self._selected_index = index
        elif self._unsolicited and is_text:
            event.app.layout.focus(self._input_buffer)  # whether this is an answer or a message is decided on Enter
            event.key_processor.feed(key_press, first=True)

    def _parse_input_answer(self) -> int | None:
        """Return the option index that the input buffer selects, if its text was entered after focus was acquired."""
        if not self._can_answer_from_input or len(self._input_buffer.text) > len("yes"):  # the longest valid answer
            return None
        return find_option_index(self._input_buffer.text, self._options)

    def _is_input_numeric(self) -> bool:
        return self._can_answer_from_input and len(self._input_buffer.text) <= 2 and self._input_buffer.text.isdecimal()

    @property
    def _can_answer_from_input(self) -> bool:
        return self.is_unsolicited and self._was_focused_with_empty_input and self._is_menu

    def _accept_input_answer(self, event: KeyPressEvent) -> None:
        self.set_answer(self._parse_input_answer())
        self._input_buffer.reset()

    def _get_field_prefix(self) -> str:
        if self._is_menu:
            return "  "
        if self._options:
            return "  filter: "
        return "  › "

    def _render_text(self) -> StyleAndTextTuples:
        fragments: StyleAndTextTuples = []
        for row in self._render_rows():
            fragments += [*row, ("", "\n")]
        return fragments[:-1]

    def _render_rows(self) -> list[StyleAndTextTuples]:
        selected_index = self._parse_input_answer()
        if selected_index is None and get_app().layout.has_focus(self.buffer):
            selected_index = self._selected_index
        rows = _wrap_with_prefix(("class:question", "? "), self._title, "bold")
        rows += self._render_options(selected_index)
        hint = self._get_hint(is_ready=selected_index is not None)
        if hint:
            rows += _wrap_with_prefix(("", "  "), hint, "class:dim")
        return rows

    def _render_options(self, selected_index: int | None) -> list[StyleAndTextTuples]:
        """Render the visible options, dimmed if `selected_index` is None (the question accepts no answer yet)."""
        matches = self._filter_options()
        available_rows = get_app().output.get_size().rows - _RESERVED_ROWS
        visible_count = min(max(available_rows, 2), MAX_MENU_OPTIONS)
        start = max((selected_index or 0) - visible_count + 1, 0)  # scroll to keep the selection visible
        end = start + visible_count
        rows: list[StyleAndTextTuples] = []
        for match_index, option_index in enumerate(matches[start:end], start):
            number = f"{option_index + 1}. " if self._is_menu else ""
            pointer = "  "
            style = ""
            if selected_index is None:
                style = "class:dim"
            elif match_index == selected_index:
                pointer = "› "
                style = "class:accent"
            rows += _wrap_with_prefix((style, pointer + number), self._options[option_index], style)
        if len(matches) > end:
            rows.append([("class:dim", f"  … {len(matches) - end} more")])
        return rows

    def _get_hint(self, *, is_ready: bool) -> str:
        if not is_ready and self._is_input_numeric():
            return f"Type a number from 1 to {len(self._options)}."
        if not is_ready and self._input_buffer.text:
            return "Your keys go to the message below. Press Ctrl-T to answer."
        if is_ready and self._unsolicited:
            return "Type a number, y or n, then Enter. Esc stops."
        if is_ready and self._is_menu:
            return "Type a number, then Enter. Esc cancels."
        return ""


def _wrap_with_prefix(prefix: tuple[str, str], text: str, style: str) -> list[StyleAndTextTuples]:
    """Wrap `text` with a hanging indent after `prefix`, a (style, text) pair. prompt_toolkit would wrap mid-word."""
    indent = " " * len(prefix[1])
    first_row, *remaining_rows = wrap_paragraphs(text, get_app().output.get_size().columns - len(indent) - 1)
    rows: list[StyleAndTextTuples] = [[prefix, (style, first_row.plain)]]
    for row in remaining_rows:
        rows.append([(style, indent + row.plain)])
    return rows
