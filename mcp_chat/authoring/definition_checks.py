"""Checks the raw definitions of the tools, prompts and resources that a server lists."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any

from mcp_chat.authoring.findings import Finding
from mcp_chat.authoring.portability_checks import VALID_TOOL_NAME, check_portability
from mcp_chat.authoring.protocol_checks import LIST_METHODS, Inspection
from mcp_chat.authoring.schema_checks import check_schema
from mcp_chat.base.json_codec import JsonObject, as_dict, to_json
from mcp_chat.base.text import estimate_tokens, truncate_to_line
lazy from mcp_chat.servers.result_normalization import find_validation_error

TOOL_TOKEN_THRESHOLD = 2000
SERVER_TOKEN_THRESHOLD = 25_000
_EMOJI_JOINER = re.compile("(?<=[\u2190-\U0001faff])\u200d(?=[\u2190-\U0001faff])")
_INVISIBLE_CATEGORIES = ("Cf", "Cc", "Co")  # format, control and private use


def check_definitions(inspection: Inspection) -> Iterator[Finding]:
    for key, items in inspection.lists.items():
        yield from _check_list_items(key, items)
        if key in ("tools", "prompts"):
            yield from _check_duplicate_names(key, items)

    tools = [tool for tool in inspection.lists.get("tools", ()) if _get_name(tool)]
    for tool in tools:
        for finding in check_tool(tool):
            yield finding._replace(tool=tool["name"])
    total_tokens = sum(map(_estimate_tool_tokens, tools))
    if total_tokens > SERVER_TOKEN_THRESHOLD:
        yield Finding("token-cost", f"Its tools take about {total_tokens:,} tokens")
    yield from _check_invisible_characters(
        [inspection.instructions, inspection.lists.get("prompts")], "Its instructions or prompts have"
    )


def check_tool(tool: JsonObject) -> Iterator[Finding]:
    name = tool["name"]
    if not VALID_TOOL_NAME.fullmatch(name):
        yield Finding("illegal-name", f"{truncate_to_line(name, 60)!r} is not a name that model APIs accept")
    if not str(tool.get("description") or "").strip():
        yield Finding("no-description", "It has no description")
    if _estimate_tool_tokens(tool) > TOOL_TOKEN_THRESHOLD:
        yield Finding("token-cost", f"It takes about {_estimate_tool_tokens(tool):,} tokens")
    yield from _check_invisible_characters(tool, "It has")
    for key in ("inputSchema", "outputSchema"):
        yield from check_schema(as_dict(tool.get(key)), key)
    yield from check_portability(tool)


def _get_name(item: Any) -> str:
    name = as_dict(item).get("name")
    return name if isinstance(name, str) else ""


def _estimate_tool_tokens(tool: JsonObject) -> int:
    return estimate_tokens(to_json([tool["name"], tool.get("description"), tool.get("inputSchema")]))


def _check_duplicate_names(key: str, items: list[Any]) -> Iterator[Finding]:
    for name, count in Counter(map(_get_name, items)).items():
        if name and count > 1:
            yield Finding("duplicate-name", f"{count} {key} have the name {name}", name if key == "tools" else "")


def _check_list_items(key: str, items: list[Any]) -> Iterator[Finding]:
    """Report the `items` that the SDK's client would reject, under the protocol version that most hosts use."""
    method, _ = LIST_METHODS[key]
    if not find_validation_error(method, "2025-11-25", {key: items}):
        return
    for index, item in enumerate(items):
        error = find_validation_error(method, "2025-11-25", {key: [item]})
        if error:
            yield Finding("malformed", f"{key}[{index}]: {error}", _get_name(item) if key == "tools" else "")


def _check_invisible_characters(value: Any, message_prefix: str) -> Iterator[Finding]:
    characters = set(_EMOJI_JOINER.sub("", _collect_text(value))) - set("\t\n\r")
    invisible = sorted(char for char in characters if unicodedata.category(char) in _INVISIBLE_CATEGORIES)
    if invisible:
        code_points = ", ".join(f"U+{ord(char):04X}" for char in invisible[:8])
        yield Finding("invisible-characters", f"{message_prefix} the invisible characters {code_points}")


def _collect_text(value: Any) -> str:
    """Join all keys and scalars in the JSON `value` into one string."""
    if isinstance(value, dict):
        return _collect_text([*value.keys(), *value.values()])
    if isinstance(value, list):
        return " ".join(map(_collect_text, value))
    return str(value)
