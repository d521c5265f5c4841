"""The daemon's socket path, and the marker files that record which servers were started with `up`."""

import os
import shutil
import socket
import sys
from pathlib import Path

from mcp_chat import __version__
from mcp_chat.base.json_codec import hash_json
from mcp_chat.base.storage import APP_DIRECTORIES, create_private_directory, write_private_file
from mcp_chat.config.server import ServerConfig
from mcp_chat.errors import ChatError
from mcp_chat.servers.fingerprint import get_working_directory

IS_AVAILABLE = sys.platform != "win32"
_MAX_DIRECTORY_BYTES = 75  # the full path of a socket is limited to 104 bytes


def _compute_installation_key() -> str:
    """Return a key for this installation, since a daemon serves only the code that started it."""
    return hash_json([__version__, sys.prefix, socket.gethostname()])[:12]


def get_socket_directory() -> Path:
    """Return the directory of the daemon sockets, which only the current user can access."""
    # The name "keeper" must not change: `down` finds the daemons of earlier versions there.
    directory = APP_DIRECTORIES.user_data_path / "keeper"
    if sys.platform == "win32":
        return directory
    if len(os.fsencode(directory)) > _MAX_DIRECTORY_BYTES:
        directory = Path(f"/tmp/mcp-chat-{os.getuid()}-{hash_json(str(directory))[:12]}")
    create_private_directory(directory)
    status = directory.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise ChatError(
            f"{directory} is accessible to other users, so the daemon cannot use it", "Delete it, and try again."
        )
    return directory


def get_socket_path() -> Path:
    return get_socket_directory() / f"{_compute_installation_key()}.sock"


def compute_instance_key(config: ServerConfig) -> str:
    """Return a key for the server in this environment. Another `AWS_PROFILE`, for example, is another instance."""
    targets = sorted(config.inherited_targets.items()) if config.command else []
    return hash_json([_compute_server_key(config), targets])[:16]


def _compute_server_key(config: ServerConfig) -> str:
    """Return a key for the server. The same name in another directory or config file is another server."""
    return hash_json([config.name, config.origin, get_working_directory(config)])[:16]


def _get_marker_directory(name: str) -> Path:
    return APP_DIRECTORIES.user_data_path / "up" / hash_json(name)[:16]


def _get_marker_path(config: ServerConfig) -> Path:
    return _get_marker_directory(config.name) / f"{_compute_installation_key()}-{_compute_server_key(config)}"


def is_up(config: ServerConfig) -> bool:
    """Return whether the server is between `up` and `down`, regardless of whether the daemon is running."""
    return has_any_up_marker(config.name) and _get_marker_path(config).exists()


def has_any_up_marker(name: str) -> bool:
    return IS_AVAILABLE and any(_get_marker_directory(name).glob("*"))


def should_use_daemon(config: ServerConfig) -> bool:
    return is_up(config) or (IS_AVAILABLE and config.keep)


def create_up_marker(config: ServerConfig) -> None:
    write_private_file(_get_marker_path(config), b"")


def remove_up_marker(config: ServerConfig) -> None:
    _get_marker_path(config).unlink(missing_ok=True)


def remove_all_up_markers(names: list[str]) -> None:
    """Remove the markers of the servers in `names`, or of all if it is empty, for every working directory."""
    _remove_server_directories("up", names)


def get_saved_log_path(name: str, instance_key: str) -> Path:
    """Return the file that holds the log of an instance that has ended, since the daemon exits with its last server."""
    return APP_DIRECTORIES.user_data_path / "logs" / hash_json(name)[:16] / instance_key


def remove_saved_logs(names: list[str]) -> None:
    _remove_server_directories("logs", names)


def _remove_server_directories(parent_name: str, names: list[str]) -> None:
    parent = APP_DIRECTORIES.user_data_path / parent_name
    for directory in [parent / hash_json(name)[:16] for name in names] or [parent]:
        shutil.rmtree(directory, ignore_errors=True)
