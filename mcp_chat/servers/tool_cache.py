"""A disk cache of a server's metadata and tools, so that the first model request need not wait for the server."""

import json
import os
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from mcp_chat.base.json_codec import JsonObject, hash_json, to_stored_json
from mcp_chat.base.storage import APP_DIRECTORIES, write_private_file
from mcp_chat.servers.blob_cache import prune_directory
from mcp_chat.servers.metadata import ServerMetadata
from mcp_chat.servers.tool import Tool


class ToolCache:
    def __init__(self, server: str, launch_fingerprint: str, accepts_questions: bool) -> None:
        """`accepts_questions` is part of the cache key: some servers offer more tools to a client with elicitation."""
        self._server = server
        self._path: Path = (
            APP_DIRECTORIES.user_cache_path / "tools" / hash_json([launch_fingerprint, accepts_questions])[:32]
        )

    def load(self, max_age: float) -> tuple[ServerMetadata, list[Tool]] | None:
        with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
            if time.time() - self._path.stat().st_mtime < max_age:
                stored = json.loads(self._path.read_bytes())
                return ServerMetadata(**stored["card"]), [decode_tool(self._server, tool) for tool in stored["tools"]]
        return None

    def store(self, metadata: ServerMetadata, tools: list[Tool]) -> None:
        data = to_stored_json({"card": asdict(metadata), "tools": [encode_tool(tool) for tool in tools]})
        with suppress(OSError):
            if not self._path.exists():
                write_private_file(self._path, data)
                prune_directory(self._path.parent, max_age=90 * 24 * 3600)
            elif self._path.read_bytes() != data:
                write_private_file(self._path, data)
            else:
                os.utime(self._path)

    def invalidate(self) -> None:
        with suppress(OSError):
            self._path.unlink()


def encode_tool(tool: Tool) -> JsonObject:
    if tool.raw_definition == tool.definition:
        return {"definition": tool.definition}
    return {"definition": tool.definition, "as_sent": tool.raw_definition}


def decode_tool(server: str, stored: JsonObject) -> Tool:
    return Tool(server, stored["definition"], stored.get("as_sent") or stored["definition"])
