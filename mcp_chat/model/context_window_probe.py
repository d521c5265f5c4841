"""Queries a local or self-hosted engine for its context window. Each engine reports it at a different URL."""

import asyncio
from collections.abc import Mapping
from typing import Any

import httpx2

from mcp_chat.base.http import create_http_client, describe_network_error
from mcp_chat.config.endpoint import Endpoint
from mcp_chat.model.errors import ModelRequestError

CONNECT_TIMEOUT_SECONDS = 1
RESPONSE_TIMEOUT_SECONDS = 1.5
MODEL_LOAD_TIMEOUT_SECONDS = 120
_CONTEXT_WINDOW_KEYS = (
    "max_model_len",
    "loaded_context_length",
    "context_length",
    "context_window",
    "max_input_tokens",
)


async def probe_context_window(endpoint: Endpoint, headers: Mapping[str, str], environment: Mapping[str, str]) -> int:
    """Return the context window, or 0 if it is not reported. Raise `ModelRequestError` if `endpoint` is unreachable."""
    root_url = endpoint.base_url.partition("?")[0].removesuffix("/v1")
    async with create_http_client(
        environment, headers=headers, timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS)
    ) as client:
        results = await asyncio.gather(
            _query_ollama(client, root_url, endpoint.name),
            _query_llama_cpp(client, root_url),
            _query_model_list(client, f"{root_url}/api/v0/models", endpoint.name),  # LM Studio
            _query_model_list(client, endpoint.build_url("/models"), endpoint.name),  # vLLM and proxies
            return_exceptions=True,  # an engine supports only one probe, and may return anything for the others
        )
    for result in results:
        if type(result) is int and result > 0:
            return result
    if all(isinstance(result, httpx2.ConnectError | httpx2.ConnectTimeout) for result in results):
        raise ModelRequestError("unreachable", describe_network_error(results[0]))
    return 0


async def _query_ollama(client: httpx2.AsyncClient, root_url: str, model_name: str) -> Any:
    context_window = await _query_loaded_ollama_model(client, root_url, model_name)
    if context_window:
        return context_window
    # Ollama determines the context window when it loads the model. Any other request would also wait for the load.
    await client.post(f"{root_url}/api/generate", json={"model": model_name}, timeout=MODEL_LOAD_TIMEOUT_SECONDS)
    return await _query_loaded_ollama_model(client, root_url, model_name)


async def _query_loaded_ollama_model(client: httpx2.AsyncClient, root_url: str, model_name: str) -> Any:
    running_models = await _fetch_json(client, f"{root_url}/api/ps")
    for model in running_models["models"]:
        if model["name"].lower() in (model_name.lower(), f"{model_name.lower()}:latest"):
            return model["context_length"]
    return None


async def _query_llama_cpp(client: httpx2.AsyncClient, root_url: str) -> Any:
    properties = await _fetch_json(client, f"{root_url}/props")
    return properties["default_generation_settings"]["n_ctx"]


async def _query_model_list(client: httpx2.AsyncClient, url: str, model_name: str) -> Any:
    model_list = await _fetch_json(client, url)
    for model in model_list["data"]:
        if model["id"] == model_name:
            return next((model[key] for key in _CONTEXT_WINDOW_KEYS if model.get(key)), None)
    return None


async def _fetch_json(client: httpx2.AsyncClient, url: str) -> Any:
    async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
        response = await client.get(url)
    return response.raise_for_status().json()
