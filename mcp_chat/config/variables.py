"""Reads `.env` files and expands `${VAR}` references."""

import io
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

lazy from dotenv.parser import parse_stream

from mcp_chat.config.validation import BACKSLASH_HINT, MISESCAPED_PATH
from mcp_chat.errors import UsageError, to_chat_error

MAX_FILE_BYTES = 20_000_000
MAX_REFERENCE_DEPTH = 20
MAX_EXPANDED_LENGTH = 100_000
VARIABLE_REFERENCE = re.compile(r"\$(?P<escape>\$?)\{(?:env:)?(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\}")


class UnresolvedValue(str):
    """A `.env` value whose references cannot be expanded. Only a setting that uses it raises its `error`."""

    error: UsageError


def require_resolved(value: str) -> str:
    if isinstance(value, UnresolvedValue):
        raise value.error
    return value


def read_text(path: Path) -> str:
    """Return the text of `path`. Raise a `UsageError` if it is not a file, is too large or is not UTF-8."""
    if not path.is_file():
        raise UsageError(f"{path} is not a file", "Check the path.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UsageError(f"{path} is larger than {MAX_FILE_BYTES // 10**6} MB", "Check that it is the right file.")
    encoding_error = UsageError(f"{path} is not UTF-8 text", "Save it again with the encoding UTF-8.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise encoding_error from None
    if "\0" in text:  # typical of UTF-16
        raise encoding_error
    return text


def read_dotenv(path: Path, warnings: list[str]) -> dict[str, str]:
    """Return the variables in `path`, with references unexpanded.

    An invalid line only adds to `warnings`, because other programs share `.env` files.
    """
    if not path.is_file():  # a directory named .env is a virtual environment
        return {}
    try:
        text = read_text(path)
    except (UsageError, OSError) as error:
        warnings.append(f"{to_chat_error(error)}\nUntil then it is skipped.")
        return {}
    values = {}
    for entry in parse_stream(io.StringIO(text)):
        if entry.error or (entry.key and entry.value is None):
            raw_text = entry.original.string
            blank_line_count = raw_text.count("\n") - raw_text.lstrip().count("\n")
            line_number = entry.original.line + blank_line_count
            warnings.append(f"{path}, line {line_number} was skipped\nWrite it as NAME=value, with any quotes closed.")
        elif entry.value and MISESCAPED_PATH.match(entry.value):
            warnings.append(f"{path}: {entry.key} was skipped, since a backslash in it is an escape\n{BACKSLASH_HINT}")
        elif entry.key and entry.value:
            values[entry.key] = entry.value.strip()
    uppercase_values = {name.upper(): value for name, value in values.items()}
    return uppercase_values | values


def expand_dotenv(
    dotenv: Mapping[str, str], path: Path, inherited: Mapping[str, str], environment: Mapping[str, str]
) -> dict[str, str]:
    """Return `dotenv`, which was read from `path`, with nested references expanded.

    A name is looked up in `environment`, then in `dotenv`, then in `inherited`.
    """
    values: dict[str, str] = {}
    defaults = {name: value for name, value in inherited.items() if name not in dotenv}
    variables = ChainMap(dict(environment), values, defaults)
    pending = {name: set(find_references(text)) - {name, *environment} for name, text in dotenv.items()}
    for _ in range(MAX_REFERENCE_DEPTH):
        for name in [name for name, references in pending.items() if pending.keys().isdisjoint(references)]:
            values[name] = _expand_dotenv_value(dotenv[name], variables, f"{path} ({name})")
            del pending[name]
    for name in pending:
        message = f"{path} ({name}): its references are circular or more than {MAX_REFERENCE_DEPTH} levels deep"
        values[name] = _make_unresolved_value(dotenv[name], UsageError(message, "Write the value without them."))
    return values


def _expand_dotenv_value(text: str, variables: Mapping[str, str], location: str) -> str:
    if sum(len(variables.get(name, "")) for name in find_references(text)) > MAX_EXPANDED_LENGTH:
        message = f"{location}: its references expand to more than {MAX_EXPANDED_LENGTH} characters"
        return _make_unresolved_value(text, UsageError(message, "Write the value without them."))
    try:
        return str(expand_variables(text, variables, location))
    except UsageError as error:
        return _make_unresolved_value(expand_variables(text, variables), error)


def _make_unresolved_value(text: str, error: UsageError) -> UnresolvedValue:
    value = UnresolvedValue(text)
    value.error = error
    return value


def find_references(value: Any) -> Iterator[str]:
    """Yield the name of every variable that `value` references, at any depth."""
    match value:
        case str():
            for reference in VARIABLE_REFERENCE.finditer(value):
                if not reference["escape"]:
                    yield reference["name"]
        case list():
            for item in value:
                yield from find_references(item)
        case dict():
            yield from find_references(list(value.values()))


def escape_references(text: str) -> str:
    """Escape `text` so that `expand_variables` restores it. A variable's value must never be expanded twice."""
    if isinstance(text, UnresolvedValue):
        return text
    return VARIABLE_REFERENCE.sub(lambda match: f"${match[0]}", text)


def expand_variables(value: Any, variables: Mapping[str, str], location: str | None = None) -> Any:
    """Return `value` with its references replaced from `variables`, at any depth.

    A reference to an unset variable raises a `UsageError` that names `location`. Without `location`, it is unchanged.
    """

    def expand_reference(match: re.Match[str]) -> str:
        name = match["name"]
        if match["escape"]:
            return match[0].removeprefix("$")
        if variables.get(name):
            return require_resolved(variables[name]) if location else variables[name]
        if match["default"] is not None:
            return match["default"]
        if location:
            hint = f"Add {name}=... to .env, or set it in the environment."
            raise UsageError(f"{location}: ${{{name}}} is not set", hint)
        return match[0]

    match value:
        case UnresolvedValue() if location:
            raise value.error
        case str():
            return VARIABLE_REFERENCE.sub(expand_reference, value)
        case list():
            return [expand_variables(item, variables, location) for item in value]
        case dict():
            return {key: expand_variables(item, variables, location) for key, item in value.items()}
    return value
