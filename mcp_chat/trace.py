"""Records MCP messages and model requests: the most recent in memory, and all of them in the `--trace` file."""

import os
import time
from collections import deque
from pathlib import Path
from typing import Any, Literal, NamedTuple

from mcp_chat.base.json_codec import JsonObject, to_stored_json, truncate_json
from mcp_chat.base.masking import mask_json
from mcp_chat.base.storage import open_private_file
from mcp_chat.events import Emit, Notice

MAX_RECENT_MESSAGES = 500
type Direction = Literal["sent", "received"]


class TracedMessage(NamedTuple):
    number: int
    time: float
    server: str
    direction: Direction
    message: JsonObject  # truncated, so that memory use does not grow with the size of results


class TracedRequest(NamedTuple):
    url: str
    body: JsonObject

    @property
    def truncated_body(self) -> JsonObject:
        """The `body` with image data truncated, because every later request repeats it."""
        return dict(_truncate_images(self.body))


class Trace:
    def __init__(self, path: Path | None, emit: Emit) -> None:
        self.recent_messages: deque[TracedMessage] = deque(maxlen=MAX_RECENT_MESSAGES)
        self.last_request: TracedRequest | None = None
        self._emit = emit
        self._message_count = 0
        self._fd: int | None = None
        if path:
            self._fd = open_private_file(path, os.O_WRONLY | os.O_APPEND)

    def record_message(self, server: str, direction: Direction, message: JsonObject) -> None:
        self._message_count += 1
        self.recent_messages.append(
            TracedMessage(self._message_count, time.time(), server, direction, truncate_json(message))
        )
        if self._fd is not None:
            self._write_entry(self._fd, {"type": "mcp", "server": server, "direction": direction, "message": message})

    def record_log_line(self, server: str, line: str) -> None:
        if self._fd is not None:
            self._write_entry(self._fd, {"type": "log", "server": server, "text": line})

    def record_request(self, url: str, body: JsonObject) -> None:
        self.last_request = TracedRequest(url, body)
        if self._fd is not None:
            self._write_entry(self._fd, {"type": "model_request", "url": url, "body": self.last_request.truncated_body})

    def _write_entry(self, fd: int, entry: JsonObject) -> None:
        try:
            os.write(fd, to_stored_json(mask_json({"time": time.time(), **entry})) + b"\n")
        except OSError as error:
            self.close()
            self._emit(Notice(f"Cannot write the --trace file, so tracing has stopped: {error.strerror}"))

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None


def _truncate_images(value: Any) -> Any:
    match value:
        case dict():
            return {key: _truncate_images(item) for key, item in value.items()}
        case list():
            return [_truncate_images(item) for item in value]
        case str() if value.startswith("data:image/") and len(value) > 1000:
            return f"{value[:100]}… ({len(value):,} characters)"
    return value
