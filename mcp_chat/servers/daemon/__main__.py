"""The daemon's entry point. The process holds a file lock while it owns the socket, so only one instance runs."""

import asyncio
import fcntl
import os
import signal
import socket
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mcp_chat.base import background_imports
from mcp_chat.base.json_codec import JsonObject
from mcp_chat.config.server import register_server_secrets
from mcp_chat.servers.daemon import protocol
from mcp_chat.servers.daemon.persistent_server import PersistentServer
from mcp_chat.servers.daemon.rpc import MAX_LINE_BYTES, RpcPeer
from mcp_chat.servers.errors import RequestNotDeliveredError

assert sys.platform != "win32"

_FIRST_CLIENT_TIMEOUT_SECONDS = 10
_LOCK_TIMEOUT_SECONDS = 20
_CHECK_INTERVAL_SECONDS = 2


class Daemon:
    def __init__(self) -> None:
        self.shutdown_requested = asyncio.Event()
        self._servers: dict[tuple[str, str], PersistentServer] = {}  # by instance key and fingerprint
        self._servers_by_peer: dict[RpcPeer, PersistentServer | None] = {}
        self._instance_locks = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def serve_client(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve one client connection. A client opens one connection per server."""
        peer = RpcPeer(reader, writer)
        self._servers_by_peer[peer] = None
        try:
            await peer.run(partial(self._handle_request, peer), lambda notification: None)
        finally:
            server = self._servers_by_peer.pop(peer)
            if server:
                await server.detach(peer)
            if self._servers:  # otherwise this was another daemon's probe, and the first client is still to connect
                self.shut_down_if_unused()

    def shut_down_if_unused(self) -> None:
        if not self._servers_by_peer and all(server.task.done() for server in self._servers.values()):
            self.shutdown_requested.set()

    async def _handle_request(self, peer: RpcPeer, request: protocol.Request) -> Any:
        match request:
            case protocol.Attach():
                return await self._attach_client(peer, request)
            case protocol.StopServers(names):
                return await self.stop_servers(lambda server: not names or server.name in names, peer)
            case protocol.StopServersInDirectory(directory):
                return await self.stop_servers(
                    lambda server: Path(server.context.config.workspace_directory).is_relative_to(directory)
                )
            case protocol.ReadLog(instance_key, fingerprint):
                server = self._find_running_server(instance_key, fingerprint)
                return list(server.context.log_lines) if server else None
            case protocol.AskUser() | protocol.Sample():
                raise ValueError(f"only a client handles {type(request).__name__}")
        server = self._servers_by_peer[peer]
        assert server
        return await server.handle_request(peer, request)

    def _list_instances(self, instance_key: str) -> list[PersistentServer]:
        return [server for (key, _), server in self._servers.items() if key == instance_key]

    def _find_running_server(self, instance_key: str, fingerprint: str) -> PersistentServer | None:
        """Return the running server with `fingerprint`, or else one that was started with other settings."""
        candidates = [self._servers.get((instance_key, fingerprint)), *self._list_instances(instance_key)]
        return next((server for server in candidates if server and server.is_usable), None)

    async def _attach_client(self, peer: RpcPeer, request: protocol.Attach) -> JsonObject | None:
        async with self._instance_locks[request.instance_key]:
            if self.shutdown_requested.is_set():  # the client retries, which starts a new daemon
                raise RequestNotDeliveredError("The daemon is shutting down")
            if request.is_inspection:
                server, start_reason = self._find_running_server(request.instance_key, request.fingerprint), ""
            else:
                server, start_reason = await self._ensure_current_server(request)
            self._servers_by_peer[peer] = server
        if not server:
            return None
        return {
            "start_reason": start_reason,
            **await server.attach(peer, request.traces_full_messages, request.is_explicit_start),
        }

    async def _ensure_current_server(self, request: protocol.Attach) -> tuple[PersistentServer, str]:
        """Return a server with the settings in `request` and the current source, and why it was started, if it was.

        Settings that differ although no config file changed come from another environment, whose server keeps running.
        """
        key = (request.instance_key, request.fingerprint)
        server = self._servers.get(key)
        if server and server.is_usable:
            server.apply_settings(request)
            if not (request.force_restart or await server.is_stale()):
                return server, ""
            start_reason = "" if request.force_restart else "changed"
            obsolete = [server]
        else:
            obsolete = [
                instance
                for instance in self._list_instances(request.instance_key)
                if instance is server or instance.config_version != request.config_version
            ]
            start_reason = "changed" if any(instance.is_usable for instance in obsolete) else "first"
        await self.stop_servers(lambda instance: instance in obsolete)
        register_server_secrets(request.settings)
        server = self._servers[key] = PersistentServer(request, self.shut_down_if_unused)
        server.apply_settings(request)
        return server, start_reason

    async def stop_servers(
        self, is_selected: Callable[[PersistentServer], bool], requester: RpcPeer | None = None
    ) -> list[str]:
        """Stop the selected servers, and return the names of those that were running. Warn `requester` of kills."""
        selected = [server for server in self._servers.values() if is_selected(server)]
        running = [server for server in selected if server.is_usable]
        await asyncio.gather(*(server.stop() for server in selected))
        for server in running:
            if requester and server.context.shutdown_warning:
                requester.send_notification(protocol.NoticeEmitted(server.context.shutdown_warning))
        return sorted({server.name for server in running})


async def run_daemon(path: Path, pid_path: Path) -> None:
    """Serve on the socket `path` until the daemon is unused, or `pid_path` is deleted, which makes it unreachable."""
    daemon = Daemon()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, daemon.shutdown_requested.set)
    loop.call_later(_FIRST_CLIENT_TIMEOUT_SECONDS, daemon.shut_down_if_unused)
    listen = partial(asyncio.start_unix_server, daemon.serve_client, path, limit=MAX_LINE_BYTES)
    listener = await listen()
    background_imports.start_import("jsonschema")
    while pid_path.exists() and not daemon.shutdown_requested.is_set():
        if not path.exists():
            listener.close()
            listener = await listen()
        await daemon.stop_servers(lambda server: server.is_usable and server.has_directory_moved())
        with suppress(TimeoutError):
            await asyncio.wait_for(daemon.shutdown_requested.wait(), _CHECK_INTERVAL_SECONDS)
    daemon.shutdown_requested.set()
    if pid_path.exists():  # otherwise `path` may belong to another daemon
        path.unlink(missing_ok=True)
    listener.close()
    await daemon.stop_servers(lambda server: True)


def is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


def main(path: Path) -> None:
    """Serve on the socket `path` unless another daemon does. Wait for the lock if one is starting or exiting."""
    lock = FileLock(path.with_suffix(".lock"))
    with suppress(Timeout), lock.acquire(_LOCK_TIMEOUT_SECONDS, cancel_check=lambda: is_listening(path)):
        pid_path = path.with_suffix(f".{os.getpid()}.pid")
        with pid_path.open("w") as pid_file:
            fcntl.flock(pid_file, fcntl.LOCK_EX)  # proves to clients that the ID in the name is this daemon's
            asyncio.run(run_daemon(path, pid_path))
            pid_path.unlink(missing_ok=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
