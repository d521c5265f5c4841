"""Coerces arguments to the types that a schema requires."""

from contextlib import suppress
from typing import Any

from mcp_chat.base.json_codec import InexactNumberError, JsonObject, as_dict, as_list, from_json
from mcp_chat.errors import UsageError
from mcp_chat.schema.introspection import get_json_type, list_allowed_types, list_alternatives, normalize_type_name

_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}


def coerce_text(text: str, schema: JsonObject, root: JsonObject) -> Any:
    """Convert the `text` of a `key=text` argument: to a string if `schema` allows one, otherwise parse it as JSON.

    The text `null` is null wherever `schema` allows null.
    """
    if text == "null" and _is_nullable(schema, root):
        return None
    allowed_types = list_allowed_types(schema, root)
    if "string" in allowed_types:
        return text
    if "boolean" in allowed_types and text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    with suppress(ValueError):
        value = parse_json_argument(text)
        if "array" not in allowed_types or _has_allowed_type(value, allowed_types):
            return value
    if "array" in allowed_types and not text.startswith("["):  # a single item
        item_schemas = [branch["items"] for branch in list_alternatives(schema, root) if "items" in branch]
        return [coerce_text(text, item_schemas[0] if item_schemas else {}, root)]
    return text


def _has_allowed_type(value: Any, allowed_types: list[str]) -> bool:
    json_type = get_json_type(value)
    return json_type in allowed_types or (json_type == "integer" and "number" in allowed_types)


def parse_json_argument(text: str) -> Any:
    """Parse the user's `text` as JSON. Raise `UsageError` for a number that cannot be sent without rounding."""
    try:
        return from_json(text)
    except InexactNumberError as error:
        raise UsageError(str(error), "Round it yourself, and call again.") from None


def parse_quoted_arguments(arguments: JsonObject, schema: JsonObject) -> JsonObject:
    """Return `arguments` with string values parsed as JSON wherever `schema` allows no string.

    Some models quote a list or a number. If a string is not allowed, the intended value is unambiguous.
    """
    repaired = dict(arguments)
    for name, value in arguments.items():
        if not isinstance(value, str):
            continue
        allowed_types = list_allowed_types(schema.get("properties", {}).get(name), schema)
        if allowed_types and "string" not in map(normalize_type_name, allowed_types):
            with suppress(ValueError):
                repaired[name] = from_json(value)
    return repaired


def remove_invalid_nulls(value: Any, schema: Any, root: JsonObject) -> Any:
    """Return `value` without the optional properties that are null although `schema` does not allow null.

    Many models write null for a property that they intend to omit.
    """
    if not isinstance(value, list | dict):
        return value
    branches = list_alternatives(schema, root)
    if isinstance(value, list):
        item_schemas = [branch["items"] for branch in branches if "items" in branch]
        return [remove_invalid_nulls(item, {"anyOf": item_schemas}, root) for item in value] if item_schemas else value
    required = [name for branch in branches for name in as_list(branch.get("required"))]
    filtered = {}
    for name, item in value.items():
        property_schema = {"anyOf": [as_dict(branch.get("properties")).get(name) for branch in branches]}
        if item is not None or name in required or _is_nullable(property_schema, root):
            filtered[name] = remove_invalid_nulls(item, property_schema, root)
    return filtered


def _is_nullable(schema: JsonObject, root: JsonObject) -> bool:
    allowed_types = list_allowed_types(schema, root)
    if not allowed_types or "null" in allowed_types:
        return True
    return any(branch.get("nullable") for branch in list_alternatives(schema, root))
