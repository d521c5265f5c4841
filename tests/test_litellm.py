"""A real LiteLLM proxy between mcp-chat and the scripted endpoint."""

import json
import os

import pytest
from support.config import make_raw_server_config, write_user_config
from support.endpoint import HttpResponse, ScriptedEndpoint, make_call, make_tool_call_response
from support.host import inspect_server_process, join_notices
from support.paths import EXTRAS
from support.processes import find_free_port, run_server_process

from mcp_chat import open_host
from mcp_chat.errors import ModelError

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("litellm")]
MASTER_KEY = "sk-a-long-enough-master-key-0123456789"


@pytest.fixture(scope="module")
def proxied_endpoint(tmp_path_factory):
    """A scripted endpoint behind LiteLLM. Its `proxy_settings` are the `[model]` settings that select the proxy."""
    directory = tmp_path_factory.mktemp("litellm")
    endpoint = ScriptedEndpoint()
    route = {"model": "hosted_vllm/scripted", "api_base": endpoint.url, "api_key": "none"}
    config = {
        "model_list": [
            {"model_name": "relayed", "litellm_params": route},
            # LiteLLM converts Responses requests for this model to Chat Completions.
            {"model_name": "bridged", "litellm_params": {**route, "model": "deepseek/scripted"}},
        ],
        "general_settings": {"master_key": MASTER_KEY},
        "router_settings": {"num_retries": 0, "disable_cooldowns": True},
    }
    (directory / "config.yaml").write_text(json.dumps(config))
    port = find_free_port()
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(directory),
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "HTTPS_PROXY": endpoint.url.removesuffix("/v1"),  # The endpoint rejects CONNECT, so no request leaves loopback.
    }
    argv = [EXTRAS / "litellm/bin/litellm", "--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port)]
    with run_server_process(argv, port, seconds=110, env=environment, cwd=directory) as origin:
        endpoint.proxy_settings = {"base_url": origin, "name": "relayed", "api_key": MASTER_KEY}
        yield endpoint
    endpoint.close()


@pytest.fixture
def upstream(proxied_endpoint):
    """`proxied_endpoint` with its default behavior restored, and a user config that selects the proxy."""
    proxied_endpoint.should_reject = lambda body: False
    proxied_endpoint.default_response = "Done."
    proxied_endpoint.window = 0
    write_user_config(s=make_raw_server_config(), model=proxied_endpoint.proxy_settings)
    return proxied_endpoint


@pytest.mark.parametrize(("api_format", "model_name"), [("chat", "relayed"), ("responses", "bridged")])
async def test_turn_with_parallel_calls_reasoning_and_image_completes(upstream, api_format, model_name):
    model_settings = {**upstream.proxy_settings, "wire": api_format, "name": model_name}
    write_user_config(s=make_raw_server_config(), model=model_settings)
    calls = make_call("s__echo", text="中"), make_call("s__picture")
    upstream.script = [make_tool_call_response(*calls, reasoning="hm")]
    async with open_host(yes=True) as host:
        answer = await host.run("go")
    assert answer.text == "Done."
    assert answer.usage.input_tokens > 500
    assert upstream.get_tool_results()[0] == "中"


@pytest.mark.parametrize("api_format", ["chat", "responses"])
async def test_proxy_models_are_listed(upstream, api_format):
    write_user_config(s=make_raw_server_config(), model={**upstream.proxy_settings, "wire": api_format})
    async with open_host() as host:
        assert "relayed" in await host.default_agent.model.list_models()


async def test_wrapped_upstream_rejection_is_resolved_with_fallback(upstream):
    upstream.should_reject = lambda body: "image_url" in json.dumps(body)
    upstream.script = [make_tool_call_response(make_call("s__write", label="a"), make_call("s__picture"))]
    events = []
    async with open_host(yes=True, listener=events.append) as host:
        answer = await host.run("go")
        server_state = await inspect_server_process(host)
    assert answer.text == "Done."
    assert server_state["events"] == ["+a", "-a"]
    assert "a placeholder for each image" in join_notices(events)


async def test_upstream_overflow_sets_context_window(upstream):
    upstream.window = 6000
    async with open_host() as host:
        for _ in range(5):
            assert (await host.run("word " * 1200)).text == "Done."
        assert host.default_agent.model.context_window == 6000


@pytest.mark.usefixtures("upstream")
async def test_unknown_model_error_lists_available_models():
    async with open_host(model="absent") as host:
        with pytest.raises(ModelError, match=r"Available models: .*relayed"):
            await host.run("hi")


async def test_upstream_insufficient_balance_is_reported(upstream):
    upstream.default_response = HttpResponse(402, {"error": {"message": "Insufficient Balance"}})
    async with open_host() as host:
        with pytest.raises(ModelError, match="no balance"):
            await host.run("hi")
