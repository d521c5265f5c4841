"""Classification, retries and error messages of failed model requests."""

import pytest
from support.config import make_catalog_server_config, make_raw_server_config, write_user_config
from support.endpoint import HttpResponse, make_call, make_delta, make_tool_call_response
from support.host import join_notices, record_events

from mcp_chat import open_host
from mcp_chat.errors import ModelError
from mcp_chat.model.errors import classify_error
from mcp_chat.model.retries import RetryPolicy


def make_error_response(status, message, **fields):
    return HttpResponse(status, {"error": {"message": message, **fields}})


TRANSIENT_ERRORS = {
    "overloaded": make_error_response(503, "overloaded"),
    "dropped-connection": [make_delta(content="half"), "drop"],
    "incomplete-stream": HttpResponse(
        200, 'data: {"choices": [{"delta": {"content": "half"}}]}\n\n', {"Content-Type": "text/event-stream"}
    ),
    "unparsed-xml-call": [
        make_delta(content="<function=s__echo><parameter=text>a</parameter></function></tool_call>"),
        make_delta("stop"),
    ],
    "empty-response": [make_delta(content=""), make_delta("stop")],
    "resource-finish-reason": [make_delta(content="half"), make_delta("insufficient_system_resource")],
    "error-chunk": [{"error": {"code": 502, "message": "upstream"}}],
    "unparsed-dsml-call": [make_delta(content="<｜DS"), make_delta(content="ML｜tool_calls>..."), make_delta("stop")],
}


@pytest.fixture(autouse=True)
def user_config():
    write_user_config(s=make_raw_server_config())


@pytest.fixture
def one_second_idle_timeout(user_config):
    write_user_config(s=make_raw_server_config(), model={"timeout": 1})


async def assert_retried_once(model, error_response):
    """Assert that `error_response`, sent after a tool call, repeats the request but not the call. Return the events."""
    model.script = [make_tool_call_response(make_call("s__write")), error_response]
    async with open_host(yes=True) as host:
        events = record_events(host)
        answer = await host.run("go")
    assert answer.text == "Done."
    assert [event.type for event in events if event.type in ("call", "retry")] == ["call", "retry"]
    assert model.requests[1] == model.requests[2]
    return events


@pytest.mark.parametrize("error_response", TRANSIENT_ERRORS.values(), ids=list(TRANSIENT_ERRORS))
async def test_transient_error_is_retried_without_repeating_tool_call(model, error_response):
    await assert_retried_once(model, error_response)


@pytest.mark.parametrize(
    "error_response",
    [
        HttpResponse(429, {"error": {"message": "Rate limit: too many tokens"}}, {"Retry-After": "0.05"}),
        make_error_response(429, "You exceeded your current quota. Please retry in 0.05s.", code="insufficient_quota"),
    ],
    ids=["header", "body"],
)
async def test_rate_limit_is_retried_after_requested_delay(model, error_response):
    events = await assert_retried_once(model, error_response)
    assert [event.seconds for event in events if event.type == "retry"] == [0.05]


@pytest.mark.usefixtures("one_second_idle_timeout")
async def test_keep_alive_comments_do_not_reset_idle_timeout(model):
    keep_alive_comments = [": keep-alive\n\n", 0.2] * 50
    # The final chunks would complete the response if the idle timeout did not expire.
    chunks = [make_delta(reasoning_content="hm"), *keep_alive_comments, make_delta("stop", content="Too late.")]
    await assert_retried_once(model, chunks)


@pytest.mark.usefixtures("one_second_idle_timeout")
async def test_slow_stream_with_quoted_call_markup_is_not_retried(model):
    # Each pause is shorter than the idle timeout, and their sum is longer.
    slow_chunks = [make_delta(content="`<｜DSML｜tool_calls>` "), 0.2] * 7
    model.script = [[*slow_chunks, make_delta("stop"), "drop"]]
    async with open_host() as host:
        answer = await host.run("go")
    assert answer.status == "done"
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("error_response", "expected_message", "attempt_count"),
    [
        (make_error_response(401, "bad key"), "--api-key-env", 1),
        (make_error_response(403, "user quota: insufficient balance"), "Top up", 1),
        (make_error_response(403, "Country, region, or territory not supported"), "does not serve your region", 1),
        (make_error_response(404, "No endpoints found that support tool use"), "cannot use tools", 1),
        (
            make_error_response(404, "No endpoints match your data policy"),
            "refused the request (HTTP 404)\nNo endpoints match",
            1,
        ),
        (make_error_response(429, "You exceeded your current quota", code="insufficient_quota"), "Top up", 1),
        (make_error_response(402, "Insufficient Balance"), "Top up", 1),
        (make_error_response(429, "suspended", type="exceeded_current_quota_error"), "Top up", 1),
        (make_error_response(429, "x", code="1113"), "Top up", 1),
        (make_error_response(400, "Content Exists Risk"), "/undo", 1),
        (HttpResponse(404, "<html>Not found</html>"), "/v1", 1),
        (HttpResponse(200, "<html>Welcome</html>"), "is not a stream", 1),
        (HttpResponse(200, {"error": "Unexpected endpoint or method"}), "/v1", 1),
        (HttpResponse(400, [{"error": {"message": "API key not valid"}}]), "API key not valid", 1),
        (
            make_error_response(400, "The supported API model names are ..."),
            "Available models: other-model, scripted",
            1,
        ),
        (HttpResponse(500, "down", {"Retry-After": "0.01"}), "/retry", 5),
        (HttpResponse(429, "tomorrow", {"Retry-After": "86400"}), "tomorrow", 1),
        (make_error_response(400, "Function tools with reasoning_effort are not supported"), 'wire = "responses"', 2),
    ],
)
async def test_persistent_error_is_reported_and_preserves_history(
    model, error_response, expected_message, attempt_count
):
    model.script = [make_tool_call_response(make_call("s__write"))]
    model.default_response = error_response
    async with open_host(yes=True) as host:
        with pytest.raises(ModelError) as exception_info:
            await host.run("go")
        assert expected_message in str(exception_info.value)
        assert len(model.requests) == 1 + attempt_count

        model.default_response = "Done."
        await host.run()
    assert model.requests[-1]["messages"][1]["content"] == "go"
    assert model.get_tool_results() == ["written"]


@pytest.mark.parametrize(
    "error_message", ["Invalid schema for function 's__echo': image_url", "tools[2].function.parameters is bad"]
)
async def test_rejected_tool_is_simplified_then_omitted(model, error_message):
    model.script = [make_error_response(400, error_message)] * 2
    async with open_host() as host:
        events = record_events(host)
        await host.run("go")
    original_properties, simplified_properties = (
        request["tools"][2]["function"]["parameters"]["properties"] for request in model.requests[:2]
    )
    assert original_properties.keys() == simplified_properties.keys()
    assert "enum" in original_properties["mode"]
    assert "enum" not in simplified_properties["mode"]
    assert set(model.get_tool_names(0)) - set(model.get_tool_names()) == {"s__echo"}
    assert "continues without it" in join_notices(events)


async def test_schema_bounds_are_removed_after_grammar_error(model):
    schema = {"type": "object", "properties": {"text": {"type": "string", "maxLength": 65536}}}
    write_user_config(s=make_catalog_server_config([{"name": "t", "inputSchema": schema}]))
    model.profile = "llama.cpp"
    async with open_host() as host:
        answer = await host.run("go")
    assert answer.text == "Done."
    assert model.refused == ["failed to parse grammar"]


@pytest.mark.parametrize(
    ("body", "expected_limit"),
    [
        ({"message": "This model's maximum context length is 65536 tokens. You requested 70000"}, 65536),
        ({"message": "x", "code": "context_length_exceeded"}, 0),
        ({"message": "prompt is too long: 210000 tokens > 200000 maximum"}, 200000),
        ({"message": "Range of input length should be [1, 30720]"}, 30720),
        ({"message": "Your request exceeded model token limit: 8192"}, 8192),
        ({"code": "1261", "message": "太长"}, 0),
        ({"message": "request (9281 tokens) exceeds the available context size (4096 tokens)"}, 4096),
        ({"message": "too large for model with 32768 maximum context length"}, 32768),
        (
            {"message": "Provider error", "metadata": {"raw": "exceeds the maximum number of tokens allowed (1000)"}},
            1000,
        ),
    ],
)
def test_overflow_error_is_classified_with_token_limit(body, expected_limit):
    error = classify_error(400, body)
    assert (error.kind, error.stated_context_window) == ("overflow", expected_limit)


@pytest.mark.parametrize(
    ("message", "expected_seconds"),
    [
        ("Please retry in 11.5s", 11.5),
        ("try again in 1m2s", 62),
        ("try again in 20ms", 0.02),
        ('"retryDelay": "7s"', 7),
    ],
)
def test_retry_delay_is_parsed_from_response_body(message, expected_seconds):
    assert classify_error(429, message).retry_after == expected_seconds


def test_rate_limit_without_delay_is_retried_for_one_to_two_minutes():
    retries = RetryPolicy()
    rate_limit_error = classify_error(
        429, {"message": "You exceeded your current quota", "status": "RESOURCE_EXHAUSTED"}
    )
    delays = iter(lambda: retries.get_retry_delay(rate_limit_error), None)
    assert 60 < sum(delays) < 120
