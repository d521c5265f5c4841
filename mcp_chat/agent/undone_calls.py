"""Describes to the model the tool calls that ran in turns that were undone."""

from collections.abc import Callable, Sequence

from mcp_chat.base.json_codec import to_json
from mcp_chat.base.text import truncate_to_line
from mcp_chat.events import CallFinished
from mcp_chat.model.messages import Message

_MAX_ARGUMENTS_LENGTH = 200
_STARTED_ERROR_PREFIXES = ("Error: ", "Interrupted while", "No result: ")  # other error results mean "not run"


def describe_executed_calls(
    messages: Sequence[Message], read_script_calls: Callable[[Message], list[CallFinished]]
) -> list[str]:
    """Describe each call of a server's tool in `messages` that ran or may have run, including those of scripts."""
    requests = {call.id: call for message in messages for call in message.calls}
    descriptions = []
    for result in messages:
        if result.role != "tool":
            continue
        for call in read_script_calls(result):
            if not (call.is_error and call.text.startswith("Not run")):
                descriptions.append(_describe_call(call.tool, to_json(call.arguments), call.is_error))
        is_built_in = bool(result.tool) and "." not in result.tool
        if not is_built_in and (not result.is_error or result.text.startswith(_STARTED_ERROR_PREFIXES)):
            request = requests[result.call_id]
            descriptions.append(_describe_call(result.tool or request.name, request.arguments, result.is_error))
    return descriptions


def _describe_call(tool: str, arguments: str, is_error: bool) -> str:
    outcome = "failed or was interrupted" if is_error else "succeeded"
    return f"{tool} {truncate_to_line(arguments, _MAX_ARGUMENTS_LENGTH)}: {outcome}"


def describe_undone_calls(calls: Sequence[str]) -> dict[str, str]:
    """Return a context entry that lists the `calls` of undone turns, or no entry if there are none."""
    if not calls:
        return {}
    introduction = "The user removed earlier turns. These tool calls of theirs had run, and any effects remain:"
    return {"undone calls": "\n- ".join([introduction, *calls])}
