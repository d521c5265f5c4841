"""A host keeps its workspace, and each agent keeps its configuration, its questions and its recovery guesses."""

import asyncio
import json
import threading
from pathlib import Path

import pytest
from support.config import make_raw_server_config, make_stdio_config, write_user_config
from support.endpoint import HttpResponse, make_call, make_tool_call_response
from support.host import ScriptedAskHandler, inspect_server_process, record_events
from support.processes import SDK_SERVER
from support.waiting import wait_until_async

from mcp_chat import open_host
from mcp_chat.agent.session_store import list_saved_sessions
from mcp_chat.errors import ChatError, ModelError


@pytest.fixture
def other_directory(home):
    directory = home / "other"
    directory.mkdir()
    (directory / "AGENTS.md").write_text("Untrusted instructions", encoding="utf-8")
    (directory / "a.txt").write_text("Other attachment", encoding="utf-8")
    return directory


def call_tool_once(request):
    """Call the tool that the user's message names, then answer with its result."""
    last_message = request["messages"][-1]
    if last_message["role"] == "tool":
        return last_message["content"]
    return make_tool_call_response(make_call(last_message["content"]))


async def test_chdir_does_not_change_trust_of_open_host(model, other_directory, monkeypatch):
    write_user_config(s=make_raw_server_config())
    Path("AGENTS.md").write_text("Trusted instructions", encoding="utf-8")
    async with open_host() as host:
        monkeypatch.chdir(other_directory)
        await host.load()
        await host.run("hi")
    system_prompt = model.requests[0]["messages"][0]["content"]
    assert "Trusted instructions" in system_prompt
    assert "Untrusted instructions" not in system_prompt


async def test_cwd_decides_server_directory_attachments_and_saved_directory(model, other_directory, monkeypatch):
    write_user_config(s=make_raw_server_config())
    project_directory = Path.cwd()
    Path("a.txt").write_text("Project attachment", encoding="utf-8")
    monkeypatch.chdir(other_directory)
    async with open_host(cwd=project_directory, trace="trace.jsonl") as host:
        assert Path((await inspect_server_process(host))["cwd"]) == project_directory
        await host.run(await host.default_agent.compose_message("@a.txt"))
    assert "Project attachment" in model.requests[0]["messages"][-1]["content"]
    assert [session.directory for session in list_saved_sessions()] == [str(project_directory)]
    assert (project_directory / "trace.jsonl").exists()


async def test_missing_cwd_is_named_in_error():
    with pytest.raises(ChatError, match="missing does not exist"):
        async with open_host(cwd="missing"):
            pass


async def test_environment_change_does_not_reach_open_host(model, endpoints, monkeypatch):
    write_user_config(s=make_raw_server_config())
    async with open_host() as host:
        monkeypatch.setenv("OPENAI_BASE_URL", endpoints().url)
        await host.load()
        await host.new_agent().run("hi")
    assert len(model.requests) == 1


async def test_agent_has_its_own_endpoint_system_prompt_and_servers(model, endpoints):
    write_user_config(a=make_raw_server_config(), b=make_raw_server_config())
    other_endpoint = endpoints()
    async with open_host() as host:
        config = host.resolve_agent_config(base_url=other_endpoint.url, model="m", system="Be brief.", use=["b"])
        await asyncio.gather(host.run("first"), host.new_agent(config).run("second"))
    assert [request["messages"][-1]["content"] for request in model.requests] == ["first"]
    assert [message["content"] for message in other_endpoint.requests[0]["messages"]] == ["Be brief.", "second"]
    assert {"a__echo", "b__echo"} <= set(model.get_tool_names())
    assert {"a__echo", "b__echo"} & set(other_endpoint.get_tool_names()) == {"b__echo"}


async def test_agent_rules_do_not_affect_other_agents(model):
    write_user_config(s=make_raw_server_config())
    model.default_response = call_tool_once
    async with open_host() as host:
        allowed_answer = await host.new_agent(host.resolve_agent_config(allow=["s.write"])).run("s__write")
        default_answer = await host.run("s__write")
    assert allowed_answer.text == "written"
    assert default_answer.refused == ("s.write",)


async def test_agent_deny_rules_add_to_those_of_host(model):
    write_user_config(s=make_raw_server_config())
    async with open_host(deny=["write"]) as host:
        await host.new_agent(host.resolve_agent_config(deny=["echo"])).run("hi")
    assert {"s__write", "s__echo", "s__big"} & set(model.get_tool_names()) == {"s__big"}


async def test_events_and_approval_name_agent_and_call(model):
    write_user_config(s=make_raw_server_config())
    model.default_response = call_tool_once
    ask_handler = ScriptedAskHandler("once")
    async with open_host() as host:
        await host.tools()
        events = record_events(host)
        agent = host.new_agent(ask=ask_handler)
        await agent.run("s__write")
    (question,) = ask_handler.questions
    call_started = next(event for event in events if event.type == "call")
    assert (question.agent_id, question.call_id) == (agent.id, call_started.id)
    assert {event.agent_id for event in events if event.type != "server"} == {agent.id}


async def test_open_question_does_not_block_other_agent(model):
    write_user_config(s=make_raw_server_config())
    model.default_response = call_tool_once
    unanswered_handler = ScriptedAskHandler(lambda question: asyncio.Event().wait())
    async with open_host() as host:
        blocked_turn = asyncio.create_task(host.new_agent(ask=unanswered_handler).run("s__write"))
        await wait_until_async(lambda: unanswered_handler.questions)
        answer = await host.new_agent(ask=ScriptedAskHandler("once")).run("s__write")
        blocked_turn.cancel()
        await asyncio.wait([blocked_turn])
    assert answer.text == "written"


async def test_sampling_request_goes_to_agent_whose_call_caused_it(model, endpoints):
    write_user_config(s=make_stdio_config(SDK_SERVER))
    agent_endpoint = endpoints()
    agent_endpoint.script = [make_tool_call_response(make_call("s__sample")), "Sampled.", "Done."]
    ask_handler = ScriptedAskHandler("once", True)
    async with open_host(ask=ScriptedAskHandler()) as host:
        agent = host.new_agent(host.resolve_agent_config(base_url=agent_endpoint.url, model="m"), ask=ask_handler)
        answer = await agent.run("go")
    assert ask_handler.questions[1].agent_id == agent.id
    assert answer.usage.requests == 3
    assert model.requests == []


async def test_guessed_context_window_is_invisible_to_other_agents_until_it_succeeds(model):
    write_user_config(s=make_raw_server_config())
    overflow = HttpResponse(400, {"error": {"message": "context length exceeded"}})
    may_respond = threading.Event()

    def reject_after_signal(request):
        may_respond.wait(30)
        return overflow

    async with open_host() as host:
        agent = host.new_agent()
        await agent.run("x" * 40_000)
        initial_window = agent.model.context_window
        model.script = [overflow]
        model.default_response = reject_after_signal
        turn = asyncio.create_task(agent.run("again"))
        await wait_until_async(lambda: len(model.requests) == 3)
        assert host.default_agent.model.context_window == initial_window
        may_respond.set()
        with pytest.raises(ModelError):
            await turn
        assert host.default_agent.model.context_window == initial_window


async def test_guessed_context_window_stays_private_after_it_succeeds(model):
    write_user_config(s=make_raw_server_config())
    async with open_host() as host:
        agent = host.new_agent()
        await agent.run("x" * 40_000)
        rejected_length = len(json.dumps(model.requests[0]))
        model.script = [HttpResponse(400, {"error": {"message": "context length exceeded"}})]
        await agent.run("again")
        assert agent.model.context_window < rejected_length / 4 < host.default_agent.model.context_window
