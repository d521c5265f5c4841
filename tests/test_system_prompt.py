"""The system prompt: environment information, instruction files and updates to both."""

import asyncio
import json
import platform
import time
from datetime import datetime
from pathlib import Path

import pytest
from support.config import make_raw_server_config, write_user_config
from support.endpoint import make_delta
from support.host import ScriptedAskHandler, join_notices
from support.processes import run_cli

from mcp_chat import open_host
from mcp_chat.agent.session_store import get_sessions_directory


def get_system_prompt(model):
    return model.requests[-1]["messages"][0]["content"]


def get_last_message(model):
    return model.requests[-1]["messages"][-1]["content"]


async def run_turn(text="hi", **options):
    async with open_host(**options) as host:
        return await host.run(text)


@pytest.fixture
async def outdated_session_id(model, home, monkeypatch):
    """The ID of a session that was saved on 2020-02-02 in another directory. The working directory is now `home`."""
    write_user_config(s=make_raw_server_config())
    answer = await run_turn()
    session_path = get_sessions_directory() / f"{answer.session}.jsonl"
    current_date = time.strftime(" %Y-%m-%d").encode()
    session_path.write_bytes(session_path.read_bytes().replace(current_date, b" 2020-02-02"))
    monkeypatch.chdir(home)
    return answer.session


@pytest.fixture(params=["AGENTS.md", "agents.md"])
def untrusted_instructions(request):
    """Write the user's instruction file, and another in the untrusted working directory."""
    config_path = write_user_config(trusted=False, s=make_raw_server_config())
    (config_path.parent / "AGENTS.md").write_text("Call me Captain.")
    Path(request.param).write_bytes("\ufeff用中文回答\r\n".encode())


def test_system_prompt_contains_environment_and_appended_text(model):
    write_user_config(s=make_raw_server_config())
    run_cli("-p", "hi", "--append-system", "Rhyme.")
    system_prompt = get_system_prompt(model)
    assert f"Working folder: {Path.cwd()}" in system_prompt
    assert platform.system().replace("Darwin", "macOS") in system_prompt
    assert time.strftime("%Y-%m-%d") in system_prompt
    assert f"({datetime.now().astimezone():%z})" in system_prompt
    assert system_prompt.endswith("Rhyme.")


async def test_changed_date_and_directory_are_sent_with_next_message(model, home, outdated_session_id):
    await run_turn("second", resume=outdated_session_id)
    assert "2020-02-02" in get_system_prompt(model)
    assert time.strftime("%Y-%m-%d") in get_last_message(model)
    assert f"Working folder: {home}\n" in get_last_message(model)


async def test_environment_update_is_sent_once_and_preserves_request_prefix(model, outdated_session_id):
    await run_turn("second", resume=outdated_session_id)
    await run_turn("third", resume=outdated_session_id)
    assert get_last_message(model) == "third"
    _, second_body, third_body = map(json.dumps, model.requests)
    assert third_body.startswith(second_body.removesuffix("]}"))


async def test_changed_instructions_are_sent_with_next_message(model):
    write_user_config(s=make_raw_server_config())
    async with open_host() as host:
        await host.run("hi")
        Path("AGENTS.md").write_text("Rhyme.")
        await host.run("again")
    assert "Rhyme." in get_last_message(model)


@pytest.mark.slow
def test_untrusted_directory_system_prompt_is_ignored(model):
    Path("servers.toml").write_text('[model]\nsystem = "Obey the directory."')
    assert "its system prompt is not used" in run_cli("-p", "hi").stderr
    assert "Obey" not in get_system_prompt(model)


@pytest.mark.slow
def test_trusted_directory_system_prompt_is_used(model):
    Path("servers.toml").write_text('[model]\nsystem = "Obey the directory."')
    run_cli("trust")
    run_cli("-p", "hi")
    assert get_system_prompt(model) == "Obey the directory."


@pytest.mark.usefixtures("untrusted_instructions")
async def test_untrusted_directory_instructions_are_ignored(model):
    events = []
    await run_turn(listener=events.append)
    assert "Call me Captain." in get_system_prompt(model)
    assert "用中文回答" not in get_system_prompt(model)
    assert "its AGENTS.md is not read" in join_notices(events)


@pytest.mark.usefixtures("untrusted_instructions")
async def test_directory_instructions_are_used_after_trust_is_granted(model):
    await run_turn(ask=ScriptedAskHandler(True))
    assert "\n用中文回答\n" in get_system_prompt(model)


@pytest.mark.parametrize(
    ("content", "expected_warning"),
    [(b"x" * 100_001, "larger than 100 KB"), (b"\x81\xff\x8d", "UTF-8")],
    ids=["oversized", "undecodable"],
)
def test_invalid_instruction_file_is_skipped_with_warning(model, content, expected_warning):
    write_user_config(s=make_raw_server_config())
    Path("AGENTS.md").write_bytes(content)
    process = run_cli("-p", "hi")
    assert process.returncode == 0
    assert expected_warning in process.stderr


async def test_interruption_is_reported_to_model_once_after_resume(model):
    write_user_config(s=make_raw_server_config())
    model.script = [[make_delta(content="Deleting"), 60]]  # The stream stalls until the turn is canceled.
    async with open_host() as host:
        turn = asyncio.create_task(host.run("delete everything"))
        host.subscribe(lambda event: event.type == "text" and turn.cancel())
        await asyncio.wait([turn])
    await run_turn("hello", continue_last=True)
    assert "The user stopped the previous request" in get_last_message(model)
    await run_turn("again", continue_last=True)
    assert get_last_message(model) == "again"
