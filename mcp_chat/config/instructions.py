"""Reads `AGENTS.md`, the instructions that the user or a project gives to every agent."""

import os
from pathlib import Path
from typing import NamedTuple

from mcp_chat.base.formatting import format_size
from mcp_chat.base.text import decode_text
from mcp_chat.errors import UsageError, to_chat_error

MAX_FILE_BYTES = 100_000
_FILE_NAMES = ("AGENTS.md", "agents.md", "Agents.md", "AGENTS.MD")


class Instructions(NamedTuple):
    path: Path
    text: str


def find_instructions(directory: Path) -> Path | None:
    for name in _FILE_NAMES:
        if os.path.isfile(os.path.join(directory, name)):
            return directory / name
    return None


def read_instructions(directory: Path, warnings: list[str]) -> Instructions | None:
    """Return the `AGENTS.md` of `directory`, or None. An unreadable or oversized file only adds to `warnings`."""
    path = find_instructions(directory)
    if not path:
        return None
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(
                f"{path} is larger than {format_size(MAX_FILE_BYTES)}", "Shorten it: it is sent with every request."
            )
        text = decode_text(path.read_bytes())
        if text is None or "\0" in text:
            raise UsageError(f"{path} is not text in a supported encoding", "Save it again with the encoding UTF-8.")
    except (UsageError, OSError) as error:
        warnings.append(f"{to_chat_error(error)}\nUntil then it is skipped.")
        return None
    text = "\n".join(text.strip().splitlines())
    return Instructions(path, text) if text else None
