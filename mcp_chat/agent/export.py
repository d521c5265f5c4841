"""Exports a conversation as Markdown, without the configured secrets."""

from mcp_chat.agent.conversation import Conversation
from mcp_chat.base.json_codec import to_json
from mcp_chat.base.masking import mask_registered_secrets
from mcp_chat.model.messages import Message, ToolCallRequest
from mcp_chat.tools.traits import get_traits, unwrap_call


def to_markdown(conversation: Conversation) -> str:
    parts = []
    calls: dict[str, ToolCallRequest] = {}
    current_role = ""
    for message in conversation.transcript:
        if message.role == "tool":
            parts += _format_tool_call(calls[message.call_id], message, conversation)
            continue
        if message.role != current_role:
            current_role = message.role
            parts.append(f"## {current_role.title()}")
        parts.append(conversation.read_full_text(message))
        calls = {call.id: call for call in message.calls}
    return mask_registered_secrets("\n\n".join(part for part in parts if part) + "\n")


def _format_tool_call(call: ToolCallRequest, result: Message, conversation: Conversation) -> list[str]:
    name = result.tool or call.name.replace("__", ".", 1)
    if result.skill:
        return [f"Loaded the skill `{result.skill}`."]
    traits = get_traits(name)
    if traits.is_internal:
        return []
    _, arguments = unwrap_call(call)
    arguments_block = _format_code_block(to_json(arguments), "json")
    if traits.render_code:
        arguments_block = _format_code_block(traits.render_code(arguments), "python")
    return [f"Call `{name}`:", arguments_block, _format_code_block(conversation.read_user_text(result))]


def _format_code_block(text: str, language: str = "") -> str:
    fence = "```"
    while fence in text:
        fence *= 2
    return f"{fence}{language}\n{text}\n{fence}"
