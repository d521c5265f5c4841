"""Rendering of tool arguments in an approval. Different arguments must never render identically."""

import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from mcp_chat.ui.argument_view import render_arguments

CONFUSABLES = [" ", "  ", " " * 60, "\n", "\\n", "\\", '"', ":", ": ", "│", "\u200b", "\ufeff", "\U000e0041", "\xa0"]
CONFUSABLES += [
    "a",
    "а",
    "é",
    "e\u0301",
    "1",
    "true",
    "null",
    "\\u200b",
    "\t",
    "\r",
    "\u202e",
    "\u2800",
    "中",
    "\udcff",
]
CONFUSABLES += ["┆", "- ", "+ ", "‹CR›", "⇥", "‹1 spaces›"]
STRINGS = st.lists(st.sampled_from(CONFUSABLES), max_size=4).map("".join)
VALUES = st.recursive(
    STRINGS | st.sampled_from([1, 1.0, True, None]),
    lambda children: (
        st.lists(children, max_size=2)
        | st.dictionaries(st.sampled_from(["old", "new"]) | STRINGS, children, max_size=2)
    ),
    max_leaves=3,
)
ARGUMENTS = st.dictionaries(st.sampled_from(["a", "b", "old", "new", "1."]) | STRINGS, VALUES, max_size=2)


def render_rows(*args):
    return [row.plain for row in render_arguments(*args)]


def render_visible_rows(arguments, width):
    """Return the rows as a user perceives them: NFC-normalized, without zero-width characters or trailing spaces."""
    visible_rows = []
    for row in render_rows(arguments, width):
        normalized = unicodedata.normalize("NFC", row).replace("\xa0", " ")
        visible = "".join(character for character in normalized if cell_len(character))
        visible_rows.append(visible.rstrip())
    return tuple(visible_rows)


@given(st.lists(ARGUMENTS, min_size=20, max_size=40), st.sampled_from([30, 80]))
def test_different_arguments_render_differently(argument_sets, width):
    json_by_rendering = {}
    for arguments in argument_sets:
        serialized = json.dumps(arguments, sort_keys=True)
        rendering = render_visible_rows(arguments, width)
        assert json_by_rendering.setdefault(rendering, serialized) == serialized


@given(ARGUMENTS, st.integers(16, 120))
def test_rows_fit_terminal_width(arguments, width):
    row_widths = [cell_len(row) for row in render_rows(arguments, width)]
    assert max(row_widths) <= width


@pytest.mark.parametrize(
    ("genuine", "spoofed"),
    [
        ({"path": "a"}, {"path": "a\U000e0041"}),
        ({"path": "a"}, {"path": "a\u200e"}),
        ({"host": "paypal"}, {"host": "pаypal"}),
        ({"n": 1}, {"n": "1"}),
        ({"path": "report?.txt"}, {"path": "report\udcff.txt"}),
        ({"sql": "x", "dry_run": True}, {"sql": "x" + " " * 120 + "dry_run: true"}),
        ({"sql": "x", "dry_run": True}, {"sql": "x\n  dry_run: true"}),
    ],
)
def test_spoofed_arguments_render_differently(genuine, spoofed):
    assert render_visible_rows(genuine, 80) != render_visible_rows(spoofed, 80)


def test_long_diff_collapses_unchanged_lines():
    old = "\n".join(f"line {number}" for number in range(80))
    rows = render_rows({"old": old, "new": old.replace("line 70", "changed")}, 60, 20)
    assert "    + changed" in rows
    assert "  … 66 unchanged lines" in rows


def test_date_range_is_not_rendered_as_diff():
    rows = render_rows({"after": "2026-01-01", "before": "2026-02"}, 60)
    assert rows == ["  after: 2026-01-01", "  before: 2026-02"]


def test_nested_edit_is_rendered_as_indented_diff_after_short_values():
    edit = {"oldText": "def total(items):\n    result = 0", "newText": "def total(items: list):\n    result = 0"}
    assert render_rows({"edits": [edit], "path": "cart.py", "tags": ["a"]}, 60) == [
        "  path: cart.py",
        '  tags: ["a"]',
        "  edits:",
        "    1.",
        "      oldText → newText:",
        "        - def total(items):",
        "        + def total(items: list):",
        "        │     result = 0",
    ]


@given(ARGUMENTS, st.integers(2, 8))
def test_truncation_respects_max_rows_and_is_marked(arguments, max_rows):
    rows = render_rows(arguments, 40, max_rows)
    assert len(rows) <= max_rows
    if rows != render_rows(arguments, 40):
        assert any(row.startswith("  … ") for row in rows)
