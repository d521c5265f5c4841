"""Key sequences and helpers for tests that run the interactive chat in a pseudo-terminal."""

import re

from support.config import make_raw_server_config, write_user_config

LEFT, UP, DOWN, ESC = "\x1b[D", "\x1b[A", "\x1b[B", "\x1b"
ENTER, ALT_ENTER, TAB = "\r", "\x1b\r", "\t"
CTRL_C, CTRL_D, CTRL_G, CTRL_O, CTRL_R, CTRL_T, CTRL_U = "\x03", "\x04", "\x07", "\x0f", "\x12", "\x14", "\x15"
BELL = b"\x07"


def start_chat(terminal, *args, server=None, ready="1 server,", **options):
    """Start a chat with the `terminal` fixture, and return its `Terminal` once `ready` is on the screen.

    The chat has one server, `s`, whose config is `server`. The default is `raw_server.py`.
    """
    write_user_config(s=server or make_raw_server_config())
    return terminal(*args, ready=ready, **options)


def is_idle(chat):
    """Return whether the last row is a status line without the busy hint. The row must be wide enough for the hint."""
    last_row = chat.text.rpartition("\n")[2]
    is_status_line = re.search(r" · \d+ servers?, ", last_row) is not None
    return is_status_line and "Esc stops" not in last_row


def wait_until_idle(chat, timeout=30):
    """Wait for the end of a turn or command. Wait for its output first, since the chat is also idle before it."""
    chat.wait(lambda: is_idle(chat), timeout)


def run_turn(chat, message, expected="Done."):
    """Send `message`, and wait until `expected` is on the screen and the chat is idle."""
    chat.send(message, expected)
    wait_until_idle(chat)


def wait_for_menu(chat, expected):
    """Wait until `expected` is on the screen and a menu accepts input."""
    chat.wait(lambda: expected in chat.text and "then Enter" in chat.text)


def answer_menu(chat, expected, answer):
    """Send `answer` once `expected` is on the screen and a menu accepts input."""
    wait_for_menu(chat, expected)
    chat.send(answer)


def get_last_message(model):
    """Return the content of the last message in the latest request to `model`."""
    return model.requests[-1]["messages"][-1]["content"]
