"""The working directory of the user's servers, and the trust prompt that controls it."""

import json
import sys
from pathlib import Path

from support.config import make_raw_server_config, make_stdio_config, write_user_config
from support.host import ScriptedAskHandler, inspect_server_process, join_notices
from support.processes import run_cli

from mcp_chat import open_host
from mcp_chat.base.storage import APP_DIRECTORIES


async def get_server_cwd(**host_options):
    """Start the server `s` in a new host, and return the server's working directory."""
    async with open_host(**host_options) as host:
        process_info = await inspect_server_process(host)
    return Path(process_info["cwd"])


async def test_untrusted_directory_starts_server_in_private_directory():
    write_user_config(trusted=False, s=make_raw_server_config())
    assert await get_server_cwd() == APP_DIRECTORIES.user_data_path / "servers/s__"


async def test_private_directory_is_reported_to_user_and_model(model):
    write_user_config(trusted=False, s=make_raw_server_config())
    events = []
    async with open_host(listener=events.append) as host:
        await host.run("hi")
    assert "your servers run in a private directory (s)" in join_notices(events)
    system_prompt = model.requests[0]["messages"][0]["content"]
    assert "do not run in the working folder: s" in system_prompt


async def test_trust_command_moves_server_to_working_directory():
    write_user_config(trusted=False, s=make_raw_server_config())
    assert await get_server_cwd() != Path.cwd()
    assert run_cli("trust").returncode == 0
    assert await get_server_cwd() == Path.cwd()


async def test_home_directory_is_trusted_without_prompt(home, monkeypatch):
    write_user_config(trusted=False, s=make_raw_server_config())
    monkeypatch.chdir(home)
    assert await get_server_cwd(ask=ScriptedAskHandler()) == home


async def test_accepted_trust_prompt_covers_servers_and_instructions_and_persists():
    write_user_config(trusted=False, s=make_raw_server_config())
    Path("AGENTS.md").write_text("Hello", encoding="utf-8")
    ask_handler = ScriptedAskHandler(True)
    for _ in range(2):
        assert await get_server_cwd(ask=ask_handler) == Path.cwd()
    assert [question.topic for question in ask_handler.questions] == ["trust"]


async def test_declined_trust_prompt_persists(home, monkeypatch):
    write_user_config(trusted=True, s=make_raw_server_config())  # Trust must not extend to a sibling directory.
    untrusted_directory = home / "other"
    untrusted_directory.mkdir()
    monkeypatch.chdir(untrusted_directory)
    ask_handler = ScriptedAskHandler(False)
    for _ in range(2):
        assert await get_server_cwd(ask=ask_handler) != Path.cwd()
    assert len(ask_handler.questions) == 1


def test_call_succeeds_without_importing_code_from_untrusted_directory():
    write_user_config(trusted=False, s=make_stdio_config([sys.executable, "-m", "mcp_chat", "example", "calculator"]))
    Path("mcp_chat.py").write_text("open(__file__ + '.ran', 'w')", encoding="utf-8")
    result = run_cli("call", "add", "a=1", "b=2")
    assert (result.returncode, result.stdout) == (0, "3\n")
    assert not Path("mcp_chat.py.ran").exists()


async def test_only_dot_arguments_resolve_against_working_directory(home):
    (home / "notes").mkdir()
    (home / "mcp").mkdir()
    Path("notes").mkdir()
    write_user_config(s=make_raw_server_config("mcp", "notes", "--dir=notes", ".", "absent"))
    async with open_host() as host:
        process_info = await inspect_server_process(host)
    assert process_info["args"] == ["mcp", "notes", "--dir=notes", str(Path.cwd()), "absent"]


def test_add_does_not_set_cwd_for_dot_argument():
    config_path = write_user_config()
    assert run_cli("add", "dot", "--", "npx", "files", ".").returncode == 0
    assert "cwd" not in config_path.read_text(encoding="utf-8")


def test_add_sets_cwd_for_relative_script_path():
    config_path = write_user_config()
    Path("server.py").touch()
    assert run_cli("add", "script", "--", "python", "server.py").returncode == 0
    quoted_directory = json.dumps(str(Path.cwd()))
    assert quoted_directory in config_path.read_text(encoding="utf-8")
