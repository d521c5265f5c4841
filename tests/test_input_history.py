"""Deleting a conversation removes its text from the input history."""

import pytest
from prompt_toolkit.history import FileHistory
from support.processes import run_cli

from mcp_chat import open_host
from mcp_chat.base.storage import APP_DIRECTORIES
from mcp_chat.model.messages import Message


@pytest.mark.slow
async def test_delete_removes_only_inputs_of_that_conversation(model):
    async with open_host(use=["none"]) as host:
        await host.run("工资\n# two\n+lines")
        await host.run("undone")
        host.default_agent.undo()
        answer = await host.run(Message("user", "Steep it.", user_input="/tea", skill="tea"), "for two")
    history = FileHistory(APP_DIRECTORIES.user_data_path / "history")
    for text in ["other", "工资\n# two\n+lines ", "undone", "/tea for two", "/skills tea for two", "/tea for one"]:
        history.store_string(text)
    assert run_cli("sessions", "--delete", answer.session).returncode == 0
    assert list(history.load_history_strings()) == ["/tea for one", "other"]
