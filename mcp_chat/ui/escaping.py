"""Escapes invisible and confusable characters, so that displayed text cannot hide any content."""

import re
import unicodedata
from collections.abc import Callable

from mcp_chat.base.json_codec import to_json

_MAX_CONSECUTIVE_SPACES = 24  # a longer run is replaced by its length
_LONG_SPACE_RUN = re.compile(f" {{{_MAX_CONSECUTIVE_SPACES + 1},}}")
_INVISIBLE_CHARACTERS = (  # these render as nothing, although `str.isprintable` accepts them
    "\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U0001d159\U000e0100-\U000e01ef"
)
_CONFUSABLE = "[\u0370-\u052f]"  # Greek and Cyrillic letters, escaped only when adjacent to a Latin letter
_DECEPTIVE_CHARACTER = re.compile(f"[{_INVISIBLE_CHARACTERS}]|(?<=[A-Za-z]){_CONFUSABLE}|{_CONFUSABLE}(?=[A-Za-z])")


def _to_unicode_escape(character: str) -> str:
    if ord(character) > 0xFFFF:
        return f"\\U{ord(character):08x}"
    return f"\\u{ord(character):04x}"


def escape_invisible_characters(text: str, escape_character: Callable[[str], str] = _to_unicode_escape) -> str:
    """Apply `escape_character` to each invisible or confusable character in `text`. Newlines are preserved."""
    deceptive_indexes = {match.start() for match in _DECEPTIVE_CHARACTER.finditer(text)}
    is_normalized = unicodedata.is_normalized("NFC", text)  # e plus a combining accent looks the same as é
    if is_normalized and not deceptive_indexes and text.replace("\n", "").isprintable():
        return text
    parts = []
    for index, character in enumerate(text):
        is_safe = character.isprintable() and index not in deceptive_indexes and (is_normalized or character.isascii())
        parts.append(character if is_safe or character == "\n" else escape_character(character))
    return "".join(parts)


def format_escaped_json(value: object) -> str:
    escaped = escape_invisible_characters(to_json(value))
    return _LONG_SPACE_RUN.sub(lambda match: f"\\({len(match[0])} spaces)", escaped)


def format_escaped_line(line: str) -> str:
    """Escape one line of a multiline string. Backslashes are not doubled, so escapes use ‹angle quotes› instead."""

    def escape_character(character: str) -> str:
        return {"\t": "⇥   ", "\r": "‹CR›"}.get(character) or f"‹U+{ord(character):04X}›"

    line = re.sub("[‹⇥]", lambda match: escape_character(match[0]), line)
    stripped = line.rstrip(" ")
    escaped = escape_invisible_characters(stripped, escape_character)
    escaped = _LONG_SPACE_RUN.sub(lambda match: f"‹{len(match[0])} spaces›", escaped).rstrip(" ")
    if len(stripped) < len(line):
        escaped += f"‹{len(line) - len(stripped)} spaces›"
    return escaped
