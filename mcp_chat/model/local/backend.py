"""The `ModelBackend` of the built-in model."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace

from mcp_chat.base import background_imports
from mcp_chat.base.json_codec import JsonObject, from_json
from mcp_chat.config.endpoint import Endpoint
from mcp_chat.config.settings import Settings
from mcp_chat.events import Emit, report_waiting
from mcp_chat.model.backend import ModelBackend
from mcp_chat.model.local import prompt
from mcp_chat.model.local.constrained_decoding import ConstrainedResponse
from mcp_chat.model.local.engine import Engine
from mcp_chat.model.local.launch import run_engine
from mcp_chat.model.local.model_file import find_model_file
from mcp_chat.model.local.prompt_cache import PromptCache
from mcp_chat.model.response_builder import ResponseBuilder
lazy from mcp_chat.model.http_backend import HttpBackend

_MIN_IDLE_TIMEOUT_SECONDS = 1800  # a slow CPU takes many minutes to process a long prompt
_MAX_REPROCESSED_TOKENS = 10  # the engine reprocesses up to this many tokens even on a cache hit


@asynccontextmanager
async def connect(endpoint: Endpoint, settings: Settings, emit: Emit) -> AsyncIterator[ModelBackend]:
    model_path = await find_model_file(endpoint, settings, emit)
    context_window = endpoint.context_window or endpoint.preset.context_window
    cache = PromptCache(model_path)
    async with AsyncExitStack() as stack:
        with report_waiting(emit, f"Loading {model_path.name}"):
            base_url, api_key = await stack.enter_async_context(
                run_engine(model_path, context_window, cache.directory, settings.workspace)
            )
        if "smollm3" in model_path.name.lower():
            engine = await stack.enter_async_context(aclosing(Engine(base_url, api_key)))
            await cache.restore(engine)
            yield SmolLmBackend(engine, cache, endpoint.name, context_window, emit)
        else:  # for other models, llama.cpp applies the model's chat template
            await background_imports.import_sdk_in_background("mcp_chat.model.http_backend")
            timeout = max(endpoint.timeout, _MIN_IDLE_TIMEOUT_SECONDS)
            local_endpoint = replace(endpoint, base_url=f"{base_url}/v1", api_key=api_key, timeout=timeout)
            yield await stack.enter_async_context(aclosing(HttpBackend(local_endpoint, environment={})))


class SmolLmBackend:
    def __init__(self, engine: Engine, cache: PromptCache, model_name: str, context_window: int, emit: Emit) -> None:
        self._engine = engine
        self._cache = cache
        self._model_name = model_name
        self._context_window = context_window
        self._emit = emit
        self._prefilled_prefix = ""
        self._engine_lock = asyncio.Lock()  # the engine holds one prompt, and only the tools prefix may be saved

    async def list_models(self) -> list[str]:
        return [self._model_name]

    async def get_context_window(self) -> int:
        return self._context_window

    async def warm_up(self, body: bytes) -> None:
        async with self._engine_lock:
            await self._prefill_tools(from_json(body, float))

    async def stream_response(self, path: str, body: bytes, builder: ResponseBuilder) -> None:
        request = from_json(body, float)
        async with self._engine_lock:
            await self._prefill_tools(request)
            async with aclosing(ConstrainedResponse(self._engine, request).stream_chunks()) as chunks:
                async for chunk in chunks:
                    builder.feed(chunk)

    async def _prefill_tools(self, request: JsonObject) -> None:
        """Process the tools prefix of `request` if it has changed, and save the engine state on a cache miss."""
        functions = prompt.get_usable_functions(request)
        tools_prefix = prompt.build_tools_prefix(list(functions.values()))
        if not functions or tools_prefix == self._prefilled_prefix:
            return
        with report_waiting(self._emit, "The model is reading its tools"):
            completion = self._engine.complete(tools_prefix, n_predict=1)
            await completion.read_text()
            if completion.prompt_tokens - completion.cached_tokens > _MAX_REPROCESSED_TOKENS:
                await self._cache.save(self._engine)
        self._prefilled_prefix = tools_prefix
