"""Removes or escapes the characters that a terminal would interpret."""

import re

# Color and cursor (CSI) sequences are matched in full. Any other sequence is disabled by removing its ESC.
_CSI_SUFFIX = r"(?:(?<=\x1b)\[[0-?]{0,40}[@-~])?"
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]" + _CSI_SUFFIX)
_TERMINAL_CODE = re.compile(r"[\x05\x07\x08\x0e\x0f\x1b\x80-\x9f]" + _CSI_SUFFIX)


def strip_control_characters(text: str) -> str:
    """Return `text` for display, without characters that move the cursor or that a terminal would interpret."""
    return _CONTROL_CHARACTER.sub("", text)


def strip_terminal_codes(text: str) -> str:
    """Return `text` without terminal codes, for a pipe that may lead to a terminal.

    Carriage returns, form feeds and similar characters are data, so they are preserved.
    """
    return _TERMINAL_CODE.sub("", text)


def escape_control_characters(text: str) -> str:
    """Return `text` with control characters replaced by Unicode escapes, which are also valid in JSON."""
    return _CONTROL_CHARACTER.sub(_escape_match, text)


def _escape_match(match: re.Match[str]) -> str:
    character, suffix = match[0][0], match[0][1:]
    return f"\\u{ord(character):04x}{suffix}"
