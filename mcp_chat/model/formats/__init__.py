"""The supported API formats: Chat Completions and Responses."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.config.providers import ApiFormatName
from mcp_chat.events import Emit
from mcp_chat.model.formats import chat_completions, responses
from mcp_chat.model.formats.chat_completions import ChatCompletionsParser
from mcp_chat.model.formats.responses import ResponsesParser
from mcp_chat.model.messages import Message, ModelRequest, RequestTarget
from mcp_chat.model.response_builder import ResponseBuilder


class ApiFormat(NamedTuple):
    path: str
    history_key: str
    # Builds the request body, with only the system prompt in its history.
    build_parameters: Callable[[ModelRequest, RequestTarget], JsonObject]
    render_history: Callable[[Sequence[Message], RequestTarget], Iterator[JsonObject]]
    create_builder: Callable[[Emit, Collection[str]], ResponseBuilder]  # the collection contains the tool names


API_FORMATS: dict[ApiFormatName, ApiFormat] = {
    "chat": ApiFormat(
        "/chat/completions",
        "messages",
        chat_completions.build_parameters,
        chat_completions.render_history,
        ChatCompletionsParser,
    ),
    "responses": ApiFormat(
        "/responses", "input", responses.build_parameters, responses.render_history, ResponsesParser
    ),
}
