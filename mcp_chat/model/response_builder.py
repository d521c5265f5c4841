"""Accumulates a streamed response. Each API format subclasses `ResponseBuilder` to parse its chunks."""

from collections.abc import Collection

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.events import CallStreaming, Emit, ReasoningDelta, TextDelta, Usage
from mcp_chat.model.messages import Message, ModelResponse
from mcp_chat.model.partial_tool_calls import PartialToolCall, deduplicate_calls
from mcp_chat.model.think_tags import ThinkTagParser, split_at_unmatched_closing_tag

_PROGRESS_INTERVAL_CHARS = 100


class MalformedStreamError(Exception):
    """A chunk does not match the API format."""


class ResponseBuilder:
    def __init__(self, emit: Emit, tool_names: Collection[str] = ()) -> None:
        self._emit = emit
        self._pending_deltas: list[TextDelta | ReasoningDelta | CallStreaming] = []
        self._think_tag_parser = ThinkTagParser(self.append_reasoning, self._append_answer_text)
        self.tool_names = tool_names
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[PartialToolCall] = []
        self.replay: JsonObject = {}
        self.usage = Usage(requests=1)
        self.finish_reason = ""
        self.chunk_count = 0
        self._arguments_length = 0

    def feed(self, chunk: JsonObject) -> None:
        self.chunk_count += 1
        try:
            self._parse_chunk(chunk)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise MalformedStreamError(repr(error)) from None
        self._emit_deltas()  # outside the try block, so that a listener's exception is not reported as a stream error

    def _parse_chunk(self, chunk: JsonObject) -> None:
        """Parse `chunk`, which is the complete response if the endpoint does not stream."""
        raise NotImplementedError

    def _emit_deltas(self) -> None:
        deltas = self._pending_deltas
        self._pending_deltas = []
        for delta in deltas:
            self._emit(delta)

    @property
    def is_streaming_long_text(self) -> bool:
        return self.chunk_count > 100 and not (self.calls or self.finish_reason)

    def mark_complete(self) -> None:
        """Record that the endpoint signaled the end of the response, with or without a finish reason."""
        self.finish_reason = self.finish_reason or "stop"

    def append_text(self, text: object) -> None:
        if text and isinstance(text, str):
            self._think_tag_parser.feed(text)

    def _append_answer_text(self, text: str) -> None:
        if text:
            self.text.append(text)
            self._pending_deltas.append(TextDelta(text))

    def record_argument_progress(self, name: str, length: int) -> None:
        """Count `length` more characters of arguments for the tool `name`, and report progress on long calls."""
        previous_length = self._arguments_length
        self._arguments_length += length
        if self._arguments_length // _PROGRESS_INTERVAL_CHARS > previous_length // _PROGRESS_INTERVAL_CHARS:
            self._pending_deltas.append(CallStreaming(name, self._arguments_length))

    def append_reasoning(self, text: object) -> None:
        if text and isinstance(text, str):
            self.reasoning.append(text)
            self._pending_deltas.append(ReasoningDelta(text))

    def build_response(self, origin: str, used_call_ids: set[str]) -> ModelResponse:
        self._think_tag_parser.finish()
        self._emit_deltas()
        calls = []
        argument_errors = {}
        replay = dict(self.replay)
        partial_calls = [] if self.finish_reason == "length" else self.calls  # never run a truncated call
        for partial_call in deduplicate_calls(partial_calls):
            call, error_message = partial_call.finalize(used_call_ids)
            calls.append(call)
            if error_message:
                argument_errors[call.id] = error_message
            if partial_call.provider_fields:
                replay.setdefault("calls", {})[call.id] = partial_call.provider_fields

        inline_reasoning, text = split_at_unmatched_closing_tag("".join(self.text))
        reasoning = "".join(self.reasoning) + inline_reasoning
        message = Message("assistant", text, calls=tuple(calls), reasoning=reasoning, origin=origin, replay=replay)
        return ModelResponse(message, self.usage, self.finish_reason, argument_errors)
