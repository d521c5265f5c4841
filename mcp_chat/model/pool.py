"""The models of a host. Agents with the same endpoint fork one `Model`, and so share its connection."""

from mcp_chat.config.endpoint import Endpoint
from mcp_chat.config.settings import Settings
from mcp_chat.events import Emit
from mcp_chat.model.client import Model
from mcp_chat.trace import Trace


class ModelPool:
    def __init__(self, trace: Trace, emit: Emit) -> None:
        self._trace = trace
        self._emit = emit
        self._models: list[Model] = []

    def get_model(self, endpoint: Endpoint, settings: Settings) -> Model:
        for model in self._models:
            if model.endpoint is endpoint or model.endpoint == endpoint:
                return model
        self._models.append(Model(endpoint, self._trace, self._emit, settings))
        return self._models[-1]

    async def close_model(self, endpoint: Endpoint) -> None:
        """Release the connections or the built-in model's process for `endpoint`. `get_model` can reopen it."""
        for model in list(self._models):
            if model.endpoint == endpoint:
                self._models.remove(model)
                await model.aclose()

    async def aclose(self) -> None:
        while self._models:
            await self._models.pop().aclose()
