"""How built-in tools are scheduled and displayed. Keyed by tool name, as events and saved messages have only that."""

from collections.abc import Callable
from typing import NamedTuple

from mcp_chat.base.json_codec import JsonObject, as_dict, from_json
from mcp_chat.model.messages import ToolCallRequest


class ToolTraits(NamedTuple):
    is_internal: bool = False  # the result is only for the model, so it is not displayed, copied or exported
    makes_calls: bool = False  # later calls in the response wait for it, so that they cannot run before its calls
    is_envelope: bool = False  # the arguments are the `name` and `arguments` of an inner call
    render_code: Callable[[JsonObject], str] | None = None  # returns Python code to display instead of the arguments


_SERVER_TOOL_TRAITS = ToolTraits()
_BUILT_IN_TRAITS = {
    "search_tools": ToolTraits(is_internal=True),
    "read_result": ToolTraits(is_internal=True),
    "load_skill": ToolTraits(is_internal=True),
    "call_tool": ToolTraits(is_envelope=True),
    "run_script": ToolTraits(makes_calls=True, render_code=lambda arguments: str(arguments.get("code", ""))),
}


def get_traits(tool_name: str) -> ToolTraits:
    return _BUILT_IN_TRAITS.get(tool_name, _SERVER_TOOL_TRAITS)


def unwrap_call(call: ToolCallRequest) -> tuple[str, JsonObject]:
    """Return the tool name and arguments of `call`, or of its inner call if it is a `call_tool` envelope."""
    try:
        arguments = as_dict(from_json(call.arguments, float))
    except ValueError:  # earlier versions stored arguments of any depth
        arguments = {}
    if not get_traits(call.name).is_envelope:
        return call.name, arguments
    inner_arguments = arguments.get("arguments")
    return str(arguments.get("name", call.name)), inner_arguments if isinstance(inner_arguments, dict) else arguments
