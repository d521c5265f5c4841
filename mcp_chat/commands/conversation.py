"""Commands for the conversation."""

import time

from mcp_chat.base.text import encode_utf8
from mcp_chat.commands.output import CommandOutput, MessageView, RawTextView, ReplayView, TableView, make_message_output
from mcp_chat.commands.registry import Context, FileName, command
from mcp_chat.errors import UsageError
lazy from mcp_chat.agent.export import to_markdown
lazy from mcp_chat.agent.input_history import remove_from_input_history
lazy from mcp_chat.agent.session_store import choose_session, find_session, list_saved_sessions
lazy from mcp_chat.base.storage import require_new_path, write_private_file
lazy from mcp_chat.model.messages import Message


@command("chat")
async def new(context: Context) -> CommandOutput:
    """Start a new conversation."""
    previous_endpoint = context.agent.config.endpoint
    await context.switch_conversation(None)
    endpoint = context.agent.config.endpoint
    if endpoint and endpoint != previous_endpoint:
        return make_message_output(f"New conversation. The model is {endpoint.name}")
    return make_message_output("New conversation")


@command("chat", verbatim=True, example="9c97")
async def resume(context: Context, id: str = "") -> CommandOutput:
    """Resume a saved conversation."""
    directory = context.host.workspace.directory
    session_file = (
        find_session(id)
        if id
        else await choose_session(context.host.ask, directory, excluded_id=context.agent.conversation.id)
    )
    if not session_file:
        return make_message_output("Nothing was resumed")
    await context.switch_conversation(session_file)
    return CommandOutput(views=[ReplayView(context.agent.conversation.transcript, str(directory))])


@command(needs_settings=False, runs_during_turn=True, verbatim=True, example="--search invoice")
async def sessions(context: Context, *, search: str = "", delete: str = "") -> CommandOutput:
    """List the saved conversations, search their text, or delete one by its id."""
    if delete:
        session_file = find_session(delete)
        if session_file.id == context.agent.conversation.id:
            raise UsageError(f"{session_file.id} is the open conversation", "Leave it with /new first.")
        records = session_file.read(context.agent.emit)
        remove_from_input_history(record for record in records if isinstance(record, Message))
        session_file.delete()
        return make_message_output(f"Deleted {session_file.id}")
    matches = list(list_saved_sessions(search))
    rows = [(session.id, session.updated_at, session.title, session.directory) for session in matches]
    return CommandOutput([session.to_json() for session in matches], [TableView(rows, "No conversations")])


@command("chat")
async def retry(context: Context) -> CommandOutput:
    """Continue a turn that failed or was stopped. No tool call is repeated automatically."""
    agent = context.agent
    transcript = agent.conversation.transcript
    if not transcript:
        raise UsageError("There is nothing to retry")
    if transcript[-1].role != "assistant":
        return CommandOutput(messages_to_send=[])
    is_unfinished = agent.conversation.was_stopped or (agent.last_answer and agent.last_answer.status != "done")
    if not is_unfinished:
        raise UsageError("The last turn was answered", "Remove it with /undo, then ask again.")
    return CommandOutput(messages_to_send=[await agent.compose_message("Go on.")])


@command("chat")
async def undo(context: Context) -> CommandOutput:
    """Remove your last message and all that followed. Tool side effects are not reverted."""
    user_input = context.agent.undo()
    if user_input is None:
        raise UsageError("There is nothing to undo")
    return CommandOutput(
        views=[MessageView("Removed the last turn. Any side effects of its tool calls remain.")],
        restored_input=user_input,
    )


@command("chat")
async def compact(context: Context) -> CommandOutput:
    """Summarize the earlier part of the conversation now."""
    await context.agent.compact()
    return CommandOutput()


@command("chat", runs_during_turn=True, example="chat.md")
async def export(context: Context, file: FileName = "") -> CommandOutput:
    """Write the conversation to a new Markdown file."""
    file_name = file or time.strftime("conversation-%Y%m%d-%H%M%S.md")
    path = require_new_path(context.host.workspace.resolve_path(file_name))
    write_private_file(path, encode_utf8(to_markdown(context.agent.conversation)))
    return make_message_output(f"Wrote {file_name}")


@command("chat", runs_during_turn=True, verbatim=True)
async def thinking(context: Context) -> CommandOutput:
    """Show the model's latest reasoning."""
    for message in reversed(context.agent.conversation.transcript):
        if message.reasoning:
            return CommandOutput(views=[RawTextView(message.reasoning)])
    return make_message_output("The model has returned no reasoning")
