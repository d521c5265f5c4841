"""The schema of `servers.toml`: its keys and their types."""

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.config.options import TOOL_MODES
from mcp_chat.config.validation import ConfigFile, validate_value
from mcp_chat.errors import UsageError

_STRING_TABLE = {"*": str}
_ENDPOINT_SCHEMA = {
    "provider": str,
    "name": str,
    "base_url": str,
    "api_key": str,
    "headers": _STRING_TABLE,
    "wire": ("chat", "responses"),
    "context_window": int,
    "max_tokens": int,
    "temperature": float,
    "reasoning_effort": str,
    "timeout": float,
    "extra_body": dict,
    "price": {"input": float, "cached": float, "output": float},
}
_SERVER_SCHEMA = {
    "command": str,
    "args": list,
    "env": _STRING_TABLE,
    "cwd": str,
    "example": ("calculator", "weather", "users", "files", "desktop"),
    "url": str,
    "transport": ("http", "sse"),
    "headers": _STRING_TABLE,
    "oauth": {
        "client_id": str,
        "client_secret": str,
        "client_metadata_url": str,
        "issuer": str,
        "scopes": list,
        "redirect_uri": str,
        "grant": ("authorization_code", "client_credentials"),
        "private_key": str,
        "algorithm": str,
        "identity_token": str,
        "exchange_url": str,
        "exchange_client_id": str,
    },
    "protocol": ("auto", "legacy"),
    "enabled": bool,
    "parallel": bool,
    "keep": bool,
    "lazy": bool,
    "required": bool,
    "watch": list,
    "timeout": float,
    "startup_timeout": float,
    "stop_timeout": float,
    "allow": list,
    "deny": list,
    "only": list,
    "pin": list,
    "roots": list,
}
_FILE_SCHEMA = {
    "model": {**_ENDPOINT_SCHEMA, "system": str},
    "providers": {"*": _ENDPOINT_SCHEMA},
    "servers": {"*": _SERVER_SCHEMA},
    "chat": {"max_rounds": int, "tool_mode": TOOL_MODES, "result_budget": int, "save": bool, "scripts": bool},
}


def validate_settings(data: JsonObject, file: ConfigFile) -> JsonObject:
    settings: JsonObject = validate_value(data, _FILE_SCHEMA, file)
    for name, server in settings.get("servers", {}).items():
        _check_target(name, server, file)
    return settings


def validate_server(name: str, server: JsonObject, file: ConfigFile) -> JsonObject:
    normalized_server: JsonObject = validate_value(server, _SERVER_SCHEMA, file, (name,))
    _check_target(name, normalized_server, file)
    return normalized_server


def _check_target(name: str, server: JsonObject, file: ConfigFile) -> None:
    targets = [key for key in ("command", "url", "example") if server.get(key)]
    if len(targets) != 1:
        raise UsageError(f"{file.locate_key('servers', name)}: {name} needs exactly one of command, url and example")
