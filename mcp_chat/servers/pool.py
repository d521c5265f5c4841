"""The set of servers of one run, with lookup of tools and prompts by name."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.config.server import ServerConfig
from mcp_chat.errors import ChatError, UsageError, format_suggestion
from mcp_chat.events import Notice, report_waiting
from mcp_chat.servers.connection import Connection
from mcp_chat.servers.context import HostServices
from mcp_chat.servers.metadata import ListKind
from mcp_chat.servers.tool import Tool

_EXIT_NOTICE_DELAY_SECONDS = 0.5


class ListResult(NamedTuple):
    items: list[JsonObject]  # each item has an added `server` key
    is_complete: bool  # every server responded


class ServerPool:
    def __init__(self, services: HostServices) -> None:
        self.services = services
        self._connections: dict[str, Connection] = {}

    def __iter__(self) -> Iterator[Connection]:
        return iter(self._connections.values())

    def __contains__(self, name: str) -> bool:
        return name in self._connections

    def __getitem__(self, name: str) -> Connection:
        if name not in self._connections:
            raise UsageError(f"There is no server {name}", format_suggestion(name, self._connections))
        return self._connections[name]

    def replace_services(self, services: HostServices) -> None:
        """Replace the host services. Call this before any server starts, since capabilities are sent at startup."""
        self.services = services
        self._connections = {server.name: Connection(server.config, services) for server in self}

    async def apply_configs(self, configs: Mapping[str, ServerConfig]) -> None:
        """Replace the set of servers with `configs`. Servers whose settings are unchanged keep running."""
        unchanged = {}
        for server in list(self):
            if server.name in configs and await server.try_apply_config(configs[server.name]):
                unchanged[server.name] = server
        obsolete = [server for server in self if server.name not in unchanged]
        self._connections = {}
        for name in sorted(configs):
            self._connections[name] = unchanged.get(name) or Connection(configs[name], self.services)
        if obsolete:
            await self._close_servers(obsolete)

    async def _close_servers(self, servers: list[Connection]) -> None:
        async with asyncio.TaskGroup() as group:
            names_by_task = {group.create_task(server.close()): server.name for server in servers}
            _, pending = await asyncio.wait(names_by_task, timeout=_EXIT_NOTICE_DELAY_SECONDS)
            if pending:
                names = ", ".join(sorted(names_by_task[task] for task in pending))
                self.services.emit(Notice(f"Waiting for {names} to exit. Ctrl-C ends that at once.", "info"))

    def start(self) -> None:
        for server in self:
            is_deferred = server.config.lazy and server.load_cached_tools()
            if server.state == "stopped" and not is_deferred:
                server.start()

    async def get_servers_with_known_tools(self) -> list[Connection]:
        """Return the usable servers like `wait_for_startup`, but without waiting for those with cached tools."""
        self.start()
        for server in self:
            server.load_cached_tools()
        await self.wait_for_startup(server for server in self if not server.is_cached)
        return [server for server in self if server.metadata and server.state != "disabled"]

    async def wait_for_startup(self, servers: Iterable[Connection] | None = None) -> list[Connection]:
        """Wait for `servers` (default: all) to start, refresh their tools, and return the usable ones."""
        servers = list(self if servers is None else servers)
        for server in servers:
            if server.state == "stopped":
                server.start()
        while starting := [server for server in servers if server.state == "starting"]:
            with report_waiting(self.services.emit, f"Waiting for {', '.join(server.name for server in starting)}"):
                await starting[0].wait_for_startup()
        for server in servers:
            await server.refresh_tools()
        return [server for server in servers if server.metadata and server.state != "disabled"]

    def select_servers(self, name: str) -> list[Connection]:
        """Return the server called `name`, or all servers if `name` is empty."""
        return [self[name]] if name else list(self)

    async def list_items(self, kind: ListKind, servers: Iterable[Connection]) -> ListResult:
        servers = list(servers)
        listings = await asyncio.gather(
            *(self._list_server_items(server, kind) for server in await self.wait_for_startup(servers))
        )
        items = [item for listing in listings for item in listing.items]
        all_responded = all(listing.is_complete for listing in listings)
        return ListResult(items, all_responded and all(server.state != "failed" for server in servers))

    async def _list_server_items(self, server: Connection, kind: ListKind) -> ListResult:
        try:
            items = await server.get_items(kind)
        except ChatError as error:
            self.services.emit(Notice(f"{server.name}'s {kind} could not be listed\n{error}"))
            return ListResult([], is_complete=False)
        return ListResult([{**item, "server": server.name} for item in items], is_complete=True)

    async def find_tool(self, name: str) -> Tool:
        candidate_servers = await self._find_candidate_servers(name)
        tools = [tool for server in await self.wait_for_startup(candidate_servers) for tool in server.tools]
        errors = [server.error for server in candidate_servers if server.error]
        if errors and not tools:  # `name` may be correct, so report the server's error instead
            raise errors[0]
        matched_tool = resolve_qualified_name("tool", name, [(tool.server, tool.name, tool) for tool in tools])
        unlisted_servers = [server.name for server in candidate_servers if server.has_failed and not server.tools]
        if unlisted_servers and name != matched_tool.full_name:
            message = f"It is not known whether {', '.join(unlisted_servers)} has the tool {name} too"
            raise UsageError(message, f"Use its full name, as in {matched_tool.full_name}.")
        return matched_tool

    async def find_prompt(self, name: str) -> JsonObject:
        prompts = await self.list_items("prompts", await self._find_candidate_servers(name))
        return resolve_qualified_name(
            "prompt", name, [(prompt["server"], prompt["name"], prompt) for prompt in prompts.items]
        )

    async def _find_candidate_servers(self, name: str) -> list[Connection]:
        """Return the servers that can provide `name`. A name with a server prefix needs only that server."""
        candidate_servers = [server for server in self if name.startswith(f"{server.name}.")]
        if len(candidate_servers) == 1:
            await candidate_servers[0].get_session()
        return candidate_servers or list(self)


def resolve_qualified_name[T](kind: str, query: str, entries: list[tuple[str, str, T]]) -> T:
    """Return the item that `query` names among the (server, name, item) `entries`.

    `query` is either `server.name`, or a bare name that only one server has.
    """
    candidates = [(server, name, item) for server, name, item in entries if query.endswith(name)]
    by_full_name = [(server, name, item) for server, name, item in candidates if query == f"{server}.{name}"]
    matches = by_full_name or [(server, name, item) for server, name, item in candidates if query == name]
    if len(matches) == 1:
        return matches[0][2]
    if matches:
        names = ", ".join(f"{server}.{name}" for server, name, _ in matches)
        raise UsageError(f"Several servers have the {kind} {query}", f"Name one of: {names}")
    known_names = [f"{server}.{name}" if "." in query else name for server, name, _ in entries]
    raise UsageError(f"There is no {kind} {query}", format_suggestion(query, known_names))
