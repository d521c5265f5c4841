"""Summarizes a large JSON value in a few lines: its keys, types and lengths, and a sample."""

import random
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

from mcp_chat.base.json_codec import to_json
from mcp_chat.schema.introspection import get_json_type

_MAX_DEPTH = 6
_MAX_SAMPLE_DEPTH = 20
_MAX_KEYS = 40
_MAX_INSPECTED_ITEMS = 1000  # sampled from across a longer list
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')


def is_mostly_structured(value: Any, text_length: int) -> bool:
    """Return whether `value`, parsed from a result of `text_length` characters, is mostly structured data.

    Some servers only wrap one long string, as in {"result": TEXT}.
    """
    if not isinstance(value, list | dict):
        return False
    serialized = to_json(value)
    longest_string_length = max(map(len, _JSON_STRING.findall(serialized)), default=0)
    return (
        len(serialized) - longest_string_length > text_length // 5
    )  # the result may be indented, and so several times as long


def describe_shape(values: Sequence[Any], depth: int = 0) -> str:
    """Return one type description that covers all `values`. A `?` marks a key that only some objects have."""
    values_by_type = defaultdict(list)
    for value in _sample_items(values):
        values_by_type[get_json_type(value)].append(value)
    shapes = []
    for json_type, group in values_by_type.items():
        if json_type == "object" and depth < _MAX_DEPTH:
            shapes.append(_describe_objects(group, depth + 1))
        elif json_type == "array" and depth < _MAX_DEPTH:
            shapes.append(_describe_lists(group, depth + 1))
        else:
            shapes.append(json_type)
    return " | ".join(shapes)


def _sample_items(values: Sequence[Any]) -> Sequence[Any]:
    if len(values) <= _MAX_INSPECTED_ITEMS:
        return values
    return [values[0], *random.Random(0).sample(values, _MAX_INSPECTED_ITEMS)]


def _describe_objects(objects: list[dict[str, Any]], depth: int) -> str:
    values_by_key = defaultdict(list)
    for item in objects:
        for key, value in item.items():
            values_by_key[key].append(value)
    if len(values_by_key) > _MAX_KEYS:  # a mapping whose keys are data, not field names
        values = [value for group in values_by_key.values() for value in group]
        example_keys = to_json(list(values_by_key)[:5])
        return f"{{{len(values_by_key):,} keys such as {example_keys}: {describe_shape(values, depth)}}}"
    fields = []
    for key, values in values_by_key.items():
        optional_marker = "?" if len(values) < len(objects) else ""
        fields.append(f"{to_json(key)}{optional_marker}: {describe_shape(values, depth)}")
    return "{" + ", ".join(fields) + "}"


def _describe_lists(lists: list[list[Any]], depth: int) -> str:
    min_length = min(map(len, lists))
    max_length = max(map(len, lists))
    if not max_length:
        return "[]"
    length = f"{max_length:,}" if min_length == max_length else f"{min_length:,} to {max_length:,}"
    items = [item for array in lists for item in _sample_items(array)]
    return f"[{length} × {describe_shape(items, depth)}]"


def build_sample(value: Any, max_items: int, depth: int = 0) -> Any:
    """Return a copy of `value` with at most `max_items` items per list, and with long strings truncated."""
    match value:
        case str() if len(value) > 40 * max_items:
            return value[: 40 * max_items] + "…"
        case list() | dict() if depth > _MAX_SAMPLE_DEPTH:
            return "…"
        case list():
            return [build_sample(item, max_items, depth + 1) for item in value[:max_items]]
        case dict():
            keys = islice(value, max_items if len(value) > _MAX_KEYS else None)
            return {key: build_sample(value[key], max_items, depth + 1) for key in keys}
    return value
