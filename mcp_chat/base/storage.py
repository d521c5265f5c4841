"""Application directories, and atomic writes of files that only their owner can read."""

import json
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
lazy from hashlib import sha256

import platformdirs
lazy from filelock import FileLock, Timeout

from mcp_chat.base.json_codec import JsonObject, to_stored_json
from mcp_chat.errors import ChatError, UsageError
lazy from mcp_chat.base.installation import format_install_hint

APP_DIRECTORIES = platformdirs.PlatformDirs("mcp-chat", appauthor=False)
LOCK_TIMEOUT_SECONDS = 30
_REPLACE_TIMEOUT_SECONDS = 3


def create_private_directory(path: Path) -> None:
    if not path.is_dir() and path != path.parent:
        create_private_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)


def open_private_file(path: Path, flags: int) -> int:
    create_private_directory(path.parent)
    return os.open(path, flags | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600)


def write_private_file(path: Path, data: bytes, *, keep_mode: bool = False) -> None:
    """Write `data` to `path` atomically with mode 0600. With `keep_mode`, an existing file keeps its permissions."""
    path = path.resolve()  # follow a symlink, such as one into a dotfiles repository, instead of replacing it
    temp_path = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(open_private_file(temp_path, os.O_WRONLY | os.O_TRUNC), "wb") as file:
            file.write(data)
        if keep_mode and path.exists():
            temp_path.chmod(stat.S_IMODE(path.stat().st_mode))
        _replace_file(temp_path, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # report `path`, not the temporary file
    finally:
        temp_path.unlink(missing_ok=True)


def _replace_file(source: Path, destination: Path) -> None:
    """Rename `source` to `destination`, with retries on Windows.

    There the rename fails while any process has the file open, as another mcp-chat or a virus scanner briefly does.
    """
    deadline = time.monotonic() + _REPLACE_TIMEOUT_SECONDS
    while sys.platform == "win32" and time.monotonic() < deadline:
        with suppress(PermissionError):
            source.replace(destination)
            return
        time.sleep(0.02)
    source.replace(destination)


def save_blob(directory: Path, data: bytes, suffix: str) -> Path:
    """Save `data` in `directory` under a name derived from its hash, and return the path."""
    path = directory / f"{sha256(data).hexdigest()[:12]}{suffix}"
    if path.exists():  # do not rewrite it: it may be open in a viewer
        os.utime(path)
    else:
        write_private_file(path, data)
    return path


@contextmanager
def lock_config_files() -> Iterator[None]:
    """Hold the reentrant, cross-process lock for editing config and data files.

    Hold it for an entire read-modify-write cycle, or two processes can overwrite each other's changes.
    """
    create_private_directory(APP_DIRECTORIES.user_data_path)
    path = APP_DIRECTORIES.user_data_path / "edit.lock"
    try:
        with FileLock(path, timeout=LOCK_TIMEOUT_SECONDS, is_singleton=True):
            yield
    except Timeout:
        message = f"Another mcp-chat has been editing the settings for {LOCK_TIMEOUT_SECONDS} s"
        raise ChatError(message, "If it is suspended, resume or terminate it. Then try again.") from None


def require_new_path(path: Path) -> Path:
    """Return `path`, or raise `UsageError` if it exists. For commands that must not overwrite a file."""
    if path.exists():
        raise UsageError(f"{path} already exists", "Choose another name.")
    return path


def check_format_version(version: object, max_version: int, path: Path) -> None:
    if version not in range(1, max_version + 1):
        message = f"{path} has format version {version}; this mcp-chat reads {max_version}"
        raise UsageError(message, f"Upgrade mcp-chat: update its source, then {format_install_hint()}")


class JsonStore:
    """A small JSON file of stored decisions. It is reread on every access, because several processes share it."""

    def __init__(self, name: str, entry_type: type | tuple[type, ...] = object, version: int = 1) -> None:
        self._version = version
        self.path = APP_DIRECTORIES.user_data_path / f"{name}.json"
        self._entry_type = entry_type

    def read(self) -> JsonObject:
        try:
            stored = json.loads(self.path.read_bytes())
            check_format_version(stored["version"], self._version, self.path)
            entries = dict(stored["entries"])
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise self._make_corruption_error(str(error)) from None
        if not all(isinstance(entry, self._entry_type) for entry in entries.values()):
            raise self._make_corruption_error("an entry has an invalid type")
        return entries

    def _make_corruption_error(self, cause: str) -> UsageError:
        return UsageError(f"{self.path} is damaged: {cause}", "Delete it; you will be asked again.")

    @contextmanager
    def edit(self) -> Iterator[JsonObject]:
        """Yield the entries under the file lock, and write them back when the block exits."""
        with lock_config_files():
            entries = self.read()
            yield entries
            write_private_file(self.path, to_stored_json({"version": self._version, "entries": entries}, indent=1))

    def put(self, key: str, value: Any) -> None:
        with self.edit() as entries:
            entries[key] = value

    def remove(self, *keys: str) -> None:
        with self.edit() as entries:
            for key in keys:
                entries.pop(key, None)
