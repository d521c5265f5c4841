"""Highlights streaming code one line at a time."""

from functools import cache
from typing import Any

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, String
from pygments.util import ClassNotFound
from rich.text import Text

MAX_CONTEXT_LINES = 30
_MULTILINE_TOKENS = (String, Comment.Multiline)
_TOKEN_STYLES = {
    Comment: "dim italic",
    String: "green",
    Number: "cyan",
    Keyword: "magenta",
    Name.Builtin: "cyan",
    Name.Function: "bold",
    Name.Class: "bold",
    Name.Tag: "cyan",
    Name.Decorator: "magenta",
    Generic.Inserted: "green",
    Generic.Deleted: "red",
}


@cache
def _find_lexer(language: str) -> Lexer | None:
    if not language:
        return None
    try:
        return get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return None


@cache
def _get_token_style(token: Any) -> str | None:
    for token_type, style in _TOKEN_STYLES.items():
        if token in token_type:
            return style
    return None


class Highlighter:
    def __init__(self, language: str) -> None:
        self._lexer = _find_lexer(language)
        self._context_lines: list[str] = []  # the previous lines of an unterminated string or comment

    def highlight_line(self, source: str) -> Text:
        if not self._lexer:
            return Text(source)
        context = "".join(self._context_lines)  # lexed again to restore the lexer's state at the start of `source`
        line = Text(source)
        is_unterminated = False
        for offset, token, value in self._lexer.get_tokens_unprocessed(f"{context}{source}\n"):
            start = offset - len(context)
            end = start + len(value)
            style = _get_token_style(token)
            if style and end > 0:
                line.stylize(style, max(start, 0), end)
            is_unterminated = token[:2] in _MULTILINE_TOKENS  # a token type is a tuple, such as Literal.String.Double
        if not is_unterminated:
            self._context_lines = []
        elif len(self._context_lines) < MAX_CONTEXT_LINES:
            self._context_lines.append(f"{source}\n")
        return line
