"""Reads the restrictions that third-party hosts store outside a server's entry."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from mcp_chat.base.json_codec import JsonObject, as_dict, as_list
from mcp_chat.config.validation import normalize_key


def get_nested_value(document: Any, *keys: str) -> Any:
    """Return the value at the key path `keys` in `document`, or None. Keys match in any letter case."""
    for key in keys:
        matches = [value for name, value in as_dict(document).items() if normalize_key(name) == normalize_key(key)]
        document = matches[0] if matches else None
    return document


def is_server_disabled(server_name: str, settings: JsonObject) -> bool:
    deny_lists = [
        get_nested_value(settings, "mcp", "excluded"),  # Gemini CLI
        get_nested_value(settings, "excludeMCPServers"),
        get_nested_value(settings, "disabledMcpServers"),  # Claude Code
        get_nested_value(settings, "disabledMcpjsonServers"),
    ]
    allow_lists = [get_nested_value(settings, "mcp", "allowed"), get_nested_value(settings, "allowMCPServers")]
    if any(server_name in as_list(names) for names in deny_lists):
        return True
    return any(isinstance(names, list) and server_name not in names for names in allow_lists)


def list_denied_tools(server_name: str, settings: JsonObject) -> Iterator[str]:
    """Yield glob patterns for the tools of `server_name` that `settings` denies."""
    # Claude Code
    for rule in as_list(get_nested_value(settings, "permissions", "deny")):
        yield from _extract_tool_patterns(str(rule), f"mcp__{server_name}", "__")

    # Gemini CLI
    for keys in (("tools", "exclude"), ("excludeTools",)):
        for rule in as_list(get_nested_value(settings, *keys)):
            yield from _extract_tool_patterns(str(rule), server_name, "__") or [str(rule).partition("(")[0]]

    # opencode
    for key in ("tools", "permission"):
        for rule, permission in as_dict(get_nested_value(settings, key)).items():
            if permission in (False, "deny"):
                yield from _extract_tool_patterns(rule, server_name, "_")

    # Zed
    profile_name = str(get_nested_value(settings, "agent", "default_profile") or "write")
    profile = get_nested_value(settings, "agent", "profiles", profile_name)
    for tool, is_enabled in as_dict(get_nested_value(profile, "context_servers", server_name, "tools")).items():
        if not is_enabled:
            yield tool


def _extract_tool_patterns(rule: str, server_prefix: str, separator: str) -> list[str]:
    """Return the tool patterns that `rule` specifies for `server_prefix`: `["*"]` if it matches the entire server."""
    if rule.startswith(server_prefix + separator):
        return [rule.removeprefix(server_prefix + separator)]
    if fnmatchcase(server_prefix, rule):
        return ["*"]
    return []
