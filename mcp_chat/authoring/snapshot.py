"""Saves a snapshot of each server's definitions, and compares the current definitions with it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mcp_chat.authoring.findings import Finding
from mcp_chat.authoring.protocol_checks import Inspection
from mcp_chat.base.json_codec import JsonObject, as_dict, as_list, from_json
from mcp_chat.base.storage import check_format_version, lock_config_files, write_private_file
from mcp_chat.base.text import encode_utf8
from mcp_chat.config.variables import read_text
from mcp_chat.errors import UsageError
from mcp_chat.schema.breaking_changes import find_breaking_input_changes, find_breaking_output_changes

FORMAT_VERSION = 1
# The field that identifies an item of each list. Resources are excluded, since they change at runtime.
_ID_FIELDS = {"tools": "name", "prompts": "name", "resourceTemplates": "uriTemplate"}


def build_snapshot(inspection: Inspection) -> JsonObject:
    snapshot: JsonObject = {"instructions": inspection.instructions}
    for key, id_field in _ID_FIELDS.items():
        items = [item for item in inspection.lists.get(key, ()) if isinstance(as_dict(item).get(id_field), str)]
        snapshot[key] = {item[id_field]: item for item in items}
    return snapshot


def read_snapshots(path: Path) -> dict[str, JsonObject]:
    """Return the snapshots in the file `path`, keyed by server name."""
    if not path.exists():
        raise UsageError(f"There is no snapshot {path}", "Create it by adding --update.")
    try:
        stored = from_json(read_text(path))
        if not isinstance(stored["version"], int):
            raise ValueError("version is not an integer")
        check_format_version(stored["version"], FORMAT_VERSION, path)
        return {name: dict(snapshot) for name, snapshot in stored["servers"].items()}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{path} is not a snapshot: {error}", "Check the name, or delete it and use --update."
        ) from None


def update_snapshots(path: Path, updated_snapshots: dict[str, JsonObject], removed_names: list[str]) -> None:
    """Apply the changes to `path` atomically, keeping what a concurrent run wrote. Sorted keys keep diffs readable."""
    with lock_config_files():
        saved_snapshots = read_snapshots(path) if path.exists() else {}
        snapshots = {name: snapshot for name, snapshot in saved_snapshots.items() if name not in removed_names}
        stored = {"version": FORMAT_VERSION, "servers": snapshots | updated_snapshots}
        text = json.dumps(stored, indent=2, sort_keys=True, ensure_ascii=False)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_private_file(path, encode_utf8(text + "\n"), keep_mode=True)


def compare_snapshots(saved: JsonObject, current: JsonObject) -> Iterator[Finding]:
    if saved.get("instructions", "") != current["instructions"]:
        yield Finding("change", "Its instructions have changed")
    for key in _ID_FIELDS:
        old_items = as_dict(saved.get(key))
        new_items = current[key]
        for name in sorted(old_items.keys() | new_items.keys()):
            tool = name if key == "tools" else ""
            subject = "It" if tool else f"{name}, of its {key},"
            if name not in new_items:
                yield Finding("breaking-change", f"{subject} was removed", tool)
            elif name not in old_items:
                yield Finding("change", f"{subject} is new", tool)
            elif old_items[name] != new_items[name]:
                breaking_changes = list(_find_breaking_changes(as_dict(old_items[name]), new_items[name]))
                for description in breaking_changes:
                    yield Finding("breaking-change", f"{subject} has changed: {description}", tool)
                if not breaking_changes:
                    paths = ", ".join(list(_find_changed_paths(old_items[name], new_items[name], ""))[:6])
                    yield Finding("change", f"{subject} has changed at {paths}", tool)


def _find_breaking_changes(old_item: JsonObject, new_item: JsonObject) -> Iterator[str]:
    yield from find_breaking_input_changes(_get_input_schema(old_item), _get_input_schema(new_item))
    if old_item.get("outputSchema"):
        for description in find_breaking_output_changes(
            as_dict(old_item["outputSchema"]), as_dict(new_item.get("outputSchema"))
        ):
            yield f"in its result, {description}"


def _get_input_schema(item: JsonObject) -> JsonObject:
    """Return the `inputSchema` of a tool, or an equivalent schema for the `arguments` of a prompt."""
    arguments = [argument for argument in as_list(item.get("arguments")) if isinstance(argument, dict)]
    properties = {str(argument.get("name")): {"type": "string"} for argument in arguments}
    required = [argument.get("name") for argument in arguments if argument.get("required")]
    return as_dict(item.get("inputSchema")) or {"properties": properties, "required": required}


def _find_changed_paths(old_value: Any, new_value: Any, path: str) -> Iterator[str]:
    if isinstance(old_value, dict) and isinstance(new_value, dict):
        for key in sorted(old_value.keys() | new_value.keys()):
            yield from _find_changed_paths(old_value.get(key), new_value.get(key), f"{path}.{key}")
    elif old_value != new_value:
        yield path.removeprefix(".")
