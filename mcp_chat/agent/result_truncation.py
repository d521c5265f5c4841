"""Truncates large tool results, and provides the `read_result` tool with which the model reads the rest."""

import json
import re
from dataclasses import replace
from typing import Any

from mcp_chat.agent.conversation import Conversation
from mcp_chat.agent.json_summary import build_sample, describe_shape, is_mostly_structured
from mcp_chat.base.json_codec import JsonObject, to_json
from mcp_chat.base.text import encode_utf8
from mcp_chat.errors import UsageError
from mcp_chat.model.messages import Message
from mcp_chat.servers.content import extract_result_value, make_image_block, make_text_result
from mcp_chat.tools.builtin import BuiltInTool, make_tool_definition
from mcp_chat.tools.tool_call import ToolCall

MIN_BUDGET_BYTES = 600
_TRUNCATION_NOTICE_BYTES = 200  # reserved for the notice that describes the truncation
_MATCH_CONTEXT_CHARS = 150
_SAMPLE_SIZES = (10, 3, 1)

_READ_RESULT_DEFINITION = make_tool_definition(
    "read_result",
    "Reads on from an offset, or searches, in an earlier tool result that was cut or cleared.",
    {"id": {"type": "string"}, "offset": {"type": "integer", "minimum": 0}, "search": {"type": "string"}},
    required=["id"],
)


def compute_total_budget(configured_bytes: int, context_window: int) -> int:
    """Return the byte budget for all results of one response: at most about a fifth of `context_window`."""
    return min(configured_bytes, context_window * 4 // 5)


def truncate_message(conversation: Conversation, message: Message, byte_budget: int, value: Any = None) -> Message:
    """Return `message`, truncated if it exceeds `byte_budget`. The full text is saved under its call ID.

    `value` is the result as parsed data. Structured data is reduced to its shape and a sample, and other text to its
    head and tail.
    """
    text = message.text
    data = encode_utf8(text)
    if len(data) <= byte_budget:
        return message
    call_id = message.call_id or f"message_{len(conversation.transcript)}"
    try:
        file_name = conversation.save_blob(data, ".txt").name
        read_hint = f'read_result with id "{call_id}" reads on from an offset, or searches all of it'
    except OSError as error:
        file_name = ""
        read_hint = f"The rest could not be kept: {error.strerror}"
    remaining_bytes = max(byte_budget - _TRUNCATION_NOTICE_BYTES, 4)
    if is_mostly_structured(value, len(text)):
        truncated_text = (
            f"[{len(text):,} characters of JSON, cut. {read_hint}.]\n{_summarize_json(value, remaining_bytes)}"
        )
    else:
        head = _truncate_to_bytes(text, remaining_bytes * 3 // 4)
        tail = data[-(remaining_bytes // 4) :].decode(errors="ignore")
        omission = f"{len(text) - len(head) - len(tail):,} of {len(text):,} characters cut at offset {len(head)}"
        truncated_text = f"{head}\n[… {omission}. {read_hint}.]\n{tail}"
    return replace(message, text=truncated_text, call_id=call_id, full_text_file=file_name)


def _summarize_json(value: Any, remaining_bytes: int) -> str:
    shape = _truncate_to_bytes(f"Shape: {describe_shape([value])}", remaining_bytes // 2)
    remaining_bytes -= len(encode_utf8(shape))
    for max_items in _SAMPLE_SIZES:
        sample_json = to_json(build_sample(value, max_items))
        sample = f"Sample, with at most {max_items} of each list and long texts cut: {sample_json}"
        if len(encode_utf8(sample)) <= remaining_bytes:
            break
    return f"{shape}\n{_truncate_to_bytes(sample, remaining_bytes)}"


def _truncate_to_bytes(text: str, max_bytes: int) -> str:
    return encode_utf8(text[:max_bytes])[:max_bytes].decode(errors="ignore")


class ResultReader:
    def __init__(self, conversation: Conversation) -> None:
        self.byte_budget = MIN_BUDGET_BYTES  # set per response, so that a page is not itself truncated
        self.tool = BuiltInTool("", _READ_RESULT_DEFINITION, handler=self._read_result)
        self._conversation = conversation

    @property
    def has_truncated_results(self) -> bool:
        return any(message.full_text_file for message in self._conversation.messages)

    def get_value(self, call_id: str) -> Any:
        """Return the untruncated result of `call_id` as parsed data."""
        message = self._find_result(call_id)
        if message.structured_file:
            return json.loads(self._conversation.read_attachment(message.structured_file))
        return extract_result_value(None, self._conversation.read_full_text(message))

    async def _read_result(self, call: ToolCall) -> JsonObject:
        arguments = call.arguments
        message = self._find_result(arguments["id"])
        text = self._conversation.read_full_text(message)
        offset = int(arguments.get("offset", 0))
        max_bytes = self.byte_budget - _TRUNCATION_NOTICE_BYTES
        if arguments.get("search"):
            return make_text_result(_format_matches(text, arguments["search"], offset, max_bytes))
        result = make_text_result(_format_page(text, offset, max_bytes))
        if not offset:
            result["content"] += [make_image_block(url) for url in message.images]
        return result

    def _find_result(self, call_id: str) -> Message:
        for message in reversed(self._conversation.transcript):
            if message.call_id == call_id:
                return message
        recent_results = [message for message in self._conversation.transcript if message.call_id][-10:]
        recent_ids = ", ".join(f"{message.call_id} ({message.tool})" for message in recent_results)
        raise UsageError(
            f"There is no result with the id {call_id}", f"The latest are: {recent_ids}" if recent_ids else ""
        )


def _format_page(text: str, offset: int, max_bytes: int) -> str:
    page = _truncate_to_bytes(text[offset : offset + max_bytes], max_bytes)
    end = offset + len(page)
    if end < len(text):
        return f"{page}\n[next offset {end} of {len(text)}]"
    return f"{page}\n[end of the result]"


def _format_matches(text: str, search_text: str, offset: int, remaining_bytes: int) -> str:
    lines: list[str] = []
    pattern = re.compile(re.escape(search_text), re.I)
    while match := pattern.search(text, offset):
        start = max(match.start() - _MATCH_CONTEXT_CHARS, 0)
        end = match.end() + _MATCH_CONTEXT_CHARS
        line = f"offset {start}: {text[start:end]}"
        remaining_bytes -= len(encode_utf8(line)) + 1
        if remaining_bytes < 0 and lines:
            lines.append(f"[more matches from offset {offset}]")
            break
        lines.append(line)
        offset = end
    match_count = sum(1 for _ in pattern.finditer(text))
    if not match_count:
        return "No match."
    return "\n".join([f"Matches in the whole result: {match_count:,}", *lines])
