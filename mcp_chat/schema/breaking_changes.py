"""Compares two versions of a schema and finds the changes that would break a client of the older version."""

from collections.abc import Iterator
from fractions import Fraction

from mcp_chat.base.json_codec import JsonObject, as_dict, as_list, to_json
from mcp_chat.schema.introspection import list_allowed_types, list_allowed_values, list_alternatives

_MAX_DEPTH = 8
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


class _SchemaNode:
    """A schema with its references resolved and its branches merged."""

    def __init__(self, schema: object, root: JsonObject) -> None:
        self._root = root
        self._branches = list_alternatives(schema, root)
        self.identity = tuple(id(branch) for branch in self._branches if "properties" in branch)
        self.types = set(list_allowed_types(schema, root))
        if "number" in self.types:
            self.types.add("integer")
        self.choices: set[str] = set()  # empty if the schema accepts every value of some type
        typed_branches = [branch for branch in self._branches if branch.get("type") not in (None, "null")]
        if all(list_allowed_values(branch, root) for branch in typed_branches):
            self.choices = {to_json(value) for value in list_allowed_values(schema, root)}
        self.required = {str(name) for branch in self._branches for name in as_list(branch.get("required"))}

    def get_keyword(self, keyword: str) -> object:
        return next((branch[keyword] for branch in self._branches if keyword in branch), None)

    def get_children(self) -> dict[str, _SchemaNode]:
        schemas = {
            name: child for branch in self._branches for name, child in as_dict(branch.get("properties")).items()
        }
        if self.get_keyword("items"):
            schemas["[]"] = self.get_keyword("items")
        return {name: _SchemaNode(child, self._root) for name, child in schemas.items()}


def _iter_node_pairs(before: JsonObject, after: JsonObject) -> Iterator[tuple[str, _SchemaNode, _SchemaNode | None]]:
    """Yield each path in `before`, with its node in `before` and its node in `after` (None if it was removed)."""
    level: list[tuple[str, _SchemaNode, _SchemaNode | None]] = [
        ("", _SchemaNode(before, before), _SchemaNode(after, after))
    ]
    visited = set()
    for _ in range(_MAX_DEPTH):
        yield from level
        next_level = []
        for path, old, new in level:
            if not new:
                continue
            if old.identity and (old.identity, new.identity) in visited:  # reached again through a reference
                continue
            visited.add((old.identity, new.identity))
            new_children = new.get_children()
            for name, child in old.get_children().items():
                next_level.append((f"{path}.{name}".lstrip("."), child, new_children.get(name)))
        level = next_level


def find_breaking_input_changes(before: JsonObject, after: JsonObject) -> Iterator[str]:
    """Yield a message for each way in which the input schema `after` rejects arguments that `before` accepted."""
    for path, old, new in _iter_node_pairs(before, after):
        if not new:
            if not path.endswith("[]"):  # an array without an item schema accepts any item
                yield f"{path} was removed"
            continue
        for name in sorted(new.required - old.required):
            yield f"{path}.{name} is now required".lstrip(".")
        if path and _is_narrower(new.types, old.types):
            yield f"{path} now accepts only {', '.join(sorted(new.types))}"
        elif _is_narrower(new.choices, old.choices):
            yield f"{path} now accepts only {', '.join(sorted(new.choices))}"
        for keyword in (*_LOWER_BOUNDS, *_UPPER_BOUNDS, "pattern", "multipleOf"):
            if _is_stricter(keyword, old.get_keyword(keyword), new.get_keyword(keyword)):
                yield f"{path} now has the {keyword} {new.get_keyword(keyword)}"


def _is_narrower(allowed: set[str], other: set[str]) -> bool:
    """Return whether `allowed` rejects something that `other` accepts. An empty set accepts anything."""
    if not allowed:
        return False
    return not other or not other <= allowed


def _is_stricter(keyword: str, old: object, new: object) -> bool:
    if isinstance(old, int | float) and isinstance(new, int | float):
        if keyword == "multipleOf":
            return not new or bool(Fraction(str(old)) % Fraction(str(new)))
        return new > old if keyword in _LOWER_BOUNDS else new < old
    return new is not None and new != old


def find_breaking_output_changes(before: JsonObject, after: JsonObject) -> Iterator[str]:
    """Yield a message for each guarantee of the output schema `before` that `after` no longer makes."""
    for path, old, new in _iter_node_pairs(before, after):
        if not new:
            yield f"{path} was removed"
            continue
        for name in sorted((old.required - new.required) & new.get_children().keys()):
            yield f"{path}.{name} may now be missing".lstrip(".")
        if path and _is_narrower(old.types, new.types):
            yield f"{path} may now be {', '.join(sorted(new.types - old.types)) or 'anything'}"
