"""Encodes, parses and inspects JSON values."""

import json
import math
from collections.abc import Callable
from typing import Any, NoReturn
lazy from decimal import Context, Decimal
lazy from hashlib import sha256

type JsonObject = dict[str, Any]

MAX_NESTING_DEPTH = 100


class InexactNumberError(ValueError):
    """A JSON number has more precision or range than a double."""


def to_json(value: Any, indent: int | None = None) -> str:
    if indent:
        return json.dumps(value, ensure_ascii=False, indent=indent)
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def to_stored_json(value: Any, indent: int | None = None) -> bytes:
    """Encode `value` for mcp-chat's data files. A lone surrogate is escaped, so that it round-trips exactly."""
    return to_json(value, indent).encode(errors="backslashreplace")


def _reject_constant(literal: str) -> NoReturn:
    raise ValueError(f"{literal} is not a finite number")


def parse_exact_float(literal: str) -> float:
    """Return `literal` as a float. Raise `InexactNumberError` unless the float has every digit of `literal`."""
    number = float(literal)
    if not math.isfinite(number):
        raise InexactNumberError(f"{literal[:60]} is not a finite number")
    if repr(number) == literal:
        return number
    digits = literal.lower().partition("e")[0].replace(".", "").strip("-0")
    if not digits:
        return number
    if number and Decimal(literal) in (Decimal(repr(number)), Context(len(digits)).create_decimal_from_float(number)):
        return number
    raise InexactNumberError(f"{literal[:60]} would be sent as {number!r}")


def parse_float_or_text(literal: str) -> float | str:
    """Return `literal` as a float, or unchanged if a float cannot hold it."""
    try:
        return parse_exact_float(literal)
    except InexactNumberError:
        return literal


def from_json(text: str | bytes, parse_float: Callable[[str], Any] = parse_exact_float) -> Any:
    """Parse `text` as JSON. Raise `ValueError` if it is invalid or nested deeper than `MAX_NESTING_DEPTH`."""
    try:
        value = json.loads(text, parse_float=parse_float, parse_constant=_reject_constant, strict=False)
        if is_too_deep(value):
            raise RecursionError
    except RecursionError:
        raise ValueError(f"it is nested too deeply, over {MAX_NESTING_DEPTH} levels") from None
    return value


def is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_NESTING_DEPTH):
        next_level: list[object] = []
        for item in level:
            if isinstance(item, dict):
                next_level += item.values()
            elif isinstance(item, list):
                next_level += item
        if not next_level:
            return False
        level = next_level
    return True


def reformat_json(text: str, indent: int | None = None) -> str:
    """Reformat JSON `text` for display. Raise `ValueError` if it is invalid or a number, such as 1.10, would change."""
    return to_json(json.loads(text, parse_float=_parse_round_trip_float, strict=False), indent)


def _parse_round_trip_float(literal: str) -> float:
    if repr(float(literal)) != literal:
        raise ValueError(literal)
    return float(literal)


def as_list(value: Any) -> list[Any]:
    """Return `value` if it is a list, else `[]`. Third-party JSON can have any type at any key."""
    return value if isinstance(value, list) else []


def as_dict(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {}


def truncate_json(value: Any) -> Any:
    """Return `value` with long strings, lists and objects truncated, for callers whose cost must not grow with it."""
    match value:
        case str() if len(value) > 4000:
            return f"{value[:4000]}… ({len(value):,} characters)"
        case list() if len(value) > 50:
            return [*truncate_json(value[:50]), f"… ({len(value):,} items)"]
        case list():
            return [truncate_json(item) for item in value]
        case dict():
            return {key: truncate_json(value[key]) for key in list(value)[:200]}
    return value


def hash_json(value: Any) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
