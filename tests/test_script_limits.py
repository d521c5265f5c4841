"""A script's values cannot exhaust the host, and its calls are saved as they start."""

import pytest
from support.config import make_raw_server_config, write_user_config
from support.endpoint import make_call, make_tool_call_response

from mcp_chat import open_host
from mcp_chat.agent.conversation import Conversation
from mcp_chat.agent.session_store import SessionFile
from mcp_chat.events import CallStarted

pytestmark = pytest.mark.slow
SHARED_LIST = "a = [1]\nfor _ in range(24):\n    a = [a, a]\n"


@pytest.fixture(autouse=True)
def user_config():
    write_user_config(s=make_raw_server_config())


@pytest.mark.parametrize(
    ("code", "expected_error"),
    [
        ('["x" * 100_000] * 10_000', "printed more than"),
        (SHARED_LIST + "a", "printed more than"),
        (SHARED_LIST + "class Box:\n    def __init__(self, a):\n        self.a = a\nBox(a)", "printed more than"),
        (SHARED_LIST + 'await call("s.echo", {"text": a})', "arguments exceed"),
        (SHARED_LIST + "await call(a)", "must be a string"),
        ("import math\nmath.factorial(2000)", "cannot be printed"),
        ("a = []\nfor _ in range(2000):\n    a = [a]\na", "nested too deeply"),
    ],
)
async def test_oversized_value_returns_error(model, code, expected_error):
    model.script.append(make_tool_call_response(make_call("run_script", code=code)))
    async with open_host(yes=True) as host:
        await host.run("go")
    assert expected_error in model.get_tool_results()[-1]


async def test_calls_are_saved_before_script_ends(model):
    code = 'for n in range(2):\n    await call("s.echo", {"text": f"inner {n}"})\nNone'
    model.script.append(make_tool_call_response(make_call("run_script", code=code)))
    saved_texts = []

    def read_saved_result(event):
        if isinstance(event, CallStarted) and event.parent:
            saved = Conversation.load(SessionFile(agent.conversation.id), lambda event: None, save=False)
            saved_texts.append(saved.read_full_text(saved.transcript[-1]))
            saved.close()

    async with open_host(yes=True) as host:
        agent = host.new_agent(save=True)
        host.subscribe(read_saved_result)
        await agent.run("go")
    assert "returned: inner 0" in saved_texts[-1]
    assert 'started: s.echo {"text":"inner 1"}' in saved_texts[-1]
    assert model.get_tool_results() == ["(no output; 2 calls)"]
