"""Terminal capabilities, resizing and exit of the interactive chat."""

import os

import psutil
import pytest
from support.chat import run_turn, start_chat
from support.config import make_raw_server_config
from support.endpoint import make_call, make_tool_call_response
from support.processes import have_ended
from support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("model")


def test_dumb_ascii_terminal_receives_no_escape_sequences(model, terminal):
    model.script = [make_tool_call_response(make_call("s__write")), "**中** ok"]
    env = {**os.environ, "TERM": "dumb", "PYTHONIOENCODING": "ascii"}
    chat = start_chat(terminal, env=env, ready="?", columns=30)
    chat.send("hi", "Type a number")
    chat.send("1", "? ok")
    chat.send("q")
    assert chat.wait_for_exit() == 0
    assert b"\x1b" not in chat.output


@pytest.mark.slow
def test_no_color_disables_foreground_colors(model, terminal):
    model.script = ["```python\nprint('x')\n```"]
    chat = start_chat(terminal, env={**os.environ, "NO_COLOR": "1"}, columns=24, ready="scripted · 1 server")
    chat.send("hi", "print('x')")
    foreground_colors = {cell.fg for row in chat.rows for cell in row.values()}
    assert foreground_colors == {"default"}


def test_hangup_terminates_server_process_tree(terminal):
    chat = start_chat(terminal, server=make_raw_server_config("stubborn", stop_timeout=0.3))
    chat.send("hi", "Done.")
    descendants = psutil.Process(chat.process.pid).children(recursive=True)
    assert len(descendants) == 3  # the server, its child and its reaper

    chat.hang_up()

    chat.wait_for_exit()
    wait_until(lambda: have_ended(descendants))


@pytest.mark.slow
def test_command_runs_after_resize(terminal):
    chat = start_chat(terminal)
    run_turn(chat, "hi")
    chat.resize(40, 20)
    chat.send("/usage", "cost unknown")


@pytest.mark.slow
def test_quit_prints_resume_command(terminal):
    chat = start_chat(terminal)
    run_turn(chat, "hi")
    chat.send("q")
    assert chat.wait_for_exit() == 0
    assert "--resume" in chat.text
