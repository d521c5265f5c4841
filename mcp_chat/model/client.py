"""One conversation's client for a model. Requests completions, with retries and compatibility fallbacks."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.config.endpoint import Endpoint
from mcp_chat.config.settings import Settings
from mcp_chat.errors import ChatError, UsageError
from mcp_chat.events import Emit, Notice, Retrying, Usage
from mcp_chat.model import prices
from mcp_chat.model.backend import ModelBackend
from mcp_chat.model.compatibility import CompatibilitySettings
from mcp_chat.model.connection import ModelConnection
from mcp_chat.model.encoding import BodyEncoder
from mcp_chat.model.errors import ModelErrorKind, ModelRequestError
from mcp_chat.model.formats import API_FORMATS
from mcp_chat.model.image_pruning import prune_images
from mcp_chat.model.limits import ModelLimits
from mcp_chat.model.messages import Message, ModelRequest, ModelResponse, RequestTarget, ToolDefinition
from mcp_chat.model.request_fallbacks import BodyFingerprint, Fingerprinter, RequestFallbacks
from mcp_chat.model.response_builder import ResponseBuilder
from mcp_chat.model.retries import RetryPolicy
from mcp_chat.model.unparsed_tool_calls import is_unparsed_tool_call
from mcp_chat.trace import Trace

_FINISH_REASON_ERRORS: dict[str, tuple[ModelErrorKind, str]] = {
    "": ("transient", "The stream ended before the response was complete."),
    "content_filter": ("moderation", "The response was filtered."),
    "sensitive": ("moderation", "The response was filtered."),
    "model_context_window_exceeded": ("overflow", "The context window is full."),
    "insufficient_system_resource": ("transient", "The endpoint aborted the response."),
    "aborted": ("transient", "The endpoint aborted the response."),
    "network_error": ("transient", "The endpoint aborted the response."),
    "error": ("transient", "The endpoint aborted the response."),
}
_WINDOW_LOOKUP_DELAY_SECONDS = 0.3  # by then the request has been sent and the model is generating


class Model:
    def __init__(
        self,
        endpoint: Endpoint,
        trace: Trace,
        emit: Emit,
        settings: Settings,
        connection: ModelConnection | None = None,
    ) -> None:
        self.endpoint = endpoint
        self.connection = connection or ModelConnection(endpoint, emit, settings)
        self.limits = ModelLimits(self.connection)
        self._trace = trace
        self._emit = emit
        self._settings = settings
        self._api_format = API_FORMATS[endpoint.wire]
        self._encoder = BodyEncoder(self._api_format)
        self._compatibility = CompatibilitySettings(frozenset(endpoint.preset.quirks))
        # The inputs and the result of the latest `_adapt_tools` call.
        self._adapted_tools_cache: (
            tuple[Sequence[ToolDefinition], CompatibilitySettings, list[ToolDefinition]] | None
        ) = None
        self._last_accepted_request = ModelRequest("", [])

    @property
    def context_window(self) -> int:
        return self.limits.context_window

    def fork(self) -> Model:
        """Return a client for another conversation. It shares `connection`, but no learned limit or fallback."""
        return Model(self.endpoint, self._trace, self._emit, self._settings, self.connection)

    def start_connecting(self) -> asyncio.Task[ModelBackend]:
        return self.connection.start_connecting()

    async def aclose(self) -> None:
        await self.connection.aclose()

    async def list_models(self) -> list[str]:
        """Return the names of the models that the endpoint serves."""
        backend = await self.connection.get_backend()
        try:
            return await backend.list_models()
        except ModelRequestError as error:
            error.format_for_user(self.endpoint)
            raise

    async def warm_up(self, request: ModelRequest) -> None:
        backend = await self.connection.get_backend()
        _, body = self._encode_request(request, self._compatibility, self._encoder)
        with suppress(ModelRequestError):  # the first real request reports the error
            await backend.warm_up(body)

    async def discover_context_window(self) -> None:
        await self.connection.discover_context_window()

    async def request_completion(
        self, request: ModelRequest, emit: Emit, on_partial: Callable[[Message], object] | None = None
    ) -> ModelResponse:
        """Send `request` and return the response. If it is canceled, `on_partial` receives the text so far."""
        if not self.endpoint.name:
            raise UsageError("No model is named", await self._format_available_models())
        fallbacks = self._create_fallbacks(request)
        retry_policy = RetryPolicy()
        failed_usage = Usage()
        while True:
            backend = await self.connection.get_backend()
            builder = self._api_format.create_builder(emit, {tool.name for tool in request.tools})
            try:
                response = await self._send_request(backend, request, fallbacks.compatibility, builder)
                break
            except asyncio.CancelledError:
                text = "".join(builder.text)
                if on_partial and text.strip():
                    on_partial(Message("assistant", text))
                raise
            except ModelRequestError as error:
                if builder.usage.input_tokens:  # failed attempts are billed too
                    failed_usage += builder.usage
                if error.kind == "unreachable" and self.endpoint.preset.downloads_model:
                    await self.connection.close_failed_backend(backend)
                if not self._try_fallback(error, request, fallbacks):
                    await self._wait_to_retry(error, retry_policy, emit)
                elif builder.chunk_count:
                    emit(Retrying(error.provider_message, 0))
        self._record_success(fallbacks, request)
        return replace(response, usage=await prices.add_cost(self.endpoint, failed_usage + response.usage))

    async def _send_request(
        self,
        backend: ModelBackend,
        request: ModelRequest,
        compatibility: CompatibilitySettings,
        builder: ResponseBuilder,
    ) -> ModelResponse:
        while time.monotonic() < self.connection.throttled_until:
            await asyncio.sleep(self.connection.throttled_until - time.monotonic())
        body, encoded = self._encode_request(request, compatibility, self._encoder)
        self._trace.record_request(self.endpoint.build_url(self._api_format.path), body)
        lookup_timer = asyncio.get_running_loop().call_later(
            _WINDOW_LOOKUP_DELAY_SECONDS, self.connection.start_window_lookup
        )
        try:
            await backend.stream_response(self._api_format.path, encoded, builder)
        finally:
            lookup_timer.cancel()
        response = builder.build_response(self.endpoint.origin, request.used_call_ids)
        _validate_response(response, builder.tool_names)
        return response

    def _encode_request(
        self, request: ModelRequest, compatibility: CompatibilitySettings, encoder: BodyEncoder
    ) -> tuple[JsonObject, bytes]:
        if "no_options" in compatibility.quirks:
            request = replace(request, temperature=None, tool_choice="", stop=())
        if request.temperature is None:
            request = replace(request, temperature=self.endpoint.temperature)
        request = replace(
            request,
            messages=prune_images(request.messages, compatibility.quirks),
            tools=self._adapt_tools(request.tools, compatibility),
            max_tokens=request.max_tokens or self.endpoint.max_tokens,
        )
        return encoder.encode(request, RequestTarget(self.endpoint, compatibility.quirks))

    def _adapt_tools(
        self, tools: Sequence[ToolDefinition], compatibility: CompatibilitySettings
    ) -> list[ToolDefinition]:
        if not self._adapted_tools_cache or self._adapted_tools_cache[:2] != (tools, compatibility):
            self._adapted_tools_cache = (tools, compatibility, compatibility.adapt_tools(tools))
        return self._adapted_tools_cache[2]

    def _create_fallbacks(self, request: ModelRequest) -> RequestFallbacks:
        return RequestFallbacks(
            self._compatibility.add_quirks(*self.connection.quirks),
            request.tools,
            self._make_fingerprinter(request),
            self._make_fingerprinter(self._last_accepted_request),
        )

    def _make_fingerprinter(self, request: ModelRequest) -> Fingerprinter:
        """Return a cached function that fingerprints the body of `request` under given compatibility settings."""

        @cache
        def compute_fingerprint(compatibility: CompatibilitySettings) -> BodyFingerprint:
            if not request.messages:
                return BodyFingerprint(0, 0)
            _, encoded = self._encode_request(request, compatibility, BodyEncoder(self._api_format))
            return BodyFingerprint(len(encoded), hash(encoded))

        return compute_fingerprint

    def _try_fallback(self, error: ModelRequestError, request: ModelRequest, fallbacks: RequestFallbacks) -> bool:
        """Select a modified request to send next. Return False if `error` is unrelated to the request's format.

        When all fallbacks are exhausted, raise the first unclassified error.
        """
        if fallbacks.apply_known_fix(error):
            return True
        if not (error.is_unclassified and request.allows_fallbacks):
            return False
        if fallbacks.try_next_fallback(error):
            return True
        first_error = fallbacks.first_unclassified_error or error
        first_error.format_for_user(self.endpoint)
        raise first_error

    def _record_success(self, fallbacks: RequestFallbacks, request: ModelRequest) -> None:
        """Store the accepted `request` and the settings from `fallbacks` that made it succeed, and emit notices."""
        self._last_accepted_request = replace(request, messages=list(request.messages))
        self._compatibility = fallbacks.compatibility
        self.connection.quirks |= fallbacks.endpoint_quirks
        self.connection.has_accepted_request = True
        for notice in fallbacks.notices:
            self._emit(Notice(notice))

    async def _wait_to_retry(self, error: ModelRequestError, retry_policy: RetryPolicy, emit: Emit) -> None:
        """Sleep until the next attempt, or raise `error` if `retry_policy` allows no more retries."""
        delay = retry_policy.get_retry_delay(error)
        if delay is None:
            error.format_for_user(self.endpoint, await self._suggest_models(error))
            raise error
        if error.kind == "throttled":
            self.connection.throttled_until = max(self.connection.throttled_until, time.monotonic() + delay)
        emit(Retrying(error.summary, delay))
        await asyncio.sleep(delay)

    async def _suggest_models(self, error: ModelRequestError) -> str:
        if error.kind == "unknown_model":
            with suppress(ChatError):
                return await self._format_available_models()
        return ""

    async def _format_available_models(self) -> str:
        names = await self.list_models()
        if not names:
            return f"The endpoint has no models. {self.endpoint.preset.no_models_hint}".strip()
        return f"Available models: {', '.join(names[:40])}. Choose one with --model."


def _validate_response(response: ModelResponse, tool_names: Collection[str]) -> None:
    """Raise `ModelRequestError` if `response` is unusable."""
    message = response.message
    if response.finish_reason in _FINISH_REASON_ERRORS:
        raise ModelRequestError(*_FINISH_REASON_ERRORS[response.finish_reason])
    if not (message.text.strip() or message.calls or response.is_truncated):
        raise ModelRequestError("transient", "The response was empty.")
    if tool_names and not message.calls and is_unparsed_tool_call(message.text, tool_names):
        raise ModelRequestError("unparsed_tool_call", "The model wrote a tool call as text, so no tool ran.")
