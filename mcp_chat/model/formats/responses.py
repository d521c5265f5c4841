"""The Responses API format: renders requests and parses streamed responses. Nothing is stored on the server."""

from collections.abc import Iterator, Sequence

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.events import Usage
from mcp_chat.model.errors import classify_error
from mcp_chat.model.messages import Message, ModelRequest, RequestTarget
from mcp_chat.model.partial_tool_calls import PartialToolCall
from mcp_chat.model.response_builder import ResponseBuilder


def build_parameters(request: ModelRequest, target: RequestTarget) -> JsonObject:
    endpoint, quirks = target
    body: JsonObject = {"model": endpoint.name, "stream": "no_stream" not in quirks, "store": False}
    if "no_reasoning" not in quirks:
        body["include"] = ["reasoning.encrypted_content"]
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if request.max_tokens:
        body["max_output_tokens"] = request.max_tokens
    if endpoint.reasoning_effort:
        body["reasoning"] = {"effort": endpoint.reasoning_effort}
        if "no_summary" not in quirks:
            body["reasoning"]["summary"] = "auto"
    if target.get_answer_format(request):
        body["text"] = {"format": target.get_answer_format(request)}
    if request.tool_choice:
        body["tool_choice"] = request.tool_choice
    if request.tools:
        body["tools"] = [
            {"type": "function", "name": name, "description": description, "parameters": schema, "strict": False}
            for name, description, schema in request.tools
        ]
    if request.system:
        body["instructions"] = request.system
    return body


def render_history(messages: Sequence[Message], target: RequestTarget) -> Iterator[JsonObject]:
    assistant_message = Message("assistant")  # the latest one, which made the calls for the next tool results
    for message in messages:
        if message.role == "user":
            yield {"role": "user", "content": _render_content(message.content, message.images)}
        elif message.role == "assistant":
            assistant_message = message
            yield from _render_assistant_message(message, target)
        else:
            output = _render_content(message.text, message.images)
            yield {
                "type": "function_call_output",
                "call_id": target.normalize_call_id(message.call_id, assistant_message),
                "output": output,
            }


def _render_assistant_message(message: Message, target: RequestTarget) -> Iterator[JsonObject]:
    replay = {}
    if target.is_origin_of(message) and "no_reasoning" not in target.quirks:
        replay = message.replay
    if "items" in replay:  # a reasoning item is rejected unless the following item is sent back with its ID
        yield from replay["items"]
    elif message.text:
        yield {"role": "assistant", "content": message.text}
    for call in message.calls:
        provider_fields = replay.get("calls", {}).get(call.id, {})
        yield from provider_fields.get("before", ())
        call_id = target.normalize_call_id(call.id, message)
        item = {"type": "function_call", "call_id": call_id, "name": call.name, "arguments": call.arguments}
        if provider_fields.get("id"):
            item["id"] = provider_fields["id"]
        yield item


def _render_content(text: str, images: Sequence[str]) -> str | list[JsonObject]:
    if not images:
        return text
    parts = [{"type": "input_image", "image_url": url} for url in images]
    return [{"type": "input_text", "text": text}, *parts]


class ResponsesParser(ResponseBuilder):
    _pending_reasoning_items: tuple[JsonObject, ...] = ()  # buffered until the item that follows them arrives
    _has_items = False
    _current_tool_name = ""

    def _parse_chunk(self, chunk: JsonObject) -> None:
        match chunk.get("type", "").removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                self.append_text(chunk["delta"])
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                self.append_reasoning(chunk["delta"])
            case "output_item.added":
                self._current_tool_name = chunk["item"].get("name", "")
            case "function_call_arguments.delta":
                self.record_argument_progress(self._current_tool_name, len(chunk["delta"]))
            case "output_item.done":
                self._parse_item(chunk["item"])
            case "completed" | "incomplete":
                self._parse_final_response(chunk["response"])
            case "" if "output" in chunk:  # a non-streaming response
                self._parse_final_response(chunk)
            case "failed" | "error":
                raise classify_error(0, chunk.get("response", {}).get("error") or chunk)

    def _parse_item(self, item: JsonObject) -> None:
        self._has_items = True
        if item["type"] == "reasoning":
            if item.get("encrypted_content"):
                self._pending_reasoning_items += (item,)
            return
        if item["type"] == "function_call":
            provider_fields = {"id": item.get("id"), "before": list(self._pending_reasoning_items)}
            self.calls.append(
                PartialToolCall(item["call_id"], item["name"], [item.get("arguments") or "{}"], provider_fields)
            )
        else:
            self.replay.setdefault("items", []).extend([*self._pending_reasoning_items, item])
        self._pending_reasoning_items = ()

    def _parse_final_response(self, response: JsonObject) -> None:
        items = response.get("output") or ()
        if not self._has_items:
            for item in items:
                self._parse_item(item)
        if not (self.text or self.reasoning):
            for item in items:
                if item["type"] == "message":
                    self.append_text("".join(part.get("text", "") for part in item["content"]))

        usage = response.get("usage") or {}
        cached_tokens = (usage.get("input_tokens_details") or {}).get("cached_tokens") or 0
        self.usage = Usage(1, usage.get("input_tokens") or 0, cached_tokens, usage.get("output_tokens") or 0)
        reason = (response.get("incomplete_details") or {}).get("reason") or "stop"
        self.finish_reason = "length" if reason == "max_output_tokens" else reason
