"""Converts between a server's resource URIs and gateway URIs, which have the form `mcp://SERVER/URI`."""

from urllib.parse import quote, unquote

from mcp_chat.base.json_codec import JsonObject

SCHEME = "mcp://"


def to_gateway_uri(server: str, uri: str) -> str:
    return f"{SCHEME}{quote(server, safe='')}/{uri}"


def split_gateway_uri(gateway_uri: str) -> tuple[str, str]:
    """Return the server name and the original URI that `gateway_uri` contains."""
    quoted_server, _, uri = gateway_uri.removeprefix(SCHEME).partition("/")
    return unquote(quoted_server), uri


def rewrite_block_uri(server: str, block: JsonObject) -> JsonObject:
    """If `block` is a resource link, return a copy with a gateway URI, so that the client can read the resource."""
    if block["type"] == "resource_link":
        return {**block, "uri": to_gateway_uri(server, block["uri"])}
    return block
