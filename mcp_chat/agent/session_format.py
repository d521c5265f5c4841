"""The records of a saved conversation, their stored form, and migration from earlier format versions."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from types import NoneType
from typing import NamedTuple

from mcp_chat.base.json_codec import JsonObject, as_dict
from mcp_chat.events import CallFinished, Usage
from mcp_chat.model.messages import Message, ToolCallRequest
from mcp_chat.tools.permission_grants import Grants

VERSION = 3
FIRST_VERSION_WITH_CONFIG = 3


@dataclass(frozen=True)
class Header:
    """The first record. A header of a later version may follow, and applies to the records after it."""

    start_date: str
    directory: str
    title: str = ""
    context_entries: dict[str, str] = field(default_factory=dict)  # the entries in the system prompt
    version: int = VERSION
    is_one_shot: bool = False


class Compaction(NamedTuple):
    """Which part of the transcript is still sent to the model. `start` and `cleared_before` are transcript indexes."""

    summary: str = ""  # replaces the messages before `start`
    start: int = 0
    cleared_before: int = 0  # tool results before this index are replaced with a placeholder
    transcript_length: int = 0
    skill_token_budget: int = 0  # for loaded skills, which are neither cleared nor summarized


class Undo(NamedTuple):
    length: int  # the transcript length after the undo
    calls: Sequence[str] = ()  # a description of each removed tool call that ran


class Stopped(NamedTuple):
    """The user stopped the turn here."""


class Approvals(NamedTuple):
    """The complete set of the conversation's grants from this record on."""

    grants: Grants


class SavedConfig(NamedTuple):
    """The conversation's endpoint and explicit options from this record on. None means that one was not given."""

    base_url: str | None = None  # with its credentials masked; "" for the built-in model
    provider: str = ""  # the known provider whose quirks apply
    provider_option: str = ""  # the value of --provider, which can name an entry of [providers]
    model: str = ""
    api_key_env: str = ""
    system: str | None = None
    append_system: str | None = None
    use: Sequence[str] | None = None
    deny: Sequence[str] = ()
    hidden_tools: Sequence[str] = ()
    tool_mode: str | None = None
    max_rounds: int | None = None


type Record = Header | Message | Usage | Compaction | Undo | Stopped | Approvals | SavedConfig


class _Field(NamedTuple):
    key: str  # the stored key; never change it
    attribute: str
    json_type: type | tuple[type, ...]


# The stored keys of each record. Python names can be changed freely, because only this table links them to the keys.
_FIELDS: dict[type, list[_Field]] = {
    Header: [
        _Field("began", "start_date", str),
        _Field("folder", "directory", str),
        _Field("title", "title", str),
        _Field("notes", "context_entries", dict),
        _Field("version", "version", int),
        _Field("is_one_shot", "is_one_shot", bool),
    ],
    Message: [
        _Field("role", "role", str),
        _Field("text", "text", str),
        _Field("images", "images", list),
        _Field("calls", "calls", list),
        _Field("call_id", "call_id", str),
        _Field("file", "full_text_file", str),
        _Field("reasoning", "reasoning", str),
        _Field("origin", "origin", str),
        _Field("replay", "replay", dict),
        _Field("skill", "skill", str),
        _Field("typed", "user_input", str),
        _Field("notes", "context_entries", dict),
        _Field("follows_stop", "follows_interruption", bool),
        _Field("tool", "tool", str),
        _Field("is_error", "is_error", bool),
        _Field("saved_files", "saved_files", list),
        _Field("structured_file", "structured_file", str),
        _Field("calls_file", "calls_file", str),
        _Field("for_user", "user_text", str),
    ],
    ToolCallRequest: [_Field("id", "id", str), _Field("name", "name", str), _Field("arguments", "arguments", str)],
    Usage: [
        _Field("requests", "requests", int),
        _Field("input_tokens", "input_tokens", (int, float)),
        _Field("cached_tokens", "cached_tokens", (int, float)),
        _Field("output_tokens", "output_tokens", (int, float)),
        _Field("cost_usd", "cost_usd", (int, float, NoneType)),
    ],
    Compaction: [
        _Field("summary", "summary", str),
        _Field("start", "start", int),
        _Field("cleared", "cleared_before", int),
        _Field("made_at", "transcript_length", int),
        _Field("skill_room", "skill_token_budget", int),
    ],
    Undo: [_Field("length", "length", int), _Field("calls", "calls", list)],
    SavedConfig: [
        _Field("base_url", "base_url", (str, NoneType)),
        _Field("provider", "provider", str),
        _Field("provider_option", "provider_option", str),
        _Field("model", "model", str),
        _Field("api_key_env", "api_key_env", str),
        _Field("system", "system", (str, NoneType)),
        _Field("append_system", "append_system", (str, NoneType)),
        _Field("use", "use", (list, NoneType)),
        _Field("deny", "deny", list),
        _Field("hidden_tools", "hidden_tools", list),
        _Field("tool_mode", "tool_mode", (str, NoneType)),
        _Field("max_rounds", "max_rounds", (int, NoneType)),
    ],
    Stopped: [],
    Approvals: [_Field("grants", "grants", dict)],
    CallFinished: [  # a call made by a script, stored in the file `Message.calls_file`
        _Field("id", "id", str),
        _Field("tool", "tool", str),
        _Field("arguments", "arguments", dict),
        _Field("text", "text", str),
        _Field("is_error", "is_error", bool),
        _Field("seconds", "seconds", (int, float)),
        _Field("parent", "parent", str),
    ],
}
_RECORD_CLASSES: dict[str, type[Record]] = {
    "session": Header,
    "message": Message,
    "usage": Usage,
    "compaction": Compaction,
    "undo": Undo,
    "stopped": Stopped,
    "approvals": Approvals,
    "config": SavedConfig,
}
_ENTRY_TYPES = {record_class: entry_type for entry_type, record_class in _RECORD_CLASSES.items()}
_VERSION_1_ERROR_PREFIXES = ("Error: ", "Not run", "Interrupted ", "No result: ")


def to_entry(record: Record) -> JsonObject:
    entry = _encode_fields(record)
    if isinstance(record, Message):
        entry["calls"] = [_encode_fields(call) for call in record.calls]
        entry = {key: value for key, value in entry.items() if value}
    return {"type": _ENTRY_TYPES[type(record)], **entry}


def from_entry(entry: JsonObject, version: int) -> Record:
    """Decode a stored `entry` of the given format `version`. Unknown keys are ignored.

    Raises `ValueError` if `entry` is invalid.
    """
    record_class = _RECORD_CLASSES.get(str(entry.get("type")))
    if not record_class:
        raise ValueError(f"unknown entry type {entry.get('type')!r}")
    if record_class is not Message:
        return _decode_fields(record_class, entry)
    if entry.get("role") not in ("user", "assistant", "tool"):
        raise ValueError(f"unknown message role {entry.get('role')!r}")
    if version == 1:
        entry = entry | _migrate_version_1_message(entry)
    message = _decode_fields(Message, entry)
    return replace(message, calls=tuple(_decode_fields(ToolCallRequest, as_dict(call)) for call in message.calls))


def encode_script_calls(calls: Sequence[CallFinished]) -> list[JsonObject]:
    return [_encode_fields(call) for call in calls]


def decode_script_calls(entries: Sequence[JsonObject]) -> list[CallFinished]:
    return [_decode_fields(CallFinished, entry) for entry in entries]


def _encode_fields(record: object) -> JsonObject:
    return {key: getattr(record, attribute) for key, attribute, _ in _FIELDS[type(record)]}


def _decode_fields[T](record_class: type[T], entry: JsonObject) -> T:
    values = {}
    for key, attribute, json_type in _FIELDS[record_class]:
        if key not in entry:
            continue
        if not isinstance(entry[key], json_type):
            raise ValueError(f"key {key} has the invalid type {type(entry[key]).__name__}")
        values[attribute] = entry[key]
    try:
        return record_class(**values)
    except TypeError:
        raise ValueError("a required key is missing") from None


def _migrate_version_1_message(entry: JsonObject) -> JsonObject:
    """Return the keys that version 1 lacked, derived from the text of the message."""
    text = str(entry.get("text", ""))
    if entry["role"] == "tool":
        return {"is_error": text.startswith(_VERSION_1_ERROR_PREFIXES)}
    user_input, separator, _ = text.partition("\n\n<attachment from=")
    if entry["role"] == "user" and separator:
        return {"typed": user_input}
    return {}
