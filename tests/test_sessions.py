"""Saving, resuming, searching and deleting sessions."""

import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.config import make_raw_server_config, write_user_config
from support.endpoint import make_call, make_tool_call_response
from support.host import join_notices, record_events
from support.paths import ROOT, is_private
from support.processes import MCP_CHAT, run_cli
from support.request_validation import validate_request
from support.waiting import wait_until

from mcp_chat import open_host
from mcp_chat.agent.conversation import Conversation
from mcp_chat.agent.session_store import SessionFile, get_sessions_directory, list_saved_sessions
from mcp_chat.config.endpoint import Endpoint
from mcp_chat.model.encoding import BodyEncoder
from mcp_chat.model.formats import API_FORMATS
from mcp_chat.model.messages import Message, ModelRequest, RequestTarget

SAMPLE_SESSION_PATH = ROOT / "tests/stored/v1/sessions/20270102-sample.jsonl"


def get_message_contents(request):
    """Return the content of each message in `request` after the system prompt."""
    return [message["content"] for message in request["messages"][1:]]


def get_user_texts(conversation):
    """Return the user messages of a `conversation` that has no tool calls."""
    return [message.text for message in conversation.messages[::2]]


def find_session_containing(content):
    return next((path for path in get_sessions_directory().glob("*.jsonl") if content in path.read_bytes()), None)


def append_partial_record(session_path):
    """Append an incomplete line to `session_path`, as a crash during a write would."""
    with session_path.open("ab") as file:
        file.write(b'{"type":"message","role":"to')


@pytest.fixture(autouse=True)
def user_config():
    write_user_config(s=make_raw_server_config())


@pytest.fixture
async def session_path(model):
    """The path of a saved session that has two turns, with a partial record between them."""
    write_user_config(s=make_raw_server_config(enabled=False))
    async with open_host() as host:
        answer = await host.run("第一句")
    path = get_sessions_directory() / f"{answer.session}.jsonl"
    append_partial_record(path)
    async with open_host(continue_last=True) as host:
        await host.run("deuxième")
    return path


def test_killed_process_resumes_with_all_completed_messages(model):
    # The first call is still running when the process is killed.
    model.script = [make_tool_call_response(make_call("s__nap", seconds=60), make_call("s__nap", seconds=0))]
    argv = [*MCP_CHAT, "-p", "第一句", "--yes"]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            path = wait_until(lambda: find_session_containing(b"rested"))
        finally:
            process.kill()
    append_partial_record(path)

    assert run_cli("--continue", "-p", "second").returncode == 0
    assert run_cli("--resume", path.stem[-6:], "-p", "troisième").returncode == 0

    interrupted_result = model.get_tool_results()[0]
    assert "may have run" in interrupted_result
    expected_contents = ["第一句", "", interrupted_result, "rested", "second", "Done.", "troisième"]
    assert get_message_contents(model.requests[-1]) == expected_contents


async def test_session_file_is_private(session_path):
    assert is_private(session_path)


@pytest.mark.usefixtures("session_path")
async def test_session_search_filters_by_case_insensitive_text():
    matches = json.loads(run_cli("sessions", "--search", "DEUXIÈME", "--json").stdout)
    assert matches[0]["title"] == "第一句"
    assert list(list_saved_sessions("absent")) == []


async def test_session_delete_removes_file(session_path):
    assert run_cli("sessions", "--delete", session_path.stem).returncode == 0
    assert not session_path.exists()


async def test_concurrent_writers_fork_session(model):
    async with open_host() as first_host:
        await first_host.run("shared")
        async with open_host(continue_last=True) as second_host:
            events = record_events(first_host)
            await second_host.run("b1")
            await first_host.run("a1")
            await second_host.run("b2")
            await first_host.run("a2")
    assert "another process" in join_notices(events)
    for host, expected_texts in ((first_host, ["shared", "a1", "a2"]), (second_host, ["shared", "b1", "b2"])):
        conversation = Conversation.load(SessionFile(host.default_agent.conversation.id), print, save=False)
        assert get_user_texts(conversation) == expected_texts
        assert conversation.usage.requests == 3


async def test_forked_session_retains_compaction(model):
    model.script = ["word " * 2000] * 2
    async with open_host() as first_host:
        await first_host.run("one")
        await first_host.run("two")
        await first_host.default_agent.compact()
        async with open_host(continue_last=True) as second_host:
            await second_host.run("elsewhere")
        await first_host.run("here")
    contents_before_resume = get_message_contents(model.requests[-1])
    async with open_host(resume=first_host.default_agent.conversation.id) as resumed_host:
        await resumed_host.run("again")
    assert get_message_contents(model.requests[-1]) == [*contents_before_resume, "Done.", "again"]


async def test_full_disk_is_reported_once_and_loses_no_messages(model):
    resource = pytest.importorskip("resource")
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    async with open_host() as host:
        events = record_events(host)
        await host.run("one")
        file_size = SessionFile(host.default_agent.conversation.id).path.stat().st_size
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size + 10, hard_limit))
        try:
            await host.run("two")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
        await host.run("three")
    async with open_host(continue_last=True) as host:
        assert get_user_texts(host.default_agent.conversation) == ["one", "two", "three"]
    assert join_notices(events).count("cannot be saved") == 1


async def test_unsaved_session_leaves_no_files(model):
    model.script = [make_tool_call_response(make_call("s__big", lines=5000), make_call("s__picture"))]
    async with open_host(save=False, yes=True) as host:
        await host.run("go")
        attachment_directory = host.default_agent.conversation.attachments_directory
        assert {path.suffix for path in attachment_directory.iterdir()} == {".txt", ".png", ".json"}
    assert not attachment_directory.exists()
    assert not get_sessions_directory().exists()


@given(st.data())
def test_corrupt_session_file_produces_valid_request(data):
    line_lengths = st.sampled_from([None, None, None, 0, 30])  # `None` leaves the line intact.
    lines = SAMPLE_SESSION_PATH.read_bytes().splitlines(keepends=True)
    truncated_lines = [line[: data.draw(line_lengths)] for line in lines]
    session_file = SessionFile("corrupt")
    session_file.path.parent.mkdir(parents=True, exist_ok=True)
    session_file.path.write_bytes(b"".join(truncated_lines) + data.draw(st.binary(max_size=20)))

    conversation = Conversation.load(session_file, print, save=False)
    conversation.add_message(Message("user", "and now?"))

    target = RequestTarget(Endpoint("", "", "m"), ())
    body, _ = BodyEncoder(API_FORMATS["chat"]).encode(ModelRequest("", conversation.messages), target)
    validate_request("/", body, "generic")


async def test_undo_persists_after_resume(model):
    async with open_host() as host:
        await host.run("retained")
        await host.run("undone")
        host.default_agent.conversation.undo()
    async with open_host(continue_last=True) as host:
        await host.run("next")
    assert get_message_contents(model.requests[-1]) == ["retained", "Done.", "next"]


async def test_failed_save_is_retried_on_exit(model):
    get_sessions_directory().write_text("This file prevents creation of the sessions directory.")
    async with open_host() as host:
        await host.run("one")
        get_sessions_directory().unlink()
    async with open_host(continue_last=True) as host:
        assert [message.text for message in host.default_agent.conversation.messages] == ["one", "Done."]
