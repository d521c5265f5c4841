"""The input editor: key bindings, history and paste handling."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer, DynamicCompleter
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout.processors import Processor, Transformation, TransformationInput

from mcp_chat.ui.mention_escaping import escape_mentions, unescape_mentions
lazy from mcp_chat.base.masking import mask_text
lazy from mcp_chat.base.storage import open_private_file

MAX_INLINE_PASTE_CHARACTERS = 2000
MAX_HISTORY_ENTRIES = 2000


class MentionProcessor(Processor):
    """Displays an escaped `@` as `@`."""

    def apply_transformation(self, transformation_input: TransformationInput) -> Transformation:
        fragments = transformation_input.fragments
        return Transformation([(fragment[0], unescape_mentions(fragment[1])) for fragment in fragments])


class Editor:
    def __init__(self, on_submit: Callable[[str], None]) -> None:
        self.completer: Completer | None = None
        self._on_submit = on_submit
        self._pastes_by_placeholder: dict[str, str] = {}
        self._history_file: History | None = None
        self.buffer = Buffer(
            multiline=True,
            history=InMemoryHistory(),
            completer=DynamicCompleter(lambda: self.completer),
            complete_while_typing=Condition(self._should_autocomplete),
            tempfile_suffix=".md",
        )
        self.key_bindings = KeyBindings()
        bind = partial(self.key_bindings.add, filter=has_focus(self.buffer))
        bind("enter")(self._on_enter)
        bind("c-j")(self._insert_newline)
        bind("escape", "enter")(self._insert_newline)
        bind("c-g")(self._open_external_editor)
        bind(Keys.BracketedPaste)(self._on_paste)

    def enable_history_file(self, path: Path) -> None:
        with suppress(OSError):  # the history file is optional
            os.close(open_private_file(path, os.O_WRONLY))
            self._history_file = FileHistory(path)
            newest_first = list(self._history_file.load_history_strings())
            saved_entries = map(escape_mentions, reversed(newest_first[:MAX_HISTORY_ENTRIES]))
            self.buffer.history = InMemoryHistory([*saved_entries, *self.buffer.history.get_strings()])
            self.buffer.reset(self.buffer.document)  # loads the new history and preserves the current input

    def _should_autocomplete(self) -> bool:
        line = self.buffer.document.current_line_before_cursor
        last_word = line.rpartition(" ")[2]
        return self.buffer.text.startswith("/") or "@" in last_word

    def _get_expanded_text(self) -> str:
        """Return the input with each paste placeholder replaced by the pasted text."""
        text = self.buffer.text
        for placeholder, pasted_text in self._pastes_by_placeholder.items():
            text = text.replace(placeholder, pasted_text)
        return text

    def _on_enter(self, event: KeyPressEvent) -> None:
        if self.buffer.document.char_before_cursor == "\\" and not self.buffer.text.startswith("/"):
            self.buffer.delete_before_cursor()
            self.buffer.insert_text("\n")
            return
        text = self._get_expanded_text()
        if text.strip():
            self._save_to_history(unescape_mentions(text))
            self.buffer.reset(append_to_history=True)
            self._on_submit(text)

    def _insert_newline(self, event: KeyPressEvent) -> None:
        self.buffer.insert_text("\n")

    def _save_to_history(self, text: str) -> None:
        if not self._history_file or len(text) > MAX_INLINE_PASTE_CHARACTERS:
            return
        has_secret = mask_text(text) != text
        if not has_secret:
            with suppress(OSError):
                self._history_file.store_string(text)

    def _on_paste(self, event: KeyPressEvent) -> None:
        text = event.data.replace("\r\n", "\n").replace("\r", "\n")
        self.buffer.insert_text(self._collapse_long_text(escape_mentions(text)))

    def restore_input(self, text: str) -> None:
        """Insert `text` before the current input."""
        parts = [self._collapse_long_text(text), self.buffer.text]
        self.buffer.text = "\n".join(part for part in parts if part)
        self.buffer.cursor_position = len(self.buffer.text)

    def _collapse_long_text(self, text: str) -> str:
        """Replace a long `text` with a placeholder. Rendering a megabyte on every key press would freeze the editor."""
        if len(text) <= MAX_INLINE_PASTE_CHARACTERS:
            return text
        placeholder = f"[Paste {len(self._pastes_by_placeholder) + 1}: {len(text):,} characters]"
        self._pastes_by_placeholder[placeholder] = text
        return placeholder

    def _open_external_editor(self, event: KeyPressEvent) -> None:
        """Edit the input in $EDITOR. Every mention in the result is escaped, since it may have been pasted there."""
        self.buffer.text = unescape_mentions(self._get_expanded_text())
        self.buffer.open_in_editor().add_done_callback(lambda _: self._escape_input())

    def _escape_input(self) -> None:
        self.buffer.text = escape_mentions(self.buffer.text)
