"""Copies text to the system clipboard or, over SSH, to the terminal's clipboard."""

import os
import sys
from base64 import b64encode
from contextlib import suppress

import pyperclip

from mcp_chat.base.text import encode_utf8, replace_surrogates
from mcp_chat.errors import UsageError


def copy_to_clipboard(text: str) -> bool:
    """Copy `text`. Return False if it was sent to the terminal (OSC 52), which does not confirm the copy."""
    if "SSH_TTY" not in os.environ:
        with suppress(pyperclip.PyperclipException, OSError):
            pyperclip.copy(replace_surrogates(text))
            return True
    if not sys.stdout.isatty():
        raise UsageError("No clipboard is available", "Use /save FILE.")
    print(f"\x1b]52;c;{b64encode(encode_utf8(text)).decode()}\x07", end="", flush=True)
    return False
