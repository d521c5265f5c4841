"""The tool cache, which lets the first model request proceed while a server is still starting."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from support.config import make_catalog_server_config, make_raw_server_config, write_user_config
from support.endpoint import make_call, make_tool_call_response
from support.host import ScriptedAskHandler, join_notices
from support.paths import ROOT
from support.processes import run_cli
from support.waiting import wait_until

from mcp_chat import open_host
from mcp_chat.base.storage import APP_DIRECTORIES

# A server with `WAIT_FLAG` blocks at startup until `START_FILE` exists.
START_FILE = Path("go")
WAIT_FLAG = f"waits-for={START_FILE}"

TOOL_ONE = {"name": "one", "inputSchema": {"type": "object"}}
TOOL_TWO = {**TOOL_ONE, "name": "two"}
READ_ONLY = {"annotations": {"readOnlyHint": True}}


async def populate_cache(server_config, **options):
    """Run the server once so that its tools are cached, then block its next startup."""
    START_FILE.touch()
    write_user_config(s=server_config)
    async with open_host(**options) as host:
        await host.tools()
    START_FILE.unlink()


async def populate_cache_with_tools(tools, **options):
    await populate_cache(make_catalog_server_config(tools, WAIT_FLAG), **options)


def set_live_tools(tools):
    (Path.home() / "catalog0.json").write_text(json.dumps(tools))


def unblock_server_on_reply(event):
    if event.type == "reply":
        START_FILE.touch()


def make_response_after_startup(host, response):
    """Return a model script step that unblocks the server, waits for its startup to end, and returns `response`."""

    def respond(request):
        START_FILE.touch()
        wait_until(lambda: host.servers["s"].state != "starting")
        return response

    return respond


async def run_turn(**options):
    """Run one turn in which the server starts only after the first model response. Return the events."""
    events = []
    async with open_host(listener=events.append, **options) as host:
        host.subscribe(unblock_server_on_reply)
        await host.run("go")
    return events


def count_server_starts():
    return len(Path("starts").read_text().split())


@pytest.fixture
async def lazy_server_script(model):
    """The source file of a lazy server that has started once, to populate the cache."""
    script = Path("server.py")
    script.write_bytes((ROOT / "tests/support/raw_server.py").read_bytes())
    write_user_config(s={"command": sys.executable, "args": ["./server.py", "starts=starts"], "lazy": True})
    await run_turn(yes=True)
    assert count_server_starts() == 1
    return script


async def test_first_request_uses_cached_tools_while_server_starts(model):
    await populate_cache(make_raw_server_config(WAIT_FLAG))
    assert run_cli("-p", "hi").stdout == "Done.\n"
    assert "s__echo" in model.get_tool_names()


async def test_cache_does_not_store_secrets():
    await populate_cache(make_raw_server_config(env={"TOKEN": "s3cret-value"}))
    cache_files = list((APP_DIRECTORIES.user_cache_path / "tools").iterdir())
    assert cache_files
    for path in cache_files:
        assert b"s3cret" not in path.read_bytes()


async def test_arguments_are_validated_against_live_schema(model):
    await populate_cache_with_tools([{**TOOL_ONE, **READ_ONLY}], ask=ScriptedAskHandler())
    set_live_tools([{**TOOL_ONE, "inputSchema": {"type": "object", "properties": {"n": {"type": "integer"}}}}])
    model.script = [make_tool_call_response(make_call("s__one", n="x"), make_call("s__one", n=1))]
    await run_turn(ask=ScriptedAskHandler("once"))
    invalid_result, valid_result = model.get_tool_results()
    assert "not of type 'integer'" in invalid_result
    assert valid_result == "one ran"


async def test_approval_uses_live_annotations(model):
    await populate_cache_with_tools([{**TOOL_ONE, **READ_ONLY}], ask=ScriptedAskHandler())
    set_live_tools([TOOL_ONE])
    model.script = [make_tool_call_response(make_call("s__one"))]
    ask_handler = ScriptedAskHandler("once")
    await run_turn(ask=ask_handler)
    assert not ask_handler.questions[0].read_only


async def test_cached_tool_missing_from_live_server_is_rejected_and_removed(model):
    await populate_cache_with_tools([TOOL_ONE, TOOL_TWO], ask=ScriptedAskHandler())
    set_live_tools([TOOL_ONE])
    model.script = [make_tool_call_response(make_call("s__two"))]
    await run_turn(ask=ScriptedAskHandler())
    (result,) = model.get_tool_results()
    assert "no longer has the tool two" in result
    assert "s__two" not in model.get_tool_names()


@pytest.mark.parametrize("is_streaming", [False, True])
@pytest.mark.parametrize(
    ("live_tools", "expected_text"), [([TOOL_ONE], "Early."), ([TOOL_ONE, TOOL_TWO], "Done.")], ids=["fresh", "stale"]
)
async def test_undisplayed_response_is_requested_again_only_if_cache_is_stale(
    model, live_tools, expected_text, is_streaming
):
    await populate_cache_with_tools([TOOL_ONE])
    set_live_tools(live_tools)
    async with open_host(shows_deltas=is_streaming) as host:
        model.script = [make_response_after_startup(host, "Early.")]
        answer = await host.run("go")
        assert answer.text == expected_text
        assert len(host.default_agent.conversation.transcript) == 2
    builtin_tool_count = 2
    assert len(model.get_tool_names()) == len(live_tools) + builtin_tool_count


async def test_startup_failure_is_reported_and_invalidates_cached_tools(model):
    Path("license").touch()
    await populate_cache(make_catalog_server_config([TOOL_ONE], WAIT_FLAG, "needs=license"))
    Path("license").unlink()
    events = []
    async with open_host(listener=events.append) as host:
        model.script = [make_response_after_startup(host, make_tool_call_response(make_call("s__one")))]
        await host.run("go")
    assert "exited with code 1 while starting" in join_notices(events)
    assert model.get_tool_names() == []


async def test_tool_listing_waits_for_live_server(model):
    await populate_cache_with_tools([TOOL_ONE])
    async with open_host() as host:
        await host.run("hi")
        assert "s__one" in model.get_tool_names()
        listing_task = asyncio.create_task(host.tools(), eager_start=True)
        assert not listing_task.done()
        set_live_tools([TOOL_TWO])
        START_FILE.touch()
        assert [tool.name for tool in await listing_task] == ["two"]


async def test_cached_lazy_server_does_not_start_without_call(lazy_server_script, model):
    await run_turn(yes=True)
    assert "s__write" in model.get_tool_names()
    assert count_server_starts() == 1


async def test_cached_lazy_server_starts_on_call(lazy_server_script, model):
    model.script = [make_tool_call_response(make_call("s__write"))]
    await run_turn(yes=True)
    assert count_server_starts() == 2
    assert model.get_tool_results() == ["written"]


async def test_source_change_invalidates_lazy_server_cache(lazy_server_script):
    lazy_server_script.write_bytes(lazy_server_script.read_bytes() + b"# edited\n")
    await run_turn(yes=True)
    assert count_server_starts() == 2


async def test_writes_run_sequentially_despite_cached_read_only_annotation(model):
    write_tool = {**TOOL_ONE, "name": "write"}
    await populate_cache_with_tools([{**write_tool, **READ_ONLY}])
    set_live_tools([write_tool])
    slow_call = make_call("s__write", seconds=0.1)  # the second call would overlap it if both ran concurrently
    model.script = [make_tool_call_response(slow_call, make_call("s__write"))]
    events = await run_turn(yes=True)
    call_event_types = [event.type for event in events if event.type in ("call", "result")]
    assert call_event_types == ["call", "result", "call", "result"]
