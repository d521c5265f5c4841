"""Builds styled lines from untrusted text, wraps or truncates them, and renders them as ANSI.

Only the terminal's eight standard colors are used, so both light and dark themes work.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from rich.cells import cell_len, chop_cells
from rich.text import Text
lazy from rich.console import Console

from mcp_chat.base.control_characters import strip_control_characters
from mcp_chat.ui.notices import NOTICE_PREFIXES

_CJK_RANGES = "\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef"
_OPENING_PUNCTUATION = "（《「“‘"
_CLOSING_PUNCTUATION = "，。、；：！？）》」"
# Includes the adjacent punctuation, which must stay on the same row.
_CJK_CHARACTER = f"[{_OPENING_PUNCTUATION}]*[{_CJK_RANGES}][{_CLOSING_PUNCTUATION}”’]*"
_WORD = f"[^ {_CJK_RANGES}]+[{_CLOSING_PUNCTUATION}]*"
# A line may break after each match, which includes trailing spaces. The empty third alternative matches leading spaces.
_WRAP_UNIT = re.compile(f"({_CJK_CHARACTER}|{_WORD}|(?= )) *")


@cache
def get_console() -> Console:
    return Console(color_system="standard", force_terminal=True, legacy_windows=False, markup=False, emoji=False)


def make_styled_text(text: str, style: str = "") -> Text:
    line = Text()
    line.append(strip_control_characters(text).expandtabs(4), style or None)
    return line


def render_ansi(lines: Iterable[Text], color: bool) -> str:
    parts = []
    for line in lines:
        if color and line.spans:
            for text, style, _ in line.render(get_console()):
                parts.append(style.render(text) if style else text)
        else:
            parts.append(line.plain)
        parts.append("\n")
    return "".join(parts)


def truncate_line(line: Text, width: int) -> Text:
    if line.cell_len > width:
        line = line.copy()
        line.truncate(max(width, 1), overflow="ellipsis")
    return line


def _find_break_offsets(text: str, width: int) -> Iterator[int]:
    """Yield the offsets in `text` at which a new row starts when it is wrapped to `width`."""
    column = 0
    for match in _WRAP_UNIT.finditer(text):
        word = match[1]
        offset = match.start()
        word_width = cell_len(word)
        if column and word and column + word_width > width:
            yield offset
            column = 0
        if word_width > width:
            *full_rows, remainder = chop_cells(word, width)
            for row in full_rows:
                offset += len(row)
                yield offset
            word_width = cell_len(remainder)
        space_count = len(match[0]) - len(word)
        column += word_width + space_count


def wrap_line(
    line: Text, width: int, first_prefix: Text | None = None, continuation_prefix: Text | None = None
) -> list[Text]:
    """Wrap `line` to `width`. `continuation_prefix` defaults to spaces as wide as `first_prefix`."""
    first_prefix = first_prefix or Text()
    available_width = max(width - first_prefix.cell_len, 4)
    if line.cell_len <= available_width:
        if not first_prefix:
            return [line]  # avoids a copy
        return [first_prefix + line]
    continuation_prefix = continuation_prefix or Text(" " * first_prefix.cell_len)
    rows = []
    prefix = first_prefix
    for row in line.divide(_find_break_offsets(line.plain, available_width)):
        row.rstrip()
        rows.append(prefix + row)
        prefix = continuation_prefix
    return rows


def wrap_paragraphs(text: str, width: int, style: str = "", prefix: Text | None = None) -> list[Text]:
    """Wrap the plain `text` to `width`, with `prefix` on the first row and a hanging indent on the others."""
    first_line, *remaining_lines = text.split("\n")
    rows = wrap_line(make_styled_text(first_line, style), width, prefix)
    indent = Text(" " * prefix.cell_len) if prefix else None
    for line in remaining_lines:
        rows += wrap_line(make_styled_text(line, style), width, indent)
    return rows


def render_notice(text: str, level: str, width: int) -> list[Text]:
    if level == "info":
        return wrap_paragraphs(text, width, "dim")
    color = "red" if level == "error" else "yellow"
    return wrap_paragraphs(text, width, prefix=make_styled_text(NOTICE_PREFIXES[level], color))
