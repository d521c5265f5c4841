"""Runs Python for Windows in a pseudo-terminal. Wine prints escape sequences as text, so rendering is not tested.

Interrupting a chat turn is not tested: Wine turns Ctrl-C into a signal even in raw mode, and drops a lone Esc.
"""

import os

from support.chat import CTRL_C
from support.endpoint import make_call, make_delta, make_tool_call_response
from support.terminal import Terminal

STARTUP_TIMEOUT = 90


def start_under_wine(home, *args, **options):
    argv = [os.environ["WINE"], f"{os.environ['PYTHON_DIRECTORY']}/python.exe", "-m", "mcp_chat", *args]
    env = {**os.environ, "WIN_PD_OVERRIDE_LOCAL_APPDATA": f"Z:{home}/local"}
    return Terminal(argv, env=env, **options)


def test_chat_completes_turn_with_chinese_text(model, home):
    model.script = [make_tool_call_response(make_call("calculator__multiply", a=17, b=23)), "答案是391"]
    chat = start_under_wine(home, columns=200)
    chat.wait("1 server,", STARTUP_TIMEOUT)
    chat.send("17 乘以 23", "答案是391")
    assert model.requests[0]["messages"][1]["content"] == "17 乘以 23"
    assert model.get_tool_results() == ["391"]

    chat.send("q")
    assert chat.wait_for_exit() == 0


def test_ctrl_c_interrupts_one_shot_run_with_exit_code_130(model, home):
    stall_seconds = 60
    model.script = [[make_delta(content="a"), stall_seconds]]
    terminal = start_under_wine(home, "-p", "hi")
    terminal.wait(lambda: model.requests, STARTUP_TIMEOUT)
    terminal.type(CTRL_C)
    assert terminal.wait_for_exit() == 130
