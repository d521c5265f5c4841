"""Provider-specific request formats, and conversations that switch providers."""

import asyncio
import json
import random
from contextlib import closing, suppress
from itertools import count

import pytest
from support.config import make_raw_server_config, write_user_config
from support.endpoint import (
    HttpResponse,
    ScriptedResponse,
    make_call,
    make_call_fragment,
    make_delta,
    make_tool_call_response,
)
from support.host import join_notices, record_events

from mcp_chat import open_host
from mcp_chat.agent.session_store import SessionFile
from mcp_chat.commands.context import CommandContext
from mcp_chat.config.endpoint import Endpoint
from mcp_chat.config.providers import PROVIDERS
from mcp_chat.errors import ModelError
from mcp_chat.events import Usage
from mcp_chat.model.prices import add_cost, get_listed_context_window

HTTP_PROVIDERS = [name for name in PROVIDERS if name != "local"]
MILLION_INPUT_TOKENS = Usage(1, 1_000_000, 0, 0)


def make_turn_script(label):
    """Return the responses of one turn: two tool calls, then an answer. Text and reasoning start with `label`."""
    calls = make_call("s__echo", text=label), make_call("s__picture")
    return [
        make_tool_call_response(*calls, reasoning=f"{label} thinks"),
        ScriptedResponse(f"{label} answers", reasoning=f"{label} concludes"),
    ]


def configure_providers(endpoints, names):
    """Point each provider in `names` at an endpoint with that provider's profile. Return the endpoints by name."""
    endpoints_by_name = {name: endpoints(name) for name in names}
    with write_user_config(s=make_raw_server_config()).open("a") as config_file:
        for name, endpoint in endpoints_by_name.items():
            config_file.write(f'\n[providers."{name}"]\nbase_url = "{endpoint.url}"\nname = "m"\nmax_tokens = 500\n')
    return endpoints_by_name


async def run_interrupted_turn(host, event_index):
    """Run a turn and cancel it at the event with `event_index`, unless it finishes or fails earlier."""
    turn = asyncio.create_task(host.run("go"))
    event_indexes = count()

    def on_event(_):
        if next(event_indexes) == event_index:
            turn.cancel()

    unsubscribe = host.subscribe(on_event)
    with suppress(ModelError, asyncio.CancelledError):
        await turn
    unsubscribe()


async def resume_truncated_sessions(host):
    """Truncate the session file at many offsets, as a crash would, and run a turn on each remainder."""
    session_path = host.default_agent.conversation.attachments_directory.with_suffix(".jsonl")
    content = session_path.read_bytes()[:6000]
    for length in range(300, len(content), 150):
        session_path.write_bytes(content[:length])
        with closing(host.new_agent(host.default_agent.config, session_file=SessionFile(session_path.stem))) as agent:
            await agent.run("and now?")


async def test_conversation_switches_through_all_providers_in_both_directions(endpoints):
    endpoints_by_name = configure_providers(endpoints, HTTP_PROVIDERS)
    async with open_host(yes=True) as host:
        for name in HTTP_PROVIDERS + HTTP_PROVIDERS[::-1]:
            endpoints_by_name[name].script = make_turn_script(name)
            await CommandContext(host).switch_model(provider=name)
            assert (await host.run("go")).text == f"{name} answers"

    last_requests = {name: endpoint.requests[-1] for name, endpoint in endpoints_by_name.items()}
    for name, request in last_requests.items():
        body = json.dumps(request)
        reasoning_sources = {provider for provider in HTTP_PROVIDERS if f'"{provider} thinks' in body}
        assert not endpoints_by_name[name].refused, name
        assert reasoning_sources <= {name}, name
        assert ("sealed" in body) == (name in ("openai", "openrouter")), name
        assert ('"signed"' in body) == (name == "gemini"), name
    assert json.dumps(last_requests["deepseek"]).count("deepseek thinks") == 2
    assert last_requests["openai"]["max_output_tokens"] == 500
    assert last_requests["azure"]["max_completion_tokens"] == 500


@pytest.mark.parametrize("profile", ["deepseek", "gemini", "groq", "mistral", "azure"])
async def test_unknown_endpoint_rejects_each_incompatibility_only_once(endpoints, profile):
    generic_endpoint, strict_endpoint = endpoints("generic"), endpoints(profile)
    write_user_config(s=make_raw_server_config(), model={"max_tokens": 99})
    reasoning = "hm" if profile == "groq" else ""
    for endpoint, options in ((generic_endpoint, {}), (strict_endpoint, {"continue_last": True})):
        endpoint.script = [make_tool_call_response(make_call("s__write"), reasoning=reasoning), "Done."]
        async with open_host(yes=True, base_url=endpoint.url, model="m", deny=["echo", "verbatim"], **options) as host:
            assert (await host.run("go")).text == "Done."
    assert strict_endpoint.refused
    assert len(set(strict_endpoint.refused)) == len(strict_endpoint.refused)


async def test_model_settings_are_sent_in_request(model):
    model_settings = {"temperature": 0, "reasoning_effort": "low", "extra_body": {"thinking": {"type": "disabled"}}}
    write_user_config(s=make_raw_server_config(enabled=False), model=model_settings)
    async with open_host() as host:
        await host.run("hi")
    request = model.requests[0]
    assert request["temperature"] == 0
    assert request["reasoning_effort"] == "low"
    assert request["thinking"] == {"type": "disabled"}


async def test_ambient_credentials_are_not_sent(model, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Secret: private")
    write_user_config(s=make_raw_server_config(enabled=False))
    async with open_host() as host:
        await host.run("hi")
    assert "authorization" not in model.headers[0]
    assert "private" not in str(model.headers)


async def test_images_are_sent_in_user_message_after_all_tool_results(model):
    write_user_config(s=make_raw_server_config())
    model.script = [make_tool_call_response(make_call("s__picture"), make_call("s__write"))]
    async with open_host(yes=True) as host:
        await host.run("go")
    tool_message, _, image_message = model.requests[1]["messages"][-3:]
    assert "saved as" in tool_message["content"]
    assert "iVBOR" not in tool_message["content"]
    assert '"n":1' in tool_message["content"]
    assert image_message["role"] == "user"
    assert image_message["content"][1]["image_url"]["url"].startswith("data:image/png;base64,iVBOR")


async def test_rejected_images_are_replaced_with_placeholders(model):
    write_user_config(s=make_raw_server_config())
    model.script = [
        make_tool_call_response(make_call("s__picture"), make_call("s__write")),
        HttpResponse(400, {"error": {"message": "unknown variant `image_url`"}}),
    ]
    async with open_host(yes=True) as host:
        events = record_events(host)
        await host.run("go")
        await host.run("again")
    assert len(model.requests) == 4
    assert "image_url" not in json.dumps(model.requests[2:])
    assert "a placeholder for each image" in join_notices(events)


async def test_hosted_url_has_listed_price_and_context_window():
    endpoint = Endpoint("deepseek", "https://api.deepseek.com", "deepseek-flash")
    usage = await add_cost(endpoint, MILLION_INPUT_TOKENS)
    assert 0.01 < usage.cost_usd < 5
    assert await get_listed_context_window(endpoint) >= 1_000_000


async def test_self_hosted_url_has_no_price():
    endpoint = Endpoint("ollama", "http://localhost:11434/v1", "deepseek-r1:8b")
    usage = await add_cost(endpoint, MILLION_INPUT_TOKENS)
    assert usage.cost_usd is None


async def test_answer_from_unlisted_model_has_no_cost(model):
    write_user_config(s=make_raw_server_config(enabled=False))
    async with open_host() as host:
        answer = await host.run("hi")
    assert answer.usage.cost_usd is None


@pytest.mark.parametrize("profile", ["deepseek", "openai", "mistral", "gemini"])
async def test_requests_stay_valid_after_interruptions_errors_and_truncation(endpoints, profile):
    endpoint = configure_providers(endpoints, [profile])[profile]
    rng = random.Random(profile)
    error_responses = [
        HttpResponse(402, {"error": {"message": "no"}}),
        HttpResponse(503, "busy", {"Retry-After": "0.001"}),
    ]
    if profile != "openai":  # These chunks have the Chat Completions format.
        error_responses += [
            [make_call_fragment(0, "truncated", "s__echo", '{"te'), make_delta("length")],
            [make_delta(content=" "), make_delta("length")],
        ]
    async with open_host(yes=True, provider=profile) as host:
        await host.tools()
        for event_index in range(12):
            for injects_error in (False, True):
                endpoint.script = make_turn_script("x")
                if injects_error:
                    endpoint.script.insert(rng.randrange(2), rng.choice(error_responses))
                await run_interrupted_turn(host, event_index)
        endpoint.script = []
        await resume_truncated_sessions(host)
    assert not endpoint.refused
    assert len(endpoint.requests) > 50


async def test_old_images_are_pruned_and_latest_image_is_retained(model):
    write_user_config(s=make_raw_server_config())
    model.script = [make_tool_call_response(make_call("s__picture", n=number)) for number in range(20)]
    async with open_host(yes=True) as host:
        await host.run("go")
    image_counts = [json.dumps(request).count(";base64,") for request in model.requests]
    assert max(image_counts) == 4
    last_message = model.requests[-1]["messages"][-1]
    assert last_message["content"][1]["type"] == "image_url"


async def test_base_url_query_string_follows_request_path(model):
    write_user_config(s=make_raw_server_config())
    model.pages = {"/v1/models?api-version=X": [{"id": "models/gemini"}]}
    async with open_host(base_url=f"{model.url}/?api-version=X", model="m") as host:
        await host.run("hi")
        assert await host.default_agent.model.list_models() == ["gemini"]
    assert model.paths == ["/v1/chat/completions?api-version=X"]


async def test_anthropic_model_list_request_uses_anthropic_headers(model):
    model_settings = {"api_key": "anthropic-key", "provider": "anthropic", "base_url": model.url}
    write_user_config(s=make_raw_server_config(), model=model_settings)
    async with open_host(provider="anthropic", base_url=model.url) as host:
        await host.default_agent.model.list_models()
    assert model.list_headers["x-api-key"] == "anthropic-key"
    assert model.list_headers["anthropic-version"]


async def test_original_call_id_is_sent_only_to_originating_endpoint(model, endpoints):
    write_user_config(s=make_raw_server_config())
    call_id = "functions.github__list_pull_request_files:0"
    model.script = [[make_call_fragment(0, call_id, "s__write", "{}"), make_delta("tool_calls")]]
    other_endpoint = endpoints()
    async with open_host(yes=True) as host:
        await host.run("go")
        await CommandContext(host).switch_model(base_url=other_endpoint.url, model="m")
        await host.run("again")
    assert json.dumps(model.requests[-1]).count(call_id) == 2
    assert other_endpoint.get_tool_results() == ["written"]
    assert call_id not in json.dumps(other_endpoint.requests)
