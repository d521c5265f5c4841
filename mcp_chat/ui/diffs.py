"""Extracts diffs from a tool call: from old/new string pairs in its arguments, or a unified diff in its result."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from mcp_chat.base.json_codec import JsonObject

DIFF_STYLES = {"-": "red", "+": "green"}
_MAX_COMPARED_LINES = 2000  # SequenceMatcher is too slow on larger inputs
_OLD_TO_NEW_KEYWORDS = {"old": "new", "before": "after", "original": "modified", "search": "replace", "find": "replace"}
_DATE_OR_NUMBER = re.compile(r"\d[\d/:.+TZ -]*")
_HUNK_HEADER = re.compile(r"^@@ -\d+(,\d+)? \+\d+(,\d+)? @@.*$", re.M)

type DiffLine = tuple[str, str]  # (sign, text), where sign is "-", "+" or " "


def find_diff_argument_pairs(arguments: JsonObject) -> dict[str, str]:
    """Map the name of each "old" string argument to its "new" counterpart, such as `oldText` to `newText`."""
    string_names = {name.lower(): name for name, value in arguments.items() if isinstance(value, str)}
    pairs: dict[str, str] = {}
    paired_names: set[str] = set()
    for lowercase_name, name in string_names.items():
        for old_keyword, new_keyword in _OLD_TO_NEW_KEYWORDS.items():
            new_name = string_names.get(lowercase_name.replace(old_keyword, new_keyword, 1))
            if not (old_keyword in lowercase_name and new_name and paired_names.isdisjoint([name, new_name])):
                continue
            is_range = old_keyword == "before" and _DATE_OR_NUMBER.fullmatch(arguments[name])
            if not is_range:
                pairs[name] = new_name
                paired_names.update([name, new_name])
    return pairs


def compute_diff_lines(old: str, new: str) -> Iterator[DiffLine]:
    """Yield the diff of `old` and `new`, including all unchanged lines."""
    old_lines = old.split("\n")
    new_lines = new.split("\n")
    opcodes: Any = [("replace", 0, len(old_lines), 0, len(new_lines))]
    if len(old_lines) + len(new_lines) <= _MAX_COMPARED_LINES:
        opcodes = SequenceMatcher(None, old_lines, new_lines).get_opcodes()
    for tag, old_start, old_end, new_start, new_end in opcodes:
        sign = " " if tag == "equal" else "-"
        yield from ((sign, line) for line in old_lines[old_start:old_end])
        if tag != "equal":
            yield from (("+", line) for line in new_lines[new_start:new_end])


def extract_argument_diffs(value: Any) -> Iterator[DiffLine]:
    if isinstance(value, dict):
        for old_name, new_name in find_diff_argument_pairs(value).items():
            yield from compute_diff_lines(value[old_name], value[new_name])
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from extract_argument_diffs(item)


def extract_result_diff(text: str) -> Iterator[DiffLine]:
    """Yield the lines of the unified diff in `text`, if any, without its headers."""
    if not _HUNK_HEADER.search(text):
        return
    lines = text.split("\n")
    is_in_hunk = False
    for line, next_line in zip(lines, [*lines[1:], ""], strict=True):
        is_file_header = line.startswith("--- ") and next_line.startswith("+++ ")
        if _HUNK_HEADER.match(line):
            is_in_hunk = True
        elif is_file_header or line[:1] not in ("-", "+", " ", "\\", ""):
            is_in_hunk = False
        elif is_in_hunk and line[:1] in ("-", "+", " "):
            yield line[0], line[1:]
