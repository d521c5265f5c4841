"""Guarantees of the library API to a program that embeds the host."""

import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.config import make_raw_server_config, make_stdio_config, write_user_config
from support.endpoint import make_call, make_tool_call_response
from support.host import ScriptedAskHandler, get_result_text
from support.processes import SDK_SERVER

from mcp_chat import open_host
from mcp_chat.base.storage import APP_DIRECTORIES
from mcp_chat.commands.context import CommandContext
from mcp_chat.errors import UsageError
from mcp_chat.servers.content import parse_tool_result

SECONDS_PER_DAY = 86_400
GLOBAL_STATE_PROGRAM = """
import asyncio, gc, logging, os, sys, threading, warnings
import mcp, openai
from mcp_chat import open_host

def get_global_state():
    thread_names = [thread.name for thread in threading.enumerate()]
    handlers = logging.getLogger().handlers + logging.getLogger("mcp").handlers
    return gc.get_freeze_count(), gc.isenabled(), list(warnings.filters), thread_names, dict(os.environ), handlers

async def main():
    async with open_host() as host:
        await host.run("hi")

initial_state = get_global_state()
asyncio.run(main())
final_state = get_global_state()
assert final_state == initial_state, (initial_state, final_state)
"""


@pytest.fixture(autouse=True)
def user_config():
    write_user_config(s=make_raw_server_config())


async def test_agents_run_concurrently_on_shared_servers(model):
    def respond_to_request(request):
        user_message, *later_messages = request["messages"][1:]
        if not later_messages:
            return make_tool_call_response(make_call("s__meet", parties=3))
        return f"{user_message['content']} {later_messages[-1]['content']}"

    model.default_response = respond_to_request
    events_by_agent = [[], [], []]
    async with open_host(yes=True) as host:
        agents = [host.new_agent(listener=events.append) for events in events_by_agent]
        answers = await asyncio.gather(*(agent.run(str(number)) for number, agent in enumerate(agents)))
    expected_texts = ["0 met", "1 met", "2 met"]
    assert [answer.text for answer in answers] == expected_texts
    for events, expected_text in zip(events_by_agent, expected_texts, strict=True):
        assert [event.text for event in events if event.type == "answer"] == [expected_text]
    assert len({answer.session for answer in answers}) == 3


def test_host_does_not_modify_global_process_state(model):
    process = subprocess.run([sys.executable, "-c", GLOBAL_STATE_PROGRAM], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


async def test_listener_exception_propagates_unwrapped(model):
    async with open_host(listener=lambda event: event.type == "text" and event.missing_attribute) as host:
        with pytest.raises(AttributeError, match="missing_attribute"):
            await host.run("hi")
    assert len(model.requests) == 1


async def test_sampling_uses_model_selected_after_server_startup_and_records_usage(endpoints):
    write_user_config(s=make_stdio_config(SDK_SERVER))
    async with open_host(ask=ScriptedAskHandler(True)) as host:
        await host.tools()
        await CommandContext(host).switch_model(base_url=endpoints().url, model="m")
        assert get_result_text(await host.call("sample")) == "Done."
        assert host.default_agent.conversation.usage.requests == 1


async def test_expired_files_are_pruned_from_result_cache():
    cache_directory = APP_DIRECTORIES.user_cache_path / "results"
    cache_directory.mkdir(parents=True)
    for file_name, age_days in (("expired", 8), ("recent", 6)):
        modification_time = time.time() - age_days * SECONDS_PER_DAY
        (cache_directory / file_name).touch()
        os.utime(cache_directory / file_name, (modification_time, modification_time))
    async with open_host() as host:
        (saved_path,) = parse_tool_result(await host.call("picture")).files
    assert {str(path) for path in cache_directory.iterdir()} == {saved_path, str(cache_directory / "recent")}


@pytest.mark.parametrize("value", [float("nan"), Path("a")], ids=["nan", "path"])
async def test_non_json_argument_is_rejected(value):
    async with open_host() as host:
        with pytest.raises(UsageError, match="not JSON"):
            await host.call("write", {"seconds": value})


async def test_new_agent_accepts_output_schema(model):
    model.script = ["[1]"]
    async with open_host() as host:
        answer = await host.new_agent().run("go", schema={"type": "array"})
    assert answer.value == [1]
