"""Renders a tool call as one row, followed only by details that the user must see: errors, diffs and saved files."""

import os
import re
import time
from contextlib import suppress

from rich.text import Text

from mcp_chat.base.formatting import format_count, format_duration, format_size
from mcp_chat.base.json_codec import JsonObject, reformat_json, to_json, truncate_json
from mcp_chat.base.masking import mask_json, mask_text
from mcp_chat.base.text import encode_utf8, truncate_to_line
from mcp_chat.events import CallFinished, CallProgress, CallStarted, CallStreaming
from mcp_chat.tools.traits import get_traits
from mcp_chat.ui.diffs import DIFF_STYLES, extract_argument_diffs, extract_result_diff
from mcp_chat.ui.progress import format_progress_bar
from mcp_chat.ui.styled_text import make_styled_text, truncate_line, wrap_paragraphs

MAX_CALL_WIDTH = 120
MAX_ERROR_ROWS = 6
MAX_DIFF_ROWS = 12
MAX_CODE_ROWS = 5
MAX_INLINE_RESULT_CHARACTERS = 60  # a result up to this length is displayed in the call's row
_MAX_SCANNED_RESULT_CHARACTERS = 100_000
_INLINE_CUTOFF_CHARACTERS = 1000  # a result this long is never inlined, even if it is mostly indentation
_MAX_LINE_CHARACTERS = 400
_PRIMARY_ARGUMENT_NAME = re.compile(r"command|sql|query|pattern|ur[il]$|(?<!repo_)path$|file|name$|title|message", re.I)


class RunningCall:
    def __init__(self, call: CallStarted, directory: str) -> None:
        self.progress: CallProgress | None = None
        self.nested_call_count = 0  # the calls that a script has completed
        self._call = call
        self._start_time = time.monotonic()
        self._summary = _render_summary(call.tool, call.arguments, directory)

    def render_lines(self, width: int) -> list[Text]:
        parts = []
        if self.progress:
            parts += [truncate_to_line(self.progress.message, 30), format_progress_bar(self.progress.fraction)]
        if self.nested_call_count:
            parts.append(f"{format_count(self.nested_call_count, 'call')} ·")
        parts.append(f"{time.monotonic() - self._start_time:.0f} s")
        summary = make_styled_text("○ ", "yellow") + self._summary
        row = _render_row(summary, " ".join(part for part in parts if part), width)
        return [row, *_render_code(self._call.tool, self._call.arguments, width)]


def render_streaming_call(call: CallStreaming, width: int) -> Text:
    summary = make_styled_text("○ ", "dim") + make_styled_text(call.tool or "a call", "bold")
    return _render_row(summary, format_size(call.length), width)


def render_finished_call(call: CallFinished, width: int, directory: str, nested_call_count: int = 0) -> list[Text]:
    metrics = [format_count(nested_call_count, "call")] if nested_call_count else []
    if call.seconds:
        metrics += [format_duration(call.seconds), format_size(len(encode_utf8(call.text)))]
    bullet = make_styled_text("● ", "red" if call.is_error else "green")
    summary = bullet + _render_summary(call.tool, call.arguments, directory)
    if call.is_error:
        details = _render_error(_get_masked_lines(call), width)
    else:
        details = _render_diff(call, width)
        details += [make_styled_text(f"  saved as {path}", "dim") for path in call.saved_files]
        inline_result = _format_inline_result(call.text)
        if inline_result and not details and not get_traits(call.tool).is_internal:
            summary += make_styled_text(f"  → {inline_result}", "cyan")
        elif call.is_for_user:
            details += _render_dim_lines(_get_masked_lines(call), MAX_ERROR_ROWS, width)
    return [_render_row(summary, " · ".join(metrics), width), *_render_code(call.tool, call.arguments, width), *details]


def _get_masked_lines(call: CallFinished) -> list[str]:
    return mask_text(call.text[:_MAX_SCANNED_RESULT_CHARACTERS]).strip().split("\n")


def _format_inline_result(result: str) -> str:
    """Return `result` formatted for the call's row, or "" if it does not fit there."""
    if len(result) >= _INLINE_CUTOFF_CHARACTERS:
        return ""
    text = mask_text(result).strip()
    with suppress(ValueError):
        if text.startswith(("{", "[")):
            text = reformat_json(text)  # single-line JSON may fit, and \u4e2d is decoded to 中
    return text if len(text) <= MAX_INLINE_RESULT_CHARACTERS and "\n" not in text else ""


def _render_summary(tool: str, arguments: JsonObject, directory: str) -> Text:
    """Render the `tool` name, the value of the most informative argument, and the others as `name=value`."""
    line = make_styled_text(truncate_to_line(tool, 200), "bold")
    if get_traits(tool).render_code:
        return line
    masked_arguments = mask_json(truncate_json(arguments))
    string_names = [name for name, value in masked_arguments.items() if isinstance(value, str) and value]
    primary_names = [name for name in string_names if _PRIMARY_ARGUMENT_NAME.search(name)] or string_names
    if primary_names:
        primary_value = _relativize_path(masked_arguments.pop(primary_names[0]), directory)
        line += make_styled_text(f"  {truncate_to_line(primary_value, 200)}")
    pairs = [f"{name}={value}" for name, value in _format_short_arguments(masked_arguments, directory).items()]
    if pairs:
        line += make_styled_text(f"  {truncate_to_line(' '.join(pairs), 200)}", "dim" if primary_names else "")
    return line


def _relativize_path(text: str, directory: str) -> str:
    """Make `text` relative if it is a path inside `directory`."""
    return text.removeprefix(directory + os.sep)


def _format_short_arguments(arguments: JsonObject, directory: str) -> dict[str, str]:
    """Format the values of `arguments`, omitting those that are too long to share a row."""
    formatted = {}
    for name, value in arguments.items():
        is_single_word = isinstance(value, str) and re.fullmatch(r"[^\s\"]+", value)
        formatted[name] = _relativize_path(value, directory) if is_single_word else to_json(value)
    return {name: text for name, text in formatted.items() if len(text) <= 40}


def _render_row(summary: Text, status: str, width: int) -> Text:
    """Render `summary` left-aligned and `status` right-aligned."""
    status_text = make_styled_text(status, "dim")
    available_width = min(width, MAX_CALL_WIDTH) - status_text.cell_len - 2
    summary = truncate_line(summary, max(available_width, 8))
    padding = " " * max(available_width - summary.cell_len + 2, 1) if status else ""
    return truncate_line(summary + padding + status_text, width)


def _render_code(tool: str, arguments: JsonObject, width: int) -> list[Text]:
    render_code = get_traits(tool).render_code
    if not render_code:
        return []
    lines = render_code(arguments).strip().split("\n")
    return _render_dim_lines([f"│ {line}" for line in lines], MAX_CODE_ROWS, width)


def _render_dim_lines(lines: list[str], max_rows: int, width: int) -> list[Text]:
    rows = [
        truncate_line(make_styled_text(f"  {line[:_MAX_LINE_CHARACTERS]}", "dim"), width) for line in lines[:max_rows]
    ]
    return rows + _render_truncation_notice(len(lines) - max_rows)


def _render_truncation_notice(hidden_count: int) -> list[Text]:
    return [make_styled_text(f"  … {format_count(hidden_count, 'more line')}", "dim")] if hidden_count > 0 else []


def _render_error(all_lines: list[str], width: int) -> list[Text]:
    lines = [line for line in all_lines if line.strip()]
    rows = []
    for line in lines[:MAX_ERROR_ROWS]:
        rows += wrap_paragraphs(line[:_MAX_LINE_CHARACTERS], width, "dim", Text("  "))
    return rows + _render_truncation_notice(len(lines) - MAX_ERROR_ROWS)


def _render_diff(call: CallFinished, width: int) -> list[Text]:
    lines = list(extract_result_diff(call.text[:_MAX_SCANNED_RESULT_CHARACTERS]))
    if not lines:
        lines = list(extract_argument_diffs(call.arguments))
    changed_lines = [(sign, line) for sign, line in lines if sign != " "]
    rows = []
    for sign, line in changed_lines[:MAX_DIFF_ROWS]:
        row = make_styled_text(f"  {sign} {mask_text(line[:_MAX_LINE_CHARACTERS])}", DIFF_STYLES[sign])
        rows.append(truncate_line(row, width))
    return rows + _render_truncation_notice(len(changed_lines) - MAX_DIFF_ROWS)
