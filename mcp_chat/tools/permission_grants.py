"""Grants: approvals that last beyond one call, and the fingerprints that they are bound to."""

from typing import NotRequired, TypedDict

from mcp_chat.base.json_codec import to_json
from mcp_chat.config.server import ServerConfig

# Used instead of a tool name in a grant that covers several tools.
READ_ONLY_TOOLS = "(read-only tools)"
ALL_TOOLS = "(all tools)"


class Grant(TypedDict):
    """A grant in its stored form."""

    name: str
    definition: NotRequired[str]  # the tool's fingerprint
    environments: NotRequired[list[str]]  # fingerprints of `env` and `headers`; 0.1.0 stored none
    credentials: NotRequired[dict[str, list[str]]]  # credential fingerprints by environment; 0.2.0 stored none


type Grants = dict[str, Grant]


def build_grant_key(server: ServerConfig, tool_name: str) -> str:
    return to_json([server.name, server.fingerprint, tool_name])


def add_grant(grants: Grants, server: ServerConfig, tool_name: str, tool_fingerprint: str) -> None:
    """Add a grant to `grants`. An existing grant for the same `tool_fingerprint` keeps its other environments."""
    key = build_grant_key(server, tool_name)
    environments = [server.environment_fingerprint]
    credentials: dict[str, list[str]] = {}
    existing_grant = grants.get(key)
    if existing_grant and existing_grant.get("definition", "") == tool_fingerprint:
        environments = sorted({*environments, *existing_grant.get("environments", ())})
        credentials = dict(existing_grant.get("credentials", {}))
    approved_credentials = credentials.get(server.environment_fingerprint, ())
    credentials[server.environment_fingerprint] = sorted({server.credential_fingerprint, *approved_credentials})
    grants[key] = Grant(
        name=f"{server.name}.{tool_name}",
        definition=tool_fingerprint,
        environments=environments,
        credentials=credentials,
    )


def is_bound(grant: Grant, server: ServerConfig) -> bool:
    """Return whether `grant` was given for the current environment and credentials of `server`."""
    return server.credential_fingerprint in grant.get("credentials", {}).get(server.environment_fingerprint, ())


def needs_binding(grant: Grant, server: ServerConfig) -> bool:
    """Return whether `grant` predates 0.3.0 and applies to `server`, whose credentials it must then be bound to."""
    environment = server.environment_fingerprint
    return environment in grant.get("environments", [environment]) and environment not in grant.get("credentials", {})
