"""Mapping of SDK exceptions to errors that name the server, the cause and the next step."""

import re

import httpx2
from mcp import MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from mcp_chat.base.http import describe_network_error, get_certificate_hint
from mcp_chat.base.json_codec import to_json
from mcp_chat.base.text import truncate_to_line
from mcp_chat.config.server import ServerConfig
from mcp_chat.errors import ChatError, ServerError, format_shell_command
from mcp_chat.servers.errors import (
    ConnectionLostError,
    ErrorResponseError,
    RequestNotDeliveredError,
    WrongTransportError,
)
from mcp_chat.servers.transports import Channel

# Many servers report an unknown session with HTTP 400 and this text, although the protocol specifies 404.
_INVALID_SESSION_PATTERN = re.compile(
    r"(Bad Request: )?(No valid|Invalid|Missing|Unknown|Invalid or missing) session( ID)?( provided)?", re.I
)


def map_sdk_error(error: BaseException, config: ServerConfig, channel: Channel, is_connecting: bool) -> ChatError:
    name = config.name
    status = channel.http_status
    message = format_sdk_error(error)
    cause = error
    if isinstance(error, MCPError) and error.__cause__:
        cause = error.__cause__

    if isinstance(cause, ChatError):
        return cause
    if isinstance(cause.__cause__, ChatError):  # the SDK wraps exceptions from `TokenStore`
        return cause.__cause__
    if _is_login_error(cause):
        return ServerError(f"{name} needs a login", str(cause), f"Run: {format_shell_command(f'login {name}')}")
    if _is_undelivered_request(cause, is_connecting):
        hint = get_certificate_hint(cause) or "Check that the server is running and that its URL is right."
        return RequestNotDeliveredError(
            f"{name} cannot be reached at {config.target}", describe_network_error(cause), hint
        )
    if status in (401, 403):
        return ServerError(f"{name} refused access (HTTP {status})", "Check the token in its headers.")
    if channel.redirect_target:
        summary = f"{name} redirects to another origin, {channel.redirect_target}"
        return ServerError(summary, "Nothing was sent there. If you trust that address, set it as the server's url.")
    is_explicit_rejection = isinstance(error, MCPError) and bool(error.error.data)
    if is_connecting and config.url and not is_explicit_rejection:
        return _make_not_mcp_error(config, status, message)
    is_session_rejected = channel.has_session and status == 400 and _INVALID_SESSION_PATTERN.fullmatch(message)
    if isinstance(error, SessionNotFoundError) or is_session_rejected:
        return RequestNotDeliveredError(f"{name} ended the session")
    has_responded = is_connecting and isinstance(error, MCPError)  # the client itself has closed the channel by then
    if isinstance(error, ConnectionClosedError) or (channel.closed.is_set() and not has_responded):
        return ConnectionLostError(f"{name} closed the connection")
    if not isinstance(error, MCPError):
        return ServerError(f"{name} sent a response that is not valid MCP", message)
    if status > 400:  # a stateless server sends JSON-RPC errors with HTTP 400
        return ServerError(f"{name} answered with HTTP {status}: {message}")
    return ErrorResponseError(f"{name} answered with an error: {message}")


def format_sdk_error(error: BaseException) -> str:
    """Format `error` as one line. Include the `data` of a JSON-RPC error, which often contains the actual cause."""
    message = str(error) or type(error).__name__
    data = error.error.data if isinstance(error, MCPError) else None
    if data:
        message = f"{message}: {data if isinstance(data, str) else to_json(data)}"
    return truncate_to_line(message, 2000)


def _is_login_error(error: BaseException) -> bool:
    """Return whether `error` is an OAuth error. The module name is compared so that stdio servers avoid the import."""
    return type(error).__module__.startswith("mcp.client.oauth")


def _is_undelivered_request(error: BaseException, is_connecting: bool) -> bool:
    if not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        return False
    # A GET only resumes the response to a request that was already delivered.
    return is_connecting or error.request.method == "POST"


def _make_not_mcp_error(config: ServerConfig, status: int, message: str) -> ServerError:
    summary = f"{config.name} does not answer as an MCP server at {config.target}"
    reason = f"HTTP {status}" if status >= 300 else message
    if status >= 500:  # the server is down, so another transport would also fail
        return ServerError(summary, reason, "Check the URL's path.")
    return WrongTransportError(summary, reason, "Check the URL's path.")
