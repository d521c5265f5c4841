"""A child process with line-based I/O that is terminated together with all its descendants."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import cast

from mcp_chat.base.executables import build_launch_command
from mcp_chat.base.process_tree import START_OPTIONS, ProcessTree

MAX_MESSAGE_BYTES = 256_000_000
MAX_LOG_LINE_LENGTH = 2000
MAX_LOG_LINES = 1000
GRACE_PERIOD_SECONDS = 0.3


class ChildProcess(asyncio.SubprocessProtocol):
    _transport: asyncio.SubprocessTransport
    _tree: ProcessTree

    def __init__(self, on_line: Callable[[bytes], None], on_log: Callable[[str], None]) -> None:
        self._on_line = on_line
        self._on_log = on_log
        self._stdout_buffer = bytearray()
        self._stderr_buffer = b""
        self._is_stopping = False
        self._exited = asyncio.Event()
        self.closed = asyncio.Event()  # set once the process has exited and its children have closed its pipes
        self.kill_reason = ""
        self.ignored_eof = False

    async def start(self, argv: Sequence[str], env: Mapping[str, str], cwd: str) -> None:
        """Start the process. `on_line` and `on_log` may be called before this returns."""
        env = {"PYTHONIOENCODING": "utf-8", "PYTHONUNBUFFERED": "1", "COLUMNS": "160", **env}
        argv, env = build_launch_command(argv, env, cwd)
        await asyncio.get_running_loop().subprocess_exec(lambda: self, *argv, env=env, cwd=cwd, **START_OPTIONS)

    @property
    def pid(self) -> int:
        return self._transport.get_pid()

    @property
    def exit_reason(self) -> str:
        if self.kill_reason:
            return f"was stopped because {self.kill_reason}"
        return_code = self._transport.get_returncode() or 0
        if return_code < 0:
            return f"was killed by signal {-return_code}"
        return f"exited with code {return_code}"

    @property
    def was_interrupted(self) -> bool:
        """Whether `stop` had to signal the process, and the process did not then exit successfully."""
        return self.ignored_eof and self._transport.get_returncode() != 0

    @property
    def stdout(self) -> asyncio.ReadTransport:
        return cast(asyncio.ReadTransport, self._transport.get_pipe_transport(1))

    @property
    def _stdin(self) -> asyncio.WriteTransport:
        return cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))

    def write(self, data: bytes) -> None:
        self._stdin.write(data)

    def kill(self, reason: str = "") -> None:
        """Kill the process and its descendants immediately."""
        self.kill_reason = self.kill_reason or reason
        self._tree.kill()
        # A child that has left the process group would hold the pipes open.
        asyncio.get_running_loop().call_later(GRACE_PERIOD_SECONDS, self._transport.close)

    async def stop(
        self, eof_timeout: float = GRACE_PERIOD_SECONDS, sigterm_timeout: float = GRACE_PERIOD_SECONDS
    ) -> None:
        """Close stdin, send SIGTERM after `eof_timeout` seconds, and kill after another `sigterm_timeout` seconds.

        Cancellation skips to the kill.
        """
        if self.closed.is_set():
            return
        self._is_stopping = True
        try:
            self._stdin.close()
            await _wait_for_event(self._exited, eof_timeout)
            self.ignored_eof = not self._exited.is_set()
            self._tree.terminate()
            await _wait_for_event(self.closed, sigterm_timeout)  # a launcher such as npx exits before its server does
        finally:
            self.kill()
            await self.closed.wait()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._tree = ProcessTree(self.pid)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._receive_stderr(bytes(data))  # on Windows `data` is a bytearray
        elif not self.kill_reason:
            self._receive_stdout(data)

    def _receive_stderr(self, data: bytes) -> None:
        *lines, partial_line = (self._stderr_buffer + data).split(b"\n")
        self._stderr_buffer = partial_line[:MAX_LOG_LINE_LENGTH]
        for line in lines[-MAX_LOG_LINES:]:
            self._on_log(line[:MAX_LOG_LINE_LENGTH].decode(errors="replace"))

    def _receive_stdout(self, data: bytes) -> None:
        self._stdout_buffer += data
        if b"\n" in data:
            *lines, partial_line = bytes(self._stdout_buffer).split(b"\n")
            self._stdout_buffer = bytearray(partial_line)
            for line in lines:
                self._on_line(line)
        elif len(self._stdout_buffer) > MAX_MESSAGE_BYTES:
            self.kill(f"it sent a message of more than {MAX_MESSAGE_BYTES // 10**6} MB")

    def process_exited(self) -> None:
        self._exited.set()
        if not self._is_stopping:
            self.kill()  # its children would hold the pipes open

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport.close()
        if self._stderr_buffer:
            self._receive_stderr(b"\n")
        self._tree.release()
        self.closed.set()


async def _wait_for_event(event: asyncio.Event, timeout: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), timeout)
