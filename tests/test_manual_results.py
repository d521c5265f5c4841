"""What `call` prints, and which result /save writes."""

from pathlib import Path

import pytest
from support.chat import start_chat
from support.config import make_raw_server_config, write_user_config
from support.processes import run_cli

pytestmark = pytest.mark.slow


def test_piped_call_prints_structured_content_on_stderr():
    write_user_config(s=make_raw_server_config())
    result = run_cli("call", "s.picture")
    assert '"n":1' in result.stderr
    assert '"n":1' not in result.stdout


def test_save_never_writes_an_earlier_result(terminal, model):
    chat = start_chat(terminal, server={"example": "calculator"})
    chat.send("/call add a=1 b=2", "answered in")
    chat.send("/call add c=1", "no argument c")
    chat.send("/save failed.txt", "returned no content")
    chat.send("/read s greeting://Ada", "Ada!")
    chat.send("/save read.txt", "Wrote the last result")
    assert "Ada" in Path("read.txt").read_text(encoding="utf-8")
