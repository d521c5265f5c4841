"""Tool call approvals in the interactive chat."""

import threading

import pytest
from support.chat import (
    BELL,
    CTRL_O,
    CTRL_R,
    CTRL_T,
    CTRL_U,
    ENTER,
    ESC,
    TAB,
    answer_menu,
    run_turn,
    start_chat,
    wait_for_menu,
    wait_until_idle,
)
from support.endpoint import make_call, make_tool_call_response
from support.processes import run_cli

FOCUS_DELAY_SECONDS = 0.8  # longer than the 0.5 s without a key press after which an approval may take the focus


def open_approval(chat, model, call, pending_input):
    """Start a turn in which the approval of `call` opens while `pending_input` is in the input buffer."""
    input_entered = threading.Event()

    def respond_after_input(request):
        input_entered.wait(60)
        return make_tool_call_response(call)

    model.script = [respond_after_input]
    chat.send("go", lambda: model.requests)
    chat.type(pending_input)
    chat.wait(f"❯ {pending_input}")
    input_entered.set()
    chat.wait("Press Ctrl-T to answer")


def test_esc_at_rejection_reason_prompt_stops_turn(model, terminal):
    model.script = [make_tool_call_response(make_call("s__echo", text="a"), make_call("s__write", label="b"))]
    chat = start_chat(terminal, "--allow", "s.write")
    chat.send("go")
    answer_menu(chat, "Run echo on s?", "９")  # not an option, so the chat discards it
    chat.send("５", "What should it do?")

    chat.type(ESC)

    chat.wait("Stopped")
    chat.send("/call inspect", '"events": []')  # s.write did not run
    assert "❯ ９" not in chat.text


def test_pending_input_does_not_override_rejection(model, terminal):
    chat = start_chat(terminal)
    open_approval(chat, model, make_call("s__write", label="a"), pending_input="好")  # a synonym of "yes"
    chat.type(CTRL_T)
    answer_menu(chat, "Run write on s?", "4")
    chat.wait("Done.")
    assert model.get_tool_results() == ["Not run: the user declined."]


@pytest.mark.slow
def test_continued_typing_does_not_answer_approval(model, terminal):
    chat = start_chat(terminal)
    open_approval(chat, model, make_call("s__write"), pending_input="y")
    for key in "1 2 3 yes 1":
        chat.type(key)
    chat.read_output_for(FOCUS_DELAY_SECONDS)
    chat.type(TAB)
    chat.type("1")

    chat.wait("❯ y1 2 3 yes 11")
    assert "Press Ctrl-T to answer" in chat.text
    assert len(model.requests) == 1


@pytest.mark.slow
def test_accepting_history_match_does_not_answer_approval(model, terminal):
    chat = start_chat(terminal)
    open_approval(chat, model, make_call("s__write"), pending_input="y")
    chat.type(f"{CTRL_U}{CTRL_R}go")
    chat.wait("search: go")
    chat.read_output_for(FOCUS_DELAY_SECONDS)

    chat.type(ENTER)

    chat.wait(lambda: "search: go" not in chat.text)
    assert chat.text.count("❯ go\n") == 2  # the echoed message and the input buffer
    assert "Press Ctrl-T to answer" in chat.text
    assert len(model.requests) == 1


def test_paste_does_not_answer_approval(model, terminal):
    model.script = [make_tool_call_response(make_call("s__write"))]
    chat = start_chat(terminal)
    chat.send("go", "then Enter")
    chat.type("1\r2\r3\r\tfour")
    chat.wait("❯ 1\n  2\n  3\n      four")
    assert "Ctrl-T to answer" in chat.text
    assert len(model.requests) == 1


@pytest.mark.slow
@pytest.mark.parametrize("line", ["3 files, please", ""], ids=["message_with_option_number", "empty_line"])
def test_line_that_names_no_option_does_not_answer_approval(model, terminal, line):
    model.script = [make_tool_call_response(make_call("s__write"))]
    chat = start_chat(terminal)
    chat.send("go")
    answer_menu(chat, "Run write on s?", line)

    answer_menu(chat, f"queued: {line}" if line else "Run write on s?", "4")

    chat.wait("Done.")
    assert model.get_tool_results() == ["Not run: the user declined."]


@pytest.mark.slow
def test_rejection_reason_is_sent_to_model_and_turn_continues(model, terminal):
    model.script = [
        make_tool_call_response(make_call("s__write")),
        make_tool_call_response(make_call("s__big", lines=1)),
    ]
    chat = start_chat(terminal)
    chat.send("go")
    answer_menu(chat, "Run write on s?", "5")
    chat.wait("What should it do?")
    chat.send("use big")
    answer_menu(chat, "Run big on s?", "y")
    chat.wait("Done.")

    rejected_result, approved_result = model.get_tool_results()
    assert "use big" in rejected_result
    assert approved_result.startswith("line")


@pytest.mark.slow
def test_permanent_approval_is_listed_and_revocable(model, terminal):
    chat = start_chat(terminal)
    open_approval(chat, model, make_call("s__echo", text="a"), pending_input="go")
    chat.type(CTRL_T)
    answer_menu(chat, "Run echo on s?", "3")
    chat.wait("Done.")
    chat.type(CTRL_U)
    chat.send("/permissions", "s.echo  always")
    chat.send("/permissions --revoke s.echo", "Revoked s.echo")


@pytest.mark.slow
def test_approval_escapes_control_characters(model, terminal):
    model.script = [make_tool_call_response(make_call("s__echo", text="line one\nline\x1b[8m two"))]
    chat = start_chat(terminal)
    chat.send("go", "Run echo on s?")
    assert "│ line‹U+001B›[8m two" in chat.text


def test_approval_wraps_and_scrolls_in_small_terminal(model, terminal):
    model.script = [make_tool_call_response(make_call("s__echo", text="delete from orders where id = 1"))]
    chat = start_chat(terminal, columns=30, rows=14)
    chat.send("go", "4. No\n  … 2 more")
    assert "orders\n  ┆  where id = 1" in chat.text
    chat.type(CTRL_T)
    chat.type("6")
    chat.wait("› 6. Yes, all of s, for this\n     conversation")


@pytest.fixture
def chat_with_long_approval(model, terminal):
    """A chat of 24 rows at the approval of a 100-line argument. The next response calls `s.write`."""
    long_text = "\n".join(f"row {number}" for number in range(100))
    model.script = [
        make_tool_call_response(make_call("s__echo", text=long_text, count=1)),
        make_tool_call_response(make_call("s__write")),
    ]
    chat = start_chat(terminal, rows=24)
    chat.send("go")
    wait_for_menu(chat, "Run echo on s?")
    return chat


@pytest.mark.slow
def test_long_approval_is_collapsed_until_ctrl_o(chat_with_long_approval):
    chat = chat_with_long_approval
    assert "○ s.echo\n  count: 1\n  text:\n    │ row 0" in chat.text
    assert "more rows. Ctrl-O shows all." in chat.text
    assert "row 99" not in chat.text
    chat.type(CTRL_O)
    chat.wait("│ row 99")


@pytest.mark.slow
def test_answered_approval_is_replaced_by_tool_call_row(chat_with_long_approval):
    chat = chat_with_long_approval
    chat.type(CTRL_O)
    chat.wait("│ row 99")
    answer_menu(chat, "Yes, all of s, for this conversation", "6")
    chat.wait("Done.")
    wait_until_idle(chat)
    assert "Run " not in chat.text
    assert chat.text.count("s.write") == 1
    assert BELL not in chat.output


@pytest.mark.slow
def test_continue_restores_last_chat_with_approvals(model, terminal):
    model.script = ["Hello."]
    first_chat = start_chat(terminal, "hi there", ready="Hello.")
    run_turn(first_chat, "/allow s.wr*", "Allowed 1 tool")
    first_chat.send("q")
    first_chat.wait_for_exit()
    run_cli("-p", "later")  # -c must skip this more recent one-shot session

    model.script = [make_tool_call_response(make_call("s__write"), make_call("s__big", lines=1))]
    resumed_chat = start_chat(terminal, "-c")
    assert "hi there" in resumed_chat.text
    resumed_chat.send("go", "Run big on s?")
    resumed_chat.wait("● s.write")
