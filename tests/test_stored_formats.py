"""Data that a release stored loads completely: from samples, and from the release's own code where git has it."""

import asyncio
import io
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from support.config import make_raw_server_config, write_user_config
from support.endpoint import make_call, make_tool_call_response
from support.host import ScriptedAskHandler, join_notices
from support.oauth_server import run_oauth_server
from support.paths import ROOT
from support.processes import run_cli

from mcp_chat import open_host
from mcp_chat.agent.conversation import Conversation
from mcp_chat.agent.export import to_markdown
from mcp_chat.agent.session_format import from_entry, to_entry
from mcp_chat.agent.session_store import SessionFile
from mcp_chat.base.storage import APP_DIRECTORIES
from mcp_chat.config.agent_config import PermissionRules
from mcp_chat.config.server import ServerConfig
from mcp_chat.config.trust import read_trust_actions
from mcp_chat.config.trust_store import (
    DECLINE_DIRECTORY,
    USE_DIRECTORY,
    TrustAction,
    grant_trust,
    read_approved_actions,
)
from mcp_chat.config.workspace import Workspace
from mcp_chat.errors import UsageError
from mcp_chat.servers.tool import Tool
from mcp_chat.tools.permissions import PermissionPolicy

SAMPLES = ROOT / "tests/stored"
SAMPLES_0_2_0 = SAMPLES / "0.2.0"
COMPLETE_SESSION_ID = next(SAMPLES_0_2_0.glob("data/sessions/*.jsonl")).stem
RELEASE_COMMITS = {"0.1.0": "fb5504c", "0.2.0": "99aa3a6"}
PROGRAM_THAT_STORES_EVERYTHING = """
import asyncio, httpx2
from mcp_chat import asking, open_host

async def ask(question):
    if isinstance(question, asking.LogIn):
        async with httpx2.AsyncClient() as browser:
            return (await browser.get(question.url)).headers["location"]
    return "always" if isinstance(question, asking.ApproveCall) else True

async def main():
    async with open_host(ask=ask) as host:
        await host.run("第一句")

asyncio.run(main())
"""


def install_sample(name):
    shutil.copytree(SAMPLES / name, APP_DIRECTORIES.user_data_path, dirs_exist_ok=True)


def load_conversation(session_id, events=None):
    return Conversation.load(SessionFile(session_id), print if events is None else events.append, save=True)


def rewrite_session(session_id, old, new):
    path = SessionFile(session_id).path
    content = path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new, 1))


def test_version_1_conversation_loads():
    install_sample("v1")
    conversation = load_conversation("20270102-sample")
    roles = [message.role for message in conversation.transcript]
    assert roles == ["user", "assistant", "tool", "tool", "assistant", "user", "assistant"]
    assert [message.text for message in conversation.messages] == ["They read a file.", "谢谢", "不客气"]
    assert conversation.transcript[1].replay == {"reasoning_field": "reasoning_content"}
    assert conversation.usage.input_tokens == 120
    assert "the whole result" in to_markdown(conversation)
    assert "taken back" not in to_markdown(conversation)


def test_version_2_conversation_loads():
    install_sample("v2")
    conversation = load_conversation("20270104-sample")
    question, _, result, rejection, _, message_after_stop = conversation.transcript
    assert question.user_input == "看看 @a.txt"
    assert (result.tool, result.is_error) == ("files.read_file", False)
    assert rejection.is_error
    assert message_after_stop.follows_interruption
    assert conversation.context_entries["the date"] == "Date: Tuesday 2027-01-05"
    assert conversation.was_stopped


def test_version_2_conversation_keeps_approvals_and_skills():
    install_sample("v2")
    conversation = load_conversation("20270104-skill")
    assert [grant["name"] for grant in conversation.grants.values()] == ["files.read_file"]
    (summary,) = conversation.history.messages
    assert summary.text.endswith("Steep it.\n</skill>")


def test_every_stored_key_survives_round_trip():
    install_sample("0.2.0/data")
    for line in SessionFile(COMPLETE_SESSION_ID).path.read_bytes().splitlines():
        entry = json.loads(line)
        assert entry.items() <= to_entry(from_entry(entry, version=2)).items()


def test_complete_conversation_gives_model_same_messages_as_0_2_0():
    install_sample("0.2.0/data")
    events = []
    conversation = load_conversation(COMPLETE_SESSION_ID, events)
    messages = [{"role": message.role, "content": message.content} for message in conversation.messages]
    assert messages == json.loads((SAMPLES_0_2_0 / "visible-messages.json").read_bytes())
    assert events == []


def test_complete_conversation_exports_like_0_2_0():
    install_sample("0.2.0/data")
    expected = (SAMPLES_0_2_0 / "export.md").read_text(encoding="utf-8")
    assert to_markdown(load_conversation(COMPLETE_SESSION_ID)) == expected


def test_stored_script_calls_load():
    install_sample("0.2.0/data")
    conversation = load_conversation(COMPLETE_SESSION_ID)
    script_result = next(message for message in conversation.transcript if message.tool == "run_script")
    (call,) = conversation.read_script_calls(script_result)
    assert (call.tool, call.arguments, call.parent) == ("s.echo", {"text": "inner"}, script_result.call_id)


def test_unknown_key_does_not_drop_message():
    install_sample("v2")
    rewrite_session("20270104-sample", b'"role":"user"', b'"role":"user","future_key":1')
    events = []
    assert load_conversation("20270104-sample", events).transcript[0].user_input == "看看 @a.txt"
    assert events == []


@pytest.mark.parametrize(
    ("replacement", "reason"),
    [
        (b'"role":"user', "not valid JSON"),
        (b'"role":"robot"', "unknown message role 'robot'"),
        (b'"role":"user","images":5', "key images has the invalid type int"),
        (b'"role":"user","type":"future"', "unknown entry type 'future'"),
    ],
)
def test_unreadable_entry_is_reported_and_others_load(replacement, reason):
    install_sample("v2")
    rewrite_session("20270104-sample", b'"role":"user"', replacement)
    events = []
    assert len(load_conversation("20270104-sample", events).transcript) == 5
    assert "Line 2" in join_notices(events)
    assert reason in join_notices(events)


def test_later_format_version_is_rejected_with_upgrade_hint():
    install_sample("v1")
    rewrite_session("20270102-sample", b'"version":1', b'"version":99')
    with pytest.raises(UsageError, match="pgrade"):
        load_conversation("20270102-sample")


def test_0_1_0_approval_applies():
    install_sample("v1")
    policy = PermissionPolicy(print)
    server = ServerConfig("files", example="files", args=["--root", "/project"])
    tool = Tool("files", {"name": "read_file", "inputSchema": {"type": "object"}})
    assert policy.list_approvals({}) == [("files.read_file", "always")]
    assert policy.is_allowed(PermissionRules(), tool, server, {})


@pytest.mark.slow
async def test_0_2_0_approvals_cover_every_bundled_tool():
    install_sample("0.2.0/data")
    approved_names = []
    async with open_host(config=SAMPLES_0_2_0 / "bundled.toml") as host:
        for tool in await host.tools():
            if host.permissions.is_allowed(host.rules, tool, host.servers[tool.server].config, {}):
                approved_names.append(tool.full_name)
        assert sorted(approved_names) == sorted(name for name, _ in host.permissions.list_approvals({}))


def install_trust_sample(sample_path):
    """Install the sample project and its `trust.json`, with the entries moved to this test's directories."""
    shutil.copytree(SAMPLES_0_2_0 / "user", APP_DIRECTORIES.user_config_path)
    shutil.copy(SAMPLES_0_2_0 / "project/servers.toml", "servers.toml")
    shutil.copy(SAMPLES_0_2_0 / "project/dotenv", ".env")
    stored = json.loads(sample_path.read_bytes())
    entries = {Path(directory).name: identifiers for directory, identifiers in stored["entries"].items()}
    stored["entries"] = {str(Path.cwd()): entries["project"], str(Path("declined")): entries["declined"]}
    APP_DIRECTORIES.user_data_path.mkdir(parents=True, exist_ok=True)
    (APP_DIRECTORIES.user_data_path / "trust.json").write_text(json.dumps(stored))


@pytest.mark.parametrize("sample_name", ["0.2.0/data/trust.json", "0.3.0/data/trust.json"])
def test_stored_trust_covers_every_action_kind(sample_name):
    install_trust_sample(SAMPLES / sample_name)
    actions = read_trust_actions(Workspace.from_directory(), {})
    approved = read_approved_actions(Path.cwd())
    assert len({action.kind for action in actions}) == 13
    assert [action for action in [*actions, USE_DIRECTORY] if action not in approved] == []
    assert DECLINE_DIRECTORY not in approved
    assert DECLINE_DIRECTORY in read_approved_actions(Path("declined"))


def test_version_1_trust_survives_write_in_version_2():
    install_trust_sample(SAMPLES_0_2_0 / "data/trust.json")
    new_action = TrustAction("run-server", ("new", "python new.py"))
    assert new_action not in read_approved_actions(Path.cwd())
    grant_trust(Path.cwd(), [new_action])
    assert new_action in read_approved_actions(Path.cwd())
    assert USE_DIRECTORY in read_approved_actions(Path.cwd())


def extract_release(version, directory):
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE_COMMITS[version], "mcp_chat"], capture_output=True)
    if archive.returncode:
        pytest.skip("this clone has no history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(directory)


@pytest.mark.slow
@pytest.mark.parametrize("version", RELEASE_COMMITS)
async def test_conversation_approvals_trust_and_login_written_by_release_apply(model, home, version):
    extract_release(version, home / "old")
    program_path = home / "old/program.py"
    program_path.write_text(PROGRAM_THAT_STORES_EVERYTHING, encoding="utf-8")

    with run_oauth_server() as oauth_server:
        shutil.copy(write_user_config(trusted=False, project=make_raw_server_config("in-project")), "servers.toml")
        user_server = make_raw_server_config(env={"REGION": "eu"})
        write_user_config(trusted=False, user=user_server, remote={"url": f"{oauth_server.origin}/mcp"})
        calls = [make_call("user__big", lines=5000), make_call("project__picture")]
        model.script = [
            make_tool_call_response(*calls, reasoning="hm"),
            "One.",
            make_tool_call_response(*calls),
            "Two.",
        ]
        await asyncio.to_thread(subprocess.run, [sys.executable, program_path], check=True)

        result = await asyncio.to_thread(run_cli, "--continue", "-p", "second")
        assert (result.returncode, result.stdout) == (0, "Two.\n")
        assert oauth_server.grants == ["authorization_code"]
        async with open_host(continue_last=True, ask=ScriptedAskHandler(False)) as host:
            await host.servers["remote"].get_session()
            conversation = host.default_agent.conversation
            assert conversation.read_full_text(conversation.transcript[2]).count("\n") == 5000
    old_messages, new_messages = (request["messages"][1:] for request in model.requests[1:3])
    assert new_messages[: len(old_messages)] == old_messages
