"""The `run_script` tool, in the real sandbox."""

import asyncio
import json
import subprocess
from pathlib import Path

import pytest
from support.config import make_raw_server_config, write_user_config
from support.endpoint import make_call, make_tool_call_response
from support.host import ScriptedAskHandler, inspect_server_process
from support.processes import MCP_CHAT, run_cli
from support.waiting import wait_until_async

from mcp_chat import open_host
from mcp_chat.tools import script

THREE_CALLS_SCRIPT = 'for n in range(3):\n    await call("s.echo", {"text": f"inner {n}"})'
LIBRARY_PROGRAM = """
import asyncio, mcp_chat

async def main():
    async with mcp_chat.open_host() as host:
        await host.run("go")

asyncio.run(main())
"""


@pytest.fixture(autouse=True)
def user_config():
    write_user_config(s=make_raw_server_config(deny=["crash"]))


def make_script_response(code):
    return make_tool_call_response(make_call("run_script", code=code))


async def run_script(model, code):
    """Run a turn in which `model` calls `run_script` with `code`, and return the tool result."""
    model.script.append(make_script_response(code))
    async with open_host(yes=True) as host:
        await host.run("go")
    return model.get_tool_results()[-1]


@pytest.mark.parametrize(
    ("code", "expected_result"),
    [
        ('print("a")\nawait call("s.echo", {"text": "中"})', "a\n中"),
        ('(await call("s__echo", {"text": "[1, 2]"}))[1] + 1', "3"),
        ('(await call("s.picture"))["n"]', "1"),
        (
            'import asyncio\nawait asyncio.gather(*[call("s.meet", {"parties": 3}) for _ in range(3)])',
            '["met","met","met"]',
        ),
        ('try:\n    await call("s.fail")\nexcept RuntimeError as error:\n    print(error)', "s.fail: failure 0"),
    ],
)
async def test_result_contains_printed_output_and_last_value(model, code, expected_result):
    assert await run_script(model, code) == expected_result


async def test_script_cannot_read_files(model, home):
    private_path = home / "private.txt"
    private_path.write_text("private")
    assert "Permission denied" in await run_script(model, f"open({str(private_path)!r}).read()")


@pytest.mark.parametrize(
    ("code", "expected_error"),
    [
        ("import os\nos.environ", "not supported"),
        ("import socket", "No module named"),
        ('await call("s.crash")', "no tool"),
        ('await call("s.echo", {"text": 1})', "not of type 'string'"),
        ('await call("run_script", {"code": "1"})', "only the servers' tools"),
        ('await call("s.echo", {"text": {1}})', "JSON can hold"),
        ("x = (", "SyntaxError"),
    ],
)
async def test_forbidden_or_invalid_operation_returns_error(model, code, expected_error):
    assert expected_error in await run_script(model, code)


@pytest.mark.parametrize(
    ("code", "expected_error"),
    [
        ("while True: pass", "time limit"),
        ('x = []\nwhile True: x.append("a" * 10**6)', "memory limit"),
        ('while True: print("a" * 1000)', "printed more than 1 MB"),
        (
            'while True:\n    try:\n        await call("s.nap", {"seconds": 0})\n    except Exception:\n        pass',
            "more than 20 calls",
        ),
    ],
    ids=["cpu", "memory", "output", "calls"],
)
async def test_resource_limit_stops_script_and_lists_completed_calls(model, monkeypatch, code, expected_error):
    monkeypatch.setattr(script, "MAX_CPU_SECONDS", 1)
    monkeypatch.setattr(script, "MAX_MEMORY_BYTES", 30_000_000)
    monkeypatch.setattr(script, "MAX_CALLS", 20)
    result = await run_script(model, f'await call("s.write", {{"label": "first"}})\n{code}')
    assert expected_error in result
    assert "already run: 1 of s.write" in result


async def test_script_scoped_approval_covers_only_current_script(model):
    code = 'import asyncio\nawait asyncio.gather(*[call("s.write", {"label": str(n)}) for n in range(5)])'
    ask_handler = ScriptedAskHandler("script", None)
    model.script = [make_script_response(code), make_script_response(code)]
    async with open_host(ask=ask_handler) as host:
        await host.run("go")
        server_state = await inspect_server_process(host)
    assert server_state["events"] == [f"{sign}{number}" for number in range(5) for sign in "+-"]
    assert [question.in_script for question in ask_handler.questions] == [True, True]
    assert "declined" in model.get_tool_results()[1]


async def test_interruption_cancels_script_and_running_call(model, home):
    journal_path = home / "journal"
    write_user_config(s=make_raw_server_config(f"journal={journal_path}"))
    model.script = [make_script_response('await call("s.write", {"seconds": 60})')]
    async with open_host(yes=True) as host:
        turn = asyncio.create_task(host.run("go"))
        await wait_until_async(journal_path.exists)
        turn.cancel()
        await asyncio.wait([turn])
        server_state = await inspect_server_process(host)
        assert server_state["cancelled"] == 1
        await host.run("hi")
    assert "outcome is unknown" in model.get_tool_results()[0]


async def test_script_reads_full_result_while_model_receives_only_shape(model):
    rows = [{"id": number, "name": f"用户 {number}"} for number in range(3000)]
    for row in rows[1::2]:
        row["note"] = None
    result = {"content": [{"type": "text", "text": "3000 rows"}], "structuredContent": {"rows": rows}}

    def forward_last_result(request):
        result_id = request["messages"][-1]["tool_call_id"]
        return make_script_response(
            f'names = ",".join(row["name"] for row in result("{result_id}")["rows"])\n'
            'len(await call("s.echo", {"text": names}))'
        )

    model.script = [make_tool_call_response(make_call("s__verbatim", result=result)), forward_last_result]
    async with open_host(yes=True) as host:
        await host.run("go")
    json_summary, forwarded_length = model.get_tool_results()
    assert '{"rows": [3,000 × {"id": integer, "name": string, "note"?: null}]}' in json_summary
    assert len(json_summary) < 1500
    assert int(forwarded_length) == len(",".join(row["name"] for row in rows))


def test_json_output_includes_nested_calls(model):
    model.script = [make_script_response(THREE_CALLS_SCRIPT)]
    process = run_cli("--json", "--yes", "-p", "go")
    events = [json.loads(line) for line in process.stdout.splitlines()]
    nested_results = [event["text"] for event in events if event["type"] == "result" and event["parent"]]
    assert nested_results == ["inner 0", "inner 1", "inner 2"]


async def test_nested_call_results_are_saved_but_not_sent_to_model(model):
    await run_script(model, THREE_CALLS_SCRIPT)
    assert "inner 1\ninner 2" in run_cli("--continue", input="/show\n").stdout
    assert "inner 2" not in json.dumps(model.requests)


async def test_tool_definition_is_at_most_1500_bytes(model):
    async with open_host() as host:
        await host.run("go")
    definition = model.requests[0]["tools"][-1]
    assert definition["function"]["name"] == "run_script"
    assert len(json.dumps(definition).encode()) <= 1500


async def test_scripts_setting_disables_tool(model):
    write_user_config(s=make_raw_server_config(), chat={"scripts": False})
    assert "no tool" in await run_script(model, "1")


@pytest.mark.slow
@pytest.mark.parametrize("argv", [[*MCP_CHAT, "-p", "go"], [MCP_CHAT[0], "program.py"]], ids=["cli", "library"])
def test_process_exits_cleanly_after_script(model, argv):
    def respond_to_request(request):
        has_script_result = request["messages"][-1]["role"] == "tool"
        return "Done." if has_script_result else make_script_response("1")

    model.default_response = respond_to_request
    Path("program.py").write_text(LIBRARY_PROGRAM)
    for _ in range(20):
        process = subprocess.run(argv, input=b"", capture_output=True)
        assert process.returncode == 0, process.stderr
