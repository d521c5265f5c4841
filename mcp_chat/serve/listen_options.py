"""The transport, address and access control options of the `serve` and `example` commands."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from mcp_chat.base.child_environment import GATEWAY_DEPTH_VARIABLE
from mcp_chat.base.urls import is_loopback, validate_http_url
from mcp_chat.errors import UsageError, format_suggestion

TRANSPORTS = ("stdio", "http", "sse")
MAX_GATEWAY_DEPTH = 2


class ListenOptions(NamedTuple):
    transport: str
    host: str
    port: int
    origins: list[str]
    token: str

    @property
    def host_in_url(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host

    @classmethod
    def from_arguments(
        cls, transport: str, host: str, port: str, origins: Sequence[str], variables: Mapping[str, str]
    ) -> Self:
        """Validate the command-line arguments, and read the bearer token from MCP_AUTH_TOKEN in `variables`."""
        token = variables.get("MCP_AUTH_TOKEN", "")
        if transport not in TRANSPORTS:
            raise UsageError(f"There is no transport {transport}", format_suggestion(transport, TRANSPORTS))
        if not (port.isdecimal() and len(port) < 6 and int(port) < 65536):
            raise UsageError(f"--port {port} is not a port", "Give a number up to 65535; 0 picks a free one.")
        if transport != "stdio" and not (token or is_loopback(host)):
            raise UsageError(f"Other machines could reach {host}", "Set MCP_AUTH_TOKEN to a long random secret first.")
        origins = [validate_http_url(origin, "--cors").rstrip("/") for origin in origins]
        return cls(transport, host, int(port), origins, token)


def build_gateway_depth_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment variable that passes the gateway nesting depth to this gateway's servers.

    Raise `UsageError` beyond `MAX_GATEWAY_DEPTH`: a gateway that is configured as one of its own servers would
    otherwise start copies of itself recursively.
    """
    parent_markers = environment.get(GATEWAY_DEPTH_VARIABLE, "")  # one "+" for each enclosing gateway
    if len(parent_markers) >= MAX_GATEWAY_DEPTH:
        raise UsageError(
            "mcp-chat serve is among its own servers", "Remove that server entry, or give it a separate --config."
        )
    return {GATEWAY_DEPTH_VARIABLE: parent_markers + "+"}
