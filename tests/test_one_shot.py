"""One-shot mode (`mcp-chat -p`): input, output streams, JSON events, traces and exit codes."""

import json
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from support.config import make_raw_server_config, write_user_config
from support.endpoint import HttpResponse, ScriptedResponse, make_call, make_delta, make_tool_call_response
from support.paths import is_private
from support.processes import MCP_CHAT, run_cli, skip_on_windows
from support.waiting import wait_until


def start_cli(*args):
    return subprocess.Popen(
        [*MCP_CHAT, *args], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_first_run_uses_calculator_and_prints_only_answer_to_stdout(model):
    model.script = [
        make_tool_call_response(make_call("calculator__multiply", a=123, b=456), text="Let me see."),
        "**56088**\x1b[31m",
    ]
    result = run_cli("-p", "123 乘以 456")
    assert (result.returncode, result.stdout) == (0, "**56088**\n")
    assert model.get_tool_results() == ["56088"]
    assert "calculator.multiply" in result.stderr
    assert "\x1b" not in result.stderr


def test_stdin_is_appended_to_prompt_without_expanding_file_mentions(model):
    write_user_config()
    Path("secret.txt").write_text("private", encoding="utf-8")
    run_cli("-p", "123 乘以 456", input="@secret.txt piped")
    assert model.requests[0]["messages"][1]["content"] == "123 乘以 456\n\n@secret.txt piped"


def test_json_events_end_with_answer_refusals_and_usage(model):
    write_user_config(
        s=make_raw_server_config(),
        broken=make_raw_server_config("die=TOKEN is not set"),
        model={"price": {"input": 1, "cached": 0, "output": 100}},
    )
    model.script = [
        make_tool_call_response(make_call("s__echo", text="中"), make_call("s__write"), prompt_tokens=100),
        ScriptedResponse("ok", prompt_tokens=100),
    ]
    result = run_cli("--json", "-p", "--allow", "s.echo", input="from stdin")
    events = parse_json_lines(result.stdout)
    assert {event["type"] for event in events} >= {"call", "result", "text", "notice"}
    answer = events[-1]
    assert answer["text"] == "ok"
    assert answer["refused"] == ["s.write"]
    assert answer["usage"] == {
        "requests": 2,
        "input_tokens": 200,
        "cached_tokens": 100,
        "output_tokens": 20,
        "cost_usd": 0.0021,
    }


def test_unapproved_call_is_rejected_and_exits_3(model):
    write_user_config(s=make_raw_server_config())
    model.script = [make_tool_call_response(make_call("s__echo", text="中"), make_call("s__write"))]
    result = run_cli("--json", "-p", "go", "--allow", "s.echo")
    assert result.returncode == 3
    assert "--allow s.write" in result.stderr
    allowed_result, rejected_result = model.get_tool_results()
    assert allowed_result == "中"
    assert "nobody can be asked" in rejected_result


@pytest.mark.slow
@pytest.mark.windows_too
def test_startup_warnings_go_to_stderr_in_json_mode(model):
    write_user_config(s=make_raw_server_config(), broken=make_raw_server_config("die=TOKEN is not set"))
    result = run_cli("--json", "-p", "go", "--deny", "s.wirte")
    assert "broken exited with code 1 while starting\n  TOKEN is not set" in result.stderr
    assert "mcp-chat logs broken" in result.stderr
    assert "--deny s.wirte matches no tool" in result.stderr


def test_truncated_answer_after_retry_is_printed_once_and_exits_1(model):
    write_user_config(s=make_raw_server_config())
    model.script = [
        [make_delta(content="The answer\nis"), "drop"],
        [make_delta(content="The answer\nis 4"), make_delta("length")],
    ]
    result = run_cli("-p", "go")
    assert (result.returncode, result.stdout) == (1, "The answer\nis 4\n")
    assert "Trying again" in result.stderr
    assert "max_tokens" in result.stderr


def test_missing_model_error_lists_setup_options():
    result = run_cli("-p", "hi")
    assert result.returncode == 2
    assert "DEEPSEEK_API_KEY=sk-..." in result.stderr
    assert "--provider ollama" in result.stderr
    assert "--provider local" in result.stderr


def test_rejected_api_key_is_reported_and_masked(model, monkeypatch):
    write_user_config(s=make_raw_server_config())
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2-key")
    model.script = [HttpResponse(401, {"error": {"message": "Incorrect API key: hunter2-key"}})]
    result = run_cli("-p", "hi")
    assert result.returncode == 1
    assert "refused the key" in result.stderr
    assert "hunter2" not in result.stderr


def test_refused_connection_is_reported_with_cause():
    write_user_config(s=make_raw_server_config())
    with socket.socket() as reserved_socket:
        # A bound socket that does not listen refuses connections, and no other test can take its port.
        reserved_socket.bind(("127.0.0.1", 0))
        _, port = reserved_socket.getsockname()
        result = run_cli("-p", "hi", "--base-url", f"http://127.0.0.1:{port}/v1", "--model", "m")
    assert result.returncode == 1
    assert "cannot be reached" in result.stderr
    assert "Connection refused" in result.stderr


@skip_on_windows("on Windows, Ctrl-C requires a console: see tests/windows")
def test_sigint_exits_130_without_error_output(model):
    write_user_config(s=make_raw_server_config())
    stall_seconds = 60  # Keeps the response open until the signal arrives.
    model.script = [[make_delta(content="a"), stall_seconds]]
    process = start_cli("-p", "hi")
    wait_until(lambda: model.requests)
    process.send_signal(signal.SIGINT)
    _, stderr = process.communicate()
    assert stderr == b""
    assert process.returncode == 130


def test_broken_pipe_exits_141_without_error_output(model):
    write_user_config(s=make_raw_server_config())
    process = start_cli("-p", "hi")
    process.stdout.close()
    assert process.stderr.read() == b""
    assert process.wait() == 141


def test_trace_records_mcp_and_model_traffic_without_secrets(model, monkeypatch):
    write_user_config(s=make_raw_server_config(env={"API_TOKEN": "token-of-the-server"}))
    monkeypatch.setenv("OPENAI_API_KEY", "key-of-the-model")
    model.script = [
        make_tool_call_response(make_call("s__echo", text="t", password="open sesame"), make_call("s__inspect"))
    ]
    trace_path = Path("trace.jsonl")
    result = run_cli("-p", "hi", "--yes", "--trace", trace_path)

    # The `inspect` tool returns the server's environment, so the server's token did pass through the traced traffic.
    _, process_info = model.get_tool_results()
    assert "token-of-the-server" in process_info
    assert "key-of-the-model" not in process_info

    trace_text = trace_path.read_text(encoding="utf-8")
    entry_kinds = {entry.get("direction", entry["type"]) for entry in parse_json_lines(trace_text)}
    assert entry_kinds == {"sent", "received", "model_request"}
    for secret in ("open sesame", "token-of-the-server", "key-of-the-model"):
        assert secret not in trace_text
        assert secret not in result.stderr
    assert is_private(trace_path)


@pytest.mark.parametrize("args", [["-p"], []], ids=["one_shot", "piped_chat"])
def test_undecodable_stdin_is_rejected(model, args):
    write_user_config(s=make_raw_server_config())
    result = subprocess.run([*MCP_CHAT, *args], input=b"\x81\xff\x8d\n", capture_output=True)
    assert result.returncode == 2
    assert b"not text" in result.stderr
    assert not model.requests


@skip_on_windows("on Windows, arguments are always Unicode")
def test_non_utf8_argument_is_rejected(model):
    result = run_cli("-p", "你好".encode("gbk"))
    assert "not UTF-8" in result.stderr
    assert not model.requests
