"""Validates the keys and value types of a hand-written config file against a schema."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.errors import UsageError, format_suggestion

BACKSLASH_HINT = "Write a Windows path in single quotes, 'C:\\like\\this', or with forward slashes."

type KeyPath = tuple[str, ...]

_KEYS_ALLOWING_ZERO = ("temperature", "input", "cached", "output")
_KEYS_PRESERVING_WHITESPACE = ("args", "system", "contains", "matches")
_MAX_NUMBER = 1e12
# Matches a Windows path in which a backslash was parsed as an escape: "C:\new" is valid TOML, but contains a newline.
MISESCAPED_PATH = re.compile(r"([A-Za-z]:|\.\.?)(\\.*)?[\b\t\n\f\r]")
_TYPE_DESCRIPTIONS = {
    str: "a string in quotes",
    int: "an integer above 0, without quotes",
    float: "a number above 0, without quotes",
    bool: "true or false, without quotes",
    list: 'a list, such as ["a", "b"]',
    dict: 'a table, such as { key = "value" }',
}


@dataclass
class ConfigFile:
    path: Path
    text: str = ""
    data: JsonObject = field(default_factory=dict)
    start_offset: int = 0  # the offset in `text` at which `locate_key` starts searching

    # Only for a third-party file:
    import_messages: list[str] = field(default_factory=list)  # settings that were not imported, and other warnings
    project_directories: dict[str, Path] = field(
        default_factory=dict
    )  # the directory that each server must run in, by name

    def get_table(self, name: str) -> JsonObject:
        return dict(self.data.get(name, {}))

    def locate_key(self, *keys: str) -> str:
        """Return "PATH, line N" for the key path `keys`. The parsers record no positions, so this searches `text`."""
        offset = self.start_offset
        for key in keys:
            pattern = re.compile(rf"""^[^#\n]*?(?<![\w-]){re.escape(key)}(?=["']?\s*[=:.\]])""", re.M | re.I)
            match = pattern.search(self.text, offset)
            if match:
                offset = match.start()
        line_number = self.text.count("\n", 0, offset) + 1
        return f"{self.path}, line {line_number}"


def get_fullwidth_punctuation_hint(line: str) -> str:
    """Return a hint if the unparsable `line` has punctuation from a Chinese input method or a web page, else ""."""
    match = re.search("[“”‘’，＝【】：\u3000\xa0]", line)
    if not match:
        return ""
    return f"That line has a {match[0]!r}; it needs plain ASCII quotes, commas, brackets and spaces."


def validate_value(value: Any, schema: Any, file: ConfigFile, keys: KeyPath = ()) -> Any:
    """Validate `value`, which is at `keys` in `file`, and return it normalized. Keys match in any letter case.

    `schema` is a type, a tuple of choices, a dict of schemas by key, or `{"*": schema}` for user-defined keys.
    """
    if isinstance(schema, dict) and isinstance(value, dict):
        return _validate_table(value, schema, file, keys)
    if isinstance(schema, tuple):
        choice = str(value).strip().lower()
        if choice not in schema:
            raise _make_validation_error(file, keys, f"cannot be {value!r}", format_suggestion(choice, schema))
        return choice
    if schema is list and isinstance(value, list):
        return [validate_value(item, str, file, keys) for item in value]
    if schema is str and isinstance(value, str | int | float):
        return _validate_string(value, file, keys)
    if schema is object or _has_type(value, schema, keys):
        return value
    expected_type = dict if isinstance(schema, dict) else schema
    raise _make_validation_error(file, keys, f"must be {_TYPE_DESCRIPTIONS[expected_type]}")


def _validate_table(table: JsonObject, schema: JsonObject, file: ConfigFile, keys: KeyPath) -> JsonObject:
    if "*" in schema:
        return {name: validate_value(item, schema["*"], file, (*keys, name)) for name, item in table.items()}
    canonical_keys = {normalize_key(key): key for key in schema}
    normalized_table = {}
    for raw_key, item in table.items():
        path = (*keys, raw_key)
        key = canonical_keys.get(normalize_key(raw_key))
        if not key:
            raise UsageError(
                f"{file.locate_key(*path)}: unknown key {'.'.join(path)}", format_suggestion(raw_key, schema)
            )
        if key in normalized_table:
            raise UsageError(f"{file.locate_key(*path)}: {key} is given in two spellings", "Use one throughout.")
        normalized_table[key] = validate_value(item, schema[key], file, path)
    return normalized_table


def normalize_key(key: str) -> str:
    """Return `key` in lowercase without separators, so startup_timeout, startupTimeout and Startup-Timeout match."""
    return re.sub(r"[-_ ]", "", key).lower()


def _validate_string(value: str | float, file: ConfigFile, keys: KeyPath) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if "\0" in text or MISESCAPED_PATH.match(text):
        message = "contains a backslash that was read as a control character"
        raise _make_validation_error(file, keys, message, BACKSLASH_HINT)
    return text if keys[-1] in _KEYS_PRESERVING_WHITESPACE else text.strip()


def _has_type(value: Any, expected_type: Any, keys: KeyPath) -> bool:
    """Return whether `value` is of `expected_type` and, if it is a number, within the range allowed for `keys`."""
    if expected_type not in (int, float):
        return type(value) is expected_type
    if type(value) not in (int, expected_type):
        return False
    return bool(0 < value < _MAX_NUMBER or (value == 0 and keys[-1] in _KEYS_ALLOWING_ZERO))


def _make_validation_error(file: ConfigFile, keys: KeyPath, message: str, hint: str = "") -> UsageError:
    return UsageError(f"{file.locate_key(*keys)}: {'.'.join(keys)} {message}", hint)
