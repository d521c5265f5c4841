"""Builds a validator that enforces `format` and decimal `multipleOf`, which jsonschema's default does not."""

import re
from collections.abc import Iterator
from datetime import datetime
from fractions import Fraction
from functools import partial
from typing import Any

lazy from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
lazy from referencing import Registry

from mcp_chat.base.json_codec import JsonObject

_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_LABEL = r"[a-z\d]([a-z\d-]{0,61}[a-z\d])?"
_URI_CHARACTERS = r"([\w.~:/?#\[\]@!$&'()*+,;=-]|%[\da-f]{2})*"
_FORMAT_PATTERNS = {  # jsonschema checks these only with optional dependencies
    "date-time": rf"(?P<date>\d{{4}}-\d\d-\d\d)T{_TIME}",
    "time": _TIME,
    "duration": r"P(\d+W|(?=.)(\d+Y)?(\d+M)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+S)?)?)",
    "hostname": rf"{_LABEL}(\.{_LABEL})*\.?",
    "uri": rf"[a-z][a-z\d+.-]*:{_URI_CHARACTERS}",
    "uri-reference": _URI_CHARACTERS,
}


def build_strict_validator(schema: JsonObject, dialect: Any) -> Any:
    format_checker = FormatChecker(Draft202012Validator.FORMAT_CHECKER.checkers)
    for name, pattern in _FORMAT_PATTERNS.items():
        format_checker.checks(name, raises=ValueError)(partial(_match_format, pattern))
    validator_class = validators.extend(dialect, {"multipleOf": _check_multiple})  # type: ignore[no-untyped-call]
    # At a $ref to a root with $schema, jsonschema would switch back to that dialect's standard validator.
    root = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
    return validator_class(root, registry=Registry(), format_checker=format_checker)


def _match_format(pattern: str, value: object) -> bool:
    if not isinstance(value, str):
        return True
    match = re.fullmatch(pattern, value, re.A | re.I)
    if match and "date" in match.groupdict():
        datetime.fromisoformat(match["date"])  # raises ValueError for a date that does not exist
    return bool(match)


def _check_multiple(validator: Any, divisor: float, value: Any, schema: JsonObject) -> Iterator[Exception]:
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(divisor)):
        yield ValidationError(f"{value} is not a multiple of {divisor}")
