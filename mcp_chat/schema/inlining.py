"""Inlines `$ref` and `allOf` into the schema that contains them, with limits on depth and size."""

from collections.abc import Callable
from typing import Any

from mcp_chat.base.json_codec import JsonObject, as_dict, as_list
from mcp_chat.schema.introspection import JSON_TYPES
from mcp_chat.schema.references import resolve_reference

MAX_DEPTH = 16
MAX_COPIES = 300  # per schema, because each copy can multiply the schema's size

type ReferenceStack = tuple[str, ...]  # the references that led to a node


class Inliner:
    def __init__(self, root: JsonObject, record_change: Callable[[str], None]) -> None:
        self._record_change = record_change
        self.copy_count = 0
        self._root = root

    @property
    def is_exhausted(self) -> bool:
        return self.copy_count > MAX_COPIES

    def flatten(self, schema: Any, references: ReferenceStack, depth: int = 0) -> tuple[JsonObject, ReferenceStack]:
        """Return `schema` with its `$ref` and `allOf` merged in, and `references` extended by those it followed."""
        node = _normalize_schema(schema)
        subschemas = as_list(node.pop("allOf", None))
        reference = node.pop("$ref", None)
        if isinstance(reference, str):
            subschemas = [self._resolve_target(reference, references), *subschemas]
            references = (*references, reference)
        if depth < MAX_DEPTH:
            for subschema in subschemas:
                flattened, references = self.flatten(subschema, references, depth + 1)
                node = merge_schemas(node, flattened)
        return node, references

    def _resolve_target(self, reference: str, references: ReferenceStack) -> JsonObject:
        target = resolve_reference(reference, self._root)
        self._record_change("reference")
        self.copy_count += 1
        if references.count(reference) > 1 or self.is_exhausted:
            return select_keys(target, "type", "description")
        return target


def _normalize_schema(schema: Any) -> JsonObject:
    """Return `schema` as a new dict. Some servers send only a type name or a description instead of a schema."""
    if not isinstance(schema, str):
        return dict(as_dict(schema))
    if schema in JSON_TYPES.values():
        return {"type": schema}
    return {"description": schema}


def merge_schemas(first: JsonObject, second: JsonObject) -> JsonObject:
    """Merge two schemas. On a conflict, `first` takes precedence."""
    merged = second | first
    if "properties" in merged:
        merged["properties"] = as_dict(second.get("properties")) | as_dict(first.get("properties"))
        merged["required"] = as_list(second.get("required")) + as_list(first.get("required"))
    return merged


def select_keys(node: JsonObject, *keys: str) -> JsonObject:
    return {key: node[key] for key in keys if key in node}
