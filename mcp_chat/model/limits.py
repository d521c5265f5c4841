"""The limits of a model, as one conversation knows them. Other conversations never see what it has learned."""

from dataclasses import dataclass

from mcp_chat.config.endpoint import Endpoint
from mcp_chat.config.providers import Provider
from mcp_chat.model.connection import ModelConnection


@dataclass
class ModelLimits:
    connection: ModelConnection
    learned_window: int = 0  # derived from a context overflow error
    token_scale: float = 1.0  # the endpoint's token count divided by our estimate
    max_accepted_tokens: int = 0  # estimated size of the largest request that the endpoint accepted
    rejects_many_tools: bool = False

    @property
    def endpoint(self) -> Endpoint:
        return self.connection.endpoint

    @property
    def context_window(self) -> int:
        endpoint = self.endpoint
        return (
            self.learned_window
            or endpoint.context_window
            or self.connection.reported_window
            or endpoint.preset.context_window
        )

    @property
    def is_context_window_known(self) -> bool:
        return self.context_window != Provider.context_window or bool(
            self.endpoint.context_window or self.connection.reported_window
        )

    @property
    def larger_window_hint(self) -> str:
        if self.endpoint.context_window:
            return "To raise it, raise context_window under [model], as far as the endpoint allows."
        preset = self.endpoint.preset
        if self.endpoint.is_hosted:
            return "To raise it, choose a larger model."
        if preset.larger_window_hint:
            return f"To raise it, {preset.larger_window_hint}."
        return "To raise it, start the engine with a larger context (Ollama: OLLAMA_CONTEXT_LENGTH=32768)."

    def record_stated_window(self, stated_window: int, estimated_tokens: int) -> None:
        """Store the context window from an overflow error. `estimated_tokens` is the size of the rejected request."""
        self.learned_window = stated_window
        # The request exceeded the limit, regardless of our estimate.
        minimum_scale = 1.1 * stated_window / estimated_tokens
        self.token_scale = min(max(self.token_scale, minimum_scale), 8)


@dataclass
class TrialLimits:
    """A conversation's limits plus the assumptions of one request, which are discarded without `commit`."""

    confirmed: ModelLimits
    assumed_window: int = 0
    assumes_too_many_tools: bool = False

    @property
    def context_window(self) -> int:
        return self.assumed_window or self.confirmed.context_window

    @property
    def rejects_many_tools(self) -> bool:
        return self.assumes_too_many_tools or self.confirmed.rejects_many_tools

    def record_overflow(self, stated_window: int, estimated_tokens: int) -> None:
        """Reduce the context window after a request of `estimated_tokens` overflowed it.

        `stated_window` is the limit in the error message, or 0 if the message has none.
        """
        if stated_window:
            self.confirmed.record_stated_window(stated_window, estimated_tokens)
            self.assumed_window = 0
        else:
            rejected_tokens = min(estimated_tokens * self.confirmed.token_scale, self.context_window)
            self.assumed_window = max(int(rejected_tokens * 0.8), 1000)

    def commit(self) -> None:
        """Apply the assumptions to the conversation's limits. Call this after a request has succeeded with them."""
        if self.assumed_window:
            self.confirmed.learned_window = self.assumed_window
        if self.assumes_too_many_tools:
            self.confirmed.rejects_many_tools = True
