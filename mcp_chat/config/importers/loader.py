"""Finds the servers in a third-party config file. An invalid server is reported and does not affect the others."""

import os
from pathlib import Path
from typing import Any

from mcp_chat.base.json_codec import JsonObject, as_dict, as_list
from mcp_chat.config.file_schema import validate_server
from mcp_chat.config.importers.json_with_comments import parse_json
from mcp_chat.config.importers.locations import find_project_directory
from mcp_chat.config.importers.placeholders import apply_input_defaults, translate_placeholders
from mcp_chat.config.importers.restrictions import get_nested_value, is_server_disabled, list_denied_tools
from mcp_chat.config.importers.server_entry import URL_KEYS, ImportedServerEntry
from mcp_chat.config.validation import ConfigFile, normalize_key
from mcp_chat.config.variables import read_text
from mcp_chat.config.workspace import Workspace
from mcp_chat.errors import UsageError, to_chat_error

_SERVER_TABLE_PATHS = [("mcpServers",), ("servers",), ("mcp", "servers"), ("mcp", "mcpServers"), ("context_servers",)]


def import_third_party_config(document: Any, file: ConfigFile, workspace: Workspace) -> None:
    """Import the servers of `document` into `file`, with their project directories and the import messages."""
    project_directory = find_project_directory(workspace.resolve_path(file.path))
    project_settings = _get_project_settings(document, workspace.directory)
    claude_settings = _read_claude_settings(file, project_directory or workspace.directory)
    scopes = [as_dict(document), project_settings, *claude_settings]
    entries = {name: (entry, project_directory) for name, entry in _find_server_entries(document, file.path).items()}
    for name, entry in as_dict(get_nested_value(project_settings, "mcpServers")).items():
        entries[name] = (entry, workspace.directory)
    other_project_paths = [
        path
        for path, settings in as_dict(get_nested_value(document, "projects")).items()
        if settings != project_settings and get_nested_value(settings, "mcpServers")
    ]
    if other_project_paths:
        file.import_messages.append(
            f"It has more servers for other directories; import it from there: {', '.join(other_project_paths)}"
        )

    servers = {}
    for name, (raw_entry, entry_project_directory) in entries.items():
        try:
            servers[name] = _import_server(name, raw_entry, file, entry_project_directory, scopes, workspace)
        except UsageError as error:
            file.import_messages.append(f"{name} is skipped: {' '.join(filter(None, error.args))}")
    if not servers:
        hints = file.import_messages or ['They belong under "mcpServers" or "servers".']
        raise UsageError(f"{file.path} lists no servers that can be used", *hints)
    file.data = {"servers": servers}


def _import_server(
    name: str,
    raw_entry: Any,
    file: ConfigFile,
    project_directory: Path | None,
    scopes: list[JsonObject],
    workspace: Workspace,
) -> JsonObject:
    """Convert `raw_entry` to a validated server table, with the restrictions of all `scopes` applied.

    `scopes[0]` is the top level of the file.
    """
    if not isinstance(raw_entry, dict):
        raise UsageError("it is not a table of keys")
    path = workspace.resolve_path(file.path)
    base_directory = project_directory or path.parent
    entry_with_defaults = apply_input_defaults(raw_entry, scopes[0])
    translated_entry = translate_placeholders(entry_with_defaults, path, project_directory, workspace.directory)
    entry = ImportedServerEntry(translated_entry, base_directory, workspace)
    if isinstance(raw_entry.get("command"), list) or raw_entry.get("type") == "remote":
        entry.server.pop("timeout", None)  # in opencode, `timeout` applies only to listing the tools
    for settings in scopes:
        entry.deny_tools(*list_denied_tools(name, settings))
        if is_server_disabled(name, settings):
            entry.server["enabled"] = False
    server = validate_server(name, entry.server, file)

    if "cwd" in server and not server["cwd"].startswith(("$", "~")):
        server["cwd"] = os.path.normpath(base_directory / server["cwd"])
    elif project_directory and "command" in server:
        file.project_directories[name] = project_directory
        if project_directory != workspace.directory:
            server.setdefault("cwd", str(project_directory))
    file.import_messages += [f"{name}: {message}" for message in entry.messages]
    return server


def _find_server_entries(document: Any, path: Path) -> JsonObject:
    """Return the raw server entries of `document` by name, from every key that a known host uses."""
    if _is_server_entry(document):
        return {str(get_nested_value(document, "name") or path.stem.lstrip(".")): document}
    entries: JsonObject = {}
    for keys in _SERVER_TABLE_PATHS:
        table = get_nested_value(document, *keys)
        entries.update(as_dict(table))
        for number, entry in enumerate(as_list(table), 1):  # Cherry Studio uses a list
            entries[str(get_nested_value(entry, "name") or f"server{number}")] = entry
    for key, table in as_dict(document).items():
        if key.endswith(".mcpServers"):  # the setting of an editor extension
            entries.update(as_dict(table))
    if not entries:
        entries = _filter_server_entries(document)  # a fragment copied from a README
    return entries | _filter_server_entries(get_nested_value(document, "mcp"))  # opencode


def _filter_server_entries(table: Any) -> JsonObject:
    return {name: entry for name, entry in as_dict(table).items() if _is_server_entry(entry)}


def _is_server_entry(entry: Any) -> bool:
    for key, value in as_dict(entry).items():
        if normalize_key(key) in ("command", *URL_KEYS) and isinstance(value, str | list):
            return True
        if normalize_key(key) == "transport" and _is_server_entry(value):
            return True
    return False


def _get_project_settings(document: Any, directory: Path) -> JsonObject:
    """Return the settings for `directory`. Claude Code keys them by path, with forward slashes even on Windows."""
    for path, settings in as_dict(get_nested_value(document, "projects")).items():
        if Path(path) == directory:
            return as_dict(settings)
    return {}


def _read_claude_settings(file: ConfigFile, project_directory: Path) -> list[JsonObject]:
    """If `file` is Claude Code's, return its user and project settings, which contain the servers' restrictions."""
    if file.path.name not in (".claude.json", ".mcp.json"):
        return []
    documents = []
    for directory in dict.fromkeys([Path.home(), project_directory]):
        for path in directory.glob(".claude/settings*.json"):
            try:
                documents.append(as_dict(parse_json(read_text(path), path)))
            except (UsageError, OSError) as error:
                file.import_messages.append(f"The restrictions in {path} are not imported: {to_chat_error(error)}")
    return documents
