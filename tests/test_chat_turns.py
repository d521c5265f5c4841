"""Rendering, queued input and interruption of turns in the interactive chat."""

import json
import os

import pytest
from support.chat import BELL, CTRL_C, CTRL_O, ESC, get_last_message, run_turn, start_chat, wait_until_idle
from support.config import make_raw_server_config
from support.endpoint import ScriptedResponse, make_call, make_call_fragment, make_delta, make_tool_call_response

STALL_SECONDS = 300  # longer than the test timeout, so a stalled response or tool call never completes


def test_completed_turn_shows_reasoning_tool_calls_and_markdown(model, terminal):
    tool_calls = make_tool_call_response(
        make_call("s__write", seconds=1, steps=4, label='{"城市": "\\u5317\\u4eac"}'),  # slow, to draw a progress bar
        make_call("s__picture"),
        make_call("s__big", lines=50),
        reasoning="Let me think.\n" * 30,
    )
    markdown = "# 结果\n\n**done** [/x] \x1b[2J\n\n```python\nprint(1)\n```"
    model.script = [tool_calls, ScriptedResponse(markdown, chunk=3, pause=0.005)]
    chat = start_chat(terminal, "--yes")

    run_turn(chat, "你好", "print(1)")

    text = chat.text
    assert text.count("❯") == 2  # the echoed message and the input prompt
    assert text.count("✻") == 1  # the collapsed reasoning
    assert "░".encode() in chat.output  # the progress bar was drawn
    assert "░" not in text
    assert "line 0000049" not in text
    assert '{"城市":"北京"}' in text
    assert "saved as" in text
    assert "结果\n\ndone [/x]\n\n  print(1)" in text
    assert "cache 50%" in text


@pytest.mark.slow
def test_ctrl_o_opens_full_result_in_pager(model, terminal):
    model.script = [make_tool_call_response(make_call("s__big", lines=50))]
    chat = start_chat(terminal, "--yes", env={**os.environ, "PAGER": "sed s/^/paged:/"})
    run_turn(chat, "go")
    chat.type(CTRL_O)
    chat.wait("paged:line 0000049")


@pytest.mark.slow
def test_streaming_tool_call_shows_name_and_received_size(model, terminal):
    arguments = json.dumps({"text": "word " * 100})
    model.script = [[make_call_fragment(0, "a", "s__echo", arguments[:400]), STALL_SECONDS]]
    chat = start_chat(terminal, "--yes")
    chat.send("go", "400 B")
    assert "○ s.echo" in chat.text


@pytest.mark.slow
def test_running_script_shows_call_count(model, terminal):
    code = f'await call("s.write")\nawait call("s.nap", {{"seconds": {STALL_SECONDS}}})'
    model.script = [make_tool_call_response(make_call("run_script", code=code))]
    chat = start_chat(terminal, "--yes")
    chat.send("go", "1 call ·")


@pytest.mark.slow
def test_completed_script_shows_code_and_call_count(model, terminal):
    code = 'await call("s.write")\nawait call("s.nap", {"seconds": 0})'
    model.script = [make_tool_call_response(make_call("run_script", code=code))]
    chat = start_chat(terminal, "--yes")
    run_turn(chat, "go")
    assert "2 calls" in chat.text
    assert '│ await call("s.write")' in chat.text


@pytest.mark.slow
def test_message_queued_during_tool_call_is_sent_in_next_request(model, terminal, home):
    journal = home / "journal"
    os.mkfifo(journal)  # s.write blocks until the test reads it
    model.script = [make_tool_call_response(make_call("s__write"))]
    chat = start_chat(terminal, "--yes", server=make_raw_server_config(f"journal={journal}"))
    chat.send("first", "○ s.write")
    chat.send("also this", "queued: also this")

    journal.read_bytes()

    chat.wait("Done.")
    assert model.requests[1]["messages"][-1]["content"] == "also this"
    assert not model.refused


@pytest.fixture
def streaming_chat(model, terminal):
    """A chat whose response has stalled after the first text delta."""
    model.script = [[make_delta(content="Partial response"), STALL_SECONDS]]
    chat = start_chat(terminal)
    chat.send("go", "Partial response")
    return chat


@pytest.mark.slow
def test_command_runs_while_response_streams(streaming_chat):
    streaming_chat.send("/tools", "s.echo")


@pytest.mark.slow
def test_conversation_continues_after_esc_interrupts_response(model, streaming_chat):
    streaming_chat.type(ESC)
    streaming_chat.wait("Stopped")
    run_turn(streaming_chat, "again")
    assert get_last_message(model).endswith("again")
    assert not model.refused


@pytest.mark.slow
def test_retry_succeeds_after_ctrl_c_interrupts_tool_call(model, terminal):
    model.script = [make_tool_call_response(make_call("s__nap", seconds=STALL_SECONDS))]
    chat = start_chat(terminal, "--yes")
    chat.send("go", f"seconds={STALL_SECONDS}")

    chat.type(CTRL_C)
    chat.wait("outcome is unknown")
    wait_until_idle(chat)

    run_turn(chat, "/retry")
    assert not model.refused


@pytest.mark.slow
def test_bell_rings_once_when_turn_ends_after_user_inactivity(model, terminal):
    response_delay = 11  # seconds; the bell rings after 10 s without a key press
    model.script = [[response_delay, make_delta("stop", content="Late.")]]
    chat = start_chat(terminal)
    run_turn(chat, "go", "Late.")
    assert chat.output.count(BELL) == 1
