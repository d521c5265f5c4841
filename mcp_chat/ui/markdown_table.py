"""Renders a Markdown table as a grid, or as a list if the grid would be too wide."""

import re
from itertools import zip_longest
from typing import Literal

from rich import box
from rich.table import Table
from rich.text import Text

from mcp_chat.ui.markdown_inline import render_inline
from mcp_chat.ui.styled_text import get_console, wrap_line

_MIN_COLUMN_WIDTH = 8
_MAX_GRID_WIDTH = 1000
_OUTER_PIPES = re.compile(r"^ *\||(?<!\\)\|$")
_CELL = re.compile(r"((?:`[^`]*`|\\\||[^|])*+)\|")  # a pipe in a code span does not end the cell
_LINE_BREAK = re.compile(r"(?<!`)<br ?/?>", re.I)  # the only way to write a line break in a cell


def render_markdown_table(source_lines: list[str], width: int, *, show_header: bool) -> list[Text]:
    header, delimiters, *body = (_split_cells(line) for line in source_lines)
    column_count = max(len(row) for row in [header, *body])
    header += [""] * (column_count - len(header))
    if column_count * _MIN_COLUMN_WIDTH > width:
        return _render_as_list(header, body or [[""] * column_count], width)

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_header=show_header, border_style="dim")
    for name, delimiter in zip_longest(header, delimiters[:column_count], fillvalue=""):
        table.add_column(render_inline(name), justify=_parse_alignment(delimiter), overflow="fold")
    for row in body:
        table.add_row(*map(_render_cell, row))
    return _render_grid(table, min(width, _MAX_GRID_WIDTH))


def _split_cells(line: str) -> list[str]:
    cells = _CELL.findall(_OUTER_PIPES.sub("", line) + " |")
    return [cell.strip().replace("\\|", "|") for cell in cells]


def _render_cell(source: str) -> Text:
    return Text("\n").join(map(render_inline, _LINE_BREAK.split(source)))


def _parse_alignment(delimiter: str) -> Literal["left", "center", "right"]:
    if not delimiter.endswith(":"):
        return "left"
    return "center" if delimiter.startswith(":") else "right"


def _render_as_list(header: list[str], body: list[list[str]], width: int) -> list[Text]:
    rows: list[Text] = []
    for cells in body:
        if rows:
            rows.append(Text())
        for name, cell in zip(header, cells, strict=False):
            for line in _LINE_BREAK.split(f"{name}: {cell}"):
                rows += wrap_line(render_inline(line), width)
    return rows


def _render_grid(table: Table, width: int) -> list[Text]:
    rows = []
    for segments in get_console().render_lines(table, get_console().options.update_width(width), pad=False):
        row = Text()
        for segment in segments:
            row.append(segment.text, segment.style)
        row.rstrip()
        rows.append(row)
    return rows
