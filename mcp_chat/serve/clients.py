"""Tracks the gateway's handshake clients, whose log level and subscriptions last for the whole session."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mcp import ServerSession, types
from mcp.server import ServerRequestContext
from mcp.server.connection import Connection

RequestContext = ServerRequestContext[Any, Any]


@dataclass(eq=False)
class GatewayClient:
    session: ServerSession
    log_level: str = "debug"
    subscribed_uris: set[str] = field(default_factory=set)

    async def send_notification(self, notification: types.ServerNotification) -> None:
        with suppress(Exception):  # the client has disconnected
            await self.session.send_notification(notification)


class ClientRegistry:
    def __init__(self) -> None:
        self._clients: dict[Connection, GatewayClient] = {}
        self._stdio_client: GatewayClient | None = None

    def __iter__(self) -> Iterator[GatewayClient]:
        return iter(self._clients.values())

    def register_client(self, request: RequestContext, on_disconnect: Callable[[GatewayClient], None]) -> None:
        """Register the client that sent `request`, and call `on_disconnect` when its session ends.

        Over Streamable HTTP, the SDK also ends a session after 30 idle minutes.
        """
        connection = _get_connection(request)
        if connection not in self._clients:
            self._clients[connection] = GatewayClient(request.session)
            connection.exit_stack.callback(lambda: on_disconnect(self._clients.pop(connection)))

    def get_client(self, request: RequestContext) -> GatewayClient:
        """Return the client that sent `request`. Over HTTP, each stateless request counts as a new client."""
        client = self._clients.get(_get_connection(request)) or GatewayClient(request.session)
        if request.request is not None:  # the HTTP request
            return client
        self._stdio_client = self._stdio_client or client
        return self._stdio_client


def _get_connection(request: RequestContext) -> Connection:
    """Return the connection that all requests of one client share.

    Each request has a separate session object, and the SDK has no public accessor for the connection.
    """
    return request.session._connection
