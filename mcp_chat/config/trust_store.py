"""Stores which actions the user has approved in each directory, in `trust.json`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from mcp_chat.base.control_characters import escape_control_characters
from mcp_chat.base.json_codec import hash_json
from mcp_chat.base.storage import JsonStore

VERSION = 2

# These strings are stored in `trust.json`, so they must never change.
type ActionKind = Literal[
    "use-directory",
    "decline-directory",
    "run-server",
    "connect-server",
    "keep-server",
    "offer-roots",
    "allow-tools",
    "send-conversation",
    "download-model",
    "send-url",
    "set-request-field",
    "connect-variable",
    "read-variable",
    "set-variable",
    "redefine-provider",
    "apply-setting",
]

# Version 1 stored hashes of these sentences. A hash cannot be migrated, so old entries are matched by recomputing it.
_VERSION_1_SENTENCES: dict[ActionKind, str] = {
    "use-directory": "work here: start the user's own servers, and read AGENTS.md and skills",
    "decline-directory": "declined to work here",
    "run-server": "run {}: {}",
    "connect-server": "connect {} to {}",
    "keep-server": "keep {} running in the background",
    "offer-roots": "offer {} the folders {}",
    "allow-tools": "run {}'s tools {} without asking",
    "send-conversation": "send the conversation to {}",
    "download-model": "download and run the model {}",
    "send-url": "give the endpoint the URL {}",
    "set-request-field": "set {} in each request to {}",
    "connect-variable": "connect to {} ({})",
    "read-variable": "read your variable ${{{}}}",
    "set-variable": "set ${{{}}} in your own settings to {}",
    "redefine-provider": "redefine your provider {} as {}",
    "apply-setting": "apply {}: {}",  # never stored by version 1
}


class TrustAction(NamedTuple):
    """An action that needs the user's approval. `kind` and `values` identify it; its description is not stored."""

    kind: ActionKind
    values: tuple[str, ...] = ()
    displayed_values: tuple[str, ...] = ()  # replaces `values` for display, if they contain expanded variables

    @property
    def identifier(self) -> str:
        """The stored form of the action. `values` is hashed because it can contain secrets."""
        return f"{self.kind}:{hash_json(self.values)}" if self.values else self.kind

    @property
    def version_1_identifier(self) -> str:
        sentence = _VERSION_1_SENTENCES[self.kind].format(*self.values)
        return hash_json(escape_control_characters(sentence).replace("\n", "\\n"))


# The user's servers start in the directory, and its AGENTS.md, system prompt and skills are read.
USE_DIRECTORY = TrustAction("use-directory")
DECLINE_DIRECTORY = TrustAction("decline-directory")


class ApprovedActions:
    def __init__(self, identifiers: Iterable[str] = ()) -> None:
        self._identifiers = set(identifiers)

    def __contains__(self, action: TrustAction) -> bool:
        return action.identifier in self._identifiers or action.version_1_identifier in self._identifiers


def read_approved_actions(directory: Path) -> ApprovedActions:
    return ApprovedActions(map(str, _open_store().read().get(str(directory), ())))


def grant_trust(directory: Path, actions: Iterable[TrustAction]) -> None:
    with _open_store().edit() as entries:
        identifiers = {*entries.get(str(directory), ()), *(action.identifier for action in actions)}
        entries[str(directory)] = sorted(identifiers)


def revoke_trust(directory: Path) -> None:
    _open_store().remove(str(directory))


def _open_store() -> JsonStore:
    return JsonStore("trust", list, VERSION)
