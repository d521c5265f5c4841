"""What all conversations with one endpoint share: the backend, and facts that do not depend on their content."""

import asyncio
from contextlib import AsyncExitStack
from importlib import import_module

from mcp_chat.base import background_imports
from mcp_chat.config.endpoint import Endpoint
from mcp_chat.config.providers import Quirk
from mcp_chat.config.settings import Settings
from mcp_chat.events import Emit, Notice
from mcp_chat.model import prices
from mcp_chat.model.backend import BackendFactory, ModelBackend
from mcp_chat.model.errors import ModelRequestError


class ModelConnection:
    def __init__(self, endpoint: Endpoint, emit: Emit, settings: Settings) -> None:
        self.endpoint = endpoint
        self.reported_window = 0  # reported by the inference engine or the price list
        self.quirks: set[Quirk] = set()  # for the protocol parameters that the endpoint rejected by name
        self.throttled_until = 0.0  # a rate limit delays all conversations
        self.has_accepted_request = False
        self._emit = emit
        self._settings = settings
        self._connect_task: asyncio.Task[ModelBackend] | None = None
        self._window_lookup_task: asyncio.Task[None] | None = None
        self._exit_stack = AsyncExitStack()
        if endpoint.is_retired:
            hint = f"if it fails, use --model {endpoint.preset.default_model}"
            emit(Notice(f"{endpoint.provider} has retired {endpoint.name}; {hint}"))

    def start_connecting(self) -> asyncio.Task[ModelBackend]:
        """Start connecting if necessary, and return the connection task. A failed or canceled task is restarted."""
        task = self._connect_task
        if not task or (task.done() and (task.cancelled() or task.exception())):
            task = asyncio.create_task(self._connect())
            self._connect_task = task
        return task

    async def _connect(self) -> ModelBackend:
        module_name = self.endpoint.preset.backend_module
        await background_imports.import_sdk_in_background(module_name)
        connect: BackendFactory = import_module(module_name).connect
        return await self._exit_stack.enter_async_context(connect(self.endpoint, self._settings, self._emit))

    async def get_backend(self) -> ModelBackend:
        return await asyncio.shield(self.start_connecting())  # canceling a turn must not cancel a download

    async def close_failed_backend(self, backend: ModelBackend) -> None:
        """Close `backend` so that the next request restarts it, unless another conversation already restarted it."""
        if self._connect_task and self._connect_task.done() and await self._connect_task is backend:
            self._connect_task = None
            await self._exit_stack.pop_all().aclose()

    async def aclose(self) -> None:
        for task in (self._window_lookup_task, self._connect_task):
            if task:
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)
        await self._exit_stack.aclose()

    async def discover_context_window(self) -> None:
        """Look up the effective context window, once. The lookup is slow, so call this only if the value is needed."""
        await self.get_backend()
        await asyncio.shield(self.start_window_lookup())

    def start_window_lookup(self) -> asyncio.Task[None]:
        if not self._window_lookup_task:
            self._window_lookup_task = asyncio.create_task(self._look_up_context_window())
        return self._window_lookup_task

    async def _look_up_context_window(self) -> None:
        if self.endpoint.context_window:
            return
        if self.endpoint.is_hosted:
            self.reported_window = await prices.get_listed_context_window(self.endpoint)
            return
        backend = await self.get_backend()
        try:
            self.reported_window = await backend.get_context_window()
        except ModelRequestError:
            if not self.has_accepted_request:  # the engine may start later
                self._window_lookup_task = None
