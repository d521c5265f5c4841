"""/undo tells the model which calls ran, and removes a skill together with its request."""

import pytest
from support.chat import get_last_message
from support.config import make_raw_server_config, write_user_config
from support.endpoint import make_call, make_tool_call_response
from support.processes import run_cli

from mcp_chat import open_host

pytestmark = pytest.mark.slow


async def test_undo_reports_only_executed_calls_to_model(model):
    write_user_config(s=make_raw_server_config(allow=["echo"], deny=["big"]))
    calls = [make_call("s__echo", text="first"), make_call("s__write"), make_call("s__big"), make_call("unknown")]
    model.script = [make_tool_call_response(*calls)]
    async with open_host() as host:
        await host.run("one")
        host.default_agent.undo()
        await host.run("two")
    (line,) = [line for line in get_last_message(model).splitlines() if line.startswith("- ")]
    assert line.startswith("- s.echo")
    assert "first" in line


async def test_undone_script_call_is_reported_once_after_second_undo_and_resume(model):
    write_user_config(s=make_raw_server_config(allow=["echo"]))
    model.script = [make_tool_call_response(make_call("run_script", code='await call("s__echo", {"text": "inner"})'))]
    async with open_host() as host:
        for text in ("one", "two"):
            await host.run(text)
            host.default_agent.undo()
    async with open_host(continue_last=True) as host:
        await host.run("three")
        assert 's.echo {"text":"inner"}' in get_last_message(model)
        await host.run("four")
        assert get_last_message(model) == "four"


@pytest.mark.parametrize("line", ["/tea", "/tea for two"])
def test_undo_removes_skill(model, home, line):
    path = home / ".agents/skills/tea/SKILL.md"
    path.parent.mkdir(parents=True)
    path.write_text("---\nname: tea\ndescription: Tea.\n---\nSteep it.")
    run_cli("--use", "none", input=f"first\n{line}\n/undo\nnext\n")
    assert "Steep it." in str(model.requests[1])
    assert [message["content"] for message in model.requests[2]["messages"][1:]] == ["first", "Done.", "next"]
