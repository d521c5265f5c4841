"""Resolves `$ref` within one schema. Remote references are never fetched."""

from typing import Any
from urllib.parse import unquote

from mcp_chat.base.json_codec import JsonObject, as_dict


def resolve_reference(reference: str, root: JsonObject) -> JsonObject:
    """Return the schema that `reference` points to or, if there is none, an empty schema, which allows any value."""
    return as_dict(find_reference_target(reference, root))


def find_reference_target(reference: str, root: JsonObject) -> Any:
    if not reference.startswith("#"):
        return None
    target: Any = root
    for segment in unquote(reference).split("/")[1:]:
        key = segment.replace("~1", "/").replace("~0", "~")
        if isinstance(target, list):
            target = {str(index): item for index, item in enumerate(target)}
        target = as_dict(target).get(key)
    return target
