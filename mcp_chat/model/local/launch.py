"""Runs the llama.cpp server and the weight converter in child processes."""

import asyncio
import secrets
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from mcp_chat.base.child_environment import build_child_environment
from mcp_chat.base.executables import build_module_command
from mcp_chat.base.json_codec import JsonObject, to_json
from mcp_chat.base.process import ChildProcess
from mcp_chat.base.text import encode_utf8
from mcp_chat.config.workspace import Workspace
from mcp_chat.errors import ModelError


@asynccontextmanager
async def run_engine(
    model_path: Path, context_window: int, cache_directory: Path, workspace: Workspace
) -> AsyncIterator[tuple[str, str]]:
    """Serve `model_path` on loopback until the context exits. Yield the base URL and the random API key."""
    api_key = secrets.token_urlsafe(24)
    base_url: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    def on_line(line: bytes) -> None:
        if line.startswith(b"http://") and not base_url.done():
            base_url.set_result(line.decode().strip())

    job = {  # the keyword arguments of `server.serve_model`
        "model_path": str(model_path),
        "api_key": api_key,
        "context_window": context_window,
        "cache_directory": str(cache_directory),
    }
    async with run_module("server", job, workspace, on_line) as exit_report:
        await asyncio.wait([base_url, exit_report], return_when=asyncio.FIRST_COMPLETED)
        if not base_url.done():
            raise ModelError(
                f"{model_path} could not be loaded", exit_report.result(), "Check the file and the free memory."
            )
        yield base_url.result(), api_key


@asynccontextmanager
async def run_module(
    module_name: str, job: JsonObject, workspace: Workspace, on_line: Callable[[bytes], None]
) -> AsyncIterator[asyncio.Task[str]]:
    """Run the module `module_name` of this package in a child process, and send `job` to its stdin as JSON.

    Yield a task that completes when the process exits, with the last lines of stderr and the exit reason.
    """
    stderr_tail = deque[str](maxlen=4)
    process = ChildProcess(on_line, stderr_tail.append)
    await process.start(
        build_module_command(f"mcp_chat.model.local.{module_name}"),
        build_child_environment(workspace.environment),
        str(workspace.directory),
    )

    async def wait_for_exit() -> str:
        await process.closed.wait()
        return "\n".join([*stderr_tail, f"The process {process.exit_reason}."])

    try:
        process.write(encode_utf8(to_json(job) + "\n"))  # other users could read the API key in argv
        yield asyncio.create_task(wait_for_exit())
    finally:
        await process.stop()
