"""Encodes request bodies. A request usually extends the previous one, so only its new messages are encoded."""

from collections.abc import Sequence

from mcp_chat.base.json_codec import JsonObject, to_json
from mcp_chat.base.text import encode_utf8
from mcp_chat.model.formats import ApiFormat
from mcp_chat.model.messages import Message, ModelRequest, RequestTarget


class BodyEncoder:
    def __init__(self, api_format: ApiFormat) -> None:
        self._api_format = api_format
        self._cache_key: object = None
        self._messages: list[Message] = []
        self._items: list[JsonObject] = []
        self._encoded_items: list[bytes] = []

    def encode(self, request: ModelRequest, target: RequestTarget) -> tuple[JsonObject, bytes]:
        """Return the request body as an object, for the trace, and as bytes."""
        parameters = self._api_format.build_parameters(request, target)
        system_items = parameters.pop(self._api_format.history_key, [])
        parameters.update(target.endpoint.extra_body)

        cache_key = (system_items, set(target.quirks))
        if cache_key != self._cache_key or not self._can_reuse_cache(request.messages):
            self._cache_key = cache_key
            self._messages = []
            self._items = system_items
            self._encoded_items = [_encode_json(item) for item in system_items]
        new_items = list(self._api_format.render_history(request.messages[len(self._messages) :], target))
        self._messages = list(request.messages)
        self._items = self._items + new_items  # a new list, because the trace references the previous one
        self._encoded_items += [_encode_json(item) for item in new_items]

        history_key = self._api_format.history_key
        history = b',"%s":[%s]}' % (history_key.encode(), b",".join(self._encoded_items))
        return {**parameters, history_key: self._items}, _encode_json(parameters).removesuffix(b"}") + history

    def _can_reuse_cache(self, messages: Sequence[Message]) -> bool:
        """Return whether the cached items are a valid prefix for rendering `messages`."""
        cached_count = len(self._messages)
        if len(messages) <= cached_count or list(messages[:cached_count]) != self._messages:
            return False
        # The rendering of any other role depends on the preceding message.
        return messages[cached_count].role == "assistant"


def _encode_json(value: JsonObject) -> bytes:
    return encode_utf8(to_json(value))
