"""One server's metadata and lists. A list is valid until it expires or the server sends a change notification."""

import math
import time
from bisect import bisect_left
from collections.abc import Awaitable

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.errors import ChatError
from mcp_chat.events import Notice
from mcp_chat.servers.context import ServerContext
from mcp_chat.servers.errors import ConnectionLostError
from mcp_chat.servers.fingerprint import compute_launch_fingerprint
from mcp_chat.servers.metadata import LIST_KINDS_BY_CAPABILITY, ListKind, ServerMetadata
from mcp_chat.servers.tool import Tool
from mcp_chat.servers.tool_cache import ToolCache

_RETRY_DELAY_SECONDS = 30
# Short runs may exit before the server is ready and never refresh the cache, so expiry forces a run to wait for it.
_MAX_CACHE_AGE_SECONDS = 7 * 24 * 3600


class ListCache:
    def __init__(self, context: ServerContext) -> None:
        self.metadata: ServerMetadata | None = (
            None  # retained after a crash, so that the next use can restart the server
        )
        self.tools: list[Tool] = []  # the last known tools, sorted by name; retained after a change or a crash
        self.items: dict[ListKind, list[JsonObject]] = {}
        self.is_cached = False  # `metadata` and `tools` were loaded from disk
        self._context = context
        self._valid_kinds: set[ListKind] = set()
        self._generation = 0  # incremented by each change notification
        self._next_retry_time = 0.0  # nonzero only if the last tools/list request failed
        self._launch_fingerprint = ""  # computed when the server starts

    @property
    def has_listing_failed(self) -> bool:
        return self._next_retry_time > 0

    def find_tool(self, name: str) -> Tool | None:
        index = bisect_left(self.tools, name, key=lambda tool: tool.name)
        if index < len(self.tools) and self.tools[index].name == name:
            return self.tools[index]
        return None

    # Updates from the running server

    def reset_for_session(self) -> None:
        self._launch_fingerprint = compute_launch_fingerprint(self._context.config, self._context.environment)
        self._valid_kinds.clear()
        self._context.list_expiry_times.clear()

    def set_metadata(self, metadata: ServerMetadata) -> None:
        """Store the session's `metadata`. Call this after the session's first `update_tools`."""
        if self.is_cached and self.has_listing_failed:
            self.tools = []
        self.metadata = metadata
        self.is_cached = False

    async def update_tools(self, pending: Awaitable[list[Tool]]) -> None:
        """Store the tools that `pending` returns. If the request fails, retain the previous list."""
        generation = self._generation
        try:
            tools_by_name = {tool.name: tool for tool in await pending}
        except ConnectionLostError:
            raise
        except ChatError as error:
            self._next_retry_time = time.monotonic() + _RETRY_DELAY_SECONDS
            self._context.services.emit(Notice(f"{self._context.name}'s tools could not be listed\n{error}"))
            return
        self._next_retry_time = 0
        tools = [tools_by_name[name] for name in sorted(tools_by_name)]
        has_changed = [tool.raw_definition for tool in tools] != [tool.raw_definition for tool in self.tools]
        if has_changed:  # otherwise retain the same list object, so that data derived from it stays valid
            self.tools = tools
        self._mark_valid("tools", generation)

    async def update_items(self, kind: ListKind, pending: Awaitable[list[JsonObject]]) -> None:
        generation = self._generation
        self.items[kind] = await pending
        self._mark_valid(kind, generation)

    def _mark_valid(self, kind: ListKind, request_generation: int) -> None:
        if request_generation == self._generation:  # otherwise the list may already be stale
            self._valid_kinds.add(kind)

    def invalidate(self, capability: str) -> None:
        self._generation += 1
        self._valid_kinds.difference_update(LIST_KINDS_BY_CAPABILITY.get(capability, ()))

    @property
    def has_tool_list_changed(self) -> bool:
        """Whether the tool list was invalidated. This does not check the TTL, because some lists expire immediately."""
        return "tools" not in self._valid_kinds

    def needs_refresh(self, kind: ListKind) -> bool:
        """Return whether the `kind` list must be fetched. A failed tools/list request is retried only after a delay."""
        expiry_times = self._context.list_expiry_times
        for capability in [name for name, expiry_time in expiry_times.items() if expiry_time <= time.time()]:
            del expiry_times[capability]
            self._valid_kinds.difference_update(LIST_KINDS_BY_CAPABILITY[capability])
        if kind == "tools" and self.has_listing_failed:
            return time.monotonic() > self._next_retry_time
        return kind not in self._valid_kinds

    # Disk cache

    def load_from_disk(self) -> None:
        self._launch_fingerprint = self._launch_fingerprint or compute_launch_fingerprint(
            self._context.config, self._context.environment
        )
        max_age = math.inf if self._context.config.lazy else _MAX_CACHE_AGE_SECONDS
        cached = self._get_disk_cache().load(max_age)
        if cached:
            self.metadata, self.tools = cached
            self.is_cached = True

    def save_to_disk(self) -> None:
        if self.metadata and not self.has_listing_failed:
            self._get_disk_cache().store(self.metadata, self.tools)

    def discard(self) -> None:
        self._get_disk_cache().invalidate()
        self.is_cached = False
        self.metadata = None
        self.tools = []

    def _get_disk_cache(self) -> ToolCache:
        return ToolCache(self._context.name, self._launch_fingerprint, self._context.services.accepts_questions)
