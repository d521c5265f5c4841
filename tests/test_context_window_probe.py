"""Queries a local or self-hosted engine for its context window."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.config import make_catalog_server_config, make_raw_server_config, write_user_config
from support.host import join_notices
from support.processes import find_free_port

from mcp_chat import open_host
from mcp_chat.errors import ModelError

LARGE_TOOLS = [
    {"name": f"t{number}", "description": "word " * 400, "inputSchema": {"type": "object"}} for number in range(12)
]
OLLAMA_PAGES = {"/api/ps": {"models": [{"name": "scripted:latest", "context_length": 4096}]}}


class OllamaStatusHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(OLLAMA_PAGES["/api/ps"]).encode())


@pytest.mark.parametrize(
    ("pages", "expected_context_window"),
    [
        (OLLAMA_PAGES, 4096),
        ({"/props": {"default_generation_settings": {"n_ctx": 8192}}}, 8192),
        ({"/v1/models": {"data": [{"id": "scripted", "max_model_len": 16384}]}}, 16384),
        ({"/api/v0/models": {"data": [{"id": "scripted", "loaded_context_length": 6000}]}}, 6000),
        ({"/props": ["invalid"], "/api/ps": {"models": None}, "/v1/models": "<html>"}, 128_000),
    ],
    ids=["ollama", "llama.cpp", "vllm", "lm-studio", "malformed-responses"],
)
async def test_context_window_is_read_from_engine_specific_path(model, pages, expected_context_window):
    write_user_config(s=make_raw_server_config())
    model.pages = pages
    async with open_host() as host:
        await host.run("word " * 2200)
        assert host.default_agent.model.context_window == expected_context_window


async def test_tools_exceeding_context_window_enable_search_and_show_hint(model):
    write_user_config(s=make_catalog_server_config(LARGE_TOOLS))
    model.pages = OLLAMA_PAGES
    events = []
    async with open_host(listener=events.append) as host:
        await host.run("hi")
    assert "the context window is 4,096" in join_notices(events)
    assert "OLLAMA_CONTEXT_LENGTH" in join_notices(events)
    assert "search_tools" in model.get_tool_names()


async def test_tools_exceeding_context_window_fail_in_direct_mode(model):
    write_user_config(s=make_catalog_server_config(LARGE_TOOLS))
    model.pages = OLLAMA_PAGES
    async with open_host(tool_mode="direct") as host:
        with pytest.raises(ModelError, match="The tools alone take"):
            await host.run("hi")


async def test_probe_is_repeated_when_engine_starts_after_host():
    write_user_config(s=make_raw_server_config(enabled=False))
    port = find_free_port()
    async with open_host(base_url=f"http://127.0.0.1:{port}/v1", model="scripted") as host:
        await host.default_agent.warm_up()
        with ThreadingHTTPServer(("127.0.0.1", port), OllamaStatusHandler) as engine:
            threading.Thread(target=engine.serve_forever, args=[0.01], daemon=True).start()
            await host.default_agent.model.discover_context_window()
            engine.shutdown()
        assert host.default_agent.model.context_window == 4096
