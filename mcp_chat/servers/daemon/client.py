"""The client side of connecting to the daemon, which is started on demand."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcp_chat.base.executables import build_module_command
from mcp_chat.errors import ChatError, ServerError
from mcp_chat.servers.context import LogLine, ServerContext
from mcp_chat.servers.daemon import protocol
from mcp_chat.servers.daemon.paths import (
    compute_instance_key,
    get_saved_log_path,
    get_socket_directory,
    get_socket_path,
)
from mcp_chat.servers.daemon.rpc import MAX_LINE_BYTES, RpcPeer
from mcp_chat.servers.fingerprint import compute_settings_fingerprint

if sys.platform != "win32":
    import fcntl

_SOCKET_TIMEOUT_SECONDS = 5
_STARTUP_TIMEOUT_SECONDS = 25
# The daemon needs these variables to locate mcp-chat's files.
_INHERITED_VARIABLES = ("HOME", "PATH", "LANG", "XDG_DATA_HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME")

# By socket path, so that several servers wait for the same daemon to start.
_daemon_processes: dict[Path, subprocess.Popen[bytes]] = {}


def _resume_daemon(path: Path) -> bool:
    """Send SIGCONT to the daemon that owns the socket `path`, in case it is suspended. Return whether it exists.

    A daemon locks a file that is named after its process ID for as long as it lives, so no other process is signaled.
    """
    if sys.platform != "win32":
        for pid_path in path.parent.glob(f"{path.stem}.*.pid"):
            with suppress(FileNotFoundError, ProcessLookupError), pid_path.open() as pid_file:
                try:
                    fcntl.flock(pid_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    os.kill(int(pid_path.name.split(".")[1]), signal.SIGCONT)
                    return True
    return False


async def _try_connect(path: Path) -> RpcPeer | None:
    if sys.platform == "win32":
        return None
    deadline = time.monotonic() + _SOCKET_TIMEOUT_SECONDS
    while _resume_daemon(path) and not path.exists() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)  # a daemon recreates its deleted socket
    try:
        return RpcPeer(*await asyncio.open_unix_connection(path, limit=MAX_LINE_BYTES))
    except OSError:
        return None


async def connect_to_daemon(environment: Mapping[str, str]) -> RpcPeer:
    path = get_socket_path()
    deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        peer = await _try_connect(path)
        if peer:
            return peer
        if path not in _daemon_processes or _daemon_processes[path].poll() is not None:
            _daemon_processes[path] = _start_daemon(path, environment)
        await asyncio.sleep(0.02)
    raise ServerError(
        f"The daemon did not start in {_STARTUP_TIMEOUT_SECONDS} s",
        f"See {path.with_suffix('.log')}. To run without it: mcp-chat down",
    )


def _start_daemon(path: Path, environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    """Start a daemon on the socket `path`, detached from this process's working directory, environment and pipes."""
    env = {name: value for name, value in environment.items() if name in _INHERITED_VARIABLES}
    if "PYTHONPATH" in os.environ:  # the daemon may need it to import this package
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, os.environ["PYTHONPATH"].split(os.pathsep)))
    with path.with_suffix(".log").open("wb") as log:
        argv = [*build_module_command("mcp_chat.servers.daemon"), str(path)]
        return subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd="/", env=env, start_new_session=True
        )


async def stop_persistent_servers(
    names: list[str], on_warning: Callable[[str], object] = lambda text: None
) -> list[str]:
    """Stop the servers in `names` in the daemons of all versions. Return the names of those that were running."""
    stopped: list[str] = []
    for path in _list_socket_paths():
        stopped += await _send_request(path, protocol.StopServers(names), on_warning) or []
    return stopped


async def stop_servers_in_directory(directory: Path) -> None:
    """Stop the daemon-hosted servers that were started from `directory` or a subdirectory."""
    for path in _list_socket_paths():
        await _send_request(path, protocol.StopServersInDirectory(str(directory)))


async def read_running_log(context: ServerContext) -> list[LogLine] | None:
    """Return the log of the server's instance in the daemon, or `None` if none is running. Nothing is started."""
    fingerprint = compute_settings_fingerprint(context.config, context.environment)
    lines = await _send_request(get_socket_path(), protocol.ReadLog(compute_instance_key(context.config), fingerprint))
    return None if lines is None else [LogLine(*line) for line in lines]


def read_saved_log(context: ServerContext) -> list[LogLine] | None:
    """Return the log of the server's last instance that crashed in the daemon, or `None` if there is none."""
    with suppress(OSError, ValueError):
        path = get_saved_log_path(context.name, compute_instance_key(context.config))
        return [LogLine(*line) for line in json.loads(path.read_bytes())]
    return None


def _list_socket_paths() -> set[Path]:
    """Return the socket paths of all daemons, including a deleted socket whose daemon is still running."""
    directory = get_socket_directory()
    paths = [*directory.glob("*.sock"), *directory.glob("*.pid")]
    return {directory / f"{path.name.partition('.')[0]}.sock" for path in paths}


async def _send_request(
    path: Path, request: protocol.Request, on_warning: Callable[[str], object] = lambda text: None
) -> Any:
    """Return the result of `request` from the daemon on the socket `path`, or `None` if it is not running."""

    def handle_notification(notification: protocol.Notification) -> None:
        if isinstance(notification, protocol.NoticeEmitted):
            on_warning(notification.text)

    peer = await _try_connect(path)
    if not peer:
        return None
    receive_task = asyncio.create_task(peer.run(_ignore_request, handle_notification))
    try:
        return await peer.send_request(request)
    except ChatError:  # the daemon was already shutting down
        return None
    finally:
        receive_task.cancel()


async def _ignore_request(request: protocol.Request) -> None:
    """Do nothing. The daemon sends no requests to a client that is not attached to a server."""
