"""Windows-specific behavior. `tests/windows/run` runs these tests under Wine."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from support.config import make_raw_server_config, write_user_config
from support.host import inspect_server_process
from support.paths import EXTRAS
from support.processes import MCP_CHAT, run_cli
from support.waiting import wait_until

from mcp_chat import open_host

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="requires Windows")
SPECIAL_ARGUMENTS = [
    "http://x/?a=1&b=2",
    "pkg@^1.2",
    "a b",
    "",
    "中文",
    "a|b>c",
    "C:\\dir\\",
    "(x)!y!",
    'a"&echo',
]
if "WINEPREFIX" not in os.environ:  # Wine's cmd.exe expands variables twice
    SPECIAL_ARGUMENTS += ["%PATH%", "100%"]


@pytest.fixture
def launcher_directory(home, monkeypatch):
    """A directory on `PATH`, with spaces in its name. Its `launch.cmd` forwards arguments as `npx.cmd` does."""
    directory = home / "My Tools 工具"
    directory.mkdir()
    server = make_raw_server_config()
    command_line = subprocess.list2cmdline([server["command"], *server["args"]])
    (directory / "launch.cmd").write_text(f"@{command_line} %*\n")
    monkeypatch.setenv("PATH", f"{directory};{os.environ['PATH']}")
    return directory


@pytest.mark.parametrize("argv", [["launch"], ["cmd", "/c", "launch"]])
async def test_cmd_file_receives_arguments_unchanged(launcher_directory, argv):
    write_user_config(s={"command": argv[0], "args": [*argv[1:], *SPECIAL_ARGUMENTS]})
    async with open_host() as host:
        process_info = await inspect_server_process(host)
    assert process_info["args"] == SPECIAL_ARGUMENTS


async def test_relative_command_is_resolved_against_server_cwd(launcher_directory):
    write_user_config(s={"command": ".\\launch", "cwd": str(launcher_directory)})
    async with open_host() as host:
        process_info = await inspect_server_process(host)
    assert process_info["cwd"] == str(launcher_directory)


async def test_bare_command_is_not_resolved_against_working_directory():
    Path("absent.cmd").write_text("@echo ran > ran.txt\n", encoding="utf-8")
    write_user_config(s=make_raw_server_config(), t={"command": "absent"})
    async with open_host() as host:
        await host.tools()
        assert "absent was not found" in str(host.servers["t"].error)


@pytest.mark.parametrize(
    ("args", "expected"), [(["call", "echo", "text=中文"], "中文\n"), (["-p", "hi"], "Done.\n")], ids=["call", "prompt"]
)
def test_nul_stdin_and_stderr_are_not_treated_as_terminal(model, args, expected):
    write_user_config(s=make_raw_server_config())
    stdout = subprocess.check_output([*MCP_CHAT, *args], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    assert stdout == expected.encode()


def test_nul_stdout_is_not_treated_as_terminal(model):
    write_user_config(s=make_raw_server_config())
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    assert subprocess.call([*MCP_CHAT, "tools"], **streams) == 0


@pytest.mark.parametrize("is_killed", [False, True])
def test_server_process_tree_exits_with_host(model, launcher_directory, is_killed):
    may_respond = threading.Event()

    def respond_when_released(request):
        may_respond.wait(60)
        return "ok"

    write_user_config(s={"command": "launch", "args": ["stubborn"], "stop_timeout": 0.2})
    model.script = [respond_when_released]
    host = psutil.Popen([*MCP_CHAT, "-p", "hi"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    wait_until(lambda: model.requests)
    descendant_pids = {child.pid for child in host.children(recursive=True)}

    if is_killed:
        host.kill()
    may_respond.set()
    host.wait(30)

    assert len(descendant_pids) >= 3
    wait_until(lambda: descendant_pids.isdisjoint(psutil.pids()))


def test_config_replacement_retries_while_file_is_open():
    lock_seconds = 0.3  # long enough for the first attempt to fail, and within the retry timeout
    config_path = write_user_config()
    with config_path.open() as open_file:
        process = subprocess.Popen([*MCP_CHAT, "add", "s", "x"], stdin=subprocess.DEVNULL)
        wait_until(lambda: list(config_path.parent.glob(".servers.toml.*")))
        threading.Timer(lock_seconds, open_file.close).start()
        assert process.wait(30) == 0
    assert "[servers.s]" in config_path.read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.windows_too
def test_filesystem_server_runs_through_npx(home):
    (home / ".npmrc").write_text("offline=true\nupdate-notifier=false\n")
    directory = home / "我的 R&D"
    directory.mkdir()
    note_path = directory / "笔记.txt"
    note_path.write_text("记得带伞", encoding="utf-8")
    args = ["-y", "@modelcontextprotocol/server-filesystem", str(directory)]
    write_user_config(
        files={"command": "npx", "args": args, "cwd": str(EXTRAS / "wine/drive_c/servers"), "startup_timeout": 90}
    )
    process = run_cli("call", "read_text_file", json.dumps({"path": str(note_path)}))
    assert process.stdout == "记得带伞\n", process.stderr


def test_up_reports_daemon_as_unavailable():
    write_user_config(s=make_raw_server_config(keep=True))
    assert "not available on Windows" in run_cli("up").stderr


def test_persistent_server_runs_directly_with_warning():
    write_user_config(s=make_raw_server_config(keep=True))
    process = run_cli("call", "write")
    assert process.stdout == "written\n"
    assert "not available on Windows" in process.stderr
