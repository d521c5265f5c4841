"""Handles a server's sampling request, once the user approves it. The server never sees the conversation."""

from collections.abc import Iterator
from dataclasses import replace

from mcp_chat.asking import Confirm
from mcp_chat.base.formatting import format_count
from mcp_chat.base.json_codec import JsonObject, from_json, to_json
from mcp_chat.base.text import encode_utf8, replace_surrogates
from mcp_chat.errors import ChatError
from mcp_chat.events import Usage
from mcp_chat.model.client import Model
from mcp_chat.model.messages import Message, ModelRequest, ModelResponse, ToolCallRequest, ToolDefinition
from mcp_chat.servers.content import parse_content_blocks
from mcp_chat.servers.context import ServerContext
from mcp_chat.servers.tool import make_portable_name

REASONING_TOKEN_ALLOWANCE = 8000
_STOP_REASONS = {"length": "maxTokens", "stop_sequence": "stopSequence"}


async def handle_sampling_request(
    server: ServerContext, params: JsonObject, model: Model, *, approved: bool
) -> tuple[JsonObject, Usage]:
    """Return the MCP result and its usage. Unless `approved` is true, the user confirms the request first."""
    tools = {make_portable_name(server.name, tool["name"]): tool for tool in params.get("tools", ())}
    request = ModelRequest(
        params.get("systemPrompt", ""),
        [
            message
            for raw_message in params["messages"]
            for message in _parse_sampling_message(server.name, raw_message)
        ],
        [ToolDefinition(name, tool.get("description", ""), tool["inputSchema"]) for name, tool in tools.items()],
        max_tokens=max(params["maxTokens"], 1),
        temperature=params.get("temperature"),
        tool_choice=params.get("toolChoice", {}).get("mode", "") if tools else "",
        stop=params.get("stopSequences", ()),
    )
    if not approved:
        token_limit = format_count(request.max_tokens, "token")
        title = f"{server.name} wants to ask {model.endpoint.name} for an answer of up to {token_limit}. Allow it?"
        if not await server.ask_user(Confirm("sampling", title, _format_request(request, tools))):
            raise ChatError("The user declined")

    response = await _request_completion(model, request)
    server.log(f"sampled: {response.message.text}")
    return {"role": "assistant", "model": model.endpoint.name, **_build_result_fields(response, tools)}, response.usage


async def _request_completion(model: Model, request: ModelRequest) -> ModelResponse:
    """Request a completion, and enforce the `max_tokens` and `stop` of `request` on the answer.

    Reasoning counts toward `max_tokens`, but the server means it to limit only the answer. A response that was
    truncated by reasoning is therefore requested again with a higher limit.
    """
    response = await model.request_completion(request, lambda _: None)
    is_empty = not (response.message.text.strip() or response.message.calls)
    if response.is_truncated and (is_empty or response.message.reasoning):
        retry_response = await model.request_completion(
            replace(request, max_tokens=request.max_tokens + REASONING_TOKEN_ALLOWANCE), lambda _: None
        )
        response = _truncate_response(
            replace(retry_response, usage=response.usage + retry_response.usage), request.max_tokens
        )
    for stop_sequence in filter(None, request.stop):  # not every endpoint supports stop sequences
        text, separator, _ = response.message.text.partition(stop_sequence)
        if separator:
            response = replace(response, message=replace(response.message, text=text), finish_reason="stop_sequence")
    return response


def _truncate_response(response: ModelResponse, max_tokens: int) -> ModelResponse:
    data = encode_utf8(response.message.text)
    if len(data) <= 4 * max_tokens:
        return response
    text = data[: 4 * max_tokens].decode(errors="ignore")
    return replace(response, message=replace(response.message, text=text), finish_reason="length")


def _parse_sampling_message(server_name: str, raw_message: JsonObject) -> Iterator[Message]:
    blocks = raw_message["content"]
    if not isinstance(blocks, list):
        blocks = [blocks]
    calls = []
    for block in blocks:
        if block["type"] == "tool_result":
            result = parse_content_blocks(block.get("content", ()))
            yield Message("tool", result.text, result.images, call_id=block["toolUseId"])
        elif block["type"] == "tool_use":
            calls.append(
                ToolCallRequest(block["id"], make_portable_name(server_name, block["name"]), to_json(block["input"]))
            )
    content = parse_content_blocks(blocks)
    if content.text or calls:
        yield Message(raw_message["role"], content.text, content.images, calls)


def _format_request(request: ModelRequest, tools: dict[str, JsonObject]) -> str:
    lines = []
    if request.system:
        lines.append(f"system: {request.system}")
    for message in request.messages:
        calls = "".join(f"{call.name} {call.arguments}" for call in message.calls)
        lines.append(f"{message.role}: {message.text}{calls}")
    if tools:
        lines.append(f"tools: {', '.join(tool['name'] for tool in tools.values())}")
    return "\n".join(lines)


def _build_result_fields(response: ModelResponse, tools: dict[str, JsonObject]) -> JsonObject:
    text = {"type": "text", "text": replace_surrogates(response.message.text)}
    if not response.message.calls:
        return {"content": text, "stopReason": _STOP_REASONS.get(response.finish_reason, "endTurn")}
    blocks = [text] if response.message.text else []
    for call in response.message.calls:
        name = tools[call.name]["name"] if call.name in tools else call.name
        blocks.append({"type": "tool_use", "id": call.id, "name": name, "input": from_json(call.arguments)})
    return {"content": blocks, "stopReason": "toolUse"}
