"""Notifies the gateway's clients of list changes, and of updates to the resources that they subscribed to."""

import asyncio
from collections import Counter
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from mcp import types
from mcp.server import CallNext, HandlerResult
from mcp.server.subscriptions import InMemorySubscriptionBus
from mcp.shared import subscriptions

from mcp_chat.base.json_codec import as_dict, as_list
from mcp_chat.errors import ChatError
from mcp_chat.events import Event, ResourceUpdated, ServerChanged
from mcp_chat.host import Host
from mcp_chat.serve.client_request import convert_to_protocol_errors
from mcp_chat.serve.clients import ClientRegistry, GatewayClient, RequestContext
from mcp_chat.serve.uris import split_gateway_uri, to_gateway_uri


class NotificationPublisher:
    def __init__(self, host: Host, clients: ClientRegistry) -> None:
        self.bus = InMemorySubscriptionBus()  # delivers notifications to stateless clients
        self._host = host
        self._clients = clients
        self._subscriber_counts = Counter[str]()  # by gateway URI
        self._tasks: set[asyncio.Task[None]] = set()

    def on_event(self, event: Event) -> None:
        if isinstance(event, ServerChanged) and event.state == "ready":
            self._publish_list_changes()
        elif isinstance(event, ResourceUpdated):
            self._publish_resource_update(to_gateway_uri(event.server, event.uri))

    def _publish_list_changes(self) -> None:
        self._run_in_background(self.bus.publish(subscriptions.ToolsListChanged()))
        self._run_in_background(self.bus.publish(subscriptions.ResourcesListChanged()))
        self._run_in_background(self.bus.publish(subscriptions.PromptsListChanged()))
        for client in self._clients:
            self._run_in_background(client.send_notification(types.ToolListChangedNotification()))
            self._run_in_background(client.send_notification(types.ResourceListChangedNotification()))
            self._run_in_background(client.send_notification(types.PromptListChangedNotification()))

    def _publish_resource_update(self, uri: str) -> None:
        self._run_in_background(self.bus.publish(subscriptions.ResourceUpdated(uri=uri)))
        notification = types.ResourceUpdatedNotification(params=types.ResourceUpdatedNotificationParams(uri=uri))
        for client in self._clients:
            if uri in client.subscribed_uris:
                self._run_in_background(client.send_notification(notification))

    async def handle_subscribe_request(
        self, request: RequestContext, params: types.SubscribeRequestParams
    ) -> types.EmptyResult:
        with convert_to_protocol_errors():
            await self._add_subscription(self._clients.get_client(request), params.uri)
        return types.EmptyResult()

    async def handle_unsubscribe_request(
        self, request: RequestContext, params: types.UnsubscribeRequestParams
    ) -> types.EmptyResult:
        await self._remove_subscription(self._clients.get_client(request), params.uri)
        return types.EmptyResult()

    async def handle_listen_request(self, ctx: RequestContext, call_next: CallNext) -> HandlerResult:
        """Subscribe a stateless client to resources for the duration of its `subscriptions/listen` request."""
        if ctx.method != "subscriptions/listen":
            return await call_next(ctx)
        subscription_filter = as_dict((ctx.params or {}).get("notifications"))
        client = GatewayClient(ctx.session)
        try:
            for uri in as_list(subscription_filter.get("resourceSubscriptions")):
                with suppress(ChatError):  # one failed subscription must not prevent the others
                    await self._add_subscription(client, str(uri))
            return await call_next(ctx)
        finally:
            self.remove_subscriptions(client)

    def remove_subscriptions(self, client: GatewayClient) -> None:
        """Remove all subscriptions of `client`, which has disconnected."""
        for uri in client.subscribed_uris:
            self._run_in_background(self._remove_subscription(client, uri))

    async def _add_subscription(self, client: GatewayClient, gateway_uri: str) -> None:
        server, uri = split_gateway_uri(gateway_uri)
        self._host.runner.check_resources_not_denied(self._host.rules, server)
        await self._host.servers[server].subscribe(uri)
        if gateway_uri not in client.subscribed_uris:
            client.subscribed_uris.add(gateway_uri)
            self._subscriber_counts[gateway_uri] += 1

    async def _remove_subscription(self, client: GatewayClient, gateway_uri: str) -> None:
        """Unsubscribe `client` from `gateway_uri`. If it was the last subscriber, unsubscribe from the server too."""
        if gateway_uri not in client.subscribed_uris:
            return
        client.subscribed_uris.remove(gateway_uri)
        self._subscriber_counts[gateway_uri] -= 1
        if not self._subscriber_counts[gateway_uri]:
            del self._subscriber_counts[gateway_uri]
            server, uri = split_gateway_uri(gateway_uri)
            with suppress(ChatError):
                await self._host.servers[server].unsubscribe(uri)

    def _run_in_background(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
