"""Lays out the tables that commands return. rich's `Table` is not used: it takes seconds for thousands of tools."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from mcp_chat.base.control_characters import strip_control_characters
from mcp_chat.ui.styled_text import make_styled_text, truncate_line

_MIN_TRUNCATED_WIDTH = 18
_COLUMN_GAP = "  "
_STATE_COLORS = {"ready": "green", "failed": "red", "starting": "yellow"}


@dataclass
class _Column:
    cells: list[str]
    width: int
    is_on_second_line: bool = False

    def format_cell(self, row_index: int) -> str:
        text = self.cells[row_index]
        if cell_len(text) <= self.width:
            return set_cell_size(text, self.width)
        return set_cell_size(text, self.width - 1) + "…"


def render_table(rows: Sequence[Sequence[str]], width: int) -> list[Text]:
    name_column, *columns = (_build_column(cells) for cells in zip(*rows, strict=True))
    columns = [column for column in columns if column.width]
    _shrink_columns(columns, width - name_column.width)  # names are never truncated, since the user has to type them
    lines = []
    for row_index in range(len(rows)):
        line = make_styled_text(name_column.format_cell(row_index), "bold")
        second_line_cells = []
        for column in columns:
            if not column.is_on_second_line:
                line.append(_COLUMN_GAP + column.format_cell(row_index), _STATE_COLORS.get(column.cells[row_index]))
            elif column.cells[row_index]:
                second_line_cells.append(column.cells[row_index])
        line.rstrip()
        lines.append(line)
        if second_line_cells:
            lines.append(truncate_line(make_styled_text(_COLUMN_GAP + " · ".join(second_line_cells), "dim"), width))
    return lines


def _build_column(cells: Sequence[str]) -> _Column:
    sanitized_cells = [" ".join(strip_control_characters(cell).split()) for cell in cells]
    return _Column(sanitized_cells, max(map(cell_len, sanitized_cells)))


def _shrink_columns(columns: list[_Column], available_width: int) -> None:
    """Make `columns` fit in `available_width` by narrowing the widest ones.

    If that is not enough, move the wide columns to a second line, and then further columns from the right.
    """
    wide_columns = [column for column in columns if column.width > _MIN_TRUNCATED_WIDTH]
    excess_width = _compute_first_line_width(columns) - available_width
    if excess_width <= sum(column.width - _MIN_TRUNCATED_WIDTH for column in wide_columns):
        for _ in range(excess_width):
            widest_column = max(wide_columns, key=lambda column: column.width)
            widest_column.width -= 1
        return
    for column in wide_columns:
        column.is_on_second_line = True
    for column in reversed(columns):
        if _compute_first_line_width(columns) > available_width:
            column.is_on_second_line = True


def _compute_first_line_width(columns: list[_Column]) -> int:
    return sum(len(_COLUMN_GAP) + column.width for column in columns if not column.is_on_second_line)
