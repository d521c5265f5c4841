"""Parses a server target given on the command line: a URL or a command."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.base.urls import add_default_scheme, is_loopback, validate_http_url
from mcp_chat.config.workspace import Workspace
from mcp_chat.errors import UsageError

# Matches arguments that describe how a server is launched but do not identify it.
_LAUNCHER = re.compile(
    r"-.*|npx|uvx?|run|node|deno|bunx?|(ba)?sh|docker|py(thon)?[\d.]*|mcp[-_]chat|example|index|main"
)
_INTERPRETERS = {".py": "python", ".js": "node", ".mjs": "node", ".cjs": "node"}


def is_url(target: str) -> bool:
    return bool(re.match(r"\w+://|(localhost|[\d.]+):\d+", target))


def split_command(line: str) -> list[str]:
    """Split `line` as a shell would, except that a backslash is a Windows path separator and not an escape."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split = True
    lexer.escape = ""
    lexer.commenters = ""
    try:
        return list(lexer) or [""]
    except ValueError:
        raise UsageError(f"A quote is not closed in the command: {line}") from None


def build_server_table(arguments: Sequence[str], workspace: Workspace) -> JsonObject:
    """Return the `servers.toml` table for `arguments`: a URL, a single command line, or a command and its arguments."""
    if len(arguments) == 1:
        target = arguments[0]
        if is_url(target):
            return {"url": add_default_scheme(target)}
        is_existing_path = workspace.has_program(target) or os.path.isfile(workspace.directory / target)
        if not is_existing_path:  # a path may contain spaces, so it is not split
            arguments = split_command(target)
    if not arguments or not arguments[0]:
        raise UsageError("A server needs a URL or a command")
    command, *args = arguments
    _reject_script_without_interpreter(command, workspace)
    if args:
        return {"command": command, "args": args}
    return {"command": command}


def _reject_script_without_interpreter(command: str, workspace: Workspace) -> None:
    interpreter = _INTERPRETERS.get(Path(command).suffix.lower())
    is_executable = sys.platform != "win32" and workspace.has_program(command)
    if interpreter and not is_executable:
        script = f"'{command}'" if " " in command else command
        raise UsageError(f"{command} is a script, and needs its interpreter", f"Write: {interpreter} {script}")


def derive_server_name(table: JsonObject) -> str:
    """Return a readable name for an unnamed server, based on the URL or the command in `table`."""
    if "url" in table:
        return _derive_name_from_url(table["url"])
    for argument in [table["command"], *table.get("args", ())]:
        unversioned_argument = re.sub(r"(?<=.)@[^/]*$", "", argument)
        stem = Path(unversioned_argument).stem
        if not _LAUNCHER.fullmatch(stem):
            name = re.sub(r"^(mcp[-_])?(server[-_])?", "", stem)
            return re.sub(r"[^\w-]+", "-", name)[:30].strip("-") or "server"
    return "server"


def _derive_name_from_url(url: str) -> str:
    host = urlsplit(validate_http_url(url, "server")).hostname or ""
    if is_loopback(host) or host[-1].isdigit():
        return "server"
    domain = host.rpartition(".")[0] or host
    return domain.rpartition(".")[2]  # mcp.linear.app -> linear
