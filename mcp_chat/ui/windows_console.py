"""Wrappers for the Windows console API."""

import sys
from typing import TextIO

assert sys.platform == "win32"

import ctypes
import msvcrt
from ctypes import wintypes

_ENABLE_VIRTUAL_TERMINAL_PROCESSING = 4
_kernel32 = ctypes.windll.kernel32


def is_console(stream: TextIO) -> bool:
    return _get_console_mode(stream) is not None


def enable_escape_codes(stream: TextIO) -> bool:
    """Enable ANSI escape codes on `stream`. Return False if the console is too old to support them."""
    mode = (_get_console_mode(stream) or 0) | _ENABLE_VIRTUAL_TERMINAL_PROCESSING
    return bool(_kernel32.SetConsoleMode(_get_handle(stream), mode))


def discard_pending_input() -> None:
    _kernel32.FlushConsoleInputBuffer(_get_handle(sys.stdin))


def _get_console_mode(stream: TextIO) -> int | None:
    mode = wintypes.DWORD()
    return mode.value if _kernel32.GetConsoleMode(_get_handle(stream), ctypes.byref(mode)) else None


def _get_handle(stream: TextIO) -> wintypes.HANDLE:
    return wintypes.HANDLE(msvcrt.get_osfhandle(stream.fileno()))
