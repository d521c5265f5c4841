"""Every input of a batch that was started has a row, which does not depend on the other inputs."""

import asyncio
import json
import random
import signal
import subprocess

import pytest
from support.endpoint import HttpResponse
from support.processes import MCP_CHAT, run_cli, skip_on_windows
from support.waiting import wait_until

from mcp_chat import open_host
from mcp_chat.agent.agent import Agent
from mcp_chat.agent.batch import MAX_INPUT_CHARACTERS
from mcp_chat.errors import UsageError

STALLED_RESPONSE = [60]


def get_input_line(request):
    return request["messages"][1]["content"].split("\n\n")[1]


async def collect_rows(inputs, jobs=4):
    rows = []
    async with open_host() as host:
        await host.run_each("x", inputs, lambda item, answer: rows.append((item, answer)), jobs=jobs)
    return [(item, answer.status, answer.text, answer.error) for item, answer in rows]


@pytest.mark.parametrize("inputs", ["happy", b"happy"])
async def test_single_string_as_inputs_is_rejected(model, inputs):
    with pytest.raises(UsageError, match="iterable of strings"):
        await collect_rows(inputs)
    assert not model.requests


async def test_unexpected_exception_fails_only_its_input(model, monkeypatch):
    run_turn = Agent.run

    async def fail_on_second_input(agent, message, **options):
        if message.text.endswith("b"):
            raise RuntimeError("defect")
        return await run_turn(agent, message, **options)

    monkeypatch.setattr(Agent, "run", fail_on_second_input)
    assert [row[1] for row in await collect_rows(["a", "b", None, "c"])] == ["done", "failed", "failed", "done"]


async def test_started_inputs_finish_if_the_iterator_raises(model):
    def generate_inputs():
        yield from ("a", "b")
        raise OSError("read error")

    statuses = []
    async with open_host() as host:
        with pytest.raises(OSError, match="read error"):
            await host.run_each("x", generate_inputs(), lambda _, answer: statuses.append(answer.status))
    assert statuses == ["done", "done"]


async def test_input_cancelled_before_its_request_has_a_row(model):
    def generate_inputs():
        yield "a"
        asyncio.current_task().cancel()

    statuses = []
    async with open_host() as host:
        batch = host.run_each("x", generate_inputs(), lambda _, answer: statuses.append(answer.status))
        with pytest.raises(asyncio.CancelledError):
            await asyncio.create_task(batch)
    assert statuses == ["interrupted"]


async def test_rejected_key_is_sent_once(model):
    model.default_response = HttpResponse(401, {"error": {"message": "Incorrect API key"}})
    rows = await collect_rows(list("abcde"), jobs=1)
    assert [row[1:] for row in rows] == [("failed", "", rows[0][3])] * 5
    assert len(model.requests) == 1


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 2, 16])
async def test_rows_do_not_depend_on_jobs_or_other_inputs(model, jobs):
    def respond(request):
        line = get_input_line(request)
        if line.startswith("refused"):
            return HttpResponse(400, {"error": {"message": "error 4012"}})
        if line.startswith("flagged"):
            return HttpResponse(400, {"error": {"message": "flagged by moderation"}})
        return f"{len(line)} characters"

    model.default_response = respond
    inputs = [prefix + "x" * length for prefix in ("valid", "flagged") for length in (1, 60_000)] + ["\udcff", "北京"]
    expected_rows = {item: (await collect_rows([item]))[0] for item in inputs}
    batch = random.Random(jobs).sample(inputs * 2, k=12)
    refused_inputs = ["refused" + "x" * 60_000] * 2 if jobs > 1 else []  # concurrent refusals with no stated cause
    rows = await collect_rows(refused_inputs + batch, jobs)
    assert rows[len(refused_inputs) :] == [expected_rows[item] for item in batch]


@pytest.mark.slow
def test_oversized_line_fails_only_its_row(model):
    process = run_cli("-p", "x", "--each", input=f"a\n{'b' * (MAX_INPUT_CHARACTERS + 5)}\nc\n")
    rows = [json.loads(line) for line in process.stdout.splitlines()]
    assert [(row["input"][0], row["status"]) for row in rows] == [("a", "done"), ("b", "failed"), ("c", "done")]
    assert "50,000,000 characters" in rows[1]["error"]
    assert process.returncode == 1


@pytest.mark.slow
@skip_on_windows("SIGTERM cannot be handled on Windows")
def test_sigterm_leaves_no_gaps(model):
    model.default_response = lambda request: STALLED_RESPONSE if get_input_line(request) == "stalled" else "Done."
    argv = [*MCP_CHAT, "-p", "x", "--each", "--jobs", "2"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"stalled\nsecond\nstalled\n")
        wait_until(lambda: len(model.requests) == 3)
        process.terminate()
        assert [json.loads(line)["status"] for line in process.stdout] == ["interrupted", "done", "interrupted"]
        assert process.wait() == 128 + signal.SIGTERM


async def test_saved_image_outlives_the_batch(model, monkeypatch):
    run_turn = Agent.run
    paths = []

    async def save_image_and_run(agent, message, **options):
        paths.append(agent.conversation.save_blob(b"image", ".png"))
        return await run_turn(agent, message, **options)

    monkeypatch.setattr(Agent, "run", save_image_and_run)
    await collect_rows(["a"])
    assert paths[0].read_bytes() == b"image"
