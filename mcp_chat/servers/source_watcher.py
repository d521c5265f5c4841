"""Detection of source files modified after their server started. With `--watch`, the server is restarted."""

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import suppress

from mcp_chat.errors import ChatError
from mcp_chat.events import Emit, Notice
from mcp_chat.servers.connection import Connection
from mcp_chat.servers.fingerprint import find_program, find_source_files, get_modification_times
from mcp_chat.servers.pool import ServerPool
from mcp_chat.servers.tool import Tool

_POLL_INTERVAL_SECONDS = 0.4


def find_modified_file(server: Connection, files: list[str]) -> str:
    """Return the first of `files` that was modified after `server` started, or "" if there is none."""
    if server.state not in ("ready", "failed"):
        return ""
    for path, mtime_ns in get_modification_times(files).items():
        if server.started_at < mtime_ns / 1e9 <= time.time():
            return path
    return ""


async def watch_servers(servers: ServerPool, emit: Emit) -> None:
    times_after_restart: dict[Connection, dict[str, int]] = {}
    while True:
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        for server in list(servers):
            if server.state not in ("ready", "failed"):
                continue
            times = await asyncio.to_thread(_read_source_times, server)
            if server not in times_after_restart:
                _warn_if_source_is_missing(server, set(times), emit)
            known_times = times_after_restart.setdefault(server, {})
            path = find_modified_file(server, [path for path in times if times[path] != known_times.get(path)])
            if path and not server.running_call_count:
                await _restart_server(server, path, emit)
                # Files that the server wrote while it started are its build output, and must not restart it again.
                times_after_restart[server] = _read_source_times(server)


def _read_source_times(server: Connection) -> dict[str, int]:
    return get_modification_times(find_source_files(server.config, server.context.environment))


def _warn_if_source_is_missing(server: Connection, files: set[str], emit: Emit) -> None:
    config = server.config
    if config.command and config.watch != [] and files <= {find_program(config, server.context.environment)}:
        hint = f'Set watch = ["src/**/*.py"] or similar under [servers.{server.name}].'
        emit(Notice(f"--watch found no source files for {server.name}\n{hint}", "info"))


async def _restart_server(server: Connection, path: str, emit: Emit) -> None:
    old_tools = server.tools
    with suppress(ChatError):  # the connection has already reported the error
        await server.restart()
        summary = _format_tool_changes(old_tools, server.tools)
        emit(Notice(f"{os.path.basename(path)} changed, so {server.name} was restarted. {summary}", "info"))


def _format_tool_changes(old_tools: Sequence[Tool], new_tools: Sequence[Tool]) -> str:
    old_definitions = {tool.name: tool.raw_definition for tool in old_tools}
    new_definitions = {tool.name: tool.raw_definition for tool in new_tools}
    groups = {
        "Added": new_definitions.keys() - old_definitions.keys(),
        "Removed": old_definitions.keys() - new_definitions.keys(),
        "Changed": {
            name
            for name in old_definitions.keys() & new_definitions.keys()
            if old_definitions[name] != new_definitions[name]
        },
    }
    sentences = [f"{label}: {', '.join(sorted(names))}." for label, names in groups.items() if names]
    return " ".join(sentences) or "Its tools are the same."
