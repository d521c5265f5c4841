"""Server errors that need handling beyond being reported to the user."""

from mcp_chat.errors import ServerError


class RequestNotDeliveredError(ServerError):
    """The request definitely did not reach the server, so it is safe to retry."""


class ConnectionLostError(ServerError):
    """The connection closed while a request was in flight. The request may have run."""


class WrongTransportError(ServerError):
    """The URL responds, but not with MCP over this transport."""


class ErrorResponseError(ServerError):
    """The server is healthy and returned an error response."""


class ElicitationUnsupportedError(ServerError):
    """A daemon-hosted server sent an elicitation request for a client that has no user to answer it."""
