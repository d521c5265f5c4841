"""Commands that display, save or copy a complete tool result or answer."""

lazy import asyncio
lazy import shutil

from mcp_chat.base.formatting import format_count, format_size
from mcp_chat.base.json_codec import to_json
from mcp_chat.base.text import encode_utf8
from mcp_chat.commands.output import CommandOutput, MessageView, PagedView, RawTextView, View, make_message_output
from mcp_chat.commands.registry import Context, FileName, command
from mcp_chat.errors import UsageError, format_suggestion
lazy from mcp_chat.base.clipboard import copy_to_clipboard
lazy from mcp_chat.base.storage import require_new_path, write_private_file
lazy from mcp_chat.servers.content import Content
lazy from mcp_chat.tools.traits import get_traits, unwrap_call

_ROLES_BY_KIND = {"": ("tool", "assistant"), "result": ("tool",), "answer": ("assistant",)}


@command("chat", runs_during_turn=True, verbatim=True, example="2")
async def show(context: Context, back: str = "1") -> CommandOutput:
    """Page through the model's last call and its full result (also Ctrl-O). BACK is the number of calls back."""
    conversation = context.agent.conversation
    results = [message for message in conversation.transcript if message.role == "tool"]
    if not (back.isdecimal() and len(back) < 10 and 0 < int(back) <= len(results)):
        raise UsageError(f"This conversation has {format_count(len(results), 'call')}")
    result = results[-int(back)]
    calls_by_id = {call.id: call for message in conversation.transcript for call in message.calls}
    call = calls_by_id[result.call_id]
    tool_name, arguments = unwrap_call(call)
    render_arguments = get_traits(tool_name).render_code or to_json
    views: list[View] = [MessageView(result.tool or call.name), RawTextView(render_arguments(arguments))]
    for script_call in conversation.read_script_calls(result):
        views += [MessageView(f"{script_call.tool} {to_json(script_call.arguments)}"), RawTextView(script_call.text)]
    return CommandOutput(views=[PagedView([*views, RawTextView(conversation.read_user_text(result))])])


@command("chat", runs_during_turn=True, example="rows.json result")
async def save(context: Context, file: FileName, which: str = "") -> CommandOutput:
    """Write the last result or answer to a new file. WHICH is result or answer; without it, whichever came last."""
    kind, content = _find_last_content(context, which)
    path = require_new_path(context.host.workspace.resolve_path(file))
    is_single_file = len(content.files) == 1 and "\n" not in content.text.strip()
    if is_single_file:
        shutil.copy(content.files[0], path)
    else:
        write_private_file(path, encode_utf8(content.text))
    return make_message_output(f"Wrote the last {kind} to {file} ({format_size(path.stat().st_size)})")


@command("chat", runs_during_turn=True, example="answer")
async def copy(context: Context, which: str = "") -> CommandOutput:
    """Copy the last result or answer to the clipboard. WHICH is as for /save."""
    kind, content = _find_last_content(context, which)
    description = f"the last {kind} ({format_size(len(encode_utf8(content.text)))})"
    if await asyncio.to_thread(copy_to_clipboard, content.text):
        return make_message_output(f"Copied {description}")
    return make_message_output(f"Asked the terminal to copy {description}. If it does not, use /save FILE.")


def _find_last_content(context: Context, kind: str) -> tuple[str, Content]:
    """Return the kind and content of the latest output that matches `kind`: "result", "answer", or "" for either."""
    if kind not in _ROLES_BY_KIND:
        raise UsageError(f"Invalid value for WHICH: {kind}", format_suggestion(kind, ["result", "answer"]))
    if context.last_result and kind != "answer":
        if not context.last_result.text:
            raise UsageError("The last /call or /read returned no content", "Run it again.")
        return "result", context.last_result
    conversation = context.agent.conversation
    for message in reversed(conversation.transcript):
        if message.role in _ROLES_BY_KIND[kind] and message.text.strip() and not get_traits(message.tool).is_internal:
            text = conversation.read_user_text(message)
            return "result" if message.role == "tool" else "answer", Content(text, files=message.saved_files)
    raise UsageError(f"There is no {kind or 'result or answer'} yet")
