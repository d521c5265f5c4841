"""Structured output (`-p --schema`) and batch mode (`-p --each`)."""

import json
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from support.config import make_raw_server_config, write_user_config
from support.endpoint import HttpResponse, make_call, make_tool_call_response
from support.processes import MCP_CHAT, run_cli, skip_on_windows
from support.waiting import wait_until

from mcp_chat import open_host
from mcp_chat.agent.session_store import get_sessions_directory

SCHEMA = {"type": "object", "properties": {"code": {"type": "string", "pattern": "^[A-Z]+$"}}, "required": ["code"]}
STALLED_RESPONSE = [60]  # Sends no data for 60 s, so the request is still pending when the test interrupts it.


@pytest.fixture(autouse=True)
def config_and_schema_files():
    write_user_config(s=make_raw_server_config("starts=starts"))
    Path("schema.json").write_text("\ufeff" + json.dumps(SCHEMA), encoding="utf-8")


@pytest.fixture
def openai_endpoint(endpoints):
    endpoint = endpoints("openai")
    endpoint.default_response = '{"code": "A"}'
    return endpoint


def get_input_line(request):
    return request["messages"][1]["content"].split("\n\n")[1]


def test_schema_allows_tool_calls_and_strips_code_fence(model):
    model.script = [make_tool_call_response(make_call("s__write")), 'Here:\n```json\n{"code": "AB"}\n```']
    process = run_cli("-p", "go", "--yes", "--schema", "schema.json")
    assert (process.returncode, process.stdout) == (0, '{"code":"AB"}\n')
    assert model.get_tool_results() == ["written"]
    assert "response_format" not in model.requests[0]  # On some engines it silently disables tool calls.


@pytest.mark.parametrize(
    ("last_response", "exit_code", "expected_stdout"),
    [('{"code": "A"}', 0, '{"code":"A"}\n'), ("{}", 1, "")],
    ids=["valid", "invalid"],
)
def test_invalid_output_is_retried_twice(model, last_response, exit_code, expected_stdout):
    model.script = ["Sure!", '{"code": "lower"}', last_response]
    process = run_cli("-p", "go", "--schema", "schema.json")
    assert (process.returncode, process.stdout) == (exit_code, expected_stdout)
    assert len(model.requests) == 3
    last_request = model.requests[-1]
    assert "does not match '^[A-Z]+$'" in last_request["messages"][-1]["content"]
    assert last_request["response_format"]["json_schema"]["schema"] == SCHEMA


async def test_native_structured_output_is_used(openai_endpoint):
    async with open_host(provider="openai", base_url=openai_endpoint.url, model="m") as host:
        answer = await host.run("go", schema=SCHEMA)
    assert answer.value == {"code": "A"}
    assert openai_endpoint.requests[0]["text"]["format"]["schema"] == SCHEMA


async def test_rejected_native_structured_output_is_disabled(openai_endpoint):
    async with open_host(provider="openai", base_url=openai_endpoint.url, model="m") as host:
        await host.run("go", schema=SCHEMA)
        openai_endpoint.should_reject = lambda body: "text" in body
        answer = await host.run("go", schema=SCHEMA)
    assert openai_endpoint.refused
    assert answer.value == {"code": "A"}


@pytest.mark.parametrize("schema_text", ["{", "[]", '{"$schema": 7}', '{"type": "date"}'])
def test_invalid_schema_is_rejected_before_model_request(model, schema_text):
    Path("schema.json").write_text(schema_text)
    assert run_cli("-p", "go", "--schema", "schema.json").returncode == 2
    assert not model.requests


def test_remote_schema_reference_is_rejected_before_model_request(model):
    model.pages["/v1/schema"] = SCHEMA  # The reference would resolve if it were fetched.
    Path("schema.json").write_text(json.dumps({"$ref": f"{model.url}/schema"}))
    assert run_cli("-p", "go", "--schema", "schema.json").returncode == 2
    assert not model.requests


def test_each_prints_records_in_input_order_and_continues_after_error(model):
    def respond_to_first_line_last(request):
        line = get_input_line(request)
        if line == "A":
            wait_until(lambda: len(model.times) == 2)  # `times` has one entry for each completed response.
        return HttpResponse(402, {"error": "no"}) if line == "bad" else json.dumps({"code": line})

    model.default_response = respond_to_first_line_last
    process = run_cli("-p", "Code:", "--each", "--schema", "schema.json", input="\ufeffA\r\nbad\r\n\r\nC")
    first_record, second_record, third_record = map(json.loads, process.stdout.splitlines())
    assert list(first_record) == ["input", "status", "text", "usage", "error", "value"]
    assert first_record["value"] == {"code": "A"}
    assert second_record["status"] == "failed"
    assert third_record["input"] == "C"
    assert process.returncode == 1
    server_pids = Path("starts").read_text().split()
    assert len(server_pids) == 1
    assert not get_sessions_directory().exists()


@skip_on_windows("on Windows Ctrl-C needs a console")
def test_each_streams_input_and_prints_finished_records_on_sigint(model):
    model.default_response = lambda request: STALLED_RESPONSE if get_input_line(request) == "stalled" else "Done."
    argv = [*MCP_CHAT, "-p", "x", "--each", "--jobs", "2"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"first\n")
        assert json.loads(process.stdout.readline())["input"] == "first"

        # With two jobs, the fourth request is sent only after "third" has finished.
        process.stdin.write(b"stalled\nthird\nstalled\n")
        wait_until(lambda: len(model.requests) == 4)
        process.send_signal(signal.SIGINT)
        assert [json.loads(line)["status"] for line in process.stdout] == ["interrupted", "done", "interrupted"]
        assert process.wait() == 130


async def test_rate_limit_delays_all_jobs(model):
    retry_started = threading.Event()
    answer_texts = []

    def on_event(event):
        if event.type == "retry":
            retry_started.set()

    def respond_after_retry_starts(_):
        wait_until(retry_started.is_set)
        return "Done."

    model.script = [HttpResponse(429, "slow down", {"Retry-After": "0.5"})]
    model.default_response = respond_after_retry_starts
    async with open_host(listener=on_event) as host:
        await host.run_each("x", list("abcd"), lambda _, answer: answer_texts.append(answer.text), jobs=2)
    assert answer_texts == ["Done."] * 4
    # The second request can precede the 429 response. The third must wait for `Retry-After`, whichever job sends it.
    arrival_times = sorted(arrival_time for arrival_time, _ in model.times.values())
    assert arrival_times[2] - arrival_times[0] >= 0.45
