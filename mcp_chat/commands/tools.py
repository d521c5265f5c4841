"""Commands for tools: listing, manual calls, and the model's permissions."""

import time
from collections.abc import Sequence
from dataclasses import replace

from mcp_chat.base.formatting import format_count, format_duration, format_size
from mcp_chat.base.json_codec import JsonObject, to_json
from mcp_chat.base.text import encode_utf8, truncate_to_line
from mcp_chat.commands.output import (
    CommandOutput,
    DetailsView,
    MessageView,
    RawTextView,
    TableView,
    make_message_output,
)
from mcp_chat.commands.registry import Context, KeyValueArgument, RemainingArguments, ServerOrTool, ToolName, command
from mcp_chat.errors import ServerError, UsageError
lazy from mcp_chat.agent.result_truncation import truncate_message
lazy from mcp_chat.authoring.cases import build_case_from_call
lazy from mcp_chat.base import background_imports
lazy from mcp_chat.commands.arguments import collect_arguments, format_signature, parse_arguments, read_stdin_arguments
lazy from mcp_chat.events import Notice, report_waiting
lazy from mcp_chat.model.messages import Message
lazy from mcp_chat.schema.describe import describe_parameter, mark_if_required
lazy from mcp_chat.servers.connection import Connection
lazy from mcp_chat.servers.content import Content, filter_model_content, parse_tool_result, split_tool_result
lazy from mcp_chat.servers.tool import Tool
lazy from mcp_chat.tools.permission_grants import add_grant
lazy from mcp_chat.tools.permissions import match_any_glob, report_unmatched_server_rules
lazy from mcp_chat.tools.resource_reader import make_resource_tool
lazy from mcp_chat.tools.search_index import ToolIndex
lazy from mcp_chat.tools.toolset import build_model_catalog

_MAX_SEARCH_RESULTS = 10


@command(runs_during_turn=True, verbatim=True, example="--search weather")
async def tools(context: Context, name: ServerOrTool = "", *, search: str = "") -> CommandOutput:
    """List the tools, those of one server, or one tool's parameters.

    A * marks a required parameter. --search ranks by keywords, as the model's tool search does.
    """
    host = context.host
    if name and name not in host.servers:
        tool = await host.find_tool(name)
        return CommandOutput([_serialize_tool(tool)], [_build_tool_details(tool)])
    matches = await host.tools(name)
    for server in host.servers.select_servers(name):
        if server.tools:
            report_unmatched_server_rules(server.config, [*server.tools, make_resource_tool(server)], host.events.emit)
    if search:
        matches = ToolIndex(matches).search(search, _MAX_SEARCH_RESULTS)
    hidden_tools = context.agent.config.hidden_tools
    table = TableView([_format_tool_row(tool, is_hidden=tool.full_name in hidden_tools) for tool in matches])
    token_count = sum(tool.token_count for tool in matches)
    footer = MessageView(f"{format_count(len(matches), 'tool')}, ~{format_count(token_count, 'token')}")
    failed = any(server.has_failed for server in host.servers.select_servers(name))
    return CommandOutput([_serialize_tool(tool) for tool in matches], [table, footer], failed)


def _serialize_tool(tool: Tool) -> JsonObject:
    return {**tool.raw_definition, "server": tool.server}


def _format_tool_row(tool: Tool, is_hidden: bool) -> list[str]:
    badges = {
        "off": is_hidden,
        "read-only": tool.read_only,
        "destructive": tool.has_annotation("destructiveHint") and not tool.read_only,
        "task": tool.runs_as_task,
    }
    return [
        tool.full_name,
        format_signature(tool.schema),
        truncate_to_line(tool.description, 200),
        " ".join(badge for badge, applies in badges.items() if applies),
        f"~{tool.token_count} tokens",
    ]


def _build_tool_details(tool: Tool) -> DetailsView:
    fields = [
        (mark_if_required(name, tool.required_parameters), describe_parameter(schema, tool.schema))
        for name, schema in tool.parameters.items()
    ]
    example = " ".join(["call", tool.full_name, *(f"{name}=…" for name in tool.required_parameters)])
    return DetailsView(tool.full_name, [*fields, ("to call it", example)], tool.description)


@command(verbatim=True, example="calculator.multiply a=17 b=23")
async def call(
    context: Context, tool: ToolName, *arguments: KeyValueArgument, unchecked: bool = False
) -> CommandOutput:
    """Call a tool manually, with key=value or one JSON object.

    Values take their type from the tool's schema. In a terminal, missing arguments are asked for.
    A - reads the JSON object from stdin. --unchecked sends them as given, to test the server's validation.
    """
    host = context.host
    context.last_result = Content("")  # if this call fails, /save and /share must not use an earlier result
    context.unshared_call = None
    resolved_tool = await host.find_tool(tool)
    full_name = resolved_tool.full_name
    server = host.servers[resolved_tool.server]
    values = await _collect_call_arguments(context, resolved_tool, arguments, unchecked)
    if not server.is_persistent:
        # Import it now, so that the import time is not included in the call's duration.
        await background_imports.import_in_background("jsonschema")
    start_time = time.time()
    try:
        with report_waiting(host.events.emit, full_name) as progress:
            result = await host.call(full_name, values, progress.update, checked=not unchecked)
    except ServerError as error:
        if server.state == "ready":  # otherwise the error already includes the end of the server's log
            error.args += tuple(await _format_log_since(server, start_time))
        raise
    elapsed_seconds = time.time() - start_time

    content, structured_text = split_tool_result(result)
    if host.interface == "chat":
        _record_manual_call(context, resolved_tool, values, result, content)
    failed = bool(result.get("isError"))
    outcome = "failed" if failed else "answered"
    result_size = format_size(len(encode_utf8(content.text)))
    footer = f"{full_name} {outcome} in {format_duration(elapsed_seconds)}, {result_size}"
    log_lines = await _format_log_since(server, start_time) if failed else []
    if log_lines:
        host.events.emit(Notice("\n".join(log_lines), "info"))
    if structured_text:
        footer = f"{structured_text}\n{footer}"
    return CommandOutput(result, [RawTextView(content.text), MessageView(footer)], failed)


async def _collect_call_arguments(context: Context, tool: Tool, tokens: Sequence[str], unchecked: bool) -> JsonObject:
    if list(tokens) == ["-"] and context.host.interface == "shell":
        return await read_stdin_arguments()
    if unchecked:
        return parse_arguments(tokens, {**tool.schema, "additionalProperties": True})
    return await collect_arguments(tool.full_name, tokens, tool.schema, context.host.ask)


async def _format_log_since(server: Connection, start_time: float) -> list[str]:
    """Return a heading and the lines that `server` logged since `start_time`, or `[]` if there are none."""
    lines = await server.get_log_since(start_time)
    return [f"Meanwhile {server.name} wrote:", *lines] if lines else []


def _record_manual_call(
    context: Context, tool: Tool, arguments: JsonObject, result: JsonObject, content: Content
) -> None:
    """Store the call and its result in `context`, for /share, /save and /record."""
    model_content = parse_tool_result(filter_model_content(result))
    text = f"I called {tool.full_name} with {to_json(arguments)}. It gave:\n{model_content.text}"
    case = build_case_from_call(tool.full_name, arguments, result, content.text)
    context.unshared_call = Message("user", text, model_content.images)
    context.last_result = content
    context.recorded_cases.append(case)


@command("chat", verbatim=True, example="What does this mean?")
async def share(context: Context, *message: RemainingArguments) -> CommandOutput:
    """Send the result of your last /call to the model, with an optional message."""
    if not context.unshared_call:
        raise UsageError("There is no result to share", "Use /call first.")
    agent = context.agent
    messages = [context.unshared_call]
    if message:
        messages.append(await agent.compose_message(" ".join(message)))
    context.unshared_call = None
    if message:
        return CommandOutput(messages_to_send=messages)
    await agent.add_message(truncate_message(agent.conversation, messages[0], agent.config.result_budget))
    return make_message_output("The model sees that result with your next message")


@command("chat", example="files.write_file")
async def disable(context: Context, name: ServerOrTool) -> CommandOutput:
    """Disable a server, or hide a tool from the model, until the chat ends."""
    host = context.host
    if name in host.servers:
        await host.servers[name].stop("disabled")
        return make_message_output(f"{name} is off")
    tool = await host.find_tool(name)
    config = context.agent.config
    context.agent.config = replace(config, hidden_tools=config.hidden_tools | {tool.full_name})
    return make_message_output(f"{tool.full_name} is off")


@command("chat", example="files")
async def enable(context: Context, name: ServerOrTool) -> CommandOutput:
    """Re-enable a server or a tool."""
    host = context.host
    if name in host.servers:
        server = host.servers[name]
        if server.state != "ready":
            await server.restart()
        return make_message_output(f"{name} is on")
    tool = await host.find_tool(name)
    config = context.agent.config
    context.agent.config = replace(config, hidden_tools=config.hidden_tools - {tool.full_name})
    return make_message_output(f"{tool.full_name} is on")


@command("chat", runs_during_turn=True, example="files.read_*")
async def allow(context: Context, pattern: ServerOrTool) -> CommandOutput:
    """Let the model run tools without approval in this conversation: a server's, or those that match a glob."""
    pool = context.host.servers
    catalog = build_model_catalog(await pool.get_servers_with_known_tools(), context.agent.config.rules, hidden=())
    matches = [tool for tool in catalog if match_any_glob([pattern], tool.full_name, tool.server)]
    if not matches:
        raise UsageError(f"{pattern} matches no tool", "It is a glob on server.tool; /tools lists them.")
    for tool in matches:
        add_grant(context.agent.caller.grants, pool[tool.server].config, tool.name, tool.fingerprint)
    context.agent.conversation.save_grants()
    names = truncate_to_line(", ".join(tool.full_name for tool in matches), 600)
    return make_message_output(f"Allowed {format_count(len(matches), 'tool')} for this conversation: {names}")


@command(needs_settings=False, runs_during_turn=True, example="--revoke files.write_file")
async def permissions(context: Context, *, revoke: ServerOrTool = "") -> CommandOutput:
    """List the tools that you have approved, or revoke some by name or glob."""
    conversation_grants = context.agent.caller.grants
    if not revoke:
        approvals = context.host.permissions.list_approvals(conversation_grants)
        data = [{"name": approval.name, "scope": approval.scope} for approval in approvals]
        return CommandOutput(data, [TableView(approvals, "Nothing is approved")])
    revoked = context.host.permissions.revoke_grants(revoke, conversation_grants)
    context.agent.conversation.save_grants()
    if not revoked:
        raise UsageError(f"No approval matches {revoke}", "Without --revoke, this command lists them.")
    return make_message_output(f"Revoked {', '.join(revoked)}", revoked)
