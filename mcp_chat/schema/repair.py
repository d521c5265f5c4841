"""Repairs the copy of a tool's schema that is sent to the model. One schema that a provider rejects fails all requests.

The copy is built only from keywords with well-formed values, so it is valid by construction. A constraint that cannot
be preserved is moved into the description. The server still validates against the original.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from mcp_chat.base.json_codec import JsonObject, as_dict, as_list, to_json
from mcp_chat.base.text import truncate_to_line
from mcp_chat.config.providers import Quirk
from mcp_chat.schema.inlining import MAX_DEPTH, Inliner, ReferenceStack, merge_schemas, select_keys
from mcp_chat.schema.introspection import get_json_type, normalize_type_name

_TYPE_IMPLIED_BY = {
    "properties": "object",
    "items": "array",
    "prefixItems": "array",
    "minimum": "number",
    "maximum": "number",
    "pattern": "string",
    "format": "string",
    "minLength": "string",
    "maxLength": "string",
}
_NUMERIC_KEYWORDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_SIZE_KEYWORDS = ("minLength", "maxLength", "minItems", "maxItems")
_CONSTRAINTS_BY_TYPE = {
    "string": ("pattern", "format", "minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
    "integer": _NUMERIC_KEYWORDS,
    "number": _NUMERIC_KEYWORDS,
}
_LARGE_BOUND_THRESHOLD = 2000
_NON_PLAIN_KEYWORDS = ("exclusiveMinimum", "exclusiveMaximum", "multipleOf", "format", "default")


def repair_schema(schema: JsonObject, quirks: Collection[Quirk] = ()) -> JsonObject:
    return _SchemaRepairer(schema, quirks).repair_root()


class SchemaChange(NamedTuple):
    kind: str
    path: str
    keyword: str
    quirk: Quirk | None  # the provider quirk that requires the change; None if it applies to every request


def list_schema_changes(schema: JsonObject) -> list[SchemaChange]:
    """Return every change that at least one endpoint requires in order to accept `schema`."""
    repairer = _SchemaRepairer(schema, ("typed_schemas", "plain_schemas", "unbounded_schemas"))
    repairer.repair_root()
    return list(dict.fromkeys(repairer.changes))


def simplify_schema(schema: JsonObject) -> JsonObject:
    """Reduce each parameter of a repaired `schema` to its type and description. This is the last fallback."""
    return {**schema, "properties": {name: _simplify_node(node) for name, node in schema["properties"].items()}}


def _simplify_node(node: JsonObject) -> JsonObject:
    types = [branch["type"] for branch in [node, *node.get("anyOf", ())] if "type" in branch]
    simplified: JsonObject = {"type": types[0] if types else "string"}
    if simplified["type"] == "array":
        simplified["items"] = _simplify_node(node.get("items", {}))
    elif simplified["type"] == "object":
        simplified["properties"] = {}
    return simplified | select_keys(node, "description")


class _SchemaRepairer:
    def __init__(self, schema: JsonObject, quirks: Collection[Quirk]) -> None:
        self._schema = schema
        self._quirks = quirks
        self._inliner = Inliner(schema, self._record_change)
        self._path: list[str] = []
        self.changes: list[SchemaChange] = []

    def _record_change(self, kind: str, keyword: str = "", quirk: Quirk | None = None) -> None:
        self.changes.append(SchemaChange(kind, ".".join(self._path), keyword, quirk))

    def repair_root(self) -> JsonObject:
        """Return the repaired schema, which is always a single object without combinators at its root.

        The parameters of all root branches are merged, and the description lists each branch's required parameters.
        """
        node, references = self._inliner.flatten(self._schema, ())
        properties = dict(as_dict(node.get("properties")))
        if self._schema.keys() & {"anyOf", "oneOf", "allOf"}:
            self._record_change("root-combinator")
        elif "properties" not in node:
            self._record_change("object-without-properties")
        required_groups = []
        for alternative in as_list(node.get("anyOf")) + as_list(node.get("oneOf")):
            branch, _ = self._inliner.flatten(alternative, references)
            for name, schema in as_dict(branch.get("properties")).items():
                if properties.setdefault(name, schema) != schema:
                    properties[name] = {"anyOf": [properties[name], schema]}
            if as_list(branch.get("required")):
                required_groups.append(" + ".join(map(str, branch["required"])))
        if required_groups:
            node["description"] = f"{node.get('description', '')} Give one of: {'; '.join(required_groups)}.".strip()
        retained = select_keys(node, "description", "required", "additionalProperties")
        return self._repair_node({**retained, "type": "object", "properties": properties}, references, 0)

    def _repair_node(self, schema: Any, references: ReferenceStack, depth: int) -> JsonObject:
        node, references = self._inliner.flatten(schema, references)
        if depth >= MAX_DEPTH:
            self._record_change("too-deep")
            node = select_keys(node, "type", "description")
        result = self._build_union(self._repair_branches(node, references, depth))
        description_parts = [node.get("description"), result.get("description")]
        if "default" in node:
            self._add_keyword(result, description_parts, "default", node["default"])
        return _set_description(result, description_parts)

    def _repair_branches(self, node: JsonObject, references: ReferenceStack, depth: int) -> list[JsonObject]:
        """Return one repaired schema for each alternative of `node` or, if it has none, for each of its types."""
        common = {key: value for key, value in node.items() if key not in ("anyOf", "oneOf", "description", "default")}
        if "const" in node:
            self._record_change("keyword", "const", "plain_schemas")
            common["enum"] = [common.pop("const")]
        alternatives = as_list(node.get("anyOf")) or as_list(node.get("oneOf"))
        if not alternatives:
            types = self._infer_types(common)
            return [self._repair_as_type(common, json_type, references, depth) for json_type in types]

        if "oneOf" in node:
            self._record_change("one-of")
        if "type" in node:
            self._record_change("type-beside-union", quirk="typed_schemas")
        if common.keys() & {"properties", "additionalProperties", "items", "prefixItems"}:
            self._inliner.copy_count += len(alternatives)  # these subschemas are copied into each branch
        if self._inliner.is_exhausted:
            common = {}
        branches = []
        for alternative in alternatives:
            flattened, branch_references = self._inliner.flatten(alternative, references)
            branch = self._repair_node(merge_schemas(flattened, common), branch_references, depth + 1)
            if branch.keys() == {"anyOf"}:
                branches += branch["anyOf"]
            else:
                branches.append(branch)
        return branches

    def _build_union(self, branches: list[JsonObject]) -> JsonObject:
        if {"type": "number"} in branches:  # "integer" is then redundant, and would cost tokens in every request
            branches = [branch for branch in branches if branch != {"type": "integer"}]
        if "plain_schemas" in self._quirks:
            branches = [branch for branch in branches if branch.get("type") != "null"] or [{"type": "string"}]
        if len(branches) > 1:
            return {"anyOf": branches}
        return branches[0] if branches else {}

    def _infer_types(self, node: JsonObject) -> list[str]:
        raw_types = as_list(node.get("type")) or [node.get("type")]
        declared_types = [normalize_type_name(name) for name in raw_types if name and name != "any"]
        enum_types = [get_json_type(value) for value in as_list(node.get("enum"))]
        implied_types = [json_type for keyword, json_type in _TYPE_IMPLIED_BY.items() if keyword in node]
        types = declared_types or enum_types or implied_types[:1]
        if len(raw_types) > 1:
            self._record_change("type-list", quirk="plain_schemas")
        elif not declared_types:
            self._record_change("untyped", quirk="typed_schemas")
        if not types and "typed_schemas" in self._quirks:
            types = ["string", "number", "boolean", "object"]
        return list(dict.fromkeys(types))

    def _repair_as_type(self, node: JsonObject, json_type: str, references: ReferenceStack, depth: int) -> JsonObject:
        result: JsonObject = {"type": json_type}
        description_parts: list[Any] = []
        values = _filter_values_by_type(as_list(node.get("enum")), json_type)
        if values:
            self._add_keyword(result, description_parts, "enum", values)
        if json_type == "object":
            result.update(self._repair_object_keywords(node, references, depth + 1))
        elif json_type == "array":
            tuple_items = as_list(node.get("prefixItems")) or as_list(node.get("items"))
            items = {"anyOf": tuple_items} if tuple_items else node.get("items")
            if tuple_items or items is None:
                self._record_change("array-without-items")
            self._path.append("items")
            result["items"] = self._repair_node(items, references, depth + 1)
            self._path.pop()
        for keyword in _CONSTRAINTS_BY_TYPE.get(json_type, ()):
            if _is_well_formed(keyword, node.get(keyword)):
                self._add_keyword(result, description_parts, keyword, node[keyword])
        return _set_description(result, description_parts)

    def _repair_object_keywords(self, node: JsonObject, references: ReferenceStack, depth: int) -> JsonObject:
        properties = as_dict(node.get("properties"))
        result: JsonObject = {"properties": {}}
        for name, child in properties.items():
            self._path.append(name)
            result["properties"][name] = self._repair_node(child, references, depth)
            self._path.pop()
        required = [name for name in properties if name in as_list(node.get("required"))]
        if required:
            result["required"] = required
        if "properties" not in node:
            self._record_change("object-without-properties")
        elif any(name not in required for name in as_list(node.get("required"))):
            self._record_change("required-undefined")

        additional_properties = node.get("additionalProperties")
        if "plain_schemas" in self._quirks:
            if additional_properties is not None:
                self._record_change("keyword", "additionalProperties", "plain_schemas")
            return result
        if isinstance(additional_properties, bool):
            result["additionalProperties"] = additional_properties
        elif isinstance(additional_properties, dict):
            result["additionalProperties"] = self._repair_node(additional_properties, references, depth)
        return result

    def _add_keyword(self, result: JsonObject, description_parts: list[Any], keyword: str, value: Any) -> None:
        """Set `keyword` in `result` or, if a provider might reject it, append it to `description_parts`."""
        is_plain = keyword not in _NON_PLAIN_KEYWORDS and (keyword != "enum" or result["type"] == "string")
        if keyword == "pattern":  # every provider has a different regex dialect
            self._record_change("pattern")
        elif "plain_schemas" in self._quirks and not is_plain:
            if keyword != "default":  # "default" is moved only as a precaution
                self._record_change("keyword", keyword, "plain_schemas")
        elif "unbounded_schemas" in self._quirks and keyword in (*_SIZE_KEYWORDS, "format"):
            if keyword != "format" and value >= _LARGE_BOUND_THRESHOLD:  # the others are moved only as a precaution
                self._record_change("large-bound", keyword, "unbounded_schemas")
        else:
            result[keyword] = value
            return
        text = value if isinstance(value, str) else to_json(value)
        description_parts.append(f"({keyword}: {truncate_to_line(text, 300)})")


def _filter_values_by_type(values: list[Any], json_type: str) -> list[Any]:
    if json_type == "null":
        return []
    matching_types = ("integer", "number") if json_type in ("integer", "number") else (json_type,)
    distinct = {to_json(value): value for value in values if get_json_type(value) in matching_types}
    return list(distinct.values())


def _is_well_formed(keyword: str, value: Any) -> bool:
    if keyword in ("pattern", "format"):
        return isinstance(value, str)
    if keyword in _SIZE_KEYWORDS:
        return type(value) is int and value >= 0
    return type(value) in (int, float) and (keyword != "multipleOf" or value > 0)


def _set_description(schema: JsonObject, parts: list[Any]) -> JsonObject:
    description = " ".join(part for part in parts if part and isinstance(part, str))
    if description:
        schema["description"] = description
    return schema
