"""Server startup, crashes, timeouts, restarts, reconnection and shutdown."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from support.config import make_catalog_server_config, make_raw_server_config, write_user_config
from support.endpoint import make_call, make_delta, make_tool_call_response
from support.host import get_result_text, inspect_server_process, join_notices, record_events
from support.processes import (
    MCP_CHAT,
    SDK_SERVER,
    find_free_port,
    have_ended,
    run_cli,
    run_server_process,
    skip_on_windows,
)
from support.waiting import wait_until, wait_until_async

from mcp_chat import open_host
from mcp_chat.base.http import create_http_client
from mcp_chat.errors import ChatError, ServerError, UsageError

# A model response that stalls for 60 s, so that the command is still running when a signal arrives.
STALLED_RESPONSE = [60, make_delta("stop", content="ok")]

FAIL_ONCE_SERVER_SOURCE = """
import pathlib, runpy, sys
marker_path, server_path = pathlib.Path(sys.argv.pop(1)), sys.argv.pop(1)
if not marker_path.exists():
    marker_path.touch()
    sys.exit(1)
runpy.run_path(server_path)
"""

skip_signals_on_windows = skip_on_windows("uses signals; test_windows covers the same with a job object")


def count_server_starts(starts_path):
    return len(starts_path.read_text(encoding="utf-8").split())


def begin_restart(server):
    """Return a task that has begun to restart `server` and is waiting for the old process to exit."""
    restart_task = asyncio.create_task(server.restart(), eager_start=True)
    assert server.state == "stopped"
    return restart_task


async def assert_turn_uses_healthy_server(host, model):
    model.script = [make_tool_call_response(make_call("healthy__echo", text="fine"))]
    await host.run("go")
    assert model.get_tool_results() == ["fine"]


def configure_process_tree(*flags, stop_timeout):
    """Configure a server of three processes: a shell, a server that ignores SIGTERM, and the server's child."""
    server_config = make_raw_server_config("stubborn", *flags)
    args = ["-c", '"$@"; sleep 300', "sh", server_config["command"], *server_config["args"]]
    write_user_config(s={"command": "sh", "args": args, "stop_timeout": stop_timeout})


def start_one_shot_command(model):
    """Start `mcp-chat -p`. Return the process and its descendants once the model has received the request."""
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup the child would inherit SIG_IGN
    process = psutil.Popen([*MCP_CHAT, "-p", "hi"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    signal.signal(signal.SIGHUP, previous_handler)
    wait_until(lambda: model.requests)
    descendants = process.children(recursive=True)
    assert len(descendants) == 4  # including the reaper
    return process, descendants


@pytest.fixture
def closed_port():
    """A loopback port that is reserved for the test and refuses connections."""
    with socket.socket() as reservation:
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


@pytest.mark.parametrize(
    ("server_config", "expected_notice"),
    [
        pytest.param(
            make_raw_server_config("die=GITHUB_TOKEN is not set"),
            "broken exited with code 1 while starting\nGITHUB_TOKEN is not set",
            id="exit",
        ),
        pytest.param({"command": "npx", "env": {"PATH": "/nowhere"}}, "Install Node.js", id="missing-executable"),
        pytest.param(make_raw_server_config(env={"T": "${NOT_SET}"}), "${NOT_SET} is not set", id="unset-variable"),
    ],
)
async def test_startup_failure_does_not_affect_other_servers(model, server_config, expected_notice):
    write_user_config(healthy=make_raw_server_config(), broken=server_config)
    async with open_host(yes=True) as host:
        events = record_events(host)
        await assert_turn_uses_healthy_server(host, model)
    assert expected_notice in join_notices(events)


async def test_startup_timeout_does_not_affect_other_servers(model):
    write_user_config(healthy=make_raw_server_config(), stalled=make_raw_server_config("boot=60", startup_timeout=1))
    async with open_host(yes=True) as host:
        events = record_events(host)
        await assert_turn_uses_healthy_server(host, model)
    assert any("stalled" in event.text for event in events if event.type == "waiting")
    assert "stalled did not start in 1 s" in join_notices(events)


async def test_unbounded_invalid_output_does_not_affect_other_servers(model):
    write_user_config(healthy=make_raw_server_config(), noisy=make_raw_server_config("flood"))
    async with open_host(yes=True) as host:
        events = record_events(host)
        await assert_turn_uses_healthy_server(host, model)
        assert len(host.servers["noisy"].context.log_lines) <= 1000
    assert "were not MCP" in join_notices(events)


async def test_unreachable_url_does_not_affect_other_servers(model, closed_port):
    write_user_config(healthy=make_raw_server_config(), offline={"url": f"http://127.0.0.1:{closed_port}/mcp"})
    async with open_host(yes=True) as host:
        events = record_events(host)
        await assert_turn_uses_healthy_server(host, model)
    assert "offline cannot be reached" in join_notices(events)


async def test_stopping_failed_server_does_not_affect_other_servers():
    write_user_config(healthy=make_raw_server_config(), broken=make_raw_server_config("die=no"))
    async with open_host() as host:
        await host.tools()
        assert host.servers["broken"].state == "failed"
        await host.servers["broken"].stop()
        assert await inspect_server_process(host, "healthy")


async def test_banner_on_stdout_does_not_prevent_startup():
    write_user_config(s=make_raw_server_config("banner=Starting up..."))
    async with open_host() as host:
        assert get_result_text(await host.call("echo", {"text": "fine"})) == "fine"


async def test_crashed_call_is_reported_and_not_retried(model, home):
    write_user_config(s=make_raw_server_config())
    model.script = [make_tool_call_response(make_call("s__crash", marker=str(home / "runs")))]
    async with open_host(yes=True) as host:
        await host.run("go")
    (result,) = model.get_tool_results()
    assert "exited with code 7" in result
    assert "out of cheese" in result
    assert "may have run" in result
    assert (home / "runs").read_text(encoding="utf-8") == "ran\n"


async def test_crashed_server_keeps_tools_and_restarts_on_next_call(model):
    write_user_config(s=make_raw_server_config())
    model.script = [
        make_tool_call_response(make_call("s__crash")),
        make_tool_call_response(make_call("s__echo", text="back")),
    ]
    async with open_host(yes=True) as host:
        await host.run("go")
    _, echo_result = model.get_tool_results()
    assert echo_result == "back"
    assert model.get_tool_names(0) == model.get_tool_names(1)


async def test_call_after_crash_is_validated_against_restarted_server(home):
    tool = {"name": "crash", "inputSchema": {"type": "object"}}
    write_user_config(s=make_catalog_server_config([tool]))
    async with open_host() as host:
        with pytest.raises(ServerError, match="exited with code 7"):
            await host.call("crash")
        tool["inputSchema"] |= {"properties": {"marker": {"type": "string"}}, "required": ["marker"]}
        (home / "catalog0.json").write_text(json.dumps([tool]))
        with pytest.raises(UsageError, match="marker"):
            await host.call("crash")


@pytest.mark.slow
async def test_idle_server_exit_is_reported_and_server_restarts_on_next_call():
    write_user_config(s=make_raw_server_config())
    async with open_host() as host:
        events = record_events(host)
        process_info = await inspect_server_process(host)
        psutil.Process(process_info["pid"]).kill()
        await wait_until_async(lambda: "It restarts on next use" in join_notices(events))
        assert await inspect_server_process(host)


@pytest.mark.slow
async def test_repeated_startup_failures_back_off(home):
    write_user_config(s=make_raw_server_config("die=no", f"starts={home / 'starts'}", protocol="legacy"))
    async with open_host() as host:
        for _ in range(12):
            with pytest.raises(ServerError, match="exited with code 1"):
                await host.call("s.echo")
    assert 2 < count_server_starts(home / "starts") < 8


@pytest.mark.slow
@pytest.mark.windows_too
async def test_progress_resets_request_timeout():
    write_user_config(s=make_raw_server_config(timeout=0.7))
    fractions = []
    async with open_host() as host:
        await host.call("write", {"seconds": 1.5, "steps": 10}, lambda fraction, _: fractions.append(fraction))
    assert fractions[0] == 0.1


@pytest.mark.slow
@pytest.mark.windows_too
async def test_request_timeout_cancels_call():
    write_user_config(s=make_raw_server_config(timeout=0.7))
    async with open_host() as host:
        with pytest.raises(ServerError, match=r"did not answer within 0\.7 s"):
            await host.call("write", {"seconds": 5})
        process_info = await inspect_server_process(host)
    assert process_info["cancelled"] == 1


@pytest.mark.slow
async def test_default_startup_timeout_allows_twenty_seconds():
    write_user_config(s=make_raw_server_config("boot=20"))
    async with open_host() as host:
        assert await inspect_server_process(host)


async def test_protocol_probe_result_is_cached(home):
    write_user_config(s=make_raw_server_config("exit-on-probe", f"starts={home / 'starts'}"))
    for expected_start_count in (2, 3):  # only the first connection spends a start on the probe
        async with open_host() as host:
            assert await inspect_server_process(host)
        assert count_server_starts(home / "starts") == expected_start_count


async def test_server_does_not_inherit_secrets(monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "value")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "value")
    write_user_config(s=make_raw_server_config())
    async with open_host() as host:
        process_info = await inspect_server_process(host)
    assert not process_info["env"].keys() & {"DEEPSEEK_API_KEY", "AWS_SECRET_ACCESS_KEY"}


async def test_server_receives_proxy_registry_and_encoding_variables(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "value")
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", "value")
    write_user_config(s=make_raw_server_config())
    async with open_host() as host:
        process_info = await inspect_server_process(host)
    expected_variables = {"PYTHONIOENCODING": "utf-8", "HTTPS_PROXY": "value", "NPM_CONFIG_REGISTRY": "value"}
    assert process_info["env"].items() >= expected_variables.items()


async def test_dotenv_variables_reach_server_only_by_reference():
    config_directory = write_user_config(s=make_raw_server_config(env={"EXPANDED": "${X}"})).parent
    (config_directory / ".env").write_text("X=中文✓\nY=1", encoding="utf-8")
    async with open_host() as host:
        process_info = await inspect_server_process(host)
    assert process_info["env"]["EXPANDED"] == "中文✓"
    assert not process_info["env"].keys() & {"X", "Y"}
    assert "X" not in os.environ


@skip_signals_on_windows
def test_normal_exit_terminates_server_process_tree(model):
    configure_process_tree(stop_timeout=0.3)
    may_respond = threading.Event()

    def respond(request):
        wait_until(may_respond.is_set)
        return "ok"

    model.script = [respond]
    process, descendants = start_one_shot_command(model)
    may_respond.set()
    process.wait(20)
    wait_until(lambda: have_ended(descendants))


@skip_signals_on_windows
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP"])
def test_signal_terminates_server_process_tree(model, signal_name):
    configure_process_tree(stop_timeout=0.3)
    model.script = [STALLED_RESPONSE]
    process, descendants = start_one_shot_command(model)
    process.send_signal(signal.Signals[signal_name])
    process.wait(20)
    wait_until(lambda: have_ended(descendants))


@skip_signals_on_windows
def test_second_sigint_during_shutdown_terminates_server_process_tree(model, home):
    stdin_closed_marker = home / "saved"
    configure_process_tree(f"saves={stdin_closed_marker}", "saving=0", stop_timeout=300)
    model.script = [STALLED_RESPONSE]
    process, descendants = start_one_shot_command(model)
    process.send_signal(signal.SIGINT)
    wait_until(stdin_closed_marker.exists)
    process.send_signal(signal.SIGINT)
    process.wait(20)
    wait_until(lambda: have_ended(descendants))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transport", "protocol"), [("streamable-http", "legacy"), ("streamable-http", "auto"), ("sse", "auto")]
)
async def test_host_reconnects_to_restarted_http_server(transport, protocol, closed_port, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks://127.0.0.1:{closed_port}")  # loopback requests must bypass the proxy
    port = find_free_port()
    server_command = [*SDK_SERVER, transport, str(port)]
    write_user_config(s={"url": f"http://127.0.0.1:{port}", "protocol": protocol})
    async with open_host() as host:
        with run_server_process(server_command, port):
            assert get_result_text(await host.call("s.big", {"length": 2_000_000})) == "x" * 2_000_000
        with run_server_process(server_command, port):
            if transport == "sse":  # the session ends when the host reads the end of the event stream
                await wait_until_async(lambda: host.servers["s"].state != "ready")
            assert get_result_text(await host.call("s.big", {"length": 1})) == "x"


async def test_non_loopback_request_uses_socks_proxy(monkeypatch):
    method_response = b"\5\0"
    connect_response = b"\5\0\0\1\0\0\0\0\0\0"
    http_response = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
    proxy_requests = []

    def serve_proxy_connection(listener):
        connection, _ = listener.accept()
        with connection:
            for response in (method_response, connect_response, http_response):
                proxy_requests.append(connection.recv(4096))
                connection.sendall(response)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve_proxy_connection, args=[listener], daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks://127.0.0.1:{listener.getsockname()[1]}")
        async with create_http_client(environment={}) as client:
            response = await client.get("http://served-by-the-proxy.invalid/")
    assert response.text == "hi"
    assert b"served-by-the-proxy.invalid" in proxy_requests[1]


def test_result_is_printed_before_shutdown_grace_period(home):
    state_path = home / "saved"
    # The server is slow on purpose: it writes `state_path` 1.2 s after its stdin closes.
    write_user_config(s=make_raw_server_config(f"saves={state_path}", "saving=1.2"))
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen([*MCP_CHAT, "call", "write"], **pipes)
    assert process.stdout.readline() == b"written\n"
    assert not state_path.exists()
    _, stderr = process.communicate()
    assert b"Waiting for s to exit" in stderr
    assert state_path.read_text(encoding="utf-8") == "saved"


@skip_on_windows("on Windows Ctrl-C needs a console: see tests/windows")
def test_sigint_ends_shutdown_grace_period():
    write_user_config(s=make_raw_server_config("stubborn", stop_timeout=300))
    process = subprocess.Popen([*MCP_CHAT, "call", "write"], stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
    wait_until(lambda: b"Waiting for s" in process.stderr.readline())
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130


def test_startup_timeout_skips_shutdown_grace_period():
    """`stop_timeout` exceeds pytest's timeout, so waiting for the server would fail the test."""
    write_user_config(s=make_raw_server_config("boot=300", "stubborn", startup_timeout=0.5, stop_timeout=300))
    assert "did not start" in run_cli("tools").stderr


@skip_on_windows("Windows has no Ctrl-Z job control")
@pytest.mark.slow
def test_result_received_while_suspended_does_not_time_out(home):
    request_timeout = 1
    trace_path = home / "trace"
    write_user_config(s=make_raw_server_config(timeout=request_timeout))
    command = [*MCP_CHAT, "call", "nap", "seconds=0.5", "--trace", str(trace_path)]
    process = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    wait_until(lambda: trace_path.exists() and b"tools/call" in trace_path.read_bytes())
    process.suspend()
    time.sleep(request_timeout + 0.6)  # the timeout must expire while the process is suspended
    process.resume()
    stdout, _ = process.communicate()
    assert stdout == b"rested\n"


async def test_single_startup_failure_does_not_cache_legacy_protocol(home):
    python, server_path = SDK_SERVER
    write_user_config(s={"command": python, "args": ["-c", FAIL_ONCE_SERVER_SOURCE, str(home / "failed"), server_path]})
    protocol_versions = []
    for _ in range(2):
        async with open_host() as host:
            await host.tools()
            protocol_versions.append(host.servers["s"].metadata.protocol_version)
    assert protocol_versions == ["2025-11-25", "2026-07-28"]


async def test_stalled_sse_stream_is_replaced(web_servers):
    upstream = urlsplit(web_servers["sse"])
    event_streams = []
    stalled_streams = set()

    async def forward_data(reader, writer):
        while data := await reader.read(1 << 16):
            if reader not in stalled_streams:
                writer.write(data)

    async def relay_connection(client_reader, client_writer):
        first_chunk = await client_reader.read(1 << 16)
        server_reader, server_writer = await asyncio.open_connection(upstream.hostname, upstream.port)
        if first_chunk.startswith(b"GET"):
            event_streams.append(server_reader)
        server_writer.write(first_chunk)
        await asyncio.gather(
            forward_data(client_reader, server_writer),
            forward_data(server_reader, client_writer),
            return_exceptions=True,
        )

    relay = await asyncio.start_server(relay_connection, "127.0.0.1", 0)
    relay_port = relay.sockets[0].getsockname()[1]
    write_user_config(s={"url": f"http://127.0.0.1:{relay_port}/sse", "timeout": 1})
    async with open_host() as host:
        await host.tools()
        stalled_streams.update(event_streams)
        with pytest.raises(ServerError, match="did not answer"):
            await host.call("big", {"length": 1})
        assert get_result_text(await host.call("big", {"length": 2})) == "xx"
    relay.close()


async def test_call_during_restart_waits_for_old_process_to_exit(home):
    state_path = home / "saved"
    write_user_config(s=make_raw_server_config(f"saves={state_path}", "saving=0.3"))  # exits slowly on purpose
    async with open_host() as host:
        await inspect_server_process(host)
        restart_task = begin_restart(host.servers["s"])
        await inspect_server_process(host)
        assert state_path.exists()
        await restart_task


@skip_on_windows("Windows does not delete a directory that is in use")
async def test_restart_in_deleted_working_directory_raises_error():
    write_user_config(s=make_raw_server_config())
    async with open_host() as host:
        await inspect_server_process(host)
        Path.cwd().rmdir()
        with pytest.raises(ChatError, match="work does not exist"):
            await host.servers["s"].restart()


async def test_unqualified_tool_name_is_rejected_while_any_server_has_failed():
    """The failed server may have a tool of the same name, so the call could reach the wrong server."""
    write_user_config(staging=make_raw_server_config("die=no", protocol="legacy"), prod=make_raw_server_config())
    async with open_host() as host:
        with pytest.raises(UsageError, match=r"prod\.write"):
            await host.call("write")
        process_info = await inspect_server_process(host, "prod")
    assert process_info["events"] == []


async def test_config_reload_aborts_pending_restart(home):
    state_path = home / "saved"
    starts_path = home / "starts"
    # The server exits slowly on purpose, so that the restart is still pending at the reload.
    write_user_config(s=make_raw_server_config(f"saves={state_path}", "saving=0.3", f"starts={starts_path}"))
    async with open_host() as host:
        await inspect_server_process(host)
        restart_task = begin_restart(host.servers["s"])
        write_user_config(s=make_raw_server_config())
        await host.load()
        assert state_path.exists()
        with pytest.raises(ServerError, match="was stopped"):
            await restart_task
    assert count_server_starts(starts_path) == 1
