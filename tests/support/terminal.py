"""Runs a program in a pseudo-terminal and emulates its screen, including the scrollback."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
import time

import pyte

POLL_INTERVAL = 0.02
FRAME_TIMEOUT = 1  # seconds without output after which an unterminated frame counts as complete
_SYNCHRONIZED_UPDATE_MODE = 2026 << 5  # pyte stores private modes shifted left by 5 bits


class Terminal:
    def __init__(self, argv, columns=100, rows=40, **options):
        self.screen = pyte.HistoryScreen(columns, rows, history=10_000)
        self._stream = pyte.ByteStream(self.screen)
        self.output = bytearray()
        self._last_output_time = time.monotonic()
        self.fd, child_fd = pty.openpty()
        self._device_path = os.ttyname(child_fd)
        self.resize(columns, rows)
        self.process = subprocess.Popen(
            argv,
            stdin=child_fd,
            stdout=child_fd,
            stderr=child_fd,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **options,
        )
        os.close(child_fd)

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def read(self, timeout):
        """Return the next raw output without passing it to the emulator, or `b""` after `timeout` seconds."""
        try:
            data = os.read(self.fd, 1 << 16) if select.select([self.fd], [], [], timeout)[0] else b""
        except OSError:  # the process has exited
            time.sleep(timeout)
            return b""
        self.output += data
        return data

    def read_output_for(self, seconds):
        deadline = time.monotonic() + seconds
        while (remaining := deadline - time.monotonic()) > 0:
            if data := self.read(remaining):
                self._stream.feed(data)
                self._last_output_time = time.monotonic()

    @property
    def rows(self):
        return [*self.screen.history.top, *(self.screen.buffer[y] for y in range(self.screen.lines))]

    @property
    def text(self):
        lines = ("".join(row[x].data for x in range(self.screen.columns)).rstrip() for row in self.rows)
        return "\n".join(lines).rstrip()

    def wait(self, expected, timeout=30):
        """Wait until `expected`, a string, is on the screen, or until `expected`, a function, returns a true value.

        Only complete frames are checked, so assertions that follow never see a partially drawn screen.
        """
        condition = expected if callable(expected) else lambda: expected in self.text
        deadline = time.monotonic() + timeout
        while not (self._is_frame_complete() and condition()):
            assert time.monotonic() < deadline, f"Timed out after {timeout} s waiting for {expected!r}:\n{self.text}"
            self.read_output_for(POLL_INTERVAL)

    def _is_frame_complete(self):
        """prompt_toolkit hides the cursor while it renders, and the chat scrolls inside a synchronized update."""
        is_rendering = self.screen.cursor.hidden or _SYNCHRONIZED_UPDATE_MODE in self.screen.mode
        return not is_rendering or time.monotonic() - self._last_output_time > FRAME_TIMEOUT

    def type(self, keys):
        """Write `keys` and wait until the process has read them.

        The chat detects a paste from keys that arrive in one read, so two calls must not share a read.
        """
        self._write(keys if isinstance(keys, bytes) else keys.encode())
        self.wait(self._is_input_consumed)

    def _write(self, data):
        """Write without blocking: the process may stop reading until its output is read."""
        os.set_blocking(self.fd, False)
        try:
            while data:
                try:
                    data = data[os.write(self.fd, data) :]
                except BlockingIOError:
                    self.read_output_for(0.001)
        finally:
            os.set_blocking(self.fd, True)

    def _is_input_consumed(self):
        if self.process.poll() is not None:
            return True
        child_fd = os.open(self._device_path, os.O_RDONLY | os.O_NOCTTY)
        try:
            readable, _, _ = select.select([child_fd], [], [], 0)
        finally:
            os.close(child_fd)
        return not readable

    def send(self, line, expected=None):
        """Type `line` and Enter, then wait for `expected` if it is given."""
        self.type(f"{line}\r")
        if expected:
            self.wait(expected)

    def hang_up(self):
        """Close the pseudo-terminal while the process runs, as closing a terminal window does."""
        os.close(self.fd)
        self.fd = os.open(os.devnull, os.O_RDONLY)

    def wait_for_exit(self):
        """Wait until the process has exited, read its remaining output and return its exit code."""
        self.wait(lambda: self.process.poll() is not None)
        while data := self.read(0):
            self._stream.feed(data)
        return self.process.returncode

    def close(self):
        self.process.terminate()
        self.wait_for_exit()
        if self.fd >= 0:
            os.close(self.fd)
