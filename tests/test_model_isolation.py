"""What one conversation learns about a model stays in it, and lost input or unknown usage is never plain success."""

import json
import threading

import pytest
from support.config import make_raw_server_config, write_user_config
from support.endpoint import HttpResponse, ScriptedResponse, make_call_fragment, make_delta
from support.processes import run_cli

from mcp_chat import open_host
from mcp_chat.errors import ModelError
from mcp_chat.model import http_backend
from mcp_chat.model.messages import Message

IMAGE_URL = "data:image/png;base64,AAAA"


def make_error_response(message):
    return HttpResponse(400, {"error": {"message": message}})


@pytest.mark.parametrize(
    "first_response",
    [
        make_error_response("context length exceeded"),
        make_error_response("This model's maximum context length is 4000 tokens."),
        make_error_response("Invalid image"),
        make_error_response("error 4012"),
        ScriptedResponse("Done.", prompt_tokens=500_000),
    ],
    ids=["guessed-window", "stated-window", "invalid-image", "unclassified", "token-scale"],
)
async def test_conversation_does_not_change_requests_of_another(model, first_response):
    write_user_config(s=make_raw_server_config(enabled=False))
    message = Message("user", "word " * 8000, [IMAGE_URL])
    async with open_host() as host:
        await host.new_agent().run(message)
        model.script = [first_response]
        await host.new_agent().run(message)
        agent = host.new_agent()
        await agent.run(message)
        assert agent.model.limits.token_scale < 1.5
    assert model.requests[-1] == model.requests[0]


async def test_parameter_rejected_by_name_is_omitted_in_every_conversation(model):
    write_user_config(s=make_raw_server_config(enabled=False))
    model.script = [make_error_response("Unrecognized request argument supplied: stream_options")]
    async with open_host() as host:
        await host.new_agent().run("first")
        await host.new_agent().run("second")
    assert ["stream_options" in request for request in model.requests] == [True, False, False]


async def test_only_turn_with_truncated_message_is_cut_short(model):
    write_user_config(s=make_raw_server_config(enabled=False), model={"context_window": 8000})
    async with open_host() as host:
        answer = await host.run("word " * 20_000)
        assert answer.status == "cut_short"
        assert "too long" in answer.error
        assert (await host.run("thanks")).status == "done"


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--each"]])
def test_input_dropped_by_endpoint_exits_1(model, options):
    write_user_config(s=make_raw_server_config(enabled=False))
    model.default_response = ScriptedResponse("Partial answer", prompt_tokens=4096)
    result = run_cli("-p", "Count", *options, input="word " * 10_000)
    assert result.returncode == 1
    assert "Partial answer" in result.stdout
    assert "dropped the rest" in result.stderr


async def test_cost_is_unknown_with_price_and_no_usage(model):
    write_user_config(s=make_raw_server_config(enabled=False), model={"price": {"input": 1, "output": 2}})
    model.script = [[make_delta("stop", content="Done.")]]
    async with open_host() as host:
        assert (await host.run("go")).usage.cost_usd is None


async def test_model_list_timeout_does_not_name_timeout_setting(model, monkeypatch):
    has_timed_out = threading.Event()
    monkeypatch.setattr(http_backend, "_LIST_MODELS_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr(model.RequestHandlerClass, "do_GET", lambda _: has_timed_out.wait(30))
    write_user_config(s=make_raw_server_config(enabled=False))
    async with open_host() as host:
        with pytest.raises(ModelError, match="No response from /models") as error_info:
            await host.default_agent.model.list_models()
    has_timed_out.set()
    assert "[model]" not in str(error_info.value)


@pytest.mark.slow
@pytest.mark.parametrize("depth", [2000, 200_000])
def test_deeply_nested_arguments_are_malformed_call(model, depth):
    write_user_config(s=make_raw_server_config())
    arguments = '{"text":' + "[" * depth + "]" * depth + "}"
    model.script = [[make_call_fragment(0, "call_1", "s__echo", arguments), make_delta("tool_calls")]]
    assert run_cli("-p", "go", "--yes").returncode == 0
    assert "not a JSON object" in model.get_tool_results()[0]
    assert run_cli("-c", "-p", "again").returncode == 0
    assert "not a JSON object" in json.dumps(model.requests[-1])
