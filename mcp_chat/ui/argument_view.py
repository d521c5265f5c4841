"""Renders tool arguments for approval. Unless truncated, two different sets of arguments never render the same.

A row never ends in a space, and a continuation row starts with ┆, so that no value can spoof the next argument.
Each line of a multiline string starts with │, or with - or + in a diff.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

from rich.cells import cell_len, chop_cells
from rich.text import Text

from mcp_chat.base.formatting import format_count
from mcp_chat.base.json_codec import JsonObject, from_json, to_json
from mcp_chat.ui.diffs import DIFF_STYLES, compute_diff_lines, find_diff_argument_pairs
from mcp_chat.ui.escaping import escape_invisible_characters, format_escaped_json, format_escaped_line

_INDENT = "  "
_MIN_NESTED_WIDTH = 32  # with fewer columns available, a nested value is rendered as JSON
_MAX_INLINE_LIST_CHARACTERS = 40  # a list whose JSON is no longer than this stays on one row
_CONTEXT_LINES = 2  # on each side of a collapsed section of a diff
_MIN_TRUNCATED_ROWS = 3  # per argument
_UNQUOTED_STRING = re.compile(r'[^\s"\\\[{][^\s"\\]*( [^\s"\\]+)*')


def render_arguments(arguments: JsonObject, width: int, max_rows: int = 0, expand_hint: str = "") -> list[Text]:
    """Render `arguments`, shortest first.

    If `max_rows` is set, long arguments are truncated to fit, and each truncation is marked with `expand_hint`.
    """
    for collapse_unchanged in (False, True):  # collapse the unchanged lines of diffs before truncating anything else
        blocks = _ArgumentRenderer(width, collapse_unchanged).render_blocks(arguments, _INDENT)
        if not max_rows or sum(map(len, blocks)) <= max_rows:
            return [row for block in blocks for row in block] or [Text("  (no arguments)")]

    rows: list[Text] = []
    for index, block in enumerate(blocks):
        row_budget = max((max_rows - len(rows)) // (len(blocks) - index), _MIN_TRUNCATED_ROWS)
        rows += _truncate_rows(block, row_budget, expand_hint)
    return _truncate_rows(rows, max_rows, expand_hint, total_rows=sum(map(len, blocks)))


def _truncate_rows(rows: list[Text], max_rows: int, expand_hint: str, total_rows: int = 0) -> list[Text]:
    if len(rows) <= max_rows:
        return rows
    hidden_count = (total_rows or len(rows)) - (max_rows - 1)
    notice = Text.assemble((f"  … {format_count(hidden_count, 'more row')}. {expand_hint}", "yellow"))
    return [*rows[: max_rows - 1], notice]


class _ArgumentRenderer:
    def __init__(self, width: int, collapse_unchanged: bool) -> None:
        self._width = width
        self._collapse_unchanged = collapse_unchanged

    def render_blocks(self, values: JsonObject, indent: str) -> list[list[Text]]:
        """Return one block of rows per value, shortest first. An old/new pair of strings becomes one diff block."""
        pairs = find_diff_argument_pairs(values)
        blocks = []
        for name, value in values.items():
            if name in pairs:
                rows = self._wrap_text(indent, f"{_format_name(name)} → {_format_name(pairs[name])}:")
                blocks.append([*rows, *self._render_diff(value, values[pairs[name]], indent)])
            elif name not in pairs.values():
                blocks.append(self._render_value(f"{_format_name(name)}:", value, indent))
        return sorted(blocks, key=len)

    def _render_value(self, label: str, value: Any, indent: str) -> list[Text]:
        child_indent = indent + _INDENT
        is_too_deep = indent != _INDENT and self._width - len(child_indent) < _MIN_NESTED_WIDTH
        if is_too_deep or not _is_multiline(value):
            return self._wrap_text(indent, f"{label} {_format_inline_value(value)}")
        rows = self._wrap_text(indent, label)
        if isinstance(value, str):
            for line in value.split("\n"):
                rows += self._wrap_text(child_indent, format_escaped_line(line), "│ ")
        elif isinstance(value, dict):
            rows += [row for block in self.render_blocks(value, child_indent) for row in block]
        else:
            for number, item in enumerate(value, 1):
                rows += self._render_value(f"{number}.", item, child_indent)
        return rows

    def _render_diff(self, old: str, new: str, indent: str) -> Iterator[Text]:
        for sign, group in groupby(compute_diff_lines(old, new), key=lambda line: line[0]):
            lines = [line for _, line in group]
            hidden_count = len(lines) - 2 * _CONTEXT_LINES
            if sign == " " and self._collapse_unchanged and hidden_count > 1:
                yield from self._render_diff_lines(sign, lines[:_CONTEXT_LINES], indent)
                yield Text.assemble((f"  … {hidden_count:,} unchanged lines", "yellow"))
                lines = lines[-_CONTEXT_LINES:]
            yield from self._render_diff_lines(sign, lines, indent)

    def _render_diff_lines(self, sign: str, lines: list[str], indent: str) -> Iterator[Text]:
        prefix = "│ " if sign == " " else f"{sign} "
        for line in lines:
            yield from self._wrap_text(
                indent + _INDENT, format_escaped_line(line), prefix, DIFF_STYLES.get(sign, "dim")
            )

    def _wrap_text(self, indent: str, text: str, prefix: str = "", style: str = "") -> list[Text]:
        first, *continuations = _split_line(text, self._width - len(indent) - 2)
        rows = [f"{indent}{prefix}{first}".rstrip(), *(f"{indent}┆ {chunk}" for chunk in continuations)]
        return [Text.assemble((row, style)) for row in rows]


def _is_multiline(value: Any) -> bool:
    """Return whether `value` is rendered on separate rows below its label."""
    if isinstance(value, str):
        return "\n" in value
    if isinstance(value, list):
        return any(map(_is_multiline, value)) or len(to_json(value)) > _MAX_INLINE_LIST_CHARACTERS
    return isinstance(value, dict) and bool(value)


def _format_name(name: str) -> str:
    if re.fullmatch(r"[\w.$@][\w.$@-]*", name) and escape_invisible_characters(name) == name:
        return name
    return format_escaped_json(name)


def _format_inline_value(value: object) -> str:
    """Format `value` as escaped JSON. A string is left unquoted only if it cannot be mistaken for another value."""
    if (
        isinstance(value, str)
        and _UNQUOTED_STRING.fullmatch(value)
        and escape_invisible_characters(value) == value
        and not _is_json(value)
    ):
        return value
    return format_escaped_json(value)


def _is_json(text: str) -> bool:
    with suppress(ValueError):
        from_json(text)
        return True
    return False


def _split_line(line: str, width: int) -> Iterator[str]:
    """Split `line` into rows of at most `width` cells.

    Breaks go before a run of spaces where possible, and inside a run only if it is wider than a row.
    """
    if cell_len(line) <= width:
        yield line
        return
    row = ""
    row_width = 0
    for word in re.findall(r" *[^ ]+", line):
        for chunk in _split_word(word, width):
            if row_width + cell_len(chunk) > width:
                yield row
                row = ""
                row_width = 0
            row += chunk
            row_width += cell_len(chunk)
    yield row


def _split_word(word: str, width: int) -> list[str]:
    """Return `word` (with its leading spaces) as one chunk if it fits in `width`, otherwise split into characters."""
    if cell_len(word) <= width:
        return [word]
    characters = word.lstrip(" ")
    first_chunk = word.removesuffix(characters) + characters[0]
    return [*chop_cells(first_chunk, width), *characters[1:]]
