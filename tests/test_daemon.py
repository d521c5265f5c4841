"""The daemon, which keeps servers running between commands."""

import asyncio
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
import pytest
from support.config import make_raw_server_config, make_stdio_config, write_user_config
from support.endpoint import make_call, make_tool_call_response
from support.host import ScriptedAskHandler, get_result_text, inspect_server_process
from support.paths import ROOT, is_private
from support.processes import MCP_CHAT, SDK_SERVER, find_free_port, run_cli, run_server_process
from support.waiting import wait_until, wait_until_async

from mcp_chat import open_host
from mcp_chat.errors import ServerError
from mcp_chat.servers.daemon.paths import get_socket_directory

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the daemon is not available on Windows")

DAEMON_MODULE = "mcp_chat.servers.daemon"

STRESS_CLIENT_SOURCE = """
import asyncio, sys
from mcp_chat import open_host
from mcp_chat.errors import ChatError

RETRY_BACKOFF_SECONDS = 0.2

async def main():
    success_count = 0
    for batch_index in range(25):
        async with open_host() as host:
            for call_index in range(50):
                label = f"{sys.argv[1]}-{batch_index}-{call_index}"
                server_name = "ab"[call_index % 2]
                try:
                    result = await asyncio.wait_for(host.call(f"{server_name}.write", {"label": label}), 90)
                except ChatError:
                    await asyncio.sleep(RETRY_BACKOFF_SECONDS)
                    continue
                assert result["content"][0]["text"] == label
                success_count += 1
    print(success_count)

asyncio.run(main())
"""


def find_test_processes(command_substring=""):
    """Return the other processes that have this test's `HOME` and `command_substring` in their command line."""
    matches = []
    for process in psutil.process_iter(["environ", "cmdline"]):
        environment = process.info["environ"] or {}
        command_line = " ".join(process.info["cmdline"] or ())
        belongs_to_test = environment.get("HOME") == os.environ["HOME"] and process.pid != os.getpid()
        if belongs_to_test and command_substring in command_line:
            matches.append(process)
    return matches


def find_daemons():
    return find_test_processes(DAEMON_MODULE)


def wait_for_test_processes_to_exit():
    wait_until(lambda: not find_test_processes())


def start_daemon(*server_names, **options):
    result = run_cli("up", *server_names, **options)
    assert result.returncode == 0, result.stderr


def inspect_server_via_cli(**options):
    return json.loads(run_cli("call", "s.inspect", **options).stdout)


def count_server_starts():
    """Return the number of process IDs that a server with the flag `starts=starts` has recorded."""
    return len(Path("starts").read_text().split())


@asynccontextmanager
async def run_long_call(host):
    """Enter the block once a `work` call has reported progress, and cancel that call on exit."""
    progress_updates = []
    call_task = asyncio.create_task(host.call("work", {"seconds": 60}, lambda *update: progress_updates.append(update)))
    try:
        await wait_until_async(lambda: progress_updates)
        yield
    finally:
        call_task.cancel()


@pytest.fixture(autouse=True)
def daemon_cleanup(home):
    """Stop the daemon after each test, and fail if any process remains."""
    yield
    run_cli("down")
    wait_for_test_processes_to_exit()


@pytest.fixture(params=["auto", "legacy"])
def protocol(request):
    """Configure the SDK server as the persistent server `s`, and return its `protocol` setting."""
    write_user_config(s=make_stdio_config(SDK_SERVER, protocol=request.param, keep=True))
    return request.param


@pytest.fixture
def editable_server_config():
    """Configure a persistent server that runs from a copy, `server.py`, and return its settings."""
    script = Path("server.py").absolute()
    script.write_bytes((ROOT / "tests/support/raw_server.py").read_bytes())
    config = {"command": sys.executable, "args": [str(script)], "keep": True}
    write_user_config(s=config)
    return config


@pytest.mark.slow
async def test_cli_model_and_library_share_server_process(model):
    write_user_config(s=make_raw_server_config())
    start_daemon()
    run_cli("call", "s.write", "label=shell")
    model.script = [make_tool_call_response(make_call("s__write", label="model"))]
    run_cli("-p", "go", "--allow", "s.write")
    async with open_host() as host:
        process_info = await inspect_server_process(host)
    assert process_info["events"] == ["+shell", "-shell", "+model", "-model"]


@pytest.mark.slow
def test_model_call_to_persistent_server_requires_approval(model):
    write_user_config(s=make_raw_server_config())
    start_daemon()
    model.script = [make_tool_call_response(make_call("s__write", label="model"), make_call("s__big", lines=1))]
    assert run_cli("-p", "go", "--allow", "s.write").returncode == 3
    assert inspect_server_via_cli()["events"] == ["+model", "-model"]


@pytest.mark.slow
def test_deny_rule_applies_to_persistent_server():
    write_user_config(s=make_raw_server_config(deny=["crash"]))
    start_daemon()
    assert "denied" in run_cli("call", "s.crash").stderr


@pytest.mark.slow
def test_arguments_for_persistent_server_are_validated():
    write_user_config(s=make_raw_server_config())
    start_daemon()
    assert "is not of type" in run_cli("call", "s.write", '{"label": 1}').stderr


@pytest.mark.slow
def test_up_persists_only_named_server():
    write_user_config(s=make_raw_server_config(), t=make_raw_server_config())
    start_daemon("s")
    servers = json.loads(run_cli("servers", "--json").stdout)
    assert [server["kept"] for server in servers] == [True, False]


@pytest.mark.slow
def test_daemon_does_not_inherit_model_api_key():
    write_user_config(s=make_raw_server_config())
    start_daemon(env={**os.environ, "DEEPSEEK_API_KEY": "sk-model"})
    (daemon,) = find_daemons()
    assert "sk-model" not in str(daemon.environ())


@pytest.mark.slow
def test_socket_directory_is_private():
    write_user_config(s=make_raw_server_config())
    start_daemon()
    assert is_private(get_socket_directory())


@pytest.mark.slow
def test_down_stops_daemon_and_next_call_uses_temporary_server():
    write_user_config(s=make_raw_server_config())
    start_daemon("s")
    assert run_cli("call", "s.write").stdout == "written\n"
    assert "Stopped s" in run_cli("down", "s").stderr
    wait_for_test_processes_to_exit()
    assert inspect_server_via_cli()["events"] == []
    assert not find_test_processes()


def test_daemon_call_does_not_import_sdks():
    write_user_config(s=make_raw_server_config())
    start_daemon()
    command = [sys.executable, "-X", "importtime", "-m", "mcp_chat", "call", "s.echo", "text=a"]
    result = subprocess.run(command, input="", capture_output=True, text=True)
    imported_modules = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert result.stdout == "a\n"
    assert not imported_modules & {"mcp", "openai", "pydantic", "jsonschema"}


@pytest.mark.slow
def test_concurrent_commands_share_one_daemon_and_one_server():
    write_user_config(s=make_raw_server_config("starts=starts", keep=True))
    processes = [subprocess.Popen([*MCP_CHAT, "call", "s.write"], stdin=subprocess.DEVNULL) for _ in range(4)]
    assert {process.wait() for process in processes} == {0}
    assert count_server_starts() == 1
    wait_until(lambda: len(find_daemons()) == 1)


@pytest.mark.slow
def test_each_working_directory_gets_separate_server(editable_server_config, home):
    original_pid = inspect_server_via_cli()["pid"]
    process_info = inspect_server_via_cli(cwd=home, env={**os.environ, "TZ": "Asia/Shanghai"})
    assert process_info["cwd"] == str(home)
    assert process_info["env"]["TZ"] == "Asia/Shanghai"
    assert inspect_server_via_cli()["pid"] == original_pid


@pytest.mark.slow
def test_timeout_change_does_not_restart_server(editable_server_config):
    original_pid = inspect_server_via_cli()["pid"]
    write_user_config(s={**editable_server_config, "timeout": 9})
    assert inspect_server_via_cli()["pid"] == original_pid


@pytest.mark.slow
def test_source_change_restarts_server(editable_server_config):
    inspect_server_via_cli()
    future_time = time.time() + 5
    os.utime("server.py", (future_time, future_time))
    assert "so it was restarted" in run_cli("call", "s.write").stderr
    assert len(find_test_processes("server.py")) == 1


@pytest.mark.slow
def test_env_change_replaces_server_only_in_current_directory(editable_server_config, home):
    inspect_server_via_cli()
    inspect_server_via_cli(cwd=home)
    write_user_config(s={**editable_server_config, "env": {"A": "1"}})
    assert inspect_server_via_cli()["env"]["A"] == "1"
    assert len(find_test_processes("server.py")) == 2


@pytest.mark.slow
def test_killing_daemon_terminates_servers():
    write_user_config(s=make_raw_server_config("stubborn", stop_timeout=0.1))
    start_daemon()
    assert find_test_processes("raw_server.py")
    (daemon,) = find_daemons()
    daemon.kill()
    wait_for_test_processes_to_exit()


@pytest.mark.slow
def test_call_interrupted_by_daemon_kill_is_not_retried_and_next_command_recovers():
    write_user_config(s=make_raw_server_config("stubborn", "journal=journal", stop_timeout=0.1))
    start_daemon()
    original_processes = set(find_test_processes())
    command = [*MCP_CHAT, "call", "s.write", "seconds=60"]
    client = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
    wait_until(Path("journal").exists)
    find_daemons()[0].kill()
    _, stderr = client.communicate()
    assert b"may have run" in stderr
    wait_until(lambda: original_processes.isdisjoint(find_test_processes()))

    assert "keeps running in the daemon" in run_cli("call", "s.write").stderr
    assert Path("journal").read_text() == "\n\n"  # one line for each of the two calls


def test_failed_up_leaves_no_processes():
    write_user_config(s=make_raw_server_config("die=no license"))
    result = run_cli("up")
    assert result.returncode == 1
    assert "no license" in result.stderr
    wait_for_test_processes_to_exit()


@pytest.mark.slow
async def test_elicitation_is_forwarded_to_client(protocol):
    async with open_host(ask=ScriptedAskHandler({"name": "小明"})) as host:
        assert get_result_text(await host.call("order")) == "1 small for 小明"


@pytest.mark.slow
async def test_sampling_is_forwarded_to_client(protocol, model):
    async with open_host(ask=ScriptedAskHandler(True)) as host:
        assert get_result_text(await host.call("sample")) == "Done."


@pytest.mark.slow
async def test_elicitation_during_concurrent_calls_reaches_only_originating_client(protocol):
    async with (
        open_host(ask=ScriptedAskHandler()) as busy_host,
        open_host(ask=ScriptedAskHandler({"name": "other"})) as other_host,
        run_long_call(busy_host),
    ):
        result = await other_host.call("order")
    if protocol == "legacy":  # a legacy server does not identify the call that an elicitation belongs to
        assert result["isError"]
    else:
        assert get_result_text(result) == "1 small for other"


@pytest.mark.slow
async def test_progress_and_cancellation_are_forwarded(protocol):
    async with open_host() as host, open_host() as other_host:

        async def is_cancellation_recorded():
            return get_result_text(await other_host.call("work")) == "cancelled 1"

        async with run_long_call(host):
            assert not await is_cancellation_recorded()
        await wait_until_async(is_cancellation_recorded)


@pytest.mark.slow
async def test_tool_list_change_reaches_other_clients(protocol):
    async with open_host() as host, open_host() as other_host:
        assert "new" not in [tool.name for tool in await other_host.tools()]
        await host.call("grow", {"name": "new"})
        assert "new" in [tool.name for tool in await other_host.tools()]


@pytest.mark.slow
async def test_logs_command_shows_messages_from_earlier_client(protocol):
    async with open_host() as host:
        await host.call("work")
    assert "working on it" in run_cli("logs", "s").stdout


@pytest.mark.slow
async def test_subscription_ends_when_subscriber_disconnects(home):
    trace_path = home / "trace"
    write_user_config(s=make_stdio_config(SDK_SERVER, keep=True))
    async with open_host(trace=str(trace_path)) as observer:
        await observer.tools()
        async with open_host() as subscriber:
            await subscriber.servers["s"].subscribe("note://today")
        await wait_until_async(lambda: "notifications/cancelled" in trace_path.read_text())
        assert get_result_text(await observer.call("touch")) == "touched"
    assert "notifications/resources/updated" not in trace_path.read_text()


@pytest.mark.slow
def test_down_completes_with_unresponsive_http_server():
    port = find_free_port()
    with run_server_process([*SDK_SERVER, "streamable-http", str(port)], port) as origin:
        write_user_config(s={"url": f"{origin}/mcp", "protocol": "legacy"})
        start_daemon()
        (server,) = find_test_processes("sdk_server.py")
        server.suspend()
        assert "Stopped s" in run_cli("down").stderr


@pytest.mark.slow
def test_interrupted_up_leaves_no_processes():
    starts_path = Path("starts").absolute()
    write_user_config(s=make_raw_server_config("boot=20", f"starts={starts_path}"))
    process = subprocess.Popen([*MCP_CHAT, "up"])
    wait_until(lambda: starts_path.exists() and count_server_starts())
    process.send_signal(signal.SIGINT)
    process.wait()
    wait_for_test_processes_to_exit()
    assert count_server_starts() == 1


@pytest.mark.slow
async def test_persistent_server_crash_is_reported_and_next_call_succeeds():
    write_user_config(s=make_raw_server_config(keep=True))
    async with open_host() as host:
        with pytest.raises(ServerError, match=r"(?s)exited with code 7.*out of cheese.*may have run"):
            await host.call("crash")
        assert await inspect_server_process(host)


@pytest.mark.slow
async def test_restart_replaces_persistent_server_process():
    write_user_config(s=make_raw_server_config(keep=True))
    async with open_host() as host:
        original_info = await inspect_server_process(host)
        await host.servers["s"].restart()
        restarted_info = await inspect_server_process(host)
    assert restarted_info["pid"] != original_info["pid"]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_ten_thousand_calls_from_eight_clients_run_at_most_once_under_random_kills():
    write_user_config(a=make_raw_server_config("journal=journal"), b=make_raw_server_config("journal=journal"))
    start_daemon()
    clients = [
        subprocess.Popen([sys.executable, "-c", STRESS_CLIENT_SOURCE, str(index)], stdout=subprocess.PIPE)
        for index in range(8)
    ]
    rng = random.Random(1)
    kill_counts = Counter()
    while any(client.poll() is None for client in clients):  # bounded by the timeout marker
        time.sleep(rng.uniform(0.3, 1.5))  # the random interval between kills is the test input
        target = DAEMON_MODULE if kill_counts.total() % 3 == 2 else "raw_server"
        with suppress(IndexError, psutil.NoSuchProcess):
            rng.choice(find_test_processes(target)).send_signal(signal.SIGKILL)
            kill_counts[target] += 1

    assert [client.returncode for client in clients] == [0] * 8
    success_count = sum(int(client.stdout.read()) for client in clients)
    assert success_count > 9000
    assert kill_counts.keys() == {DAEMON_MODULE, "raw_server"}
    execution_counts = Counter(Path("journal").read_text().split())
    assert max(execution_counts.values()) == 1


@pytest.mark.slow
def test_test_command_does_not_use_persistent_server():
    write_user_config(s=make_raw_server_config())
    start_daemon()
    persistent_pid = inspect_server_via_cli()["pid"]
    Path("cases.toml").write_text(f'[[case]]\ncall = "s.inspect"\ndata = {{ pid = {persistent_pid} }}')
    assert "expected: data.pid" in run_cli("test", "cases.toml").stdout


@pytest.mark.slow
def test_revoking_trust_stops_servers_of_directory():
    write_user_config(s=make_raw_server_config())
    assert run_cli("up").returncode == 0
    assert run_cli("trust", "--revoke").returncode == 0
    assert run_cli("down", "--json").stdout == "[]\n"
