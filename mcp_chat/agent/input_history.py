"""Removes a conversation's text from the chat's input history file."""

import re
from collections.abc import Iterable

from mcp_chat.base.storage import APP_DIRECTORIES, write_private_file
from mcp_chat.model.messages import Message

_ENTRY_START = re.compile(rb"(?=\n# )")  # prompt_toolkit writes "\n# TIMESTAMP\n", then each line after a "+"


def remove_from_input_history(messages: Iterable[Message]) -> None:
    """Remove each entry that the user typed to send one of `messages`, directly or as the request of a skill."""
    path = APP_DIRECTORIES.user_data_path / "history"
    if not path.exists():
        return
    inputs = {_normalize_input(message.user_input or message.text) for message in messages if message.role == "user"}
    entries = _ENTRY_START.split(path.read_bytes())
    write_private_file(path, b"".join(entry for entry in entries if not _matches_input(entry, inputs)))


def _matches_input(entry: bytes, inputs: set[str]) -> bool:
    lines = entry.decode(errors="replace").split("\n")
    text = _normalize_input("\n".join(line[1:] for line in lines if line.startswith("+")))
    skill_command, _, request = re.sub(r"^/skills ", "/", text).partition(" ")
    is_skill_input = skill_command.startswith("/") and skill_command in inputs and (not request or request in inputs)
    return text in inputs or is_skill_input


def _normalize_input(text: str) -> str:
    return " ".join(text.split())
