"""Commands for servers: their state, logs and messages, restarting, and logins."""

import time
from collections.abc import Iterator

from mcp_chat.base.formatting import format_count, format_duration
from mcp_chat.base.json_codec import JsonObject, to_json
from mcp_chat.base.text import truncate_to_line
from mcp_chat.commands.output import (
    CommandOutput,
    DetailsView,
    MessageView,
    RawTextView,
    TableView,
    make_message_output,
)
from mcp_chat.commands.registry import Context, ServerName, command
from mcp_chat.errors import UsageError
lazy from mcp_chat.base import background_imports
lazy from mcp_chat.base.masking import mask_json, mask_text
lazy from mcp_chat.servers.connection import Connection
lazy from mcp_chat.servers.daemon.client import read_running_log, read_saved_log
lazy from mcp_chat.servers.daemon.paths import should_use_daemon
lazy from mcp_chat.servers.fingerprint import get_working_directory
lazy from mcp_chat.servers.oauth import log_out
lazy from mcp_chat.trace import TracedMessage

_MAX_TRACE_ROWS = 40


@command(runs_during_turn=True, example="calculator")
async def servers(context: Context, name: ServerName = "") -> CommandOutput:
    """List the servers, or show one's protocol, capabilities and calls."""
    host = context.host
    selected_servers = host.servers.select_servers(name)
    if host.interface == "shell":
        for server in selected_servers:
            server.context.is_inspection = True
            if should_use_daemon(server.config):  # one that is not running there is started for this command only
                server.can_use_daemon = await read_running_log(server.context) is not None
    # The list in the chat does not wait: it displays the current states, including idle and starting servers.
    if name or host.interface == "shell":
        await host.servers.wait_for_startup(selected_servers)
    data = [_serialize_server(server, context) for server in selected_servers]
    failed = any(server.has_failed for server in selected_servers)
    if name:
        return CommandOutput(data, [_build_server_details(selected_servers[0], context)], failed)
    return CommandOutput(data, [TableView([_format_server_row(server) for server in selected_servers])], failed)


def _format_server_row(server: Connection) -> list[str]:
    tool_count = format_count(len(server.tools), "tool") if server.metadata and not server.is_cached else ""
    return [server.name, server.state, "daemon" if server.is_persistent else "", tool_count, server.config.target]


def _serialize_server(server: Connection, context: Context) -> JsonObject:
    data: JsonObject = {"name": server.name, "state": server.state, "target": server.config.target}
    data["kept"] = server.is_persistent and server.state == "ready"
    data["tools"] = len(server.tools)
    if server.metadata:
        data["protocolVersion"] = server.metadata.protocol_version
        data["serverInfo"] = server.metadata.info
        data["capabilities"] = server.metadata.capabilities
        data["instructions"] = server.metadata.instructions
        data["transport"] = server.metadata.transport
    calls = server.call_statistics
    data["calls"] = {"count": calls.count, "errors": calls.errors, "seconds": calls.seconds, "slowest": calls.slowest}
    data["error"] = server.error and server.error.format_message(context.host.interface)
    return data


def _build_server_details(server: Connection, context: Context) -> DetailsView:
    fields = {"state": server.state, "target": server.config.target, "runs in": get_working_directory(server.config)}
    metadata = server.metadata
    if metadata:
        fields["server info"] = f"{metadata.info.get('name', '')} {metadata.info.get('version', '')}".strip()
        fields["protocol"] = f"{metadata.protocol_version} over {metadata.transport}"
        fields["capabilities"] = ", ".join(metadata.capabilities)
    fields["tools"] = str(len(server.tools))
    calls = server.call_statistics
    fields["calls"] = f"{calls.count}, {format_count(calls.errors, 'error')}"
    if calls.count:
        fields["calls"] += (
            f", mean {format_duration(calls.seconds / calls.count)}, slowest {format_duration(calls.slowest)}"
        )
    if metadata:
        fields["instructions"] = truncate_to_line(metadata.instructions, 300)
    if server.error:
        fields["error"] = server.error.format_message(context.host.interface)
    return DetailsView(server.name, [(label, value) for label, value in fields.items() if value])


@command(runs_during_turn=True, example="calculator")
async def logs(context: Context, name: ServerName) -> CommandOutput:
    """Show a server's stderr and log messages."""
    server = context.host.servers[name]
    log_lines = None
    if server.state == "stopped" and should_use_daemon(server.config):
        log_lines = await read_running_log(server.context)
        if log_lines is None:
            log_lines = read_saved_log(server.context) or []
    elif server.state == "stopped":
        await context.host.servers.wait_for_startup([server])
    lines = [f"{_format_timestamp(line.time)} {line.text}" for line in log_lines or server.context.log_lines]
    if not lines:
        return make_message_output(f"{name} has logged nothing", lines)
    return CommandOutput(lines, [RawTextView("\n".join(lines))])


def _format_timestamp(timestamp: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(timestamp))


@command("chat", example="calculator")
async def restart(context: Context, name: ServerName) -> CommandOutput:
    """Reload the settings and restart a server."""
    host = context.host
    await context.reload_settings()
    await host.servers[name].restart()
    return make_message_output(f"{name} is ready with {format_count(len(host.servers[name].tools), 'tool')}")


# Verbatim, because it masks each message before serializing it, which keeps the output valid JSON.
@command("chat", runs_during_turn=True, verbatim=True, example="request")
async def trace(context: Context, what: ServerName = "") -> CommandOutput:
    """Show recent MCP messages, all or one server's.

    A row's number shows that message in full; `request` shows the last model request, with its images truncated.
    """
    host = context.host
    # Mask every message before filtering: one may identify a secret that another echoes.
    entries = [entry._replace(message=mask_json(entry.message)) for entry in host.trace.recent_messages]
    if what == "request":
        request = host.trace.last_request
        if not request:
            raise UsageError("No model request has been sent yet")
        return CommandOutput(
            views=[
                MessageView(f"POST {mask_text(request.url)}"),
                RawTextView(to_json(mask_json(request.truncated_body))),
            ]
        )
    if what.isdecimal() and what not in host.servers:
        for entry in entries:
            if str(entry.number) == what.lstrip("0"):
                return CommandOutput(views=[RawTextView(to_json(entry.message))])
        raise UsageError(f"Message {what} is not among the recent ones", "Record all of them with --trace FILE.")
    server_names = [server.name for server in host.servers.select_servers(what)]
    rows = list(_format_trace_rows([entry for entry in entries if entry.server in server_names]))
    return CommandOutput(views=[TableView(rows[-_MAX_TRACE_ROWS:], "No messages yet")])


def _format_trace_rows(entries: list[TracedMessage]) -> Iterator[list[str]]:
    """Yield a table row for each of `entries`. A response is labeled with its request's method and the latency."""
    requests: dict[object, TracedMessage] = {}
    for entry in entries:
        message = entry.message
        is_outgoing = entry.direction == "sent"
        method = message.get("method", "")
        latency = ""
        if method:
            requests[entry.server, is_outgoing, message.get("id")] = entry
        elif request := requests.get((entry.server, not is_outgoing, message.get("id"))):
            method = request.message["method"]
            latency = format_duration(entry.time - request.time)
        body = dict(message.get("params") or message.get("result") or message.get("error") or {})
        body.pop("_meta", None)
        arrow = "→" if is_outgoing else "←"
        preview = truncate_to_line(to_json(body), 300) if body else ""
        yield [f"{entry.number:03} {arrow} {entry.server} {method}", latency, _format_timestamp(entry.time), preview]


@command(example="linear")
async def login(context: Context, name: ServerName) -> CommandOutput:
    """Log in to a remote server in the browser."""
    if not context.host.ask:
        hint = "For unattended use, set a token in headers, or client credentials."
        raise UsageError("A login needs a terminal", hint)
    await logout(context, name)
    await context.host.servers[name].restart()
    return make_message_output(f"Connected to {name}")


@command(example="linear")
async def logout(context: Context, name: ServerName) -> CommandOutput:
    """Delete a remote server's tokens, and revoke them if the server supports it."""
    server = context.host.servers[name]
    if not server.config.url:
        raise UsageError(f"{name} is not a remote server")
    if server.state != "disabled":
        await server.stop("failed")  # if "stopped", the next message would restart it and prompt for a login
    await background_imports.import_sdk_in_background("mcp_chat.servers.oauth")
    await log_out(server.context)
    return make_message_output(f"Logged out of {name}")
