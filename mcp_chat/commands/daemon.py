"""Commands that start and stop daemon-hosted servers, which keep running between commands."""

from mcp_chat.commands.output import CommandOutput, MessageView, make_message_output
from mcp_chat.commands.registry import Context, ServerName, command
from mcp_chat.errors import UsageError
from mcp_chat.events import Notice
lazy from mcp_chat.servers.daemon import paths
lazy from mcp_chat.servers.daemon.client import stop_persistent_servers
lazy from mcp_chat.servers.daemon.paths import remove_all_up_markers


@command("shell", example="browser todo")
async def up(context: Context, *server: ServerName) -> CommandOutput:
    """Start servers, and keep them running between commands.

    The chat, -p, the other commands and the library then use them, from this directory, until `down`.
    """
    if not paths.IS_AVAILABLE:
        raise UsageError(
            "up is not available on Windows", "To keep a server's state, use the chat, or run it over HTTP."
        )
    pool = context.host.servers
    connections = [pool[name] for name in server] or [connection for connection in pool if connection.config.enabled]
    for connection in connections:
        if not connection.config.enabled:
            raise UsageError(f"{connection.name} is disabled", "Set enabled = true.")
    for connection in connections:
        connection.context.is_explicit_start = True
        paths.create_up_marker(connection.config)
    try:
        await pool.wait_for_startup(connections)
    finally:
        for connection in connections:
            if connection.state != "ready":
                paths.remove_up_marker(connection.config)
    ready_names = [connection.name for connection in connections if connection.state == "ready"]
    message = f"Running in the daemon: {', '.join(ready_names)}. To stop: mcp-chat down"
    views = [MessageView(message)] if ready_names else []
    return CommandOutput(ready_names, views, failed=len(ready_names) < len(connections))


@command("shell", needs_settings=False, example="browser")
async def down(context: Context, *server: ServerName) -> CommandOutput:
    """Stop servers that run in the daemon, for every directory."""
    remove_all_up_markers(list(server))
    stopped_names = await stop_persistent_servers(list(server), lambda text: context.host.events.emit(Notice(text)))
    paths.remove_saved_logs(list(server))
    if not stopped_names:
        message = f"Not running: {', '.join(server)}" if server else "No server is running in the daemon"
        return make_message_output(message, [])
    return make_message_output(f"Stopped {', '.join(stopped_names)}", stopped_names)
