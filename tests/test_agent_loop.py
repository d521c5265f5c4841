"""The agent loop: tool call scheduling, invalid calls, interruption and loop detection."""

import asyncio
import json
from itertools import pairwise
from pathlib import Path

import pytest
from support.config import make_raw_server_config, write_user_config
from support.endpoint import ScriptedResponse, make_call, make_call_fragment, make_delta, make_tool_call_response
from support.host import ScriptedAskHandler, inspect_server_process, join_notices, record_events
from support.processes import run_cli
from support.waiting import wait_until_async

from mcp_chat import open_host

BLOCKING_SECONDS = 60  # A call of this duration is still running when the test cancels it.


def get_result_texts(events):
    return [event.text for event in events if event.type == "result"]


async def cancel_turn(turn):
    turn.cancel()
    await asyncio.wait([turn])


@pytest.mark.parametrize("transport", ["streamable-http", "sse"])
def test_tutorial_dotenv_completes_six_rounds(endpoints, web_servers, transport):
    model = endpoints("deepseek")
    lengths = range(1, 6)
    model.script = [
        make_tool_call_response(make_call("server__big", length=length), reasoning=f"reasoning {length}")
        for length in lengths
    ]
    model.script.append(ScriptedResponse("六轮完成", reasoning="enough"))
    dotenv_lines = [
        "DEEPSEEK_API_KEY=sk-tutorial",
        f"OPENAI_BASE_URL={model.url}",
        "OPENAI_MODEL=deepseek-flash",
        f"MCP_SERVER_URL={web_servers[transport]}",
    ]
    Path(".env").write_text("\n".join(dotenv_lines), encoding="utf-8")

    process = run_cli("-p", "go", "--yes")

    assert (process.returncode, process.stdout) == (0, "六轮完成\n")
    assert model.get_tool_results() == ["x" * length for length in lengths]
    assert model.headers[0]["authorization"] == "Bearer sk-tutorial"
    assistant_messages = model.requests[-1]["messages"][2::2]
    replayed_reasoning = [message["reasoning_content"] for message in assistant_messages]
    assert replayed_reasoning == [f"reasoning {length}" for length in lengths]
    assert len(model.requests) == 6
    assert not model.refused


async def test_eight_read_only_calls_run_concurrently(model):
    write_user_config(s=make_raw_server_config())
    model.script = [make_tool_call_response(*[make_call("s__meet", parties=8)] * 8)]
    async with open_host(yes=True) as host:
        await host.run("go")
    assert model.get_tool_results() == ["met"] * 8


async def test_writes_to_one_server_run_sequentially_and_results_keep_call_order(model):
    write_user_config(a=make_raw_server_config(), b=make_raw_server_config(), c=make_raw_server_config(parallel=True))
    model.script = [
        make_tool_call_response(
            make_call("a__write", seconds=0.3, label="a0"),  # Slow on purpose, so that a later call could overtake it.
            make_call("a__write", label="a1"),
            make_call("c__write", seconds=0.3, label="c0"),
            make_call("c__write", label="c1"),
            make_call("b__write", label="b"),
            make_call("a__inspect"),
        )
    ]
    async with open_host(yes=True) as host:
        await host.run("go")
    *write_results, inspection = model.get_tool_results()
    assert write_results == ["a0", "a1", "c0", "c1", "b"]
    assert json.loads(inspection)["events"] == ["+a0", "-a0", "+a1", "-a1"]


@pytest.mark.parametrize(
    ("is_parallel", "second_tool"), [(False, "b__write"), (True, "a__write")], ids=["other-server", "parallel-server"]
)
async def test_running_write_does_not_block_independent_write(model, is_parallel, second_tool):
    write_user_config(a=make_raw_server_config(parallel=is_parallel), b=make_raw_server_config())
    blocking_call = make_call("a__write", seconds=BLOCKING_SECONDS, label="first")
    model.script = [make_tool_call_response(blocking_call, make_call(second_tool, label="second"))]
    async with open_host(yes=True) as host:
        events = record_events(host)
        turn = asyncio.create_task(host.run("go"))
        finished_results = await wait_until_async(lambda: get_result_texts(events))
        await cancel_turn(turn)
    assert finished_results == ["second"]


async def test_write_waits_for_earlier_script_invoked_through_call_tool(model):
    write_user_config(s=make_raw_server_config())
    script_call = make_call("call_tool", name="run_script", arguments={"code": 'await call("s.write", {"label": "a"})'})
    model.script = [make_tool_call_response(script_call, make_call("s__write", label="b"))]
    async with open_host(yes=True, tool_mode="search") as host:
        await host.run("go")
        server_state = await inspect_server_process(host)
    assert server_state["events"] == ["+a", "-a", "+b", "-b"]


async def test_invalid_calls_return_error_results_without_approval_prompt(model):
    write_user_config(s=make_raw_server_config(deny=["big"]))
    model.script = [
        [
            make_call_fragment(0, "a", "s__ecko", "{}"),
            make_call_fragment(1, "b", "s__echo", "{x: 1"),
            make_call_fragment(2, "c", "s__echo", '{"text": "t", "count": "many"}'),
            make_call_fragment(3, "d", "s__fail", "{}"),
            make_call_fragment(4, "e", "s__big", '{"lines": 1}'),
            make_delta("tool_calls"),
        ]
    ]
    ask_handler = ScriptedAskHandler("once")
    async with open_host(ask=ask_handler) as host:
        answer = await host.run("go")
    assert answer.text == "Done."
    unknown_tool, malformed_json, wrong_type, tool_error, denied_tool = model.get_tool_results()
    assert "no tool s__ecko" in unknown_tool
    assert "echo" in unknown_tool
    assert "not a JSON object" in malformed_json
    assert "count: 'many' is not of type 'integer'" in wrong_type
    assert tool_error == "Error: failure 0"
    assert "no tool" in denied_tool
    assert [question.tool for question in ask_handler.questions] == ["fail"]
    assert not model.refused


async def test_json_encoded_argument_is_decoded_before_approval(model):
    write_user_config(s=make_raw_server_config())
    model.script = [make_tool_call_response(make_call("s__echo", text="[1]", tags="[1,2]"))]
    ask_handler = ScriptedAskHandler("once")
    async with open_host(ask=ask_handler) as host:
        await host.run("go")
    (result,) = model.get_tool_results()
    assert json.loads(result) == {"text": "[1]", "tags": [1, 2]}
    (question,) = ask_handler.questions
    assert question.tool == "echo"
    assert question.arguments["tags"] == [1, 2]
    assert not model.refused


async def test_interruption_notifies_server_and_records_call_results(model, home):
    journal_path = home / "journal"
    write_user_config(s=make_raw_server_config(f"journal={journal_path}"))
    model.script = [make_tool_call_response(make_call("s__write", seconds=BLOCKING_SECONDS), make_call("s__write"))]
    async with open_host(yes=True) as host:
        turn = asyncio.create_task(host.run("go"))
        await wait_until_async(journal_path.exists)
        await cancel_turn(turn)
        assert host.default_agent.last_answer.status == "interrupted"
        server_state = await inspect_server_process(host)
        assert server_state["cancelled"] == 1
        await host.run("hi")
    running_call_result, queued_call_result = model.get_tool_results()
    assert "outcome is unknown" in running_call_result
    assert "before it ran" in queued_call_result


@pytest.mark.parametrize(
    ("make_round_call", "options", "request_count", "stop_reason"),
    [
        pytest.param(lambda _: make_call("s__echo", text="same"), {}, 5, "same result", id="repeated-result"),
        pytest.param(lambda number: make_call("s__fail", n=number), {}, 6, "failed 6 times", id="repeated-error"),
        pytest.param(
            lambda number: make_call("s__echo", text=str(number)), {"max_rounds": 8}, 8, "--max-rounds", id="max-rounds"
        ),
        pytest.param(
            lambda number: make_call("s__write" if number % 2 else "s__inspect"),
            {"max_rounds": 12},
            12,
            "--max-rounds",
            id="alternating-calls",
        ),
    ],
)
async def test_endless_turn_stops_and_can_be_continued(model, make_round_call, options, request_count, stop_reason):
    write_user_config(s=make_raw_server_config())
    model.default_response = lambda _: make_tool_call_response(make_round_call(len(model.requests)))
    async with open_host(yes=True, **options) as host:
        events = record_events(host)
        assert (await host.run("go")).status == "cut_short"
        assert len(model.requests) == request_count
        assert stop_reason in join_notices(events)

        model.default_response = "Fine."
        assert (await host.run()).text == "Fine."


async def test_loop_confirmation_is_requested_only_for_repeated_results(model):
    write_user_config(s=make_raw_server_config())
    repeated_results = [make_tool_call_response(make_call("s__echo", text="same"))] * 6
    changing_results = [make_tool_call_response(make_call("s__write"), make_call("s__inspect"))] * 8
    model.script = repeated_results + changing_results
    ask_handler = ScriptedAskHandler(True)
    async with open_host(yes=True, ask=ask_handler) as host:
        answer = await host.run("go")
    assert answer.status == "done"
    assert [question.topic for question in ask_handler.questions] == ["continue"]


async def test_request_without_tools_has_only_required_keys(model):
    write_user_config(s=make_raw_server_config(enabled=False))
    async with open_host(system="Be terse.") as host:
        await host.run("hi")
    assert model.requests[0].keys() == {"model", "messages", "stream", "stream_options"}
    assert model.requests[0]["messages"][0] == {"role": "system", "content": "Be terse."}


async def test_request_prefix_is_independent_of_server_startup_order(model, home):
    async def run_turn(first_server, **options):
        """Run one turn in which the other server starts only after `first_server` is ready."""
        ready_path = home / f"{first_server}-ready"

        def on_event(event):
            if event.type == "server" and (event.name, event.state) == (first_server, "ready"):
                ready_path.touch()

        flags = {name: [] if name == first_server else [f"waits-for={ready_path}"] for name in "ab"}
        write_user_config(
            b=make_raw_server_config(*flags["b"], "instructions=Use b."), a=make_raw_server_config(*flags["a"])
        )
        calls = make_call("a__echo", text="中"), make_call("b__picture")
        model.script = [make_tool_call_response(*calls, reasoning="hm")]
        async with open_host(yes=True, listener=on_event, **options) as host:
            await host.run("go")
        assert ready_path.exists()

    await run_turn("b")
    await run_turn("a", continue_last=True)

    bodies = [json.dumps(request) for request in model.requests]
    assert len(bodies) == 4
    for earlier_body, later_body in pairwise(bodies):
        assert later_body.startswith(earlier_body.removesuffix("]}"))
    assert "<server-instructions from='b'>\nUse b." in model.requests[0]["messages"][0]["content"]


@pytest.mark.slow
async def test_two_thousand_writes_in_one_response_run_in_order(model):
    write_user_config(s=make_raw_server_config())
    labels = [str(number) for number in range(2000)]
    model.script = [make_tool_call_response(*(make_call("s__write", label=label) for label in labels))]
    async with open_host(yes=True) as host:
        await host.run("go")
        server_state = await inspect_server_process(host)
    assert server_state["events"][::2] == [f"+{label}" for label in labels]
