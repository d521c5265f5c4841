"""Reads a config file: `servers.toml`, or the file of a third-party MCP host."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.config.file_schema import validate_settings
from mcp_chat.config.validation import BACKSLASH_HINT, ConfigFile, get_fullwidth_punctuation_hint
from mcp_chat.config.variables import read_text
from mcp_chat.config.workspace import Workspace
from mcp_chat.errors import UsageError
lazy from mcp_chat.config.importers.json_with_comments import parse_json
lazy from mcp_chat.config.importers.loader import import_third_party_config


def read_native_config(path: Path) -> ConfigFile:
    return parse_native_config(read_text(path), path)


def parse_native_config(text: str, path: Path) -> ConfigFile:
    """Parse the `text` of a `servers.toml`."""
    file = ConfigFile(path, text)
    with _reject_deep_nesting(path):
        file.data = validate_settings(parse_toml(text, path), file)
    return file


def read_config(path: Path, workspace: Workspace) -> ConfigFile:
    return parse_config(read_text(path), path, workspace)


def parse_config(text: str, path: Path, workspace: Workspace) -> ConfigFile:
    """Parse `text` in the native format or a third-party format, whose placeholders may refer to `workspace`."""
    file = ConfigFile(path, text)
    is_json = _is_json(text, path)
    with _reject_deep_nesting(path):
        document = parse_json(text, path) if is_json else parse_toml(text, path)
        is_codex = not is_json and "mcp_servers" in document and path.name != "servers.toml"
        if is_json or is_codex:
            import_third_party_config(document, file, workspace)
        else:
            file.data = validate_settings(document, file)
    return file


@contextmanager
def _reject_deep_nesting(path: Path) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply", "Check that it is the right file.") from None


def _is_json(text: str, path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in (".json", ".jsonc"):
        return True
    return suffix != ".toml" and bool(re.match(r'\s*([{"`]|/[/*])', text))


def parse_toml(text: str, path: Path) -> JsonObject:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}", _get_toml_hint(text, str(error))) from None


def _get_toml_hint(text: str, error_message: str) -> str:
    line_match = re.search(r"line (\d+)", error_message)
    line = text.split("\n")[int(line_match[1]) - 1] if line_match else ""
    if "\\" in line:
        return BACKSLASH_HINT
    if text.lstrip().startswith("{"):
        return "This looks like JSON. Give it a name that ends in .json, then run: mcp-chat import FILE"
    return get_fullwidth_punctuation_hint(line) or 'Correct that line. Strings need quotes: key = "value".'
