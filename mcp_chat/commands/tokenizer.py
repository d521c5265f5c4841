"""Tokenizer for the arguments of a slash command."""

import json
import re
from contextlib import suppress

from mcp_chat.base.text import truncate_to_line
from mcp_chat.errors import UsageError

_TOKEN_START = re.compile(r"\s*+(?=.)(?P<key>[^\s=＝\"'“‘{\[]++[=＝])?", re.S)
_TOKEN_REMAINDER = re.compile(r"\S*")
_QUOTED_VALUE_PATTERNS = {  # keyed by opening quote; " and ' close a value only at the end of a token
    '"': re.compile(r'"((?:\\"(?!\s|$)|[^"]|"(?!\s|$))*+)"', re.S),
    "'": re.compile(r"'(.*?)'(?=\s|$)", re.S),
    "“": re.compile(r"“([^”]*)”"),
    "‘": re.compile(r"‘([^’]*)’"),
}


def split_command_arguments(line: str) -> list[str]:
    """Split `line` into tokens.

    Unlike in a shell, JSON needs no quoting, backslashes are literal, and a quote is special only at the start of a
    token or value.
    """
    tokens = []
    position = 0
    while match := _TOKEN_START.match(line, position):
        key = (match["key"] or "").replace("＝", "=")
        value, position = _read_value(line, match.end())
        tokens.append(key + value)
    return tokens


def _read_value(line: str, start: int) -> tuple[str, int]:
    """Return the unquoted value that begins at index `start` of `line`, and the index after its end."""
    first_character = line[start : start + 1]
    if first_character in _QUOTED_VALUE_PATTERNS:
        match = _QUOTED_VALUE_PATTERNS[first_character].match(line, start)
        if not match:
            raise UsageError(f"A quote is not closed: {truncate_to_line(line[start:], 60)}")
        if first_character == '"':
            return match[1].replace('\\"', '"'), match.end()
        return match[1], match.end()
    end = start
    if first_character in ("{", "["):
        with suppress(ValueError, RecursionError):
            _, end = json.JSONDecoder().raw_decode(line, start)
    end = next(_TOKEN_REMAINDER.finditer(line, end)).end()
    return line[start:end], end
