"""Reports the servers that could not start: to the model, and as the error of a non-interactive turn."""

from mcp_chat.agent.context import AgentContext
from mcp_chat.servers.connection import Connection


def describe_failed_servers(context: AgentContext) -> dict[str, str]:
    """Return a context entry that names the agent's servers that could not start, or no entry if there are none."""
    names = _join_failed_names(_list_servers(context))
    if not names:
        return {}
    text = f"These servers could not start, so their tools are unavailable: {names}. If the task needs them, say so."
    return {"failed servers": text}


async def find_startup_error(context: AgentContext) -> str:
    """Return an error message if a required server, or every server, could not start. Otherwise return "".

    A server is required by its `required` key, or by being named in the options. Only these are waited for.
    """
    servers = _list_servers(context)
    named_servers = context.host.settings.named_servers
    required = [server for server in servers if server.config.required or server.name in named_servers]
    await context.host.servers.wait_for_startup(required)
    if names := _join_failed_names(required):
        return f"A required server could not start: {names}"
    if servers and all(map(_has_failed_to_start, servers)):
        return f"No server could start: {_join_failed_names(servers)}"
    return ""


def _list_servers(context: AgentContext) -> list[Connection]:
    return [
        server
        for server in context.host.servers
        if context.config.uses_server(server.name) and server.state != "disabled"
    ]


def _has_failed_to_start(server: Connection) -> bool:
    return server.has_failed and not server.tools  # a server that crashes later keeps its tools, and is restarted


def _join_failed_names(servers: list[Connection]) -> str:
    return ", ".join(server.name for server in servers if _has_failed_to_start(server))
