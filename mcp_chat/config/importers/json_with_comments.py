"""Parses hand-written JSON: with comments, trailing commas or a Markdown fence, or a fragment copied from a README.

Existing libraries for this lose the line number of an error, or silently parse C:\\Users as C:Users.
"""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

from mcp_chat.config.validation import get_fullwidth_punctuation_hint
from mcp_chat.errors import UsageError

_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'  # matched first, so that the contents of strings are never modified
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?(?:\*/|\Z)|^ *```\w*", re.S | re.M)
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*+(?:[}\]]|\Z))")


def parse_json(text: str, path: Path) -> Any:
    text = _TRAILING_COMMA.sub(_replace_with_spaces, _COMMENT.sub(_replace_with_spaces, text))
    if text.lstrip().startswith('"'):
        text = "{" + text + "}"
    try:
        return json.loads(text, object_pairs_hook=partial(_build_object, path=path))
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}", _get_json_hint(error)) from None


def _build_object(pairs: list[tuple[str, Any]], path: Path) -> dict[str, Any]:
    """Return `pairs` as a dict. A repeated key raises a `UsageError`, because one of its values would be lost."""
    values: dict[str, Any] = {}
    for key, value in pairs:
        # A key such as "//" is the conventional way to write a comment in JSON.
        if key in values and not key.startswith("//"):
            raise UsageError(f'{path}: the key "{key}" is repeated in one object', "Merge its values under one key.")
        values[key] = value
    return values


def _get_json_hint(error: json.JSONDecodeError) -> str:
    if "escape" in error.msg:
        return "Double each backslash in a Windows path."
    line = error.doc.split("\n")[error.lineno - 1]
    return get_fullwidth_punctuation_hint(line) or "Correct that line."


def _replace_with_spaces(match: re.Match[str]) -> str:
    """Return a string literal unchanged, and any other `match` as whitespace, which preserves line numbers."""
    return match[1] or re.sub(r"\S", " ", match[0])
