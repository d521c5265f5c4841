"""Edits `servers.toml` and `.env`, preserving all other content, including line endings."""

import codecs
import io
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path

import tomlkit
from dotenv.parser import parse_stream
from tomlkit.items import Table

from mcp_chat.base.json_codec import JsonObject, to_json
from mcp_chat.base.storage import lock_config_files, write_private_file
from mcp_chat.base.text import is_valid_unicode
from mcp_chat.config.loader import parse_native_config
from mcp_chat.config.secret_extraction import SecretExtractor
from mcp_chat.config.settings import ConfigLayer
from mcp_chat.config.variables import escape_references, read_text
from mcp_chat.errors import UsageError, format_suggestion


class TextFile:
    """An editable text file that preserves its byte order mark and line endings."""

    def __init__(self, path: Path) -> None:
        self.path = path
        data = b""
        if path.exists():
            read_text(path)  # raises if the file is not UTF-8
            data = path.read_bytes()
        self._encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
        self._newline = "\r\n" if b"\r\n" in data else "\n"
        self.text = data.decode(self._encoding)

    def append(self, lines: str) -> None:
        if self.text and not self.text.endswith("\n"):
            self.text += self._newline
        self.text += lines.replace("\n", self._newline)

    def save(self, *, keep_mode: bool) -> None:
        write_private_file(self.path, self.text.encode(self._encoding), keep_mode=keep_mode)


def add_servers(directory: Path, servers: Mapping[str, JsonObject]) -> list[str]:
    """Append `servers` to the `servers.toml` in `directory`. Return the variables that hold their secrets in `.env`."""
    if not is_valid_unicode(to_json(servers)):
        raise UsageError("The server's settings contain bytes that are not UTF-8", "Retype them, or rename the file.")
    with lock_config_files():
        layer = ConfigLayer.read(directory)  # raises for an unreadable file, before anything is written
        extractor = SecretExtractor(layer.dotenv)
        tables = tomlkit.table(is_super_table=True)
        for name, server in servers.items():
            if name in layer.config.get_table("servers"):
                raise UsageError(f"{layer.config.path} already has {name}", f"Remove it first: mcp-chat remove {name}")
            sanitized_server = extractor.extract_secrets(name, server)
            tables[name] = {key: _to_inline_value(value) for key, value in sanitized_server.items()}

        file = TextFile(layer.config.path)
        new_text = tomlkit.dumps({_find_servers_key(tomlkit.parse(file.text)): tables})
        if file.text.strip() and not file.text.endswith(("\n\n", "\n\r\n")):
            file.append("\n")
        file.append(new_text)  # appended, so that no existing comment is displaced
        parse_native_config(file.text, file.path)
        save_variables(layer.dotenv_path, extractor.variables)
        file.save(keep_mode=True)
    return list(extractor.variables)


def remove_server(directory: Path, name: str) -> None:
    with lock_config_files():
        file = TextFile(ConfigLayer.read(directory).config.path)
        document = tomlkit.parse(file.text)
        tables = document.get(_find_servers_key(document), {})
        if name not in tables:
            raise UsageError(f"{file.path} has no server {name}", format_suggestion(name, tables))

        # A table's trailing comments describe the next table, but tomlkit deletes them too, so they are reinserted.
        comments = _get_trailing_comments(tables[name])
        del tables[name]
        remaining_text = tomlkit.dumps(document)
        line_pairs = zip(file.text.split("\n")[:-1], remaining_text.split("\n")[:-1], strict=False)
        removal_offset = sum(len(line) + 1 for line, _ in takewhile(lambda pair: pair[0] == pair[1], line_pairs))
        file.text = remaining_text[:removal_offset] + comments + remaining_text[removal_offset:]
        parse_native_config(file.text, file.path)
        file.save(keep_mode=True)


def _get_trailing_comments(table: object) -> str:
    if not isinstance(table, Table):
        return ""
    lines = io.StringIO(table.as_string(), newline="").readlines()
    trailing_lines = takewhile(lambda line: line.strip()[:1] in ("", "#"), reversed(lines))
    return "".join(reversed(list(trailing_lines)))


def save_variables(path: Path, variables: Mapping[str, str]) -> None:
    """Write `variables` to the `.env` file at `path`. An empty value removes the variable.

    `dotenv.set_key` is not used because it rewrites the line endings of the entire file.
    """
    if not variables:
        return
    with lock_config_files():
        file = TextFile(path)
        names = {name.upper() for name in variables}
        retained_entries = []
        for entry in parse_stream(io.StringIO(file.text, newline="")):
            raw_text = entry.original.string
            if entry.key and entry.key.upper() in names:
                raw_text = raw_text.removesuffix(raw_text.lstrip())  # retain only the leading blank lines
            retained_entries.append(raw_text)
        file.text = "".join(retained_entries)
        for name, value in variables.items():
            if value:
                escaped_value = escape_references(value).replace("\\", "\\\\").replace("'", "\\'")
                file.append(f"{name}='{escaped_value}'\n")
        file.save(keep_mode=False)  # the file now contains secrets, so it must be private


def _find_servers_key(document: JsonObject) -> str:
    """Return the `servers` key in the letter case that `document` uses."""
    return next((key for key in document if key.lower() == "servers"), "servers")


def _to_inline_value(value: object) -> object:
    """Convert a dict to a TOML inline table. Return any other `value` unchanged."""
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update(value)
    return table
