"""Decodes the escape sequences that prompt_toolkit does not know, which it reports as Esc followed by text."""

import re

from prompt_toolkit.input import Input
from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

_SEQUENCE_PREFIX = re.compile(r"\x1b(?:\[[0-?]*[ -/]*|O\d*)?")  # CSI or SS3, without the final byte
_CSI_U = re.compile(r"\x1b\[(?P<code>\d{1,7})[\d:]*(?:;(?P<modifiers>\d{1,3})(?::[12])?)?(?:;[\d:]*)?u")
_MODIFY_OTHER_KEYS = re.compile(r"\x1b\[27;(?P<modifiers>\d{1,3});(?P<code>\d{1,7})~")
_KONSOLE_SHIFT_ENTER = "\x1bOM"
_SHIFT, _ALT, _CONTROL = 1, 2, 4
_LOCK_MODIFIERS = 64 | 128  # Caps Lock and Num Lock
_FIRST_FUNCTION_KEY_CODE = 0xE000


class EscapeSequenceDecoder:
    """Patches `source` to report an unknown sequence as the key that it encodes, or not at all."""

    def __init__(self, source: Input) -> None:
        self._original_read_keys = source.read_keys
        self._original_flush_keys = source.flush_keys
        self._pending_keys: list[KeyPress] = []  # an incomplete sequence
        source.read_keys = self.read_keys  # type: ignore[method-assign]
        source.flush_keys = self.flush_keys  # type: ignore[method-assign]

    def read_keys(self) -> list[KeyPress]:
        return self._decode_keys(self._original_read_keys())

    def flush_keys(self) -> list[KeyPress]:
        return self._decode_keys(self._original_flush_keys()) + self._flush_pending_keys()

    def _flush_pending_keys(self) -> list[KeyPress]:
        """Return a pending Esc. A longer prefix is an incomplete sequence, and is discarded."""
        key_presses = self._pending_keys
        self._pending_keys = []
        return key_presses if len(key_presses) == 1 else []

    def _decode_keys(self, key_presses: list[KeyPress]) -> list[KeyPress]:
        output: list[KeyPress] = []
        for key_press in key_presses:
            is_character = not isinstance(key_press.key, Keys)
            sequence = "".join(pending.data for pending in self._pending_keys) + key_press.data
            if is_character and _SEQUENCE_PREFIX.fullmatch(sequence):
                self._pending_keys.append(key_press)
            elif is_character and len(self._pending_keys) > 1:  # the final byte
                self._pending_keys = []
                output += _decode_sequence(sequence)
            else:
                output += self._flush_pending_keys()
                if key_press.key == Keys.Escape and key_press.data == "\x1b":
                    self._pending_keys = [key_press]
                elif key_press.key == Keys.ControlM and _MODIFY_OTHER_KEYS.fullmatch(key_press.data):
                    output += _decode_sequence(key_press.data)  # prompt_toolkit ignores the modifiers of Enter
                else:
                    output.append(key_press)
        return output


def _decode_sequence(sequence: str) -> list[KeyPress]:
    if sequence == _KONSOLE_SHIFT_ENTER:
        return _decode_key("\r", _SHIFT)
    match = _CSI_U.fullmatch(sequence) or _MODIFY_OTHER_KEYS.fullmatch(sequence)
    if not match or int(match["code"]) >= _FIRST_FUNCTION_KEY_CODE:
        return []
    modifiers = (int(match["modifiers"] or 1) - 1) & ~_LOCK_MODIFIERS
    return _decode_key(chr(int(match["code"])), modifiers)


def _decode_key(character: str, modifiers: int) -> list[KeyPress]:
    """Return the keys that a legacy terminal reports for `character` with the `modifiers` bit mask."""
    if character == "\r" and modifiers:
        return [KeyPress(Keys.BracketedPaste, "\n")]  # a pasted newline neither submits nor approves anything
    if modifiers == _ALT:
        return [KeyPress(Keys.Escape, "\x1b"), *_decode_key(character, 0)]
    if modifiers == _CONTROL and "a" <= character <= "z":
        character = chr(ord(character) - ord("a") + 1)
    elif modifiers == _SHIFT:
        character = character.upper()[0]
    elif modifiers:
        return []
    key = ANSI_SEQUENCES.get(character)
    if isinstance(key, Keys):
        return [KeyPress(key, character)]
    return [KeyPress(character)] if character.isprintable() else []
