"""Reads text files under one root directory, and rejects paths outside it."""

import os
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.path_security import PathEscapeError, safe_join
from mcp.types import ToolAnnotations

MAX_FILE_BYTES = 10_000_000


def format_entry_name(entry: Path) -> str:
    """Return the name of `entry`, with a slash for a directory. Non-UTF-8 bytes cannot be sent, so they are escaped."""
    name = os.fsencode(entry.name).decode(errors="backslashreplace")
    return f"{name}/" if entry.is_dir() else name


def build(root: str) -> MCPServer:
    root_directory = Path(os.path.expanduser(root)).resolve()
    if not root_directory.is_dir():
        raise ValueError(f"--root {root} is not a directory")
    server = MCPServer("files", log_level="ERROR")
    tool = server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)

    def resolve_path(path: str) -> Path:
        try:
            if os.path.isabs(path):
                return safe_join(root_directory, os.path.relpath(os.path.realpath(path), root_directory))
            return safe_join(root_directory, path)
        except PathEscapeError, ValueError:
            raise ToolError(f"{path} is outside the shared directory.") from None

    @tool
    def read_file(path: str) -> str:
        """Read a UTF-8 text file of up to 10 MB. The path is relative to the shared folder."""
        file = resolve_path(path)
        try:
            if not file.is_file():
                raise ToolError(f"{path} is not a file. Use list_files to see the available files.")
            if file.stat().st_size > MAX_FILE_BYTES:
                raise ToolError(f"{path} is larger than the limit of 10 MB.")
            return file.read_bytes().decode("utf-8-sig")  # read as bytes to preserve the line endings
        except UnicodeDecodeError:
            raise ToolError(f"{path} is not UTF-8 text.") from None
        except OSError as error:
            raise ToolError(f"{path}: {error.strerror}") from None

    @tool
    def list_files(path: str = ".") -> str:
        """List the shared folder, or a folder in it. Folders end in a slash."""
        try:
            names = sorted(format_entry_name(entry) for entry in resolve_path(path).iterdir())
        except OSError as error:
            raise ToolError(f"{path}: {error.strerror}") from None
        return "\n".join(names) or "(empty)"

    return server
