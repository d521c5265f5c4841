"""Normalization of raw results before SDK validation, so that a malformed item does not invalidate the others."""

from collections.abc import Callable
from typing import Any

from mcp.types.methods import validate_server_result
from pydantic import ValidationError

from mcp_chat.base.json_codec import JsonObject, as_dict, as_list, to_json
from mcp_chat.base.text import truncate_to_line
from mcp_chat.servers.metadata import is_stateless

type WarningCallback = Callable[[str], None]
_LIST_KEYS = {
    "tools/list": "tools",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "prompts/list": "prompts",
}


def normalize_result(method: str, version: str, result: JsonObject, warn: WarningCallback) -> JsonObject:
    if is_stateless(version):
        result.setdefault("resultType", "complete")
    if method in _LIST_KEYS:
        return _normalize_list_result(method, version, result, warn)
    is_final = result.get("resultType", "complete") == "complete"
    if (
        method == "tools/call"
        and is_final
        and find_validation_error(method, version, _strip_structured_content(result))
    ):
        return _normalize_call_result(version, result)
    return result


def _strip_structured_content(result: JsonObject) -> JsonObject:
    """Return `result` with empty `structuredContent`. Any object is valid there, and validating a large one is slow."""
    if isinstance(result.get("structuredContent"), dict):
        return {**result, "structuredContent": {}}
    return result


def find_validation_error(method: str, version: str, result: JsonObject) -> str:
    """Return the reason why the SDK would reject `result`, or "" if it is valid."""
    try:
        validate_server_result(method, version, result)
    except ValidationError as error:
        first_error = error.errors()[0]
        path_in_item = ".".join(map(str, first_error["loc"][2:]))
        return f"{path_in_item} {first_error['msg']}".strip()
    return ""


def _normalize_list_result(method: str, version: str, result: JsonObject, warn: WarningCallback) -> JsonObject:
    key = _LIST_KEYS[method]
    items = as_list(result.get(key))
    if key == "tools":
        items = [_normalize_tool(tool, warn) for tool in items]
    if not find_validation_error(method, version, {**result, key: items}):
        return {**result, key: items}
    valid_items = []
    for item in items:
        validation_error = find_validation_error(method, version, {**result, key: [item]})
        if validation_error:
            warn(
                f"one of its {key} is malformed and omitted ({validation_error}): {truncate_to_line(to_json(item), 80)}"
            )
        else:
            valid_items.append(item)
    return {**result, key: valid_items}


def _normalize_call_result(version: str, result: JsonObject) -> JsonObject:
    """Return a valid tool result, in which the invalid parts of `result` are converted to text blocks."""
    normalized: JsonObject = {"isError": bool(result.get("isError"))}
    if "resultType" in result:
        normalized["resultType"] = result["resultType"]
    blocks = result.get("content") or []
    if not isinstance(blocks, list):
        blocks = [blocks]
    content = []
    for block in blocks:
        is_malformed = find_validation_error("tools/call", version, {**normalized, "content": [block]})
        content.append(_make_text_block(block) if is_malformed else block)
    structured = result.get("structuredContent")
    if isinstance(structured, dict):
        normalized["structuredContent"] = structured
    elif structured is not None:
        content.append(_make_text_block(structured))
    return {**normalized, "content": content}


def _make_text_block(value: Any) -> JsonObject:
    return {"type": "text", "text": to_json(value)}


def _normalize_tool(tool: Any, warn: WarningCallback) -> Any:
    if not isinstance(tool, dict):
        return tool
    schema = {**as_dict(tool.get("inputSchema")), "type": "object"}
    if not isinstance(schema.get("properties", {}), dict):
        del schema["properties"]
    required = schema.get("required", [])
    if not isinstance(required, list) or not all(isinstance(name, str) for name in required):
        del schema["required"]
        required = []
    undefined_names = [name for name in required if name not in schema.get("properties", ())]
    composition_keywords = schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}  # these can define more properties
    if undefined_names and not composition_keywords:
        warn(f"{tool.get('name')} requires {', '.join(undefined_names)}, which its inputSchema does not define")
        schema["required"] = [name for name in required if name not in undefined_names]
    normalized_tool = {**tool, "inputSchema": schema}
    if as_dict(tool.get("outputSchema")).get("type") != "object":
        normalized_tool.pop("outputSchema", None)
    return normalized_tool
