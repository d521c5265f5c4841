"""Rendering Markdown never removes a character from arithmetic, a glob, a regex or a path."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_chat.ui.markdown import MarkdownStream
from mcp_chat.ui.markdown_inline import render_inline

EXAMPLES = [
    r"123*456*789",
    r"2**3**4",
    r"(a+b)*(c+d)*(e)",
    r"长*宽*高",
    r"C:\Users\li\.ssh",
    r"\\host\_share\#1",
    r"**/*.py",
    r"**/build/**",
    r"src/**/a/**",
    r"*.py",
    r"*test*.py",
    r"a_b_c",
    r"__init__.py",
    r"_build/_static_/x",
    r"\d+\.\d+",
    r"[a-z](\d+)",
    r"\(\d+\)",
    r"\[\w+\]",
    r"(.*)-(.*)",
    r"~/a~~b~~c",
    r"$HOME\bin;$PATH",
]


def join_parts(parts, separators):
    pairs = st.lists(
        st.tuples(st.sampled_from(separators), st.sampled_from(parts)).map("".join), min_size=1, max_size=4
    )
    return st.tuples(st.sampled_from(parts), pairs.map("".join)).map("".join)


EXPRESSIONS = st.one_of(
    st.sampled_from(EXAMPLES),
    join_parts(["12", "x", "(a+b)", "3.5"], ["*", "**", " * ", "+"]),
    join_parts(["src", "**", "*.py", "test_*.py", "__pycache__"], ["/"]),
    join_parts(["C:", ".ssh", "_cache", "(x86)", "#1", "$Recycle.Bin"], ["\\"]),
    join_parts([r"\d+", r"\.", r"\*", r"\w*", "[a-z]", r"(\s*)", r"\(\d\)"], [""]),
)


def render_markdown(source):
    stream = MarkdownStream()
    return "\n".join(row.plain for row in stream.feed(source, 900) + stream.finish(900))


@pytest.mark.parametrize("expression", EXAMPLES)
def test_expression_is_rendered_verbatim(expression):
    assert render_markdown(f"Use {expression} or {expression}.") == f"Use {expression} or {expression}."


@given(st.lists(EXPRESSIONS, min_size=1, max_size=3), st.sampled_from(["Use {}.", "- {}", "| a |\n|-|\n| {} |"]))
def test_expressions_are_rendered_verbatim_in_every_block(expressions, template):
    text = " and ".join(expressions)
    assert text in render_markdown(template.format(text))


def test_pipe_in_code_span_does_not_split_table_cell():
    assert "(a|b)+" in render_markdown("| regex |\n|-|\n| `(a|b)+` |")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("**2*3*4** is *even*.", "2*3*4 is even."),
        ("***both***, **a *b*** and _c_", "both, a b and c"),
        ("**.env**, **/help** and **`*.py`**", ".env, /help and *.py"),
        ("这是**“重点”**内容", "这是“重点”内容"),
        ("[**docs**](https://example.com) ~~old~~", "docs (https://example.com) old"),
    ],
)
def test_emphasis_around_whole_words_is_styled(source, expected):
    assert render_inline(source).plain == expected
