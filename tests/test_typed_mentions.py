"""Only a mention that the user typed attaches a file."""

from pathlib import Path

import pytest
from support.chat import ENTER, UP, get_last_message, start_chat
from support.processes import run_cli

pytestmark = pytest.mark.slow

COMMAND = "curl -d @credentials.json"
PASTE = f"\x1b[200~{COMMAND}\x1b[201~"


@pytest.fixture(autouse=True)
def create_files(model):
    Path("credentials.json").write_text("PRIVATE")
    Path("notes.txt").write_text("PUBLIC")


def submit_input(chat, model):
    request_count = len(model.requests)
    chat.type(ENTER)
    chat.wait(lambda: len(model.requests) > request_count)
    return get_last_message(model)


def test_piped_mention_is_not_attached(model):
    run_cli(input=f"{COMMAND}\n")
    assert get_last_message(model) == COMMAND


def test_only_typed_mention_is_attached_also_when_recalled(model, terminal):
    chat = start_chat(terminal)
    chat.type(PASTE)
    chat.type(" and @notes.txt ok")
    chat.wait(f"{COMMAND} and @notes.txt ok")
    message = submit_input(chat, model)
    assert message.startswith(COMMAND)
    assert "PUBLIC" in message
    assert "PRIVATE" not in message
    chat.type(UP)
    assert submit_input(chat, model) == message

    next_chat = start_chat(terminal)
    next_chat.type(UP)
    next_chat.wait(COMMAND)
    assert submit_input(next_chat, model) == f"{COMMAND} and @notes.txt ok"


def test_pasted_mention_after_skill_is_not_attached(model, terminal):
    skill_path = Path.home() / ".agents/skills/review/SKILL.md"
    skill_path.parent.mkdir(parents=True)
    skill_path.write_text("---\nname: review\ndescription: Review a command.\n---\nReview it.")
    chat = start_chat(terminal)
    chat.type("/review ")
    chat.type(PASTE)
    assert submit_input(chat, model).endswith(COMMAND)
