"""Checks that a JSON Schema is valid, and that its references resolve.

Each node is validated separately, without its property names and string values. That leaves few distinct nodes, so
with caching a check takes milliseconds.
"""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

lazy from jsonschema import Draft202012Validator, validators
lazy from jsonschema.exceptions import best_match

from mcp_chat.authoring.findings import Finding
from mcp_chat.base.json_codec import JsonObject, to_json
from mcp_chat.base.text import truncate_to_line
from mcp_chat.schema.references import find_reference_target

_SCHEMA_MAP_KEYWORDS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMA_LIST_KEYWORDS = ("prefixItems", "anyOf", "oneOf", "allOf")
_SUBSCHEMA_KEYWORDS = ("items", "not", "additionalProperties", "if", "then", "else", *_SCHEMA_LIST_KEYWORDS)
_STRING_KEYWORDS = ("description", "title", "$ref", "pattern", "format", "$comment")


def check_schema(root: JsonObject, root_path: str) -> Iterator[Finding]:
    """Check every node of the schema `root`. The path in each finding starts with `root_path`."""
    dialect = str(root.get("$schema", ""))
    for path, node in _walk_schema(root, root_path):
        error = _find_metaschema_error(to_json(_reduce_node(node)), dialect)
        if error:
            yield Finding("invalid-schema", f"{path}{error}")
        reference = node.get("$ref")
        if isinstance(reference, str) and find_reference_target(reference, root) is None:
            is_local = reference.startswith("#")
            reason = "does not resolve" if is_local else "is outside the schema, and clients do not fetch it"
            yield Finding("broken-reference", f"{path}: {truncate_to_line(reference, 100)} {reason}")


def _walk_schema(node: Any, path: str) -> Iterator[tuple[str, JsonObject]]:
    """Yield `node` and all of its subschemas, each with its path."""
    if isinstance(node, list):
        for index, item in enumerate(node):
            yield from _walk_schema(item, f"{path}[{index}]")
    if not isinstance(node, dict):
        return
    yield path, node
    for key, value in node.items():
        if key in _SUBSCHEMA_KEYWORDS:
            yield from _walk_schema(value, f"{path}.{key}")
        elif key in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            for name, child in value.items():
                yield from _walk_schema(child, f"{path}.{key}.{name}")


def _reduce_node(node: JsonObject) -> JsonObject:
    """Return `node` without its trivially valid keywords, and without subschemas, which are validated separately."""
    reduced: JsonObject = {}
    for key, value in node.items():
        if key in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            reduced[key] = {name: child for name, child in value.items() if not isinstance(child, dict)}
        elif key in _SUBSCHEMA_KEYWORDS and isinstance(value, list):
            reduced[key] = [{} if isinstance(item, dict) else item for item in value]
        elif not _is_trivially_valid(key, value):
            reduced[key] = value
    return reduced


def _is_trivially_valid(key: str, value: Any) -> bool:
    if key in ("required", "enum") and isinstance(value, list) and value:
        return all(isinstance(item, str) for item in value) and len(set(value)) == len(value)
    if key in _SUBSCHEMA_KEYWORDS:
        return isinstance(value, dict) and key not in _SCHEMA_LIST_KEYWORDS
    return key in ("default", "const") or (key in _STRING_KEYWORDS and isinstance(value, str))


@cache
def _find_metaschema_error(node_json: str, dialect: str) -> str:
    """Validate `node_json` against the metaschema of `dialect`. Return ".path: message", or "" if it is valid."""
    try:
        validator_class = validators.validator_for({"$schema": dialect}, default=Draft202012Validator)
    except ValueError:  # `dialect` is not a URL
        validator_class = Draft202012Validator
    error = best_match(validator_class(validator_class.META_SCHEMA).iter_errors(json.loads(node_json)))
    if not error:
        return ""
    path = "".join(f".{segment}" for segment in error.absolute_path)
    return f"{path}: {truncate_to_line(error.message, 150)}"
