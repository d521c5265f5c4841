"""Which server instance the daemon uses, when it replaces one, and how a server's shutdown is reported."""

import json
import os
import random
import sys
from pathlib import Path

import psutil
import pytest
from support.config import make_raw_server_config, make_stdio_config, write_user_config
from support.paths import ROOT
from support.processes import SDK_SERVER, have_ended, run_cli, skip_on_windows
from support.waiting import wait_until

from mcp_chat.servers.daemon.paths import get_socket_directory

pytestmark = [pytest.mark.slow, skip_on_windows("the daemon is not available on Windows")]


@pytest.fixture(autouse=True)
def daemon_cleanup(home):
    yield
    run_cli("down")


def get_server_pid(**variables):
    return json.loads(run_cli("call", "s.inspect", env={**os.environ, **variables}).stdout)["pid"]


def configure_module_server(**settings):
    Path("shop.py").write_bytes((ROOT / "tests/support/raw_server.py").read_bytes())
    write_user_config(s={"command": sys.executable, "args": ["-m", "shop", "tasks.yaml"], "keep": True, **settings})


def test_imported_module_restarts_server_but_data_file_does_not():
    configure_module_server()
    original_pid = get_server_pid()
    Path("tasks.yaml").write_text("a: 1")
    assert get_server_pid() == original_pid
    Path("prices.py").write_text("")
    assert get_server_pid() != original_pid


def test_another_environment_gets_another_instance():
    write_user_config(s=make_raw_server_config(keep=True, env={"STAGE": "${STAGE}"}))
    original_pid = get_server_pid(STAGE="a")
    assert get_server_pid(STAGE="b") != original_pid
    assert get_server_pid(STAGE="a", AWS_PROFILE="other") != original_pid
    assert get_server_pid(STAGE="a") == original_pid


def test_logs_after_crash_does_not_start_server():
    write_user_config(s=make_raw_server_config("starts=starts", "banner=hello", keep=True))
    run_cli("call", "s.crash")
    assert "hello" in run_cli("logs", "s").stdout
    assert len(Path("starts").read_text().split()) == 1


def test_down_stops_suspended_daemon_without_socket():
    write_user_config(s=make_raw_server_config(keep=True))
    server = psutil.Process(get_server_pid())
    daemon = server.parent()
    daemon.suspend()
    next(get_socket_directory().glob("*.sock")).unlink()
    assert "Stopped s" in run_cli("down").stderr
    wait_until(lambda: have_ended([server, daemon]))


def test_form_without_terminal_fails_in_daemon():
    write_user_config(s=make_stdio_config(SDK_SERVER, keep=True))
    assert run_cli("call", "s.order").returncode == 1


def test_server_killed_while_saving_is_reported():
    write_user_config(s=make_raw_server_config("saves=saved", "saving=60", stop_timeout=0.1))
    assert "was killed" in run_cli("call", "s.write").stderr
    run_cli("up")
    assert "was killed" in run_cli("down").stderr


def test_up_and_inspection_commands_do_not_change_call_results():
    generator = random.Random(0)
    configure_module_server(keep=False)
    calls = [("s.echo", f"text={generator.random()}"), ("s.fail",), ("s.big", f"lines={generator.randrange(9)}")]
    expected_results = [run_cli("call", *call) for call in calls]
    run_cli("up")
    server = psutil.Process(get_server_pid())
    for call, expected in zip(calls, expected_results, strict=True):
        result = run_cli("call", *call)
        assert (result.returncode, result.stdout) == (expected.returncode, expected.stdout)
    Path("prices.py").write_text("")
    for command in generator.sample([("servers",), ("logs", "s"), ("servers", "s")], 3):
        run_cli(*command, env={**os.environ, **generator.choice([{}, {"AWS_PROFILE": "other"}])})
        assert server.is_running()
