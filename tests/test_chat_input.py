"""Editing, pasting, history and completion in the interactive chat."""

import os
from pathlib import Path

import pytest
from support.chat import (
    ALT_ENTER,
    CTRL_C,
    CTRL_D,
    CTRL_G,
    CTRL_R,
    ENTER,
    LEFT,
    TAB,
    UP,
    get_last_message,
    run_turn,
    start_chat,
)

from mcp_chat.base.storage import APP_DIRECTORIES

pytestmark = pytest.mark.usefixtures("model")


def make_bracketed_paste(text):
    return f"\x1b[200~{text}\x1b[201~"


def submit_input(chat, model):
    """Press Enter, and return the message that `model` receives."""
    request_count = len(model.requests)
    chat.type(ENTER)
    chat.wait(lambda: len(model.requests) > request_count)
    return get_last_message(model)


def test_input_during_startup_is_sent_and_echoed_once(model, terminal):
    chat = start_chat(terminal, ready="❯")
    run_turn(chat, "早 early")
    assert get_last_message(model) == "早 early"
    assert chat.text.count("early") == 1


@pytest.mark.slow
def test_cursor_moves_by_wide_characters(model, terminal):
    chat = start_chat(terminal)
    chat.type(f"今天下雨{LEFT}{LEFT}不")
    chat.wait("❯ 今天不下雨")
    assert chat.screen.cursor.x == 8
    assert not model.requests
    assert submit_input(chat, model) == "今天不下雨"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("writes", "expected_display", "expected_message"),
    [
        pytest.param(["谢谢你".encode()[:4], "谢谢你".encode()[4:]], "❯ 谢谢你", "谢谢你", id="split_utf8_sequence"),
        pytest.param([f"ac{LEFT}b"], "❯ abc", "abc", id="arrow_key_between_characters"),
        pytest.param(["a\tb\r\tc\r\nd"], "❯ a   b\n      c\n  d", "a\tb\n\tc\nd", id="unbracketed_multiline_paste"),
        pytest.param(
            ["me@example.com\tMe\t"], "❯ me@example.com  Me", "me@example.com\tMe\t", id="unbracketed_paste_with_tabs"
        ),
        pytest.param(
            ["a" * 1023 + "\r" + "b" * 5000 + "\r"],
            "❯ [Paste 1: 6,025 characters]",
            "a" * 1023 + "\n" + "b" * 5000 + "\n",
            id="unbracketed_paste_with_newline_at_read_boundary",
        ),
        pytest.param(
            [make_bracketed_paste("x\ry"), ALT_ENTER, "z"], "❯ x\n  y\n  z", "x\ny\nz", id="bracketed_paste_alt_enter"
        ),
        pytest.param(
            [make_bracketed_paste("long " * 2000)],
            "❯ [Paste 1: 10,000 characters]",
            "long " * 2000,
            id="long_bracketed_paste",
        ),
    ],
)
def test_input_is_sent_intact_only_after_enter(model, terminal, writes, expected_display, expected_message):
    chat = start_chat(terminal)
    for keys in writes:
        chat.type(keys)
    chat.wait(expected_display)
    assert not model.requests
    assert submit_input(chat, model) == expected_message


@pytest.mark.slow
def test_ctrl_r_restores_matching_history_entry(model, terminal):
    model.script = ["One.", "Two."]
    chat = start_chat(terminal)
    run_turn(chat, "今天不下雨", "One.")
    run_turn(chat, "谢谢你", "Two.")

    chat.type(CTRL_R)
    chat.type("不下")
    chat.wait("search: 不下")
    chat.type(ENTER)

    chat.wait(lambda: "search:" not in chat.text)
    assert len(model.requests) == 2
    assert submit_input(chat, model) == "今天不下雨"


@pytest.mark.slow
def test_ctrl_g_opens_history_entry_in_external_editor(model, terminal, home):
    editor = home / "editor"
    editor.write_text('#!/bin/sh\necho " edited" >> "$1"\n')
    editor.chmod(0o700)
    chat = start_chat(terminal, env={**os.environ, "EDITOR": str(editor), "VISUAL": ""})
    run_turn(chat, "今天不下雨")

    chat.type(UP)
    chat.type(CTRL_G)

    chat.wait("❯ 今天不下雨 edited")
    assert len(model.requests) == 1
    assert submit_input(chat, model) == "今天不下雨 edited"


@pytest.mark.slow
def test_history_file_contains_sent_message_after_ctrl_d(terminal):
    chat = start_chat(terminal)
    run_turn(chat, "谢谢你")
    chat.type(CTRL_D)
    assert chat.wait_for_exit() == 0
    assert "谢谢你" in (APP_DIRECTORIES.user_data_path / "history").read_text(encoding="utf-8")


@pytest.mark.slow
def test_first_ctrl_c_clears_input_and_second_exits(terminal):
    chat = start_chat(terminal)
    run_turn(chat, "go")
    chat.type(f"pending input{CTRL_C}")
    chat.wait("Ctrl-C again")
    assert "pending input" not in chat.text
    chat.type(CTRL_C)
    assert chat.wait_for_exit() == 0


def test_undo_restores_long_message_as_paste_placeholder(model, terminal):
    message = "word " * 1000
    chat = start_chat(terminal)
    run_turn(chat, message)
    chat.send("/undo", "❯ [Paste 2: 5,000 characters]")
    assert submit_input(chat, model) == message


@pytest.mark.slow
def test_file_completion_quotes_name_with_space(terminal):
    Path("会议 记录.md").write_text("notes", encoding="utf-8")
    chat = start_chat(terminal)
    chat.type("看 @会")
    chat.wait('@"会议 记录.md"')


@pytest.mark.slow
def test_call_completes_tool_name_parameter_and_enum_value(terminal):
    chat = start_chat(terminal)
    for keys, expected in (
        ("/call ech", "s.echo"),
        (TAB, "/call s.echo"),
        (" mo", "mode="),
        (TAB, "s.echo mode="),
        ("s", "mode=slow"),
        (TAB, "s.echo mode=slow"),
    ):
        chat.type(keys)
        chat.wait(expected)
    chat.send(" text=a", '"mode": "slow"')
