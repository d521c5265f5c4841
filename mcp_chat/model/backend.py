"""The interface between `Model` and an endpoint. Each provider's `backend_module` implements `connect`."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from mcp_chat.config.endpoint import Endpoint
from mcp_chat.config.settings import Settings
from mcp_chat.events import Emit
from mcp_chat.model.response_builder import ResponseBuilder


class ModelBackend(Protocol):
    async def stream_response(self, path: str, body: bytes, builder: ResponseBuilder) -> None:
        """Send `body` to `path` and feed the response chunks to `builder`. Raise `ModelRequestError` on failure."""

    async def warm_up(self, body: bytes) -> None:
        """Prepare for requests that have the same tools as the request in `body`."""

    async def list_models(self) -> list[str]: ...

    async def get_context_window(self) -> int:
        """Return the engine's effective context window, or 0 if unknown. Raise `ModelRequestError` if it is down."""


class BackendFactory(Protocol):
    def __call__(
        self, endpoint: Endpoint, settings: Settings, emit: Emit
    ) -> AbstractAsyncContextManager[ModelBackend]: ...
