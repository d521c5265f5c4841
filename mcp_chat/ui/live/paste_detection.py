"""Detects pastes that the terminal did not bracket, so that their newlines neither submit nor approve anything."""

from itertools import groupby

from prompt_toolkit.input import Input
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

MAX_TYPED_KEYS_PER_READ = 100
_SEPARATOR_KEYS = (Keys.ControlM, Keys.ControlJ, Keys.ControlI)  # Enter, line feed and Tab


class PasteDetector:
    """Patches `source` to report pasted keys as a bracketed paste.

    Pasted keys differ from keystrokes only in how they arrive: very many in one read, or with more after a separator.
    """

    def __init__(self, source: Input) -> None:
        self._original_read_keys = source.read_keys
        self._original_flush_keys = source.flush_keys
        self._paste_buffer: list[KeyPress] = []
        source.read_keys = self.read_keys  # type: ignore[method-assign]
        source.flush_keys = self.flush_keys  # type: ignore[method-assign]

    def read_keys(self) -> list[KeyPress]:
        output: list[KeyPress] = []
        for is_text, group in groupby(self._original_read_keys(), _is_text):
            key_presses = list(group)
            if is_text and output and output[-1].key == Keys.Escape:  # an Alt+key sequence
                output.append(key_presses.pop(0))
            if is_text and (self._paste_buffer or _is_likely_paste(key_presses)):
                self._paste_buffer += key_presses
            else:
                output += self._flush_paste()
                output += key_presses
        return output

    def flush_keys(self) -> list[KeyPress]:
        """Return all buffered keys. The application calls this when the input pauses."""
        return self._flush_paste() + self._original_flush_keys()

    def _flush_paste(self) -> list[KeyPress]:
        text = "".join(key_press.data for key_press in self._paste_buffer)
        self._paste_buffer = []
        if not text:
            return []
        # A single line followed by Enter is submitted: a message from a script or a slow connection arrives that way.
        if text.endswith("\r") and len(text.splitlines()) == 1:
            return [KeyPress(Keys.BracketedPaste, text.removesuffix("\r")), KeyPress(Keys.ControlM, "\r")]
        return [KeyPress(Keys.BracketedPaste, text)]


def _is_text(key_press: KeyPress) -> bool:
    return key_press.key in _SEPARATOR_KEYS or type(key_press.key) is str  # not isinstance: `Keys` subclasses str


def _is_likely_paste(key_presses: list[KeyPress]) -> bool:
    if len(key_presses) > MAX_TYPED_KEYS_PER_READ:
        return True
    return any(key_press.key in _SEPARATOR_KEYS for key_press in key_presses[:-1])
