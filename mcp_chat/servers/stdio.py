"""Spawning of stdio servers. This module does not need the SDK, so a server can start while the SDK is imported."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from mcp_chat.base.executables import build_module_command
from mcp_chat.base.process import MAX_LOG_LINE_LENGTH, ChildProcess
from mcp_chat.base.storage import create_private_directory
from mcp_chat.errors import ServerError
from mcp_chat.events import Notice
from mcp_chat.servers.context import ServerContext
from mcp_chat.servers.fingerprint import get_working_directory
from mcp_chat.servers.source_discovery import SOURCE_SUFFIXES

MAX_INVALID_LINES = 10_000  # consecutive
_MAX_QUEUED_MESSAGES = 1000  # above this, reading pauses and the server has to wait
_INTERPRETER_HINT = "A script needs its interpreter as command, with the script in args."
_PACKAGES_BY_COMMAND = {"npx": "Node.js", "node": "Node.js", "uvx": "uv", "uv": "uv", "docker": "Docker"}


class StdioPipes:
    """A server's process, and a queue of the stdout lines that look like JSON-RPC messages."""

    def __init__(self, context: ServerContext) -> None:
        self.process = ChildProcess(self.receive_line, context.log)
        self.was_ready = False
        self._context = context
        self._invalid_line_count = 0
        self._message_queue = asyncio.Queue[bytes | None]()

    def receive_line(self, line: bytes) -> None:
        start = line.find(b"{")  # a banner can precede the first message on the same line
        if start < 0 or b'"jsonrpc"' not in line:
            self.record_invalid_line(line)
            return
        if line[:start].strip():
            self._log_invalid_output(line[:start])
        self._message_queue.put_nowait(line[start:])
        if self._message_queue.qsize() > _MAX_QUEUED_MESSAGES:
            self.process.stdout.pause_reading()

    def receive_eof(self) -> None:
        self._message_queue.put_nowait(None)

    def record_invalid_line(self, line: bytes) -> None:
        self._invalid_line_count += 1
        if self._invalid_line_count > MAX_INVALID_LINES:
            self.process.kill(f"it printed {MAX_INVALID_LINES:,} lines on stdout that were not MCP")
        elif line.strip():
            self._log_invalid_output(line)

    def _log_invalid_output(self, line: bytes) -> None:
        text = line[:MAX_LOG_LINE_LENGTH].decode(errors="replace")
        self._context.first_invalid_line = self._context.first_invalid_line or text
        self._context.log(f"stdout: {text}")

    def record_valid_message(self) -> None:
        self._invalid_line_count = 0

    async def read_line(self) -> bytes | None:
        """Return the next queued line, or `None` at the end of the output."""
        if self._message_queue.empty():
            self.process.stdout.resume_reading()
        else:
            await asyncio.sleep(0)  # yield, so that a flood of messages does not starve the event loop
        return await self._message_queue.get()


@asynccontextmanager
async def spawn_server(context: ServerContext) -> AsyncIterator[StdioPipes]:
    pipes = StdioPipes(context)
    async with context.services.spawn_lock:
        await _start_process(context, pipes.process)
    exit_task = asyncio.create_task(pipes.process.closed.wait())
    exit_task.add_done_callback(lambda _: pipes.receive_eof())
    try:
        yield pipes
    finally:
        if pipes.was_ready:
            await pipes.process.stop(context.config.stop_timeout, context.config.stop_timeout)
            context.ignored_eof = pipes.process.ignored_eof
            if pipes.process.was_interrupted:
                context.shutdown_warning = (
                    f"{context.name} did not exit within stop_timeout = {context.config.stop_timeout:g} s and was "
                    f"killed, so unsaved data may be lost\nTo wait longer, raise it under [servers.{context.name}]."
                )
                context.services.emit(Notice(context.shutdown_warning))
        else:  # a server that never became ready has nothing to save
            await pipes.process.stop(eof_timeout=0)


async def _start_process(context: ServerContext, process: ChildProcess) -> None:
    config = context.config
    error_prefix = f"{config.name} cannot start"
    if not (config.cwd or config.uses_isolated_directory or os.path.isdir(config.workspace_directory)):
        message = f"{error_prefix}: the working directory {config.workspace_directory} does not exist"
        raise ServerError(message, "Restore it, or start mcp-chat in another directory.")
    if config.cwd and not os.path.isdir(config.cwd):
        raise ServerError(f"{error_prefix}: its cwd {config.cwd} is not a directory", "Correct cwd.")
    program = [config.command]
    if config.example:
        program = [*build_module_command("mcp_chat"), "example", config.example]
    directory = get_working_directory(config)
    if config.uses_isolated_directory:
        create_private_directory(Path(directory))
    try:
        await process.start([*program, *config.args], {**context.environment, **config.env}, directory)
    except FileNotFoundError:
        hint = f"Install {_PACKAGES_BY_COMMAND.get(program[0], 'it')}, or set command to its full path in servers.toml."
        if program[0].lower().endswith(SOURCE_SUFFIXES):
            hint = _INTERPRETER_HINT
        raise ServerError(f"{error_prefix}: {program[0]} was not found", hint) from None
    except OSError as error:
        raise ServerError(f"{error_prefix}: {error}", _INTERPRETER_HINT) from None
    except ValueError as error:
        hint = "Its args or env contain a character that cannot be passed to a process. Check them, and the locale."
        raise ServerError(f"{error_prefix}: {error}", hint) from None
