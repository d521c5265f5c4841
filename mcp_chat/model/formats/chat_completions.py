"""The Chat Completions API format: renders requests and parses streamed responses."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

from mcp_chat.base.json_codec import JsonObject, to_json
from mcp_chat.events import Emit, Usage
from mcp_chat.model.messages import Message, ModelRequest, RequestTarget
from mcp_chat.model.partial_tool_calls import PartialToolCall
from mcp_chat.model.response_builder import ResponseBuilder

_PLACEHOLDER_SIGNATURE = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
_TEXT_KEY_BY_DETAIL_TYPE = {"reasoning.text": "text", "reasoning.summary": "summary"}


def build_parameters(request: ModelRequest, target: RequestTarget) -> JsonObject:
    endpoint, quirks = target
    body: JsonObject = {"model": endpoint.name, "stream": "no_stream" not in quirks}
    if body["stream"] and "no_stream_options" not in quirks:
        body["stream_options"] = {"include_usage": True}
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if request.max_tokens:
        max_tokens_key = "max_completion_tokens" if "completion_tokens" in quirks else "max_tokens"
        body[max_tokens_key] = request.max_tokens
    match target.get_answer_format(request):
        case {"type": "json_schema", **details}:
            body["response_format"] = {"type": "json_schema", "json_schema": details}
        case dict(answer_format):
            body["response_format"] = answer_format
    if request.stop:
        body["stop"] = request.stop
    if endpoint.reasoning_effort:
        body["reasoning_effort"] = endpoint.reasoning_effort
    if request.tools and "effort_none" in quirks:
        body["reasoning_effort"] = "none"
    if request.tool_choice:
        body["tool_choice"] = request.tool_choice
    if request.tools:
        body["tools"] = [
            {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}
            for name, description, schema in request.tools
        ]
    body["messages"] = _render_system_prompt(request.system, target)
    return body


def _render_system_prompt(system: str, target: RequestTarget) -> list[JsonObject]:
    if not system:
        return []
    if "no_system" in target.quirks:
        return [{"role": "user", "content": system}, _render_assistant_message(Message("assistant", "OK."), target)]
    return [{"role": "system", "content": system}]


def render_history(messages: Sequence[Message], target: RequestTarget) -> Iterator[JsonObject]:
    previous_role = "assistant"
    for item in _render_messages(messages, target):
        if "alternate_roles" in target.quirks and item["role"] == "user" and previous_role != "assistant":
            yield _render_assistant_message(Message("assistant", "OK."), target)
        yield item
        previous_role = item["role"]


def _render_messages(messages: Sequence[Message], target: RequestTarget) -> Iterator[JsonObject]:
    assistant_message = Message("assistant")  # the latest one, which made the calls for the next tool results
    for role, group in groupby(messages, lambda message: message.role):
        images: list[str] = []
        for message in group:
            if role == "user":
                yield _render_user_message(message.content, message.images)
            elif role == "assistant":
                assistant_message = message
                yield _render_assistant_message(message, target)
            else:
                yield {
                    "role": "tool",
                    "tool_call_id": target.normalize_call_id(message.call_id, assistant_message),
                    "content": message.text,
                }
                images += message.images
        if images:  # tool messages accept only text, and must be consecutive
            yield _render_user_message("The images from those tool results:", images)


def _render_user_message(text: str, images: Sequence[str]) -> JsonObject:
    if not images:
        return {"role": "user", "content": text}
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in images]
    return {"role": "user", "content": [{"type": "text", "text": text}, *parts]}


def _render_assistant_message(message: Message, target: RequestTarget) -> JsonObject:
    replay = message.replay if target.is_origin_of(message) else {}
    rendered: JsonObject = {"role": "assistant", "content": message.text}
    if "null_text" in target.quirks and not message.text.strip():
        rendered["content"] = None
    if "no_reasoning" not in target.quirks:
        if "reasoning_field" in replay:
            rendered[replay["reasoning_field"]] = message.reasoning
        for key in ("reasoning_details", "extra_content"):
            if key in replay:
                rendered[key] = replay[key]
    if "always_reasoning" in target.quirks:
        rendered.setdefault("reasoning_content", " ")
    if message.calls:
        rendered["tool_calls"] = list(_render_tool_calls(message, replay.get("calls", {}), target))
    return rendered


def _render_tool_calls(message: Message, fields_by_call_id: JsonObject, target: RequestTarget) -> Iterator[JsonObject]:
    for call in message.calls:
        function = {"name": call.name, "arguments": call.arguments}
        rendered = {"id": target.normalize_call_id(call.id, message), "type": "function", "function": function}
        if fields_by_call_id:
            rendered.update(fields_by_call_id.get(call.id, {}))
        elif "signed_calls" in target.quirks:
            rendered.update(_PLACEHOLDER_SIGNATURE)
        yield rendered


class ChatCompletionsParser(ResponseBuilder):
    def __init__(self, emit: Emit, tool_names: Collection[str] = ()) -> None:
        super().__init__(emit, tool_names)
        self._calls_by_index: dict[object, PartialToolCall] = {}

    def _parse_chunk(self, chunk: JsonObject) -> None:
        choice = chunk["choices"][0] if chunk.get("choices") else {}
        usage = chunk.get("usage") or choice.get("usage") or chunk.get("x_groq", {}).get("usage")
        if usage:
            self.usage = _parse_usage(usage)
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        if choice.get("delta"):
            self._parse_delta(choice["delta"])
        elif choice.get("message") and self.chunk_count == 1:  # in later chunks it duplicates the deltas
            message = choice["message"]
            calls = [{**call, "index": index} for index, call in enumerate(message.get("tool_calls") or ())]
            self._parse_delta({**message, "tool_calls": calls})

    def _parse_delta(self, delta: JsonObject) -> None:
        for field in ("reasoning_content", "reasoning"):
            if delta.get(field):
                self.replay["reasoning_field"] = field
                self.append_reasoning(delta[field])
                break
        for detail in delta.get("reasoning_details") or ():
            self._parse_reasoning_detail(detail)
        if delta.get("extra_content"):
            self.replay["extra_content"] = delta["extra_content"]

        content = delta.get("content") or delta.get("refusal")
        if isinstance(content, list):
            for part in content:
                self.append_text(part.get("text"))
                for reasoning_part in part.get("thinking") or ():
                    self.append_reasoning(reasoning_part.get("text"))
        else:
            self.append_text(content)
        for call in delta.get("tool_calls") or ():
            self._parse_call_delta(call)

    def _parse_reasoning_detail(self, detail: JsonObject) -> None:
        """Merge `detail`, including its signature, into its reasoning item. Encrypted items are stored unchanged."""
        details = self.replay.setdefault("reasoning_details", [])
        last_detail = details[-1] if details else {}
        key = _TEXT_KEY_BY_DETAIL_TYPE.get(detail.get("type", ""))
        if not key or (last_detail.get("type"), last_detail.get("index")) != (detail["type"], detail.get("index")):
            details.append(dict(detail))
            return
        joined = last_detail.pop(key, None) or ""
        joined += detail.get(key) or ""  # this is the only reference, so CPython extends the string in place
        last_detail.update({name: value for name, value in detail.items() if value})
        last_detail[key] = joined

    def _parse_call_delta(self, delta: JsonObject) -> None:
        """Merge `delta` into the tool call that it continues, or start a new call.

        Endpoints omit or reuse indexes, and send empty or changing IDs, so only a name can start a second call.
        """
        function = delta.get("function") or {}
        index = delta.get("index")
        call_id = delta.get("id") or ""
        name = function.get("name") or ""
        arguments = function.get("arguments") or ""
        if not isinstance(arguments, str):
            arguments = to_json(arguments)

        call = self._find_partial_call(index, call_id, has_name=bool(name))
        if call and name and self._is_name_continuation(call, call_id, name):
            name = name if name.startswith(call.name) else call.name + name
            call.name = name
        if not call or _is_new_call(call, call_id, name, arguments):
            call = PartialToolCall(reuses_index=bool(call))
            self.calls.append(call)
        self._calls_by_index[index] = call
        call.id = call.id or call_id
        call.name = call.name or name
        if arguments:
            call.argument_chunks.append(arguments)
            self.record_argument_progress(call.name, len(arguments))
        if delta.get("extra_content"):
            call.provider_fields = {"extra_content": delta["extra_content"]}

    def _find_partial_call(self, index: int | None, call_id: str, has_name: bool) -> PartialToolCall | None:
        if index is not None and (index in self._calls_by_index or has_name):
            return self._calls_by_index.get(index)
        for call in self.calls:
            if call_id and call.id == call_id:
                return call
        if index is None and self.calls:
            return self.calls[-1]
        return None

    def _is_name_continuation(self, call: PartialToolCall, call_id: str, name: str) -> bool:
        """Return whether `name` continues the name of `call`, which may be streamed in several chunks."""
        if call.argument_chunks or call_id not in ("", call.id):
            return False
        both_are_tools = call.name in self.tool_names and name in self.tool_names
        return not both_are_tools


def _is_new_call(call: PartialToolCall, call_id: str, name: str, arguments: str) -> bool:
    if not (name and call.name):
        return False
    if name != call.name:
        return True
    if call_id:
        return call_id != call.id
    return arguments[:1] in ("", "{") and call.is_complete


def _parse_usage(usage: JsonObject) -> Usage:
    input_tokens = usage.get("prompt_tokens") or usage.get("input_tokens") or 0
    details = usage.get("prompt_tokens_details") or {}
    cached_tokens = usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens") or details.get("cached_tokens")
    output_tokens = usage.get("completion_tokens") or usage.get("output_tokens") or 0
    total_tokens = usage.get("total_tokens") or 0
    # Gemini counts reasoning tokens only in the total.
    return Usage(1, input_tokens, cached_tokens or 0, max(output_tokens, total_tokens - input_tokens))
