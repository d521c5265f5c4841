"""What a `Connection` needs from a session, whether it runs in this process or in the daemon."""

import asyncio
from typing import Protocol

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.base.watchdog import IdleTimer
from mcp_chat.servers.context import ProgressCallback
from mcp_chat.servers.metadata import ListKind, ServerMetadata
from mcp_chat.servers.tool import Tool


class ServerSession(Protocol):
    """All MCP data is in wire format. A failure is raised as a `ChatError`."""

    metadata: ServerMetadata
    closed: asyncio.Event

    async def list_tools(self) -> list[Tool]: ...

    async def list_items(self, kind: ListKind) -> list[JsonObject]: ...

    async def call_tool(
        self, tool: Tool, arguments: JsonObject, report_progress: ProgressCallback, idle_timer: IdleTimer
    ) -> JsonObject: ...

    async def read_resource(self, uri: str) -> JsonObject: ...

    async def read_skill(self, uri: str, file: str) -> JsonObject: ...

    async def subscribe(self, uri: str) -> None: ...

    async def unsubscribe(self, uri: str) -> None: ...

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> JsonObject: ...

    async def complete_argument(
        self, reference: JsonObject, argument: str, prefix: str, other_arguments: dict[str, str]
    ) -> list[str]: ...

    async def is_responsive(self, timeout: float) -> bool: ...

    async def find_validation_errors(self, value: object, schema: JsonObject) -> list[str]: ...
