"""Measures a script's value before the host serializes it. Shared references make a small value expand hugely."""

import dataclasses
from collections import deque
from collections.abc import Iterable
from typing import Any

from mcp_chat.base.json_codec import MAX_NESTING_DEPTH


def estimate_size(value: Any, item_overhead: int) -> int:
    """Return the approximate serialized length of `value`, with `item_overhead` added for each item.

    A shared item is visited once. Raise `ValueError` for nesting deeper than `MAX_NESTING_DEPTH`, as in a cycle.
    """
    sizes_by_id: dict[int, tuple[int, Any]] = {}  # holds each item too, so that its ID is not reused

    def measure_item(item: Any, depth: int) -> int:
        if isinstance(item, str | bytes):
            return item_overhead + len(item)
        if isinstance(item, int):
            return item_overhead + item.bit_length() // 4
        if depth > MAX_NESTING_DEPTH:
            raise ValueError(f"it is nested too deeply, over {MAX_NESTING_DEPTH} levels")
        if id(item) not in sizes_by_id:
            size = item_overhead + sum(measure_item(child, depth + 1) for child in _list_children(item))
            sizes_by_id[id(item)] = size, item
        return sizes_by_id[id(item)][0]

    return measure_item(value, 1)


def _list_children(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return value
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    if hasattr(value, "attributes"):  # an instance of a class that the script defines
        return [value.attributes]
    return [repr(value)]
