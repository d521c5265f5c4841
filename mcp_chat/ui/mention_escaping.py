"""Escapes each `@` that the user did not type, so that it attaches nothing.

An escaped `@` is one Unicode noncharacter, so it keeps its origin through editing, the queue and the input history.
"""

_AT_SIGNS = "@＠"
_ESCAPED_AT_SIGNS = "\ufdd0\ufdd1"
_ESCAPE_TABLE = str.maketrans(_AT_SIGNS, _ESCAPED_AT_SIGNS)
_UNESCAPE_TABLE = str.maketrans(_ESCAPED_AT_SIGNS, _AT_SIGNS)


def escape_mentions(text: str) -> str:
    return text.translate(_ESCAPE_TABLE)


def unescape_mentions(text: str) -> str:
    return text.translate(_UNESCAPE_TABLE)
