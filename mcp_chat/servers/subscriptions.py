"""Subscriptions to a server's opt-in notifications: logs, list changes and resource updates."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from mcp import Client, types

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.servers.context import ServerContext
from mcp_chat.servers.metadata import LIST_KINDS_BY_CAPABILITY, ServerMetadata, is_stateless


class Subscriptions:
    """The subscriptions of one session. Notifications also reach the session's message handler, which handles them."""

    def __init__(self, client: Client, metadata: ServerMetadata, context: ServerContext) -> None:
        self._client = client
        self._context = context
        self._is_stateless = is_stateless(metadata.protocol_version)
        self._subscriber_counts = Counter[str]()  # several clients can share a daemon-hosted session
        self._streams: dict[str, asyncio.Task[None]] = {}  # by URI; the key "" is for list changes or logs

        dynamic_capabilities = [
            name for name in LIST_KINDS_BY_CAPABILITY if metadata.capabilities.get(name, {}).get("listChanged")
        ]
        if self._is_stateless and dynamic_capabilities:
            subscription_filter = {f"{name}_list_changed": True for name in dynamic_capabilities}
            self._start_stream(
                "", self._run_stream(subscription_filter, partial(self._invalidate_lists, dynamic_capabilities))
            )
        elif not self._is_stateless and "logging" in metadata.capabilities:
            self._start_stream("", self._enable_logging())

    def close(self) -> None:
        for stream in self._streams.values():
            stream.cancel()

    async def subscribe(self, uri: str) -> None:
        if not self._is_stateless:
            await self._send_request(types.SubscribeRequest(params=types.SubscribeRequestParams(uri=uri)))
        elif uri not in self._streams:
            await self._open_stream(uri)
        self._subscriber_counts[uri] += 1

    async def _open_stream(self, uri: str) -> None:
        opened: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        subscription_filter = {"resource_subscriptions": [uri]}
        self._start_stream(
            uri, self._run_stream(subscription_filter, partial(self._context.notify_resource_updated, uri), opened)
        )
        try:
            await opened
        except BaseException:
            self._streams.pop(uri).cancel()
            raise

    async def unsubscribe(self, uri: str) -> None:
        self._subscriber_counts -= Counter([uri])
        if self._subscriber_counts[uri]:
            return
        if not self._is_stateless:
            await self._send_request(types.UnsubscribeRequest(params=types.UnsubscribeRequestParams(uri=uri)))
        elif uri in self._streams:
            self._streams.pop(uri).cancel()

    async def _send_request(self, request: types.ClientRequest) -> None:
        """Send `request` directly, because the SDK client's dedicated methods emit deprecation warnings."""
        await self._client.session.send_request(request, types.EmptyResult)

    def _start_stream(self, key: str, coroutine: Coroutine[Any, Any, None]) -> None:
        self._streams[key] = asyncio.create_task(coroutine)

    async def _enable_logging(self) -> None:
        with suppress(Exception):
            await self._send_request(types.SetLevelRequest(params=types.SetLevelRequestParams(level="debug")))

    def _invalidate_lists(self, capabilities: list[str]) -> None:
        for name in capabilities:
            self._context.on_list_changed(name)

    async def _run_stream(
        self,
        subscription_filter: JsonObject,
        on_reconnect: Callable[[], None],
        opened: asyncio.Future[None] | None = None,
    ) -> None:
        """Keep a notification stream open, reconnecting with backoff.

        `on_reconnect` compensates for the notifications that were missed. `opened` receives the outcome of the first
        attempt.
        """
        retry_delay = 1
        is_reconnecting = False
        while True:
            try:
                async with self._client.listen(**subscription_filter) as changes:
                    if opened and not opened.done():
                        opened.set_result(None)
                    if is_reconnecting:
                        on_reconnect()
                    async for _ in changes:
                        retry_delay = 1
            except Exception as error:
                if opened and not opened.done():
                    opened.set_exception(error)
            is_reconnecting = True
            await asyncio.sleep(retry_delay)
            retry_delay = min(retry_delay * 2, 60)
