"""Accumulates a streamed tool call. Endpoints split the arguments into chunks in several different ways."""

import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from mcp_chat.base.json_codec import JsonObject, from_json, to_json
from mcp_chat.base.text import truncate_to_line
from mcp_chat.model.messages import ToolCallRequest


@dataclass
class PartialToolCall:
    id: str = ""
    name: str = ""
    argument_chunks: list[str] = field(default_factory=list)  # non-empty chunks of the arguments
    provider_fields: JsonObject = field(default_factory=dict)  # provider fields that must be sent back with the call
    reuses_index: bool = False  # streamed with the same index as the previous call

    @property
    def is_complete(self) -> bool:
        return (
            bool(self.argument_chunks)
            and self.argument_chunks[-1].rstrip().endswith("}")
            and _try_parse_object(self.arguments) is not None
        )

    @property
    def arguments(self) -> str:
        joined = "".join(self.argument_chunks).strip()
        if len(self.argument_chunks) < 2 or _try_parse_object(joined) is not None:
            return joined or "{}"
        *previous_chunks, last_chunk = self.argument_chunks
        is_cumulative = all(last_chunk.startswith(chunk) for chunk in previous_chunks)
        repeats_previous_chunks = _try_parse_object("".join(previous_chunks)) == _try_parse_object(last_chunk)
        if _try_parse_object(last_chunk) is not None and (is_cumulative or repeats_previous_chunks):
            return last_chunk
        return joined.removeprefix("{}") or "{}"  # some endpoints send an empty object first

    def finalize(self, used_call_ids: set[str]) -> tuple[ToolCallRequest, str]:
        """Return a call that is safe to store in the history, and an error message if its arguments are invalid.

        A missing ID, or one that is in `used_ids`, is replaced. The final ID is added to `used_ids`.
        """
        call_id = self.id
        if not call_id or call_id in used_call_ids:
            call_id = f"call_{secrets.token_hex(6)}"
        used_call_ids.add(call_id)
        name = re.sub(r"[^A-Za-z0-9_-]", "_", self.name.replace(".", "__"))[:64] or "unnamed"

        arguments = self.arguments
        try:
            value = from_json(arguments)
            if not isinstance(value, dict):
                raise ValueError("it is not an object")
        except ValueError as error:
            error_message = f"The arguments are not a JSON object ({error}): {truncate_to_line(arguments, 300)}"
            return ToolCallRequest(call_id, name, "{}"), error_message
        if not arguments.isprintable():  # an unescaped line break is invalid JSON
            arguments = to_json(value)
        return ToolCallRequest(call_id, name, arguments), ""


def deduplicate_calls(calls: Sequence[PartialToolCall]) -> Iterator[PartialToolCall]:
    """Yield `calls` without duplicates. Some endpoints resend a complete call with no ID; it must not run twice."""
    previous = PartialToolCall()
    for call in calls:
        may_be_duplicate = previous.name and call.name == previous.name and not call.id and call.reuses_index
        if not (may_be_duplicate and _try_parse_object(call.arguments) == _try_parse_object(previous.arguments)):
            yield call
        previous = call


def _try_parse_object(text: str) -> JsonObject | None:
    with suppress(ValueError):
        value = from_json(text)
        if isinstance(value, dict):
            return value
    return None
