"""Summarizes messages of any total length. Each request holds the summary so far and the next part, uncut."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mcp_chat.base.text import encode_utf8, estimate_tokens
from mcp_chat.errors import ModelError
from mcp_chat.events import Usage
from mcp_chat.model.client import Model
from mcp_chat.model.dropped_input import describe_dropped_input
from mcp_chat.model.errors import ModelRequestError
from mcp_chat.model.messages import Message, ModelRequest

_SUMMARY_PROMPT = (
    "Summarise this conversation between a user and an assistant with tools, so that the assistant can carry on from "
    "the summary alone. Keep the goal, decisions, names, paths, numbers, what is done and what is still to do. "
    "Keep every finding that the user's request needs, including those in the summary so far, which yours replaces. "
    "The latest messages are not shown and will follow the summary, so it may end in the middle of a task. "
    "Write in the user's language, in at most {words} words, and nothing but the summary."
)
_MIN_PART_TOKENS = 200
_SUMMARY_REJECTED_MESSAGE = "The summary is incomplete, so the conversation is unchanged"


@dataclass
class Summarizer:
    model: Model
    request_tokens: int  # the budget for one whole request
    summary_tokens: int  # the requested length of the summary
    record_usage: Callable[[Usage], None]
    allows_fallbacks: bool

    async def summarize_messages(self, messages: Sequence[Message], summary: str, user_requests: str) -> str:
        """Return `summary` extended with `messages`. Raise `ModelError` unless the model has read all of them."""
        system = _SUMMARY_PROMPT.format(words=self.summary_tokens // 2)
        unread_entries = [_format_entry(message) for message in messages]
        max_part_tokens = self.request_tokens
        while unread_entries:
            preamble = f"[The user wrote, the latest last:]\n{user_requests}\n\n"
            if summary:
                preamble += f"[The summary so far:]\n{summary}\n\n"
            part_tokens = min(self.request_tokens - estimate_tokens(system + preamble), max_part_tokens)
            part, remaining_entries = _split_entries(unread_entries, max(part_tokens, _MIN_PART_TOKENS))
            text = f"{preamble}[The messages to summarise:]\n" + "\n".join(entry.text for entry in part)
            message = Message("user", text, [image for entry in part for image in entry.images])
            try:
                summary = await self._request_summary(system, message)
            except ModelRequestError as error:
                max_part_tokens = min(part_tokens, sum(entry.token_count for entry in part)) // 2
                if error.kind != "overflow" or max_part_tokens < _MIN_PART_TOKENS:
                    raise
            else:
                unread_entries = remaining_entries
        return summary

    async def _request_summary(self, system: str, message: Message) -> str:
        request = ModelRequest(system, [message], allows_fallbacks=self.allows_fallbacks)
        response = await self.model.request_completion(request, lambda _: None)
        self.record_usage(response.usage)
        if response.is_truncated or not response.message.text.strip():
            hint = "The model reached its output limit. Raise max_tokens under [model]."
            raise ModelError(_SUMMARY_REJECTED_MESSAGE, hint)
        if description := describe_dropped_input(request, response.usage):
            raise ModelError(_SUMMARY_REJECTED_MESSAGE, description)
        return response.message.text


def _format_entry(message: Message) -> Message:
    """Return `message` as quoted text that names its role and tool calls, with its images."""
    speaker = f"result of {message.call_id}" if message.role == "tool" else message.role
    lines = [f"{speaker}: {message.content}"]
    lines += [f"calls {call.name} {call.arguments} as {call.id}" for call in message.calls]
    return Message("user", "\n".join(lines), message.images)


def _split_entries(entries: list[Message], max_tokens: int) -> tuple[list[Message], list[Message]]:
    """Return the leading `entries` that fit in `max_tokens`, and the rest. Only an oversized entry is divided."""
    token_count = 0
    for index, entry in enumerate(entries):
        token_count += entry.token_count
        if token_count <= max_tokens:
            continue
        if index:
            return entries[:index], entries[index:]
        head, *tail = _divide_entry(entry, max_tokens)
        return [head], tail + entries[1:]
    return entries, []


def _divide_entry(entry: Message, max_tokens: int) -> list[Message]:
    """Return as much text of `entry` as fits in `max_tokens`, followed by its remaining text and each of its images."""
    head = encode_utf8(entry.text)[: max_tokens * 4].decode(errors="ignore")
    if head != entry.text and (line_end := head.rfind("\n", len(head) // 2)) > 0:
        head = head[:line_end]
    remaining_text = entry.text[len(head) :]
    if remaining_text:
        return [Message("user", head), Message("user", f"(continued) {remaining_text}", entry.images)]
    return [Message("user", head, entry.images[:1]), *(Message("user", "(image)", [url]) for url in entry.images[1:])]
