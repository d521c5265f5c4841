"""Slash commands in the interactive chat."""

import json
from base64 import b64encode
from pathlib import Path

import pytest
from support.chat import CTRL_U, DOWN, ENTER, TAB, answer_menu, get_last_message, run_turn, start_chat
from support.config import make_raw_server_config, make_stdio_config, write_user_config
from support.endpoint import make_call, make_tool_call_response
from support.processes import SDK_SERVER, run_cli

pytestmark = pytest.mark.usefixtures("model")


@pytest.fixture
def chat(model, terminal):
    return start_chat(terminal)


@pytest.fixture
def sdk_chat(model, terminal):
    """A chat whose server supports elicitation, prompts and resources."""
    return start_chat(terminal, server=make_stdio_config(SDK_SERVER))


def write_skill(home, name, front_matter):
    directory = home / ".agents/skills" / name
    directory.mkdir(parents=True)
    (directory / "SKILL.md").write_text(f"---\n{front_matter}\n---\n", encoding="utf-8")


def test_call_result_preserves_number_literals(chat):
    numbers = "[1.10, 0.12345678901234567890123]"
    chat.send(f"/call echo text='{numbers}'", f"\n{numbers}")


@pytest.mark.slow
def test_call_prompts_for_missing_required_argument(chat):
    chat.send("/call s.echo mode=slow", "text*: string")
    chat.send("中文", '"text": "中文"')


@pytest.mark.slow
def test_trace_masks_password_argument(chat):
    run_turn(chat, "/call s.echo text=中文 password=hunter22", '"text": "中文"')
    run_turn(chat, "/trace", "→ s tools/call")
    trace_output = chat.text.rpartition("/trace")[2]
    assert "hunter22" not in trace_output


@pytest.mark.slow
def test_trace_request_shows_request_sent_by_share(chat):
    run_turn(chat, "/call s.write", "written")
    run_turn(chat, "/share what now?")
    chat.send("/trace request", '"model": "scripted"')


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "expected"), [("/tools s.echo", '"fast" | "slow"'), ("/servers s", "2025-06-18 over stdio")]
)
def test_list_command_with_name_shows_details(chat, command, expected):
    chat.send(command, expected)


@pytest.mark.slow
def test_crashed_server_keeps_logs_and_restarts(chat):
    chat.send("/call crash", "exited with code 7")
    chat.wait("1 down")
    run_turn(chat, "/logs s", "❯ /logs s\n")
    chat.wait(lambda: "out of cheese" in chat.text.rpartition("/logs s")[2])
    chat.send("/restart s", "s is ready")


@pytest.mark.slow
def test_disabled_tool_is_omitted_from_request(model, chat):
    chat.send("/disable s.echo", "s.echo is off")
    run_turn(chat, "hi")
    assert "s__write" in model.get_tool_names()
    assert "s__echo" not in model.get_tool_names()


@pytest.mark.slow
def test_disabled_server_can_be_enabled(chat):
    chat.send("/disable s", "0 servers")
    chat.send("/enable s", "s is on")


@pytest.mark.slow
def test_import_and_remove_update_server_count(chat):
    servers = {"t": make_raw_server_config()}
    chat.send(f"/import {json.dumps(servers)}", "2 servers")
    chat.send("/remove t", "1 server,")


@pytest.mark.slow
def test_selected_model_is_used_in_next_request(model, chat):
    model.script = ["One.", "Two."]
    run_turn(chat, "first", "One.")
    chat.send("/model", "Which model?")
    chat.send("1", "The model is other-model")
    run_turn(chat, "second", "Two.")
    assert model.requests[-1]["model"] == "other-model"


@pytest.mark.slow
def test_elicitation_form_validates_and_submits_fields(sdk_chat):
    sdk_chat.send("/call order")
    answer_menu(sdk_chat, "Answer it?", "1")
    sdk_chat.wait("Name*")
    sdk_chat.send("小明", "Size")
    sdk_chat.send(f"{DOWN}{DOWN}", "Cups")
    sdk_chat.send("9", "greater than the maximum of 5")
    sdk_chat.send("2", "Send them to s?")
    sdk_chat.send("1", "2 large for 小明")


@pytest.mark.slow
def test_server_prompt_completes_argument_and_is_sent_after_confirmation(model, sdk_chat):
    sdk_chat.type("/s.greet name=Al")
    sdk_chat.wait("name=Albert")
    sdk_chat.send("ice", "Send this?")
    sdk_chat.type(ENTER)
    sdk_chat.wait("Done.")
    assert get_last_message(model) == "Say hello to Alice"


@pytest.mark.slow
def test_resource_mention_is_completed_and_attached(sdk_chat):
    sdk_chat.type("read @s:no")
    sdk_chat.wait("@s:note://today")
    sdk_chat.type(TAB)
    sdk_chat.wait("read @s:note://today")
    sdk_chat.send("", "Attached s:note://today")


@pytest.fixture
def chat_after_undo(model, chat):
    """A chat in which the second of two turns has been undone."""
    model.script = ["One.", "Two."]
    run_turn(chat, "first question", "One.")
    run_turn(chat, "second", "Two.")
    run_turn(chat, "/undo", "Removed the last turn")
    return chat


@pytest.mark.slow
def test_undo_restores_message_to_input(chat_after_undo):
    assert chat_after_undo.text.count("❯ second") == 2  # the echoed message and the input buffer


@pytest.mark.slow
def test_export_omits_undone_turn(chat_after_undo):
    chat_after_undo.type(CTRL_U)
    chat_after_undo.send("/export out.md", "Wrote out.md")
    assert Path("out.md").read_text(encoding="utf-8") == "## User\n\nfirst question\n\n## Assistant\n\nOne.\n"


@pytest.mark.slow
def test_resume_after_new_omits_undone_turn(chat_after_undo):
    chat_after_undo.type(CTRL_U)
    chat_after_undo.send("/new", "New conversation")
    chat_after_undo.send("/resume", "Resume which")
    chat_after_undo.send("", "Resumed a conversation of 2 messages")


@pytest.mark.slow
def test_resume_without_id_lists_chats_before_one_shot_sessions(terminal):
    run_cli(input="a chat\n")
    run_cli("-p", "a script")
    chat = start_chat(terminal, "--resume", ready="Resume which")
    assert chat.text.index("a chat") < chat.text.index("a script")
    chat.send("1", "Resumed a conversation")


@pytest.fixture
def chat_after_large_result(model, terminal):
    """A chat after a turn with a tool result of 5,000 lines and a Markdown response."""
    model.script = [make_tool_call_response(make_call("s__big", lines=5000)), "**答案**"]
    chat = start_chat(terminal, "--yes")
    run_turn(chat, "go", "答案")
    return chat


def test_save_writes_untruncated_result(chat_after_large_result):
    chat_after_large_result.send("/save rows.txt result", "Wrote the last result")
    assert Path("rows.txt").read_text(encoding="utf-8").count("\n") == 5000


@pytest.mark.slow
def test_copy_sends_markdown_source_with_osc_52(chat_after_large_result):
    chat_after_large_result.send("/copy", "the last answer")
    assert b"\x1b]52;c;" + b64encode("**答案**".encode()) in chat_after_large_result.output


def test_skill_shadowed_by_builtin_command_prints_hint(model, home):
    write_user_config()
    write_skill(home, "clear", "description: Clears the table")
    process = run_cli(input="/clear\n")
    assert "For your skill, type /skills clear" in process.stderr
    assert not model.requests


@pytest.mark.slow
@pytest.mark.windows_too
def test_invoking_invalid_skill_reports_validation_error(model, home):
    write_user_config()
    write_skill(home, "泡茶", "name: 泡茶")
    process = run_cli(input="/泡茶 now\n")
    error_message = process.stderr.partition("✗")[2]
    assert "SKILL.md has no description" in error_message
    assert not model.requests


def test_help_fits_80_by_24_terminal(terminal):
    chat = start_chat(terminal, columns=80, rows=24)
    run_turn(chat, "/help", "Ctrl-G")
    _, echoed_command, help_output = chat.text.partition("❯ /help")
    assert echoed_command
    assert help_output.count("\n") < 23
