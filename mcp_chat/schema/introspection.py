"""Lists the types and values that a schema allows."""

from typing import Any

from mcp_chat.base.json_codec import JsonObject, as_list
from mcp_chat.schema.references import resolve_reference

JSON_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_TYPE_ALIASES = {
    "int": "integer",
    "float": "number",
    "double": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}


def get_json_type(value: object) -> str:
    return JSON_TYPES[type(value)]


def normalize_type_name(declared_type: object) -> str:
    """Return the JSON type name for `declared_type`. An unknown type, such as "date", maps to "string"."""
    name = str(declared_type).lower()
    return name if name in JSON_TYPES.values() else _TYPE_ALIASES.get(name, "string")


def list_alternatives(schema: Any, root: JsonObject) -> list[JsonObject]:
    """Return `schema` and every schema that is reachable through its references and combinators."""
    if not isinstance(schema, dict):
        return []
    alternatives = [schema]
    visited_references = set()
    for node in alternatives:  # the list grows during iteration
        for combinator in ("anyOf", "oneOf", "allOf"):
            alternatives += [branch for branch in as_list(node.get(combinator)) if isinstance(branch, dict)]
        reference = node.get("$ref")
        if isinstance(reference, str) and reference not in visited_references:
            visited_references.add(reference)
            alternatives.append(resolve_reference(reference, root))
    return alternatives


def list_allowed_values(schema: Any, root: JsonObject) -> list[Any]:
    values = []
    for branch in list_alternatives(schema, root):
        if "const" in branch:
            values.append(branch["const"])
        values += as_list(branch.get("enum"))
    return values


def list_allowed_types(schema: Any, root: JsonObject) -> list[str]:
    """Return the names of the types that `schema` allows, or an empty list if it allows any type."""
    types = [get_json_type(value) for value in list_allowed_values(schema, root)]
    for branch in list_alternatives(schema, root):
        if _is_open_union(branch):
            return []
        declared = branch.get("type", [])
        if not isinstance(declared, list):
            declared = [declared]
        types += [str(name) for name in declared]
    return list(dict.fromkeys(types))


def _is_open_union(node: JsonObject) -> bool:
    """Return whether `node` is a union with an unconstrained branch, as in pydantic's `Any | None`."""
    return "type" not in node and {} in as_list(node.get("anyOf"))
