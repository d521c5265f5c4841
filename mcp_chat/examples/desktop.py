"""Counts, lists and creates text files on the desktop. Existing files are never overwritten."""

import os
import re
from pathlib import Path
from typing import Annotated

import platformdirs
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field

MAX_FILES = 500
MAX_FILES_WITHOUT_CONFIRMATION = 10
MAX_NAME_BYTES = 200
WINDOWS_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.I)


class Confirmation(BaseModel):
    create: bool = Field(description="Create them?")


def confirm(names: list[str], context: Context) -> Confirmation | Elicit[Confirmation]:
    """Ask the user to confirm a long list of `names`, if the client supports elicitation."""
    can_elicit = context.client_capabilities and context.client_capabilities.elicitation
    if can_elicit and len(names) > MAX_FILES_WITHOUT_CONFIRMATION:
        return Elicit(f"This creates {len(names)} files.", Confirmation)
    return Confirmation(create=True)


def sanitize_stem(name: str) -> str:
    """Convert `name` to a file stem that is valid on Windows, macOS and Linux."""
    stem = re.sub(r"(?i)\.txt$", "", name.strip())
    stem = re.sub(r'[<>:"/\\|?*\x00-\x1f\x7f]', "_", stem)
    stem = stem.encode(errors="ignore")[:MAX_NAME_BYTES].decode(errors="ignore").strip(". ")
    if WINDOWS_DEVICE_NAME.match(stem):
        return f"_{stem}"
    return stem or "untitled"


def create_unique_file(directory: Path, name: str, content: str) -> str:
    """Create a .txt file in `directory` and return its file name, which has a numeric suffix if `name` exists."""
    stem = sanitize_stem(name)
    path = directory / f"{stem}.txt"
    suffix_number = 0
    while True:
        try:
            with path.open("xb") as file:  # "x" fails if the file exists, even with concurrent callers
                file.write(content.encode())
            return path.name
        except FileExistsError:
            suffix_number += 1
            path = directory / f"{stem}_{suffix_number}.txt"
        except OSError as error:
            raise ToolError(f"{path.name}: {error.strerror}") from None


def build(root: str = "") -> MCPServer:
    directory = Path(os.path.expanduser(root or platformdirs.user_desktop_dir()))
    server = MCPServer("desktop", log_level="ERROR")
    read_only_tool = server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)
    writing_tool = server.tool(annotations=ToolAnnotations(destructive_hint=False), structured_output=False)
    if not directory.is_dir():
        raise ValueError(f"{directory} is not a directory\nSpecify one with --root.")

    def list_file_names() -> list[str]:
        files = [path for path in directory.iterdir() if path.suffix.lower() == ".txt" and path.is_file()]
        # A name that is not valid UTF-8 cannot be sent, so its invalid bytes are escaped.
        return sorted(os.fsencode(file.name).decode(errors="backslashreplace") for file in files)

    @read_only_tool
    def count_txt_files() -> int:
        """Count the .txt files on the desktop."""
        return len(list_file_names())

    @read_only_tool
    def list_txt_files() -> str:
        """List the .txt files on the desktop."""
        return "\n".join(list_file_names()) or "There are none."

    @writing_tool
    def create_txt_file(name: str, content: str = "") -> str:
        """Create a .txt file on the desktop. If the name is taken, it gets a number."""
        return f"Created {create_unique_file(directory, name, content)}"

    @writing_tool
    async def create_txt_files(
        names: Annotated[list[str], Field(min_length=1, max_length=MAX_FILES)],
        context: Context,
        confirmed: Annotated[Confirmation, Resolve(confirm)],
    ) -> str:
        """Create up to 500 empty .txt files on the desktop."""
        if not confirmed.create:
            raise ToolError("The user declined. No files were created.")
        created_names = []
        for name in names:
            created_names.append(create_unique_file(directory, name, ""))
            await context.report_progress(len(created_names), len(names), created_names[-1])
        return f"Created {', '.join(created_names)}"

    return server
