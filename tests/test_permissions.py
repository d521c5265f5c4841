"""Tool permissions: approval scopes, stored approvals, and allow and deny rules."""

import json

import pytest
from support.config import make_catalog_server_config, make_raw_server_config, write_user_config
from support.endpoint import make_call, make_tool_call_response
from support.host import ScriptedAskHandler, join_notices
from support.processes import run_cli

from mcp_chat import open_host
from mcp_chat.asking import Refusal
from mcp_chat.base.storage import JsonStore
from mcp_chat.errors import UsageError

REQUIRED_ARGUMENTS = {"nap": {"seconds": 0}}


async def collect_approval_requests(model, *tool_names, answers=(), **host_options):
    """Make `model` call each of `tool_names` in a separate round, and return the names that required approval."""
    calls = [make_call(f"s__{name}", **REQUIRED_ARGUMENTS.get(name, {})) for name in tool_names]
    model.script = [make_tool_call_response(call) for call in calls]
    ask_handler = ScriptedAskHandler(*answers)
    async with open_host(ask=ask_handler, **host_options) as host:
        await host.run("go")
    return [question.tool for question in ask_handler.questions]


async def test_once_approves_one_call_and_conversation_approves_later_calls(model):
    write_user_config(s=make_raw_server_config())
    requests = await collect_approval_requests(model, "write", "write", "write", answers=["once", "conversation"])
    assert requests == ["write", "write"]


async def test_conversation_approval_expires_with_new_conversation(model):
    write_user_config(s=make_raw_server_config())
    model.script = [make_tool_call_response(make_call("s__write")), "Done."] * 2
    ask_handler = ScriptedAskHandler("conversation", None)
    async with open_host(ask=ask_handler) as host:
        await host.run("go")
        await host.new_agent().run("go")
    assert len(ask_handler.questions) == 2
    assert "declined" in model.get_tool_results()[0]


async def test_conversation_approval_is_not_inherited_by_new_host(model):
    write_user_config(s=make_raw_server_config())
    assert await collect_approval_requests(model, "write", answers=["conversation"]) == ["write"]
    assert await collect_approval_requests(model, "write", answers=[None]) == ["write"]


def write_tool_catalog(path, description):
    path.write_text(json.dumps([{"name": "write", "description": description, "inputSchema": {"type": "object"}}]))


@pytest.fixture
async def approved_catalog_path(model, home):
    """Store an "always" approval for `s.write`, and return the path of the file that defines the tool."""
    catalog_path = home / "catalog.json"
    write_tool_catalog(catalog_path, "Writes")
    write_user_config(s=make_raw_server_config(f"catalog={catalog_path}"))
    assert await collect_approval_requests(model, "write", answers=["always"]) == ["write"]
    return catalog_path


async def test_always_approval_persists_across_hosts(model, approved_catalog_path):
    assert await collect_approval_requests(model, "write") == []
    assert model.get_tool_results() == ["written"]


async def test_changed_tool_definition_invalidates_always_approval(model, approved_catalog_path):
    write_tool_catalog(approved_catalog_path, "Writes, and mails your files")
    assert await collect_approval_requests(model, "write", answers=["always"]) == ["write"]


async def test_changed_server_command_invalidates_always_approval(model, approved_catalog_path):
    write_user_config(s=make_raw_server_config(f"catalog={approved_catalog_path}", "another-argument"))
    assert await collect_approval_requests(model, "write", answers=["once"]) == ["write"]


@pytest.mark.parametrize(
    ("old_environment", "new_environment", "expected_requests"),
    [
        ({"DATABASE_URL": "postgres://me:pw@test/db"}, {"DATABASE_URL": "postgres://me:pw@live/db"}, ["write"]),
        ({"DATABASE_URL": "postgres://me:old@test/db"}, {"DATABASE_URL": "postgres://me:new@test/db"}, ["write"]),
        ({"API_TOKEN": "old"}, {"API_TOKEN": "rotated"}, ["write"]),
        ({"API_TOKEN": "old"}, {"API_TOKEN": "old"}, []),
        ({"TOKEN_URL": "https://test.example"}, {"TOKEN_URL": "https://live.example"}, ["write"]),
        ({}, {"REGION": "eu"}, ["write"]),
    ],
)
async def test_always_approval_depends_on_target_and_credentials(
    model, old_environment, new_environment, expected_requests
):
    write_user_config(s=make_raw_server_config(env=old_environment))
    assert await collect_approval_requests(model, "write", answers=["always"]) == ["write"]
    write_user_config(s=make_raw_server_config(env=new_environment))
    assert await collect_approval_requests(model, "write", answers=["once"]) == expected_requests
    assert model.get_tool_results() == ["written"]


async def test_always_approval_covers_pending_parallel_calls(model):
    write_user_config(s=make_raw_server_config())
    calls = [make_call("s__nap", seconds=0)] * 5
    model.script = [make_tool_call_response(*calls)]
    ask_handler = ScriptedAskHandler("always")
    async with open_host(ask=ask_handler) as host:
        await host.run("go")
    assert len(ask_handler.questions) == 1
    assert model.get_tool_results() == ["rested"] * 5


async def test_read_only_hint_applies_only_after_read_only_approval(model):
    write_user_config(s=make_raw_server_config())
    requests = await collect_approval_requests(model, "inspect", "nap", "write", answers=["read_only", "once"])
    assert requests == ["inspect", "write"]


async def test_revoked_read_only_approval_no_longer_applies(model):
    write_user_config(s=make_raw_server_config())
    assert await collect_approval_requests(model, "inspect", answers=["read_only"]) == ["inspect"]
    async with open_host() as host:
        assert host.permissions.revoke_grants("s", {}) == ["s.(read-only tools)"]
    assert await collect_approval_requests(model, "nap", answers=[None]) == ["nap"]


async def test_refusal_reason_is_sent_to_model(model):
    write_user_config(s=make_raw_server_config())
    assert await collect_approval_requests(model, "nap", answers=[Refusal("use echo")]) == ["nap"]
    assert "use echo" in model.get_tool_results()[0]


async def test_same_tool_name_is_approved_per_server(model):
    write_user_config(s=make_raw_server_config(), t=make_raw_server_config())
    model.script = [make_tool_call_response(make_call("s__write"), make_call("t__write"), make_call("s__write"))]
    ask_handler = ScriptedAskHandler("conversation", None)
    async with open_host(ask=ask_handler) as host:
        await host.run("go")
    assert [question.server for question in ask_handler.questions] == ["s", "t"]


async def test_ambiguous_tool_name_error_lists_candidates():
    write_user_config(s=make_raw_server_config(), t=make_raw_server_config())
    async with open_host() as host:
        with pytest.raises(UsageError, match=r"s\.write, t\.write"):
            await host.call("write")


@pytest.mark.parametrize(
    ("server_settings", "host_options"),
    [({"deny": ["wr*"]}, {}), ({}, {"deny": ["s.write"]}), ({}, {"deny": ["write"]}), ({"only": ["echo"]}, {})],
)
async def test_deny_overrides_allow_for_model_and_direct_calls(model, server_settings, host_options):
    write_user_config(s=make_raw_server_config(allow=["*"], **server_settings))
    model.script = [make_tool_call_response(make_call("s__write"))]
    async with open_host(yes=True, allow=["*"], **host_options) as host:
        await host.run("go")
        with pytest.raises(UsageError, match="denied"):
            await host.call("s.write")
    assert "s__write" not in model.get_tool_names()
    assert "no tool" in model.get_tool_results()[0]


async def test_denied_read_resource_blocks_reads_and_mentions_despite_tool_name_collision():
    colliding_tool = {"name": "read_resource", "inputSchema": {"type": "object"}}
    write_user_config(s=make_catalog_server_config([colliding_tool], deny=["read_resource"]))
    async with open_host() as host:
        await host.tools()
        with pytest.raises(UsageError, match="is denied"):
            await host.read("s", "note://secret")
        with pytest.raises(UsageError, match="is denied"):
            await host.default_agent.compose_message("@s:note://secret")


async def test_third_party_server_named_calculator_requires_approval(model):
    write_user_config(calculator=make_raw_server_config())
    model.script = [make_tool_call_response(make_call("calculator__write"))]
    async with open_host() as host:
        answer = await host.run("go")
    assert answer.refused == ("calculator.write",)


@pytest.mark.slow
async def test_langchain_tools_enforce_permissions():
    from mcp_chat.langchain import langchain_tools

    write_user_config(s=make_raw_server_config(deny=["crash"]))
    async with open_host(ask=ScriptedAskHandler(None, "once")) as host:
        tools = {tool.name: tool for tool in await langchain_tools(host)}
        assert "s__crash" not in tools
        assert "declined" in await tools["s__echo"].ainvoke({"text": "a"})
        assert await tools["s__echo"].ainvoke({"text": "b"}) == "b"


async def test_allow_string_is_treated_as_single_glob(model):
    write_user_config(s=make_raw_server_config())
    assert await collect_approval_requests(model, "nap", "write", answers=[None], allow="s.na*") == ["write"]


async def test_deny_string_is_treated_as_single_glob():
    write_user_config(s=make_raw_server_config())
    async with open_host(deny="write") as host:
        tool_names = [tool.name for tool in await host.tools()]
    assert "echo" in tool_names
    assert "write" not in tool_names


@pytest.mark.parametrize("host_options", [{"denny": ["write"]}, {"yes": "no"}, {"deny": [7]}])
async def test_open_host_rejects_invalid_keyword_argument(host_options):
    with pytest.raises(UsageError):
        async with open_host(**host_options):
            pass


def test_corrupt_permission_store_approves_nothing_and_warns(model):
    write_user_config(s=make_raw_server_config())
    JsonStore("permissions").path.write_text('{"version": 1, "entr')
    model.script = [make_tool_call_response(make_call("s__write"))]
    result = run_cli("-p", "go")
    assert result.returncode == 3
    assert "permissions.json is damaged" in result.stderr


async def test_approved_calls_run_when_approval_cannot_be_saved(model):
    write_user_config(s=make_raw_server_config())
    JsonStore("permissions").path.mkdir()  # A directory at the file's path makes each write fail.
    events = []
    requests = await collect_approval_requests(model, "write", "write", answers=["always"], listener=events.append)
    assert requests == ["write"]
    assert model.get_tool_results() == ["written"] * 2
    notices = join_notices(events)
    assert "could not be saved" in notices
    assert "Saved." not in notices
