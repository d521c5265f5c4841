"""Reports which providers and hosts would reject a tool definition.

The schema findings are the changes that mcp-chat's schema repair would make.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from mcp_chat.authoring.findings import Finding
from mcp_chat.base.json_codec import JsonObject, as_dict
from mcp_chat.base.text import encode_utf8
from mcp_chat.config.providers import PROVIDERS
from mcp_chat.schema.repair import SchemaChange, list_schema_changes
from mcp_chat.servers.tool import PORTABLE_NAME_PATTERN

VALID_TOOL_NAME = re.compile(r"[\w.-]{1,128}", re.A)  # as defined by MCP
LONG_DESCRIPTION_BYTES = 2048
_MAX_REPORTED_PATHS = 4

# For each kind of schema change: a description of the original construct, and the providers that are reported to
# reject it. The providers are used only if no provider's quirk requires the change.
_CHANGE_DETAILS = {
    "root-combinator": ("anyOf, oneOf or allOf", "anthropic, kimi, openai and Claude Code"),
    "reference": ("a $ref", "kimi and ollama"),
    "one-of": ("oneOf", "ollama"),
    "object-without-properties": ("an object without properties", "openai and lmstudio"),
    "array-without-items": ("an array without one schema for its items", "openai and kimi"),
    "required-undefined": ("a required name that is not defined", "gemini and kimi"),
    "pattern": ("a pattern", "deepseek and llama.cpp, if it is not in their dialect"),
    "too-deep": ("nesting that mcp-chat truncates", "openai"),
    "type-beside-union": ("a type beside anyOf or oneOf", ""),
    "type-list": ("a list of types", ""),
    "untyped": ("no type", ""),
    "keyword": ("the keyword {keyword}", ""),
    "large-bound": ("a large {keyword}", ""),
}


def check_portability(tool: JsonObject) -> Iterator[Finding]:
    if VALID_TOOL_NAME.fullmatch(tool["name"]) and not PORTABLE_NAME_PATTERN.fullmatch(tool["name"]):
        yield Finding("portable-name", "MCP allows its name, but model APIs do not, and not every host renames it")
    if len(encode_utf8(str(tool.get("description", "")))) > LONG_DESCRIPTION_BYTES:
        yield Finding("long-description", "Claude Code is reported to truncate its description at 2 KB")

    paths_by_change = defaultdict(list)
    for change in list_schema_changes(as_dict(tool.get("inputSchema"))):
        paths_by_change[change._replace(path="")].append(change.path or "the root")
    for change, paths in paths_by_change.items():
        construct = _CHANGE_DETAILS[change.kind][0].format(keyword=change.keyword)
        if len(paths) > _MAX_REPORTED_PATHS:
            paths[_MAX_REPORTED_PATHS:] = [f"{len(paths) - _MAX_REPORTED_PATHS} more"]
        providers = _format_rejecting_providers(change)
        yield Finding(change.kind, f"At {', '.join(paths)} it has {construct}, reported to fail on {providers}")


def _format_rejecting_providers(change: SchemaChange) -> str:
    names = [name for name, provider in PROVIDERS.items() if change.quirk in provider.quirks and provider.urls]
    return " and ".join(names) or _CHANGE_DETAILS[change.kind][1]
