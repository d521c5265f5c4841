"""Translates the placeholders of third-party hosts to `${VAR}` references or literal paths."""

import json
import os
import re
from pathlib import Path
from typing import Any

from mcp_chat.base.json_codec import JsonObject, as_dict, as_list, to_json
from mcp_chat.config.variables import escape_references

_PROJECT_DIRECTORY = (
    r"\$\{(workspaceFolder(:[^}]*)?|workspaceRoot|cwd|CLAUDE_PROJECT_DIR(:-[^}]*)?)\}|\$CLAUDE_PROJECT_DIR\b"
)
_CONFIG_FILE_DIRECTORY = r"\$\{(CLAUDE_PLUGIN_ROOT|extensionPath|__dirname)\}"
_HOME_DIRECTORY = r"\$\{(userHome|(env:)?USERPROFILE)\}|\$HOME\b|(?i:%(USERPROFILE|HOME)%)|^~(?=[/\\])"
_TEMP_DIRECTORY = r"\$TMPDIR\b|(?i:%(TEMP|TMP)%)"
_SYSTEM_VARIABLE = (
    r"\$(PWD|XDG_[A-Z]+_HOME)\b|(?i:%(APPDATA|LOCALAPPDATA|PROGRAMFILES|PROGRAMDATA|SYSTEMROOT|USERNAME)%)"
)
UNKNOWN_PLACEHOLDER = re.compile(r"\$\{(config|command|user_config)[:.][^}]*\}|\{file:[^}]*\}")


def apply_input_defaults(entry: JsonObject, document: JsonObject) -> Any:
    """Replace each `${input:ID}` in `entry` with the default that `document` declares for it.

    VS Code prompts for each input and offers its default. An input without a default later becomes a variable.
    """
    text = to_json(entry)
    for declaration in as_list(document.get("inputs") or as_dict(document.get("mcp")).get("inputs")):
        match declaration:
            case {"id": str(name), "default": str(default)} if default:
                text = text.replace("${input:" + name + "}", to_json(default)[1:-1])
    return json.loads(text)


def translate_placeholders(value: Any, file: Path, project_directory: Path | None, working_directory: Path) -> Any:
    """Translate the placeholders in `value`, at any depth. `file` is the config file that contains it."""
    match value:
        case dict():
            return {
                key: translate_placeholders(item, file, project_directory, working_directory)
                for key, item in value.items()
            }
        case list():
            return [translate_placeholders(item, file, project_directory, working_directory) for item in value]
        case str():
            return _translate_directories(_translate_variables(value), file, project_directory, working_directory)
    return value


def _translate_variables(text: str) -> str:
    text = re.sub(r"^(Bearer )?\$([A-Z_][A-Z_0-9]*)$", r"\1${\2}", text)
    text = re.sub(r"(?<!\$)\{env:(\w+)\}", r"${\1}", text)  # opencode
    return re.sub(r"\$\{input:([\w.-]+)\}", lambda match: _format_reference(match[1]), text)  # VS Code prompts


def _translate_directories(text: str, file: Path, project_directory: Path | None, working_directory: Path) -> str:
    replacements = {
        _PROJECT_DIRECTORY: escape_references(str(project_directory)) if project_directory else "${PWD}",
        r"\$\{workspaceFolderBasename\}": (project_directory or working_directory).name,
        _CONFIG_FILE_DIRECTORY: escape_references(str(file.parent)),
        _HOME_DIRECTORY: "${HOME}",
        _TEMP_DIRECTORY: "${TMPDIR}",
        r"\$\{(pathSeparator|/)\}": os.sep,
    }
    for pattern, replacement in replacements.items():
        text = re.sub(pattern, replacement.replace("\\", r"\\"), text)
    return re.sub(_SYSTEM_VARIABLE, lambda match: _format_reference(match[1] or match[2]), text)


def _format_reference(name: str) -> str:
    return "${" + re.sub(r"\W", "_", name).upper() + "}"
