"""Reads the cases of a test file, and generates cases from recorded tool calls."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

lazy import tomlkit

from mcp_chat.base.json_codec import JsonObject, to_json
from mcp_chat.base.masking import MASK, is_secret_setting, mask_text
from mcp_chat.base.text import truncate_to_line
from mcp_chat.config.loader import parse_toml
from mcp_chat.config.validation import ConfigFile, normalize_key, validate_value
from mcp_chat.config.variables import read_text
from mcp_chat.errors import UsageError, format_suggestion
from mcp_chat.servers.content import extract_result_value

_COMMON_KEY_TYPES = {"name": str, "contains": list, "matches": str, "within": float}
_SCHEMAS_BY_KIND: dict[str, JsonObject] = {
    "call": {**_COMMON_KEY_TYPES, "call": str, "arguments": dict, "data": object, "error": bool},
    "ask": {**_COMMON_KEY_TYPES, "ask": str, "calls": list, "never": list, "trials": int, "pass_rate": float},
}
_STRING_OR_LIST_KEYS = ("contains", "calls", "never")
_CASE_HEADER = re.compile(r"^[ \t]*\[\[ *case *\]\]", re.M | re.I)
_MAX_RECORDED_CHARACTERS = 2000  # per expected value in a recorded case
_MAX_RECORDED_KEYS = 20
_MAX_SCANNED_CHARACTERS = 100_000  # per tool result


@dataclass(frozen=True)
class Case:
    name: str
    contains: Sequence[str] = ()
    matches: str = ""
    within: float = 0

    call: str = ""
    arguments: JsonObject = field(default_factory=dict)
    data: Any = None
    error: bool = False

    ask: str = ""
    calls: Sequence[str] = ()
    never: Sequence[str] = ()
    trials: int = 1
    pass_rate: float = 1


def read_cases(path: Path) -> list[Case]:
    text = read_text(path)
    tables = []
    for key, value in parse_toml(text, path).items():
        if normalize_key(key) != "case":
            raise UsageError(
                f"{path}: unknown key {key}", format_suggestion(key, ["case"]), "Each case begins with [[case]]."
            )
        if not (isinstance(value, list) and all(isinstance(table, dict) for table in value)):
            raise UsageError(f"{path}: {key} is not a list of cases", "Begin each with [[case]], in two brackets.")
        tables += value
    if not tables:
        raise UsageError(f"{path} has no case", 'Write one like this:\n[[case]]\ncall = "server.tool"')
    header_offsets = (header.start() for header in _CASE_HEADER.finditer(text))  # empty if the cases are inline tables
    return [_parse_case(table, ConfigFile(path, text, start_offset=next(header_offsets, 0))) for table in tables]


def _parse_case(table: JsonObject, file: ConfigFile) -> Case:
    kinds = [kind for kind in _SCHEMAS_BY_KIND if kind in map(normalize_key, table)]
    for key, value in table.items():
        if normalize_key(key) in _STRING_OR_LIST_KEYS and isinstance(value, str):
            table[key] = [value]
    schema = _SCHEMAS_BY_KIND[kinds[0]] if len(kinds) == 1 else _SCHEMAS_BY_KIND["call"] | _SCHEMAS_BY_KIND["ask"]
    fields = validate_value(table, schema, file, ("case",))
    location = file.locate_key("case")
    if len(kinds) != 1 or not fields[kinds[0]]:
        raise UsageError(f"{location}: a case needs exactly one of call and ask")
    if fields.get("pass_rate", 1) > 1:
        raise UsageError(f"{location}: pass_rate must be a fraction, such as 0.8, got {fields['pass_rate']}")
    try:
        re.compile(fields.get("matches", ""))
    except re.error as error:
        raise UsageError(f"{location}: matches is not a regex: {error}", "Write it in single quotes.") from None
    try:  # JSON has no date type, so TOML dates become ISO 8601 strings
        fields = json.loads(json.dumps(fields, allow_nan=False, default=lambda date: date.isoformat()))
    except ValueError:
        raise UsageError(f"{location}: JSON has no nan or inf") from None
    default_name = fields.get("ask") or f"{fields['call']} {to_json(fields.get('arguments', {}))}"
    return Case(**{"name": truncate_to_line(default_name, 80), **fields})


def build_case_from_call(tool: str, arguments: JsonObject, result: JsonObject, text: str) -> JsonObject:
    """Build a case that calls `tool` with `arguments` and expects `result`, or only a part of a long `result`.

    `arguments` are replayed, so they are unchanged. What may be a secret in `result` is omitted from the expectation.
    """
    case: JsonObject = {"call": tool}
    if arguments:
        case["arguments"] = arguments
    if result.get("isError"):
        case["error"] = True
    data = None
    if len(text) < _MAX_SCANNED_CHARACTERS:
        data = _select_recordable_data(extract_result_value(result.get("structuredContent"), text))
    if data is not None:
        return {**case, "data": data}
    text_prefix = _extract_text_prefix(result)
    if text_prefix:
        case["contains"] = text_prefix
    return case


def _select_recordable_data(data: Any) -> Any:
    """Return the subset of `data` that can be stored in a case, or None if there is none or `data` is a string."""
    if isinstance(data, str):
        return None
    data = _remove_nulls_and_secrets(data)
    if isinstance(data, dict):
        keys = [key for key, value in data.items() if _is_recordable(value)]
        return {key: data[key] for key in keys[:_MAX_RECORDED_KEYS]} or None
    return data if _is_recordable(data) else None


def _remove_nulls_and_secrets(data: Any, parent_key: str = "") -> Any:
    """Remove null and secret entries from the dicts in `data`. Replace a secret in a list with None.

    A case can omit a key, since dicts are compared as subsets, but it cannot omit a list item.
    """
    if isinstance(data, list):
        return [_remove_nulls_and_secrets(item, parent_key) for item in data]
    if is_secret_setting(parent_key, data if isinstance(data, str) else ""):
        return None
    if isinstance(data, dict):
        filtered = {key: _remove_nulls_and_secrets(value, key) for key, value in data.items() if mask_text(key) == key}
        return {key: value for key, value in filtered.items() if value is not None}
    return data if mask_text(str(data)) == str(data) else None


def _is_recordable(value: Any) -> bool:
    return len(to_json(value)) < _MAX_RECORDED_CHARACTERS and not has_null(value)


def has_null(value: Any) -> bool:
    """Return whether `value` contains None at any depth, which TOML cannot represent."""
    if isinstance(value, dict):
        return any(map(has_null, value.values()))
    if isinstance(value, list):
        return any(map(has_null, value))
    return value is None


def _extract_text_prefix(result: JsonObject) -> str:
    """Return the start of the text in `result`, up to the first non-text block, secret, NUL or carriage return.

    Only the server's text blocks are used, since the placeholder for an image contains a local file path.
    """
    text = "\n".join(block["text"] for block in takewhile(lambda block: "text" in block, result["content"]))
    before_secrets = mask_text(text[:_MAX_SCANNED_CHARACTERS]).partition(MASK)[0]
    return re.split(r"[\0\r]", before_secrets[:_MAX_RECORDED_CHARACTERS])[0].strip()


def format_cases_as_toml(cases: Sequence[JsonObject]) -> str:
    def to_inline_value(value: Any) -> Any:
        if isinstance(value, list):
            return [to_inline_value(item) for item in value]
        if not isinstance(value, dict):
            return value
        table = tomlkit.inline_table()
        table.update({key: to_inline_value(item) for key, item in value.items()})
        return table

    return tomlkit.dumps({"case": [{key: to_inline_value(value) for key, value in case.items()} for case in cases]})
