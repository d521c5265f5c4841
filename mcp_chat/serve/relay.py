"""Forwards a server's requests and log messages to the gateway client whose request caused them.

This module loads without the MCP SDK, so the servers can start before the SDK is imported.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from mcp_chat.asking import FillForm, OpenUrl, Question
from mcp_chat.base.json_codec import JsonObject
from mcp_chat.errors import ChatError
from mcp_chat.servers.caller_tracking import CallerTracker
from mcp_chat.servers.context import ServerContext
from mcp_chat.servers.metadata import is_stateless
from mcp_chat.servers.pool import ServerPool
lazy from mcp_chat.serve.client_request import ClientRequest


class Relay:
    def __init__(self, servers: ServerPool, extra_environment: Mapping[str, str]) -> None:
        get_environment = servers.services.get_environment
        self._servers = servers
        self._trackers: defaultdict[str, CallerTracker[ClientRequest]] = defaultdict(CallerTracker)  # by server name
        services = replace(
            servers.services,
            get_environment=lambda config: {**get_environment(config), **extra_environment},
            ask=None,
            relay_question=self._forward_elicitation,
            can_sample=lambda: True,
            sample=self._forward_sampling,
            relay_log=self._forward_log_message,
        )
        servers.replace_services(services)

    @contextmanager
    def track_request(self, server: str, request: ClientRequest) -> Iterator[None]:
        """Record `request` as in progress on `server` for the duration of the block."""
        with self._trackers[server].track_caller(request):
            yield

    def _find_originating_request(self, server: str) -> ClientRequest | None:
        """Return the client request that caused the current message from `server`, or None if that is ambiguous."""
        metadata = self._servers[server].metadata
        tracker = self._trackers[server]
        request = tracker.find_caller(bool(metadata and is_stateless(metadata.protocol_version)))
        if request:
            return request
        clients = {active_request.client for active_request in tracker.active_callers}
        if len(clients) == 1:  # every active request leads to the same client
            return tracker.active_callers[-1]
        return None

    async def _forward_request(self, server: str, method: str, params: JsonObject) -> JsonObject | None:
        """Send a request from `server` to the originating client. Return the response, or None if there is none."""
        log = self._servers[server].context.log
        client_request = self._find_originating_request(server)
        if not client_request:
            log(f"mcp-chat: {method} was declined, since the originating call could not be identified")
            return None
        response = await client_request.request_input(method, params)
        if response is None:
            log(f"mcp-chat: {method} was declined, since the client could not respond")
        return response

    async def _forward_elicitation(self, question: Question) -> Any:
        """Return the form's values, True for an accepted URL, False if declined, or None if canceled or unanswered."""
        if not isinstance(question, FillForm | OpenUrl):
            return None
        # The client sees only the gateway, so the message must name the server.
        params: JsonObject = {"message": f"{question.server}: {question.message}"}
        if isinstance(question, OpenUrl):
            params |= {"mode": "url", "url": question.url}
        else:
            params |= {"mode": "form", "requestedSchema": question.schema}
        response = await self._forward_request(question.server, "elicitation/create", params)
        if not response or response["action"] == "cancel":
            return None
        if response["action"] == "decline":
            return False
        if isinstance(question, OpenUrl):
            return True
        return response.get("content", {})

    async def _forward_sampling(self, server: ServerContext, params: JsonObject) -> JsonObject:
        response = await self._forward_request(server.name, "sampling/createMessage", params)
        if not response:
            raise ChatError("The gateway's client did not respond to sampling/createMessage")
        return response

    def _forward_log_message(self, server: str, params: JsonObject) -> None:
        client_request = self._find_originating_request(server)
        if client_request:
            logger = f"{server}.{params['logger']}" if params.get("logger") else server
            client_request.send_log_message(params["level"], logger, params.get("data"))
