"""Renders streaming Markdown.

Each source line is rendered once, when it is complete, so the cost is linear and the output does not depend on chunk
boundaries. Only tables are buffered until they end.
"""

import re
from typing import NamedTuple

from rich.text import Text

from mcp_chat.base.control_characters import strip_control_characters
from mcp_chat.ui.latex import convert_formula
from mcp_chat.ui.markdown_inline import render_inline
from mcp_chat.ui.markdown_table import render_markdown_table
from mcp_chat.ui.styled_text import make_styled_text, wrap_line
from mcp_chat.ui.syntax_highlighting import Highlighter

MAX_LINE_CHARACTERS = 2000  # a longer line is rendered in chunks
MAX_BUFFERED_TABLE_ROWS = 100  # a longer table is rendered in chunks
TABLE_PREVIEW_ROWS = 3

_LIST_MARKER = r"[-*+]|\d{1,9}[.)]"
_FENCE_MARKER = r"`{3,}(?!.*`)|~{3,}"
_OPENING_FENCE = re.compile(
    rf"(?P<margin>[ >]*)(?:(?P<item>{_LIST_MARKER}) +)?(?P<marker>{_FENCE_MARKER}) *(?P<language>[\w+#.-]*)"
)
_BLOCK_PREFIX = re.compile(
    r"(?P<quote>(?: {0,3}> ?){0,6})"
    r"(?P<indent> *)"
    rf"(?:(?P<heading>#{{1,6}}) +|(?P<item>{_LIST_MARKER}) +)?"
)
_HORIZONTAL_RULE = re.compile(r" *([-*_=])(?: *\1){2,} *")
_FORMULA_DELIMITERS = {"\\[": "\\]", "$$": "$$"}  # opening to closing
_TABLE_DELIMITER_ROW = re.compile(r"[ |:]*-[ |:-]*")


class _CodeFence(NamedTuple):
    """An open fenced code block."""

    marker: str
    margin: str  # the indentation and quote markers before the opening marker
    highlighter: Highlighter

    def strip_margin(self, line: str) -> str:
        indent = len(line) - len(line.lstrip(f" {self.margin}"))
        return line[min(indent, len(self.margin)) :]

    def is_closed_by(self, code: str) -> bool:
        code = code.lstrip()
        return code.startswith(self.marker) and not code.strip(f" {self.marker[0]}")


class MarkdownStream:
    def __init__(self) -> None:
        self._partial_line = ""
        self._fence: _CodeFence | None = None
        self._table_buffer: list[str] = []  # the lines of a table, or one line that may be a table header
        self._show_header = True
        self._has_content = False
        self._has_pending_blank_line = False
        self._in_list = False
        self._closing_delimiter = ""  # set while inside a display formula

    def feed(self, text: str, width: int) -> list[Text]:
        """Append `text` to the stream and return the rows that it completes."""
        *terminated_lines, remainder = (self._partial_line + text).split("\n")
        lines: list[str] = []
        for line in terminated_lines:
            lines += _split_long_line(line)
        lines += _split_long_line(remainder)
        self._partial_line = lines.pop()

        rows: list[Text] = []
        for line in lines:
            rows += self._render_line(line, width)
        return rows

    def finish(self, width: int) -> list[Text]:
        rows = []
        if self._partial_line:
            rows = self.feed("\n", width)
        return rows + self._flush_table(width)

    def render_preview(self, width: int) -> list[Text]:
        """Return an approximate rendering of the buffered table rows and the partial line."""
        rows: list[Text] = []
        for line in self._table_buffer[-TABLE_PREVIEW_ROWS:]:
            rows += wrap_line(make_styled_text(line, "dim"), width)
        partial_line = make_styled_text(self._partial_line)
        if partial_line and self._fence:
            rows += wrap_line(partial_line, width, Text("  "))
        elif partial_line:
            rows += _render_text_line(partial_line.plain, width)
        if rows and self._has_pending_blank_line:
            rows.insert(0, Text())
        return rows

    def _render_line(self, raw_line: str, width: int) -> list[Text]:
        line = strip_control_characters(raw_line).expandtabs(4).rstrip()
        if self._fence:
            return self._render_code_line(self._fence, line, width)
        if self._closing_delimiter or line.strip() in _FORMULA_DELIMITERS:
            return self._render_formula_line(line.strip(), width)
        if self._is_table_continuation(line):
            return self._buffer_table_line(line, width)

        rows = self._flush_table(width)
        if line and not line.startswith("  "):
            self._in_list = bool(_match_block_prefix(line)["item"])
        fence_match = _OPENING_FENCE.match(line)
        if fence_match:
            rows += self._open_fence(fence_match)
        elif line.startswith("    ") and not self._in_list:  # indented code gets two columns of indent, as fenced code
            rows += self._prepend_pending_blank(wrap_line(Text(line.removeprefix("  ")), width))
        elif "|" in line:
            self._table_buffer = [line]
        elif line:
            rows += self._prepend_pending_blank(_render_text_line(line, width))
        else:
            self._has_pending_blank_line = self._has_content
        return rows

    def _render_formula_line(self, line: str, width: int) -> list[Text]:
        """Render one line of a multiline display formula. A blank line terminates an unclosed formula."""
        if not self._closing_delimiter:
            self._closing_delimiter = _FORMULA_DELIMITERS[line]
            return self._flush_table(width)
        formula = convert_formula(line.removesuffix(self._closing_delimiter))
        if not line or line.endswith(self._closing_delimiter):
            self._closing_delimiter = ""
        if not formula:
            return []
        return self._prepend_pending_blank(wrap_line(make_styled_text(formula), width, Text("    ")))

    def _open_fence(self, match: re.Match[str]) -> list[Text]:
        margin = match["margin"].ljust(match.start("marker"))
        self._fence = _CodeFence(match["marker"], margin, Highlighter(match["language"].lower()))
        if match["item"]:
            return self._prepend_pending_blank([Text(match["margin"] + match["item"])])
        return []

    def _render_code_line(self, fence: _CodeFence, line: str, width: int) -> list[Text]:
        code = fence.strip_margin(line)
        if fence.is_closed_by(code):
            self._fence = None
            return []
        indent = fence.margin.replace(">", "│") + "  "
        style = "dim" if ">" in fence.margin else ""
        margin = make_styled_text(indent[: width // 2], style)
        return self._prepend_pending_blank(wrap_line(fence.highlighter.highlight_line(code), width, margin, margin))

    def _is_table_continuation(self, line: str) -> bool:
        if not self._table_buffer or "|" not in line:
            return False
        has_delimiter_row = len(self._table_buffer) > 1
        return has_delimiter_row or bool(_TABLE_DELIMITER_ROW.fullmatch(line))

    def _buffer_table_line(self, line: str, width: int) -> list[Text]:
        """Buffer `line`. If the buffer was full, flush it first and return its rows."""
        rows = []
        if len(self._table_buffer) >= MAX_BUFFERED_TABLE_ROWS:
            header_and_delimiter = self._table_buffer[:2]
            rows = self._flush_table(width)
            self._table_buffer = header_and_delimiter  # these define the columns of the next chunk
            self._show_header = False
        self._table_buffer.append(line)
        return rows

    def _flush_table(self, width: int) -> list[Text]:
        if not self._table_buffer:
            return []
        if len(self._table_buffer) == 1:  # no delimiter row followed, so the line is not a table header
            rows = _render_text_line(self._table_buffer[0], width)
        else:
            rows = render_markdown_table(self._table_buffer, width, show_header=self._show_header)
        self._table_buffer = []
        self._show_header = True
        return self._prepend_pending_blank(rows)

    def _prepend_pending_blank(self, rows: list[Text]) -> list[Text]:
        """Prepend the pending blank line to `rows`. Blank lines appear only between content, and collapse into one."""
        self._has_content = True
        if self._has_pending_blank_line:
            self._has_pending_blank_line = False
            return [Text(), *rows]
        return rows


def _split_long_line(line: str) -> list[str]:
    """Split `line` into chunks of at most `MAX_LINE_CHARACTERS`, preferably after a space or a Chinese full stop."""
    chunks = []
    start = 0
    while len(line) - start > MAX_LINE_CHARACTERS:
        min_end = start + MAX_LINE_CHARACTERS // 2
        end = start + MAX_LINE_CHARACTERS
        break_index = max(line.rfind(" ", min_end, end), line.rfind("。", min_end, end))
        if break_index != -1:
            end = break_index + 1
        chunks.append(line[start:end])
        start = end
    chunks.append(line[start:])
    return chunks


def _match_block_prefix(line: str) -> re.Match[str]:
    match = _BLOCK_PREFIX.match(line)
    assert match  # every part of the pattern is optional
    return match


def _render_text_line(line: str, width: int) -> list[Text]:
    if _HORIZONTAL_RULE.fullmatch(line):
        return [make_styled_text("─" * min(width, 40), "dim")]
    prefix = _match_block_prefix(line)
    text = render_inline(line[prefix.end() :])
    if prefix["heading"] == "#":
        text.stylize("bold underline")
    elif prefix["heading"]:
        text.stylize("bold")
    quote_bars = make_styled_text("│ " * prefix["quote"].count(">"), "dim")
    margin = quote_bars + prefix["indent"][: width // 3]
    bullet = _format_bullet(prefix["item"])
    return wrap_line(text, width, margin + bullet, margin + " " * len(bullet))


def _format_bullet(list_marker: str | None) -> str:
    if not list_marker:
        return ""
    if list_marker in ("-", "*", "+"):
        return "• "
    return f"{list_marker} "
