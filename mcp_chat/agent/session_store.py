"""Stores each conversation as an append-only JSON Lines file that starts with a versioned header."""

import json
import os
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mcp_chat.agent.session_format import VERSION, Header, Record, from_entry, to_entry
from mcp_chat.asking import Ask, Choose, ask_user
from mcp_chat.base.formatting import format_count
from mcp_chat.base.json_codec import JsonObject, as_dict, to_json, to_stored_json
from mcp_chat.base.storage import APP_DIRECTORIES, check_format_version, open_private_file
from mcp_chat.base.text import truncate_to_line
from mcp_chat.errors import UsageError
from mcp_chat.events import Emit, Notice

MAX_PICKER_ROWS = 50
MAX_REPORTED_LINES = 5
_CORRUPT_FILE_ERRORS = (ValueError, KeyError, TypeError, RecursionError)


class SavedSession(NamedTuple):
    id: str
    updated_at: str
    directory: str
    title: str
    is_one_shot: bool

    def to_json(self) -> JsonObject:
        return {
            "id": self.id,
            "updated": self.updated_at,
            "folder": self.directory,
            "title": self.title,
            "is_one_shot": self.is_one_shot,
        }


def get_sessions_directory() -> Path:
    return APP_DIRECTORIES.user_data_path / "sessions"


def generate_session_id() -> str:
    return f"{time.strftime('%Y%m%d')}-{secrets.token_hex(4)}"


class SessionFile:
    def __init__(self, session_id: str) -> None:
        self.id = session_id
        self.path = get_sessions_directory() / f"{session_id}.jsonl"
        self.attachments_directory = get_sessions_directory() / session_id
        self._expected_size = 0  # bytes that this process has read or written
        self._write_buffer = bytearray()

    def read(self, emit: Emit) -> Iterator[Record]:
        """Yield the records. An invalid line, such as a partial write from a crash, is reported and skipped."""
        data = self.path.read_bytes()
        self._expected_size = len(data)
        if not data.endswith(b"\n"):
            self._write_buffer = bytearray(b"\n")
        version = VERSION
        line_errors = []
        for line_number, line in enumerate(data.split(b"\n"), 1):
            if not line.strip():
                continue
            try:
                entry = as_dict(json.loads(line))
                if entry.get("type") == "session":
                    check_format_version(entry.get("version"), VERSION, self.path)
                record = from_entry(entry, version)
            except (ValueError, RecursionError) as error:
                reason = "not valid JSON" if isinstance(error, json.JSONDecodeError) else error
                line_errors.append(f"Line {line_number}: {reason}")
                continue
            if isinstance(record, Header):
                version = record.version
            yield record
        if line_errors:
            summary = f"Skipped {format_count(len(line_errors), 'unreadable line')} of {self.path}; the rest was loaded"
            emit(Notice("\n".join([summary, *line_errors[:MAX_REPORTED_LINES]])))

    @property
    def was_modified_externally(self) -> bool:
        try:
            return self.path.stat().st_size != self._expected_size
        except OSError:
            return self._expected_size > 0

    def append(self, records: Iterable[Record]) -> None:
        """Append `records` to the file. Data that cannot be written stays buffered for the next call."""
        for record in records:
            self._write_buffer += to_stored_json(to_entry(record)) + b"\n"
        with open(open_private_file(self.path, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file:
            while self._write_buffer:
                written_bytes = file.write(self._write_buffer)
                self._expected_size += written_bytes
                del self._write_buffer[:written_bytes]

    def delete(self) -> None:
        self.path.unlink()
        shutil.rmtree(self.attachments_directory, ignore_errors=True)


def list_saved_sessions(search: str = "") -> Iterator[SavedSession]:
    """Yield the saved sessions, newest first. With `search`, yield only those with a message that contains it."""
    if not get_sessions_directory().is_dir():
        return
    files = [file for file in os.scandir(get_sessions_directory()) if file.name.endswith(".jsonl")]
    files.sort(key=lambda file: file.stat().st_mtime_ns, reverse=True)
    for file in files:
        with suppress(OSError, *_CORRUPT_FILE_ERRORS), open(file, "rb") as lines:
            header = json.loads(lines.readline())
            if not search or _contains_text(search, lines):
                updated_at = time.strftime("%Y-%m-%d %H:%M", time.localtime(file.stat().st_mtime))
                yield SavedSession(
                    file.name.removesuffix(".jsonl"),
                    updated_at,
                    header["folder"],
                    header["title"],
                    header.get("is_one_shot", False),
                )


def _contains_text(text: str, lines: Iterable[bytes]) -> bool:
    search_text = text.lower()
    encoded_search_text = to_json(search_text)[1:-1]
    for line in lines:
        if encoded_search_text not in line.decode(errors="replace").lower():  # avoids parsing most lines
            continue
        with suppress(ValueError, AttributeError):
            if search_text in json.loads(line).get("text", "").lower():
                return True
    return False


def find_session(id_fragment: str) -> SessionFile:
    """Return the only session whose ID is or contains `id_fragment`."""
    matching_ids = [path.stem for path in get_sessions_directory().glob("*.jsonl") if id_fragment in path.stem]
    hint = "List them with: mcp-chat sessions"
    if not matching_ids:
        raise UsageError(f"There is no conversation {id_fragment}", hint)
    if len(matching_ids) > 1:
        raise UsageError(f"{len(matching_ids)} conversations match {id_fragment}", hint)
    return SessionFile(matching_ids[0])


def find_latest_session(directory: Path, *, prefers_chats: bool) -> SessionFile:
    """Return the latest session saved in `directory`. With `prefers_chats`, interactive sessions come first."""
    directory_path = str(directory)
    latest_one_shot = None
    for session in list_saved_sessions():
        if session.directory == directory_path:
            if not (prefers_chats and session.is_one_shot):
                return SessionFile(session.id)
            latest_one_shot = latest_one_shot or session
    if latest_one_shot:
        return SessionFile(latest_one_shot.id)
    raise UsageError(
        f"No conversation was saved in {directory_path}", "Start one without --continue, or see: mcp-chat sessions"
    )


async def choose_session(ask: Ask | None, directory: Path, excluded_id: str = "") -> SessionFile | None:
    """Ask the user to choose a saved session.

    The chats of `directory` are listed first, then its one-shot (-p) runs, then the sessions of other directories.
    """
    if not ask:
        raise UsageError("Without a terminal, a conversation ID is required", "List them with: mcp-chat sessions")
    directory_path = str(directory)
    sessions = [session for session in list_saved_sessions() if session.id != excluded_id]
    if not sessions:
        raise UsageError("There is no saved conversation to resume")
    sessions.sort(key=lambda session: (session.directory != directory_path, session.is_one_shot))
    ids_by_label = {}
    for session in sessions[:MAX_PICKER_ROWS]:
        title = truncate_to_line(session.title, 40)
        ids_by_label[f"{session.id[-4:]}  {session.updated_at}  {Path(session.directory).name}  {title}"] = session.id
    label = await ask_user(ask, Choose("Resume which conversation?", list(ids_by_label)))
    return SessionFile(ids_by_label[label]) if label else None
