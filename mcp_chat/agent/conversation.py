"""The state of one conversation: its history, usage and grants, saved incrementally to a session file."""

import json
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from mcp_chat.agent.history import History
from mcp_chat.agent.session_format import (
    VERSION,
    Approvals,
    Compaction,
    Header,
    Record,
    SavedConfig,
    Stopped,
    Undo,
    decode_script_calls,
)
from mcp_chat.agent.session_store import SessionFile, generate_session_id
from mcp_chat.agent.undone_calls import describe_executed_calls
from mcp_chat.base.storage import save_blob
from mcp_chat.base.text import truncate_to_line
from mcp_chat.events import CallFinished, Emit, Notice, Usage
from mcp_chat.model.messages import Message
from mcp_chat.servers.blob_cache import save_cached_blob
from mcp_chat.tools.permission_grants import Grants

_SAVE_RETRY_HINT = "The chat continues, and is saved in full once the error is fixed."


class Conversation:
    def __init__(self, emit: Emit, *, save: bool) -> None:
        self.history = History()
        self.usage = Usage()
        self.was_stopped = False  # the user stopped a turn, and no message has been added since
        self.header: Header | None = None
        self.saved_config: SavedConfig | None = None
        self.undone_calls: list[str] = []  # a description of each call that ran in a turn that was undone
        self.caches_blobs = False  # binary content is saved in the cache, where it outlives an unsaved conversation
        self.grants: Grants = {}  # `PermissionPolicy` mutates this in place
        self._saved_grants: Grants = {}
        self._emit = emit
        self._file = SessionFile(generate_session_id()) if save else None
        self._temp_directory: tempfile.TemporaryDirectory[str] | None = None
        self._save_failed = False

    @classmethod
    def load(cls, file: SessionFile, emit: Emit, *, save: bool) -> Self:
        conversation = cls(emit, save=False)
        for record in file.read(emit):
            conversation._apply_record(record)
        conversation.history.finish_loading()
        conversation.grants.update(conversation._saved_grants)
        if save:
            conversation._file = file
        elif file.attachments_directory.is_dir():
            shutil.copytree(file.attachments_directory, conversation.attachments_directory, dirs_exist_ok=True)
        return conversation

    @property
    def transcript(self) -> list[Message]:
        return self.history.transcript

    @property
    def messages(self) -> list[Message]:
        return self.history.messages

    @property
    def id(self) -> str:
        """The session ID, or an empty string until the session file exists."""
        if self._file and self.header and self._file.path.exists():
            return self._file.id
        return ""

    @property
    def is_initialized(self) -> bool:
        """Whether the conversation has a header with context entries. One of version 1 is initialized again."""
        return bool(self.header and self.header.version > 1)

    @property
    def context_entries(self) -> dict[str, str]:
        """The context entries that the model has received, in the system prompt and in later messages."""
        initial_entries = self.header.context_entries if self.header else {}
        return initial_entries | self.history.collect_context_entries()

    def initialize(
        self, first_message: Message, context_entries: dict[str, str], directory: Path, is_one_shot: bool = False
    ) -> None:
        if self.header:
            self._add_record(replace(self.header, context_entries=context_entries, version=VERSION))
        else:
            title = truncate_to_line(first_message.user_input or first_message.text, 80)
            earlier_usage = self.usage  # from sampling requests during manual calls
            self._add_record(
                Header(time.strftime("%Y-%m-%d"), str(directory), title, context_entries, is_one_shot=is_one_shot)
            )
            if earlier_usage.requests:
                self._save_records(earlier_usage)

    def save_config(self, config: SavedConfig) -> None:
        """Record `config` if it has changed. Call this only on an initialized conversation."""
        if self.header and self.header.version != VERSION:
            self._add_record(replace(self.header, version=VERSION))
        if config != self.saved_config:
            self._add_record(config)

    def add_message(self, message: Message) -> None:
        self.save_grants()
        self._add_record(message)

    def save_grants(self) -> None:
        if self.header and self.grants != self._saved_grants:
            self._add_record(Approvals(dict(self.grants)))

    def record_usage(self, usage: Usage) -> None:
        self._add_record(usage)

    def compact(self, compaction: Compaction) -> None:
        self._add_record(compaction._replace(transcript_length=len(self.transcript)))

    def mark_stopped(self) -> None:
        self._add_record(Stopped())

    def undo(self) -> list[Message]:
        """Remove the last user message, the skill that was sent with it, and everything after it.

        Return the user messages that were removed.
        """
        user_indexes = [index for index, message in enumerate(self.transcript) if message.role == "user"]
        if not user_indexes:
            return []
        start = user_indexes[-1]
        if start - 1 in user_indexes and self.transcript[start - 1].skill and not self.transcript[start].skill:
            start -= 1
        removed = self.transcript[start:]
        self._add_record(Undo(start, describe_executed_calls(removed, self.read_script_calls)))
        return [message for message in removed if message.role == "user"]

    def _add_record(self, record: Record) -> None:
        if self.header or isinstance(record, Header):  # the file is created with the header
            self._save_records(record)
        self._apply_record(record)

    def _apply_record(self, record: Record) -> None:
        match record:
            case Header():
                self.header = record
            case Message():
                self.history.add_message(record)
                self.was_stopped = False
            case Usage():
                self.usage += record
            case Compaction():
                self.history.compact(record)
            case SavedConfig():
                self.saved_config = record
            case Undo(length, calls):
                self.undone_calls += calls
                self.was_stopped = any(message.follows_interruption for message in self.transcript[length : length + 1])
                self.history.truncate(length)
            case Stopped():
                self.was_stopped = True
            case Approvals(grants):
                self._saved_grants = grants

    @property
    def attachments_directory(self) -> Path:
        """The directory for untruncated results and binary content."""
        if self._file:
            return self._file.attachments_directory
        if not self._temp_directory:  # Windows cannot delete an image that is open in a viewer
            self._temp_directory = tempfile.TemporaryDirectory(prefix="mcp-chat-", ignore_cleanup_errors=True)
        return Path(self._temp_directory.name)

    def save_blob(self, data: bytes, suffix: str) -> Path:
        if self.caches_blobs and suffix not in (".json", ".txt"):  # `read_attachment` must find those
            return save_cached_blob(data, suffix)
        return save_blob(self.attachments_directory, data, suffix)

    def read_full_text(self, message: Message) -> str:
        if not message.full_text_file:
            return message.text
        return self.read_attachment(message.full_text_file)

    def read_user_text(self, message: Message) -> str:
        """Return the untruncated text of `message`, including any content that was withheld from the model."""
        return message.user_text or self.read_full_text(message)

    def read_attachment(self, name: str) -> str:
        return (self.attachments_directory / Path(name).name).read_bytes().decode()

    def read_script_calls(self, result: Message) -> list[CallFinished]:
        if not result.calls_file:
            return []
        return decode_script_calls(json.loads(self.read_attachment(result.calls_file)))

    def close(self) -> None:
        self.save_grants()
        if self._save_failed:  # retry one last time
            self._save_failed = False
            self._save_records(hint="The messages since the last successful save are lost.")
        if self._temp_directory:
            self._temp_directory.cleanup()

    def _save_records(self, *records: Record, hint: str = _SAVE_RETRY_HINT) -> None:
        if not self._file:
            return
        try:
            if self.header and self._file.was_modified_externally:
                records = (*self._fork_session(self._file, self.header), *records)
            self._file.append(records)
            self._save_failed = False
        except OSError as error:
            if not self._save_failed:
                self._emit(Notice(f"The conversation cannot be saved in {self._file.path}: {error.strerror}\n{hint}"))
            self._save_failed = True

    def _fork_session(self, original_file: SessionFile, header: Header) -> list[Record]:
        """Switch to a new session file, and return the records that reproduce this conversation in it.

        Another process has written to `original_file`, and continues to use it.
        """
        self._file = SessionFile(generate_session_id())
        with suppress(OSError):
            shutil.copytree(original_file.attachments_directory, self._file.attachments_directory)
        self._emit(
            Notice(f"{original_file.id} was changed by another process; this conversation continues as {self._file.id}")
        )
        return [
            replace(header, version=VERSION),
            *([self.saved_config] if self.saved_config else []),
            Undo(0, self.undone_calls),
            *self.history.compactions[1:],
            *self.transcript,
            self.usage,
            Approvals(self.grants),
        ]
