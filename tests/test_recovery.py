"""Request fallbacks for an endpoint that rejects one feature and reports only "error 4012"."""

import json

import pytest
from support.config import make_catalog_server_config, make_raw_server_config, make_stdio_config, write_user_config
from support.endpoint import HttpResponse, ScriptedResponse, make_call, make_delta, make_tool_call_response
from support.host import get_result_text, inspect_server_process, join_notices
from support.processes import SDK_SERVER

from mcp_chat import open_host
from mcp_chat.config.providers import PROVIDERS
from mcp_chat.errors import ModelError

NONPORTABLE_TOOL = {
    "name": "nonportable",
    "inputSchema": {"properties": {"n": {"type": "integer", "exclusiveMinimum": 0}, "any": {}}},
}
BOUNDED_TOOL = {"name": "bounded", "inputSchema": {"properties": {"text": {"type": "string", "maxLength": 65536}}}}


def match_text(text):
    """Return a predicate that is true for a request body whose JSON contains `text`."""
    return lambda body: text in json.dumps(body)


def has_message_without_reasoning(body):
    return any(message["role"] == "assistant" and "reasoning_content" not in message for message in body["messages"])


def has_multiple_images(body):
    return json.dumps(body).count(";base64,") > 1


def make_two_round_script():
    return [
        make_tool_call_response(make_call("s__write", label="a"), make_call("s__picture"), reasoning="hm"),
        make_tool_call_response(make_call("s__write", label="b"), make_call("s__picture", n=2)),
        "Done.",
    ]


def get_warnings(events):
    return [event.text for event in events if event.type == "notice" and event.level == "warning"]


@pytest.mark.parametrize(
    ("should_reject", "expected_fallback"),
    [
        (match_text("stream_options"), "no stream_options"),
        (match_text('"max_tokens"'), "max_completion_tokens"),
        (match_text('"content": ""'), "empty text as null"),
        (match_text("reasoning_content"), "no earlier reasoning"),
        (has_message_without_reasoning, "reasoning_content with every assistant message"),
        (match_text("call_00_"), "short call ids"),
        (match_text("image_url"), "a placeholder for each image"),
        (has_multiple_images, "only the latest images"),
        (match_text('"exclusiveMinimum"'), "simpler schemas"),
        (match_text('"enum"'), "only the type and description"),
        (match_text('"system"'), "the system prompt as a message"),
        (match_text('"stream": true'), "without streaming"),
    ],
)
async def test_rejection_is_resolved_with_one_fallback_and_one_warning(model, should_reject, expected_fallback):
    write_user_config(
        s=make_raw_server_config(), t=make_catalog_server_config([NONPORTABLE_TOOL]), model={"max_tokens": 500}
    )
    model.should_reject = should_reject
    model.script = make_two_round_script()
    events = []
    async with open_host(yes=True, listener=events.append) as host:
        assert (await host.run("go")).text == "Done."
        server_state = await inspect_server_process(host)
        assert server_state["events"] == ["+a", "-a", "+b", "-b"]
        assert len(model.refused) <= 9

        model.refused.clear()
        await host.run("and again")
    assert not model.refused
    (warning,) = get_warnings(events)
    assert expected_fallback in warning
    assert "\n" not in warning
    if "stream" not in expected_fallback:
        assert "stream_options" in model.requests[-1]


@pytest.mark.parametrize("uses_preset", [True, False], ids=["preset", "unknown-url"])
@pytest.mark.parametrize("profile", [name for name in PROVIDERS if name != "local"])
async def test_turn_completes_when_provider_hides_error_reasons(endpoints, profile, uses_preset):
    endpoint = endpoints(profile)
    endpoint.hides_error_reason = True
    endpoint.script = make_two_round_script()
    provider_settings = {"provider": profile} if uses_preset else {"wire": PROVIDERS[profile].wire}
    write_user_config(
        s=make_raw_server_config(),
        t=make_catalog_server_config([NONPORTABLE_TOOL, BOUNDED_TOOL]),
        model={"base_url": endpoint.url, "name": "m", "max_tokens": 500, **provider_settings},
    )
    async with open_host(yes=True) as host:
        assert (await host.run("go")).text == "Done."
        assert (await host.run("again")).text == "Done."
        server_state = await inspect_server_process(host)
    assert len(server_state["events"]) == 4
    if uses_preset:
        assert not endpoint.refused


@pytest.mark.parametrize(
    ("should_reject", "expected_fallback"),
    [(match_text('"summary": "auto"'), "summary"), (match_text("sealed"), "reasoning")],
)
async def test_responses_api_rejection_is_resolved_with_fallback(model, should_reject, expected_fallback):
    write_user_config(s=make_raw_server_config(), model={"wire": "responses", "reasoning_effort": "low"})
    model.should_reject = should_reject
    model.script = make_two_round_script()
    events = []
    async with open_host(yes=True, listener=events.append) as host:
        answer = await host.run("go")
    assert answer.text == "Done."
    assert expected_fallback in join_notices(events)


async def test_error_that_echoes_request_does_not_remove_tools(model):
    def reject_stream_options(request):
        if "stream_options" in request:
            return HttpResponse(422, {"detail": [{"input": request}]})
        return "Done."

    write_user_config(s=make_raw_server_config())
    model.default_response = reject_stream_options
    async with open_host() as host:
        await host.run("go")
    assert "stream_options" not in model.requests[-1]
    assert model.requests[-1]["tools"] == model.requests[0]["tools"]


async def test_tool_count_limit_and_request_size_limit_are_both_detected(model):
    tools = [{"name": f"t{number}", "inputSchema": {"type": "object"}} for number in range(40)]
    write_user_config(s=make_catalog_server_config(tools))
    model.should_reject = lambda body: len(body.get("tools", ())) > 20 or len(json.dumps(body)) > 40_000
    events = []
    async with open_host(listener=events.append) as host:
        for number in range(8):
            answer = await host.run(f"{number} " + "word " * 1600)
            assert answer.text == "Done."
    tool_count_warning, context_window_warning = get_warnings(events)
    assert "fewer tools" in tool_count_warning
    assert "its context window is now assumed to be" in context_window_warning


async def test_exhausted_fallbacks_raise_first_error_and_preserve_request_format(model):
    write_user_config(s=make_raw_server_config())
    model.script = make_two_round_script()
    async with open_host(yes=True) as host:
        await host.run("word " * 4000)
        accepted_prefix = json.dumps(model.requests[-1]).removesuffix("]}")
        model.script = [HttpResponse(400, {"error": {"message": "the first"}})]
        model.default_response = HttpResponse(400, {"error": {"message": "a later one"}})
        with pytest.raises(ModelError, match="the first"):
            await host.run("word " * 1000)
        assert len(model.requests) < 20

        model.default_response = "Done."
        await host.run()
    assert json.dumps(model.requests[-1]).startswith(accepted_prefix)


async def test_sampling_succeeds_with_reasoning_model_that_rejects_sampling_options(model):
    def respond_after_reasoning(request):
        if request["max_tokens"] < 100:
            return [make_delta(reasoning_content="Colors, let me see"), make_delta("length")]
        return ScriptedResponse("Blue STOP and more", reasoning="Colors")

    write_user_config(s=make_stdio_config(SDK_SERVER))
    model.should_reject = match_text("temperature")
    model.default_response = respond_after_reasoning
    async with open_host(yes=True) as host:
        result = await host.call("sample")
    assert get_result_text(result) == "Blue "
