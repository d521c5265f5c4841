"""Looks up users in SQLite: three sample rows, or an existing table `users(id, name, email, role)`."""

import os
import sqlite3
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

SAMPLE_DATA_SQL = """
CREATE TABLE users (id TEXT PRIMARY KEY, name TEXT, email TEXT, role TEXT);
INSERT INTO users VALUES
    ('001', '张三', 'zhangsan@example.com', 'admin'),
    ('002', '李四', 'lisi@example.com', 'editor'),
    ('003', '王五', 'wangwu@example.com', 'viewer');
"""


def create_sample_database() -> sqlite3.Connection:
    database = sqlite3.connect(":memory:")
    database.executescript(SAMPLE_DATA_SQL)
    return database


def open_read_only_database(path: str) -> sqlite3.Connection:
    try:
        database = sqlite3.connect(f"{Path(os.path.expanduser(path)).resolve().as_uri()}?mode=ro", uri=True)
        database.execute("SELECT id, name, email, role FROM users LIMIT 0")
    except sqlite3.Error as error:
        hint = "--db needs a SQLite file with a table users(id, name, email, role)."
        raise ValueError(f"{path}: {error}\n{hint}") from None
    return database


def build(db: str = "") -> MCPServer:
    server = MCPServer("users", log_level="ERROR")
    database = open_read_only_database(db) if db else create_sample_database()
    database.row_factory = sqlite3.Row

    @server.tool("query-user", annotations=ToolAnnotations(read_only_hint=True))
    async def query_user(userId: str) -> dict[str, str | None]:
        """Get a user's name, email and role by their id, such as 001."""
        user = database.execute("SELECT name, email, role FROM users WHERE id = ?", [userId]).fetchone()
        if user:
            return {key: None if value is None else str(value) for key, value in dict(user).items()}
        example_ids = ", ".join(str(row["id"]) for row in database.execute("SELECT id FROM users LIMIT 5"))
        raise ToolError(f"There is no user {userId}. Existing ids include: {example_ids or 'none'}")

    return server
