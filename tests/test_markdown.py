"""Streaming Markdown rendering."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_chat.ui.markdown import MAX_BUFFERED_TABLE_ROWS, MarkdownStream
from mcp_chat.ui.styled_text import render_ansi

WHITESPACE_FRAGMENTS = ["\n", "\n\n", "\r\n", " "]
SYNTAX_FRAGMENTS = ["# ", "- ", "1. ", "> ", "```", "```python\n", "~~~", "**", "*", "`", "|", "|a|b|\n|-|-:|\n", "---"]
TEXT_FRAGMENTS = ["word", "中文，标点。", "List<int>", "[x](http://y)", "\x1b[2J", "&#27;", '"""', "\t"]
LONG_FRAGMENTS = ["long" * 600, "很长的句子。" * 400]
FRAGMENTS = WHITESPACE_FRAGMENTS + SYNTAX_FRAGMENTS + TEXT_FRAGMENTS + LONG_FRAGMENTS
GREEN, MAGENTA = "\x1b[32m", "\x1b[35m"


def render_chunks(chunks, width):
    """Stream `chunks` as the chat does, with a preview after each, and return the finished rows."""
    stream = MarkdownStream()
    rows = []
    for chunk in chunks:
        rows += stream.feed(chunk, width)
        stream.render_preview(width)
    return rows + stream.finish(width)


def render_plain_text(source, width):
    return render_ansi(render_chunks([source], width), False)


def split_text(text, fractions):
    """Split `text` at each of `fractions` of its length."""
    indexes = sorted(int(fraction * len(text)) for fraction in fractions)
    return [text[start:end] for start, end in pairwise([0, *indexes, len(text)])]


@given(
    st.lists(st.sampled_from(FRAGMENTS), max_size=20).map("".join),
    st.lists(st.floats(0, 1), max_size=8),
    st.integers(24, 160),
)
def test_rows_are_independent_of_chunking_and_safe_to_print(source, split_fractions, width):
    expected_rows = render_chunks([source], width)
    chunked_rows = render_chunks(split_text(source, split_fractions), width)
    assert render_ansi(chunked_rows, True) == render_ansi(expected_rows, True)
    for row in expected_rows:
        assert row.cell_len <= width
        assert "\x1b" not in row.plain


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "# Title\n\n\n- a\n  - b `c*d*`\n2. List<int> [/x] [red]",
            "Title\n\n• a\n  • b c*d*\n2. List<int> [/x] [red]\n",
        ),
        ("这是**“重点”**内容", "这是“重点”内容\n"),
        ("用 MCP 协议连接各种工具，然后提问。", "用 MCP 协议连接各种工具，\n然后提问。\n"),
        ("> a [b](http://c/中)", "│ a b (http://c/中)\n"),
        ("a\n\n    def __init__(*a*)\n> ```\n> a*b*c\n> ```", "a\n\n  def __init__(*a*)\n│   a*b*c\n"),
        ("__init__.py is __not bold__", "__init__.py is not bold\n"),
        ("a | b\nplain", "a | b\nplain\n"),
        ("| 名 | n |\n|---|--:|\n| 北京 | 10 |", "名      n\n─────────\n北京   10\n"),
        ("| a | b |\n|---|---|\n| x<br>y | 1 |", "a   b\n─────\nx   1\ny\n"),
        ("````md\n```\n# kept\n````", "  ```\n  # kept\n"),
    ],
)
def test_markdown_renders_as_expected_text(source, expected):
    assert render_plain_text(source, 26) == expected


def test_table_ending_at_buffer_limit_has_no_extra_row():
    row_count = MAX_BUFFERED_TABLE_ROWS - 1
    source = "|a|b|\n|-|-|\n" + "|1|2|\n" * row_count
    assert render_plain_text(source, 12).count("a:") == row_count


def test_multiline_string_is_highlighted_across_lines():
    rows = render_chunks(['```py\nx = """\nif\n"""\nif\n```'], 40)
    lines = render_ansi(rows, True).splitlines()
    assert f"{GREEN}if" in lines[1]  # inside the string
    assert f"{MAGENTA}if" in lines[3]  # the keyword


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (r"It is \( 12 \times 4 \).", "It is 12 × 4."),
        (r"\[ \frac{a+b}{2} \le x^{2} \]", "(a+b)/2 ≤ x²"),
        ("\\[\n\\boxed{a_1 * b_1 * \\text{元}}\n\\]", "    a₁ * b₁ * 元"),
        (r"$\sqrt{2} \approx 1.41$", "√(2) ≈ 1.41"),
        (r"\(2\frac{1}{2} + \left(\frac{a}{b}\right)\)", "2 1/2 + (a/b)"),
        (r"\(\sqrt[3]{8}\), \(0.\overline{3}\)", r"\sqrt[3]{8}, 0.\overline{3}"),
        (r"\(5--3\)", "5- -3"),
        ("面积是$x^2$平方米", "面积是x²平方米"),
        (r"\( \unknown{x} \)", r"\unknown{x}"),
        ("From $5 to $10, or 2^3 for $8", "From $5 to $10, or 2^3 for $8"),
        (r"`\( a \times b \)` and \[1\]", r"\( a \times b \) and \[1\]"),
    ],
)
def test_latex_renders_as_unicode_and_prices_are_unchanged(source, expected):
    assert render_plain_text(source, 60) == expected + "\n"
