"""Formats a parameter's schema as one human-readable line."""

from collections.abc import Collection
from itertools import islice
from typing import Any

from mcp_chat.base.json_codec import JsonObject, as_list, to_json
from mcp_chat.base.text import truncate_to_line
from mcp_chat.schema.introspection import list_allowed_types, list_allowed_values, list_alternatives

_CONSTRAINT_KEYWORDS = ("format", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "default")
_MAX_DEPTH = 4
_MAX_FIELDS = 12


def describe_parameter(schema: Any, root: JsonObject) -> str:
    """Return the type or allowed values, the constraints and the description of `schema`."""
    if not isinstance(schema, dict):
        return "any"
    constraints = [f"{key} {to_json(schema[key])}" for key in _CONSTRAINT_KEYWORDS if schema.get(key) is not None]
    summary = ", ".join([_format_schema(schema, root, 0), *constraints])
    description = truncate_to_line(str(schema.get("description", "")), 500)
    return f"{summary}  {description}".strip()


def mark_if_required(name: str, required: Collection[Any]) -> str:
    """Return `name`, followed by an asterisk if it is in `required`."""
    return f"{name}*" if name in required else name


def _format_schema(schema: Any, root: JsonObject, depth: int) -> str:
    values = list_allowed_values(schema, root)
    if values:
        return " | ".join(to_json(value) for value in values)
    node: JsonObject = {}
    for branch in reversed(list_alternatives(schema, root)):
        node.update(branch)
    allowed_types = list_allowed_types(schema, root)
    return " | ".join(_format_type(json_type, node, root, depth) for json_type in allowed_types) or "any"


def _format_type(json_type: str, node: JsonObject, root: JsonObject, depth: int) -> str:
    if depth >= _MAX_DEPTH:
        return json_type
    if json_type == "array" and "items" in node:
        return f"list of {_format_schema(node['items'], root, depth + 1)}"
    if json_type == "object" and isinstance(node.get("properties"), dict):
        required = as_list(node.get("required"))
        fields = []
        for name, field in islice(node["properties"].items(), _MAX_FIELDS):
            fields.append(f"{mark_if_required(name, required)}: {_format_schema(field, root, depth + 1)}")
        if len(node["properties"]) > _MAX_FIELDS:
            fields.append("…")
        return "{" + ", ".join(fields) + "}"
    return json_type
