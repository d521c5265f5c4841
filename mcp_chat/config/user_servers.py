"""Resolves the working directory and the relative paths of the servers in the user's `servers.toml`.

These servers run in the working directory only once it is trusted, because `python -m` or `npx` could load
third-party code from there.
"""

import os
import re
from dataclasses import replace
from pathlib import Path

from mcp_chat.config.server import ServerConfig
from mcp_chat.config.workspace import Workspace

_DOT_RELATIVE_PATH = re.compile(r"\.\.?($|[/\\])")


def resolve_user_server_paths(server: ServerConfig, workspace: Workspace) -> ServerConfig:
    """Return `server` with absolute paths, isolated if `workspace` is untrusted. A server with `cwd` is unchanged."""
    if server.cwd:
        return server
    command = _resolve_path(server.command, workspace.directory)
    args = [_resolve_argument(argument, workspace.directory) for argument in server.args]
    # A bundled server has no `command`, and loads no code from its working directory.
    uses_isolated_directory = bool(server.command) and not workspace.is_trusted
    return replace(
        server, command=command, args=args, is_user_server=True, uses_isolated_directory=uses_isolated_directory
    )


def _resolve_argument(argument: str, working_directory: Path) -> str:
    """Resolve `argument` as a path, or only its value if it has the form `--option=value`."""
    option, equals, value = argument.partition("=")
    if option.startswith("-") and equals:
        return f"{option}={_resolve_path(value, working_directory)}"
    return _resolve_path(argument, working_directory)


def _resolve_path(value: str, working_directory: Path) -> str:
    """Return `value` resolved against `working_directory` if its first component is `.` or `..`, else unchanged."""
    if _DOT_RELATIVE_PATH.match(value):
        return os.path.normpath(working_directory / value)
    return value
