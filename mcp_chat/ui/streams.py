"""Sets up and inspects the standard streams, without importing any rendering library."""

import codecs
import io
import locale
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TextIO

from mcp_chat.errors import UsageError

if sys.platform == "win32":
    from mcp_chat.ui import windows_console

PROMPT = "❯ "
# Indexes into the list that termios.tcgetattr returns
_INPUT_FLAGS_INDEX = 0
_LOCAL_FLAGS_INDEX = 3


def restart_in_locale_encoding() -> None:
    """Re-execute this process without Python's UTF-8 mode if the locale has another encoding, such as GBK.

    Arguments, file names, variables and the terminal use the locale's encoding, which UTF-8 mode ignores.
    """
    if sys.platform == "win32" or not sys.flags.utf8_mode or "PYTHONUTF8" in os.environ:
        return
    if codecs.lookup(locale.getencoding()).name not in ("utf-8", "ascii"):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "0"})


def prepare_streams() -> None:
    """Configure the stream encodings. Pipes use UTF-8; a terminal keeps its encoding, with ? for missing characters."""
    for name in ("stdin", "stdout", "stderr"):
        if not getattr(sys, name):  # the stream is closed, for example by <&-
            setattr(sys, name, open(os.devnull, "r+", encoding="utf-8"))  # noqa: SIM115
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if not isinstance(stream, io.TextIOWrapper):
            continue
        if is_terminal(stream):
            stream.reconfigure(errors="replace")
        elif stream is sys.stdin:
            stream.reconfigure(encoding="utf-8-sig", errors="surrogateescape")  # so that invalid bytes can be rejected
        else:
            stream.reconfigure(encoding="utf-8", errors="replace", newline="\n")  # do not translate line endings


@cache
def is_terminal(stream: TextIO) -> bool:
    if sys.platform == "win32":  # isatty() is also true for NUL
        return stream.isatty() and windows_console.is_console(stream)
    return stream.isatty()


@cache
def is_ansi_terminal(stream: TextIO) -> bool:
    """Return whether `stream` is a terminal that supports ANSI escape codes."""
    if not is_terminal(stream) or os.environ.get("TERM") in ("dumb", "unknown"):
        return False
    if sys.platform == "win32" and stream is not sys.stdin:
        return windows_console.enable_escape_codes(stream)
    return True


def discard_pending_input() -> None:
    if sys.platform == "win32":
        windows_console.discard_pending_input()
    else:
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def make_encoding_error() -> UsageError:
    hint = "Convert it first, with iconv for example."
    if sys.platform == "win32":
        hint = "In cmd, first run: chcp 65001. In PowerShell: $OutputEncoding = [Text.Encoding]::UTF8"
    return UsageError("The piped input is not text in UTF-8, UTF-16, GBK or Windows-1252", hint)


def should_use_color(stream: TextIO) -> bool:
    return is_ansi_terminal(stream) and not os.environ.get("NO_COLOR")


def get_stream_width(stream: TextIO) -> int:
    """Return the column count of `stream`, or `sys.maxsize` (no wrapping or truncation) if it is not a terminal."""
    if not is_terminal(stream):
        return sys.maxsize
    columns = 80
    with suppress(OSError):  # the terminal may have been closed
        columns = os.get_terminal_size(stream.fileno()).columns or columns
    return max(columns, 10)


@contextmanager
def show_early_prompt(banner: str) -> Iterator[None]:
    """Show `banner` and the prompt while the editor is being imported. The terminal buffers key presses unmodified."""
    print(banner)  # also keeps the editor off the top row, where tmux would copy each erased frame into its history
    if sys.platform == "win32":
        yield
        return
    import termios

    original_attributes = termios.tcgetattr(0)
    raw_attributes = termios.tcgetattr(0)
    raw_attributes[_INPUT_FLAGS_INDEX] &= ~termios.ICRNL  # Enter stays \r, as the editor expects
    raw_attributes[_LOCAL_FLAGS_INDEX] &= ~(termios.ECHO | termios.ICANON)
    termios.tcsetattr(0, termios.TCSANOW, raw_attributes)
    print(f"\n{PROMPT}", end="", flush=True)
    try:
        yield
    finally:
        if os.isatty(0):  # false once the terminal has been closed
            termios.tcsetattr(0, termios.TCSANOW, original_attributes)
