"""Provider-neutral messages, requests and responses, so that a conversation can move between providers."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from mcp_chat.base.json_codec import JsonObject, hash_json
from mcp_chat.base.text import estimate_tokens
from mcp_chat.config.endpoint import Endpoint
from mcp_chat.config.providers import Quirk
from mcp_chat.events import Usage

TOKENS_PER_IMAGE = 1000
_INTERRUPTION_NOTICE = "The user stopped the previous request. It is no longer wanted, unless they ask for it again."


class ToolCallRequest(NamedTuple):
    id: str
    name: str
    arguments: str  # always a valid JSON object, even if the model's output was not


@dataclass(frozen=True, eq=False)
class Message:
    role: Literal["user", "assistant", "tool"]
    text: str = ""
    images: Sequence[str] = ()  # data URLs
    calls: Sequence[ToolCallRequest] = ()
    call_id: str = ""
    full_text_file: str = ""  # attachment with the full result, if `text` is truncated to its head and tail
    reasoning: str = ""
    origin: str = ""  # the endpoint that generated it; `reasoning` and `replay` are sent back only to that endpoint
    replay: JsonObject = field(default_factory=dict)
    skill: str = ""  # name of the skill whose instructions the message contains

    # User messages only:
    user_input: str = ""  # the original input, if `text` also contains attachments
    context_entries: Mapping[str, str] = field(default_factory=dict)  # changed context entries, by name
    follows_interruption: bool = False

    # Tool results only:
    tool: str = ""
    is_error: bool = False
    saved_files: Sequence[str] = ()
    structured_file: str = ""  # attachment with the structured content
    calls_file: str = ""  # attachment with the tool calls that a script made
    user_text: str = ""  # the complete result, if the server marked some of its content as user-only

    @property
    def content(self) -> str:
        """The text sent to the model: `text`, preceded by any context entries and interruption notice."""
        entries = list(self.context_entries.values())
        if self.follows_interruption:
            entries.append(_INTERRUPTION_NOTICE)
        if not entries:
            return self.text
        return "<note from='mcp-chat'>\n" + "\n".join(entries) + f"\n</note>\n\n{self.text}"

    @cached_property
    def token_count(self) -> int:
        texts = [self.content, self.reasoning, *(call.name + call.arguments for call in self.calls)]
        return 4 + sum(map(estimate_tokens, texts)) + TOKENS_PER_IMAGE * len(self.images)


class ToolDefinition(NamedTuple):
    name: str
    description: str
    schema: JsonObject


class AnswerFormat(NamedTuple):
    schema: JsonObject
    is_final_answer: bool  # no more tool calls are expected


@dataclass(frozen=True)
class ModelRequest:
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolDefinition] = ()
    max_tokens: int = 0
    temperature: float | None = None
    tool_choice: str = ""
    stop: Sequence[str] = ()
    answer_format: AnswerFormat | None = None
    allows_fallbacks: bool = True  # whether to try fallbacks after an unclassified error
    used_call_ids: set[str] = field(default_factory=set)  # new tool calls must avoid these IDs, and add their IDs here


class RequestTarget(NamedTuple):
    """An endpoint and its currently known quirks."""

    endpoint: Endpoint
    quirks: Collection[Quirk]

    def is_origin_of(self, message: Message) -> bool:
        return message.origin == self.endpoint.origin

    def get_answer_format(self, request: ModelRequest) -> JsonObject | None:
        """Return the native structured output format, or None if it is unavailable or would disable tool calls."""
        requested = request.answer_format
        if not requested or requested.schema.get("type") != "object" or "no_answer_format" in self.quirks:
            return None
        if request.tools and not (requested.is_final_answer or "schema_with_tools" in self.quirks):
            return None
        if "json_mode" in self.quirks:
            return {"type": "json_object"}
        return {"type": "json_schema", "name": "answer", "schema": requested.schema, "strict": False}

    def normalize_call_id(self, call_id: str, assistant_message: Message) -> str:
        """Return `call_id`, from `assistant_message`, in a format that this endpoint accepts.

        IDs that this endpoint generated are sent back unchanged. Other IDs get a format that all endpoints accept.
        """
        if "short_ids" in self.quirks:
            is_valid = bool(re.fullmatch(r"[A-Za-z0-9]{9}", call_id))
        else:
            is_valid = self.is_origin_of(assistant_message) or bool(re.fullmatch(r"[\w-]{1,40}", call_id, re.A))
        return call_id if is_valid else hash_json(call_id)[:9]


@dataclass(frozen=True)
class ModelResponse:
    message: Message
    usage: Usage
    finish_reason: str
    argument_errors: dict[str, str]  # error message by call ID, for invalid arguments that were replaced with {}

    @property
    def is_truncated(self) -> bool:
        return self.finish_reason == "length"
