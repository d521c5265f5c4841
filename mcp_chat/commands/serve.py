"""Commands that run mcp-chat as an MCP server."""

from collections.abc import Sequence

from mcp_chat.commands.output import CommandOutput
from mcp_chat.commands.registry import Context, RemainingArguments, command
lazy from mcp_chat.base import background_imports
lazy from mcp_chat.config.settings import Settings, read_layers
lazy from mcp_chat.examples import build_example
lazy from mcp_chat.serve.gateway import Gateway
lazy from mcp_chat.serve.listen_options import ListenOptions, build_gateway_depth_environment
lazy from mcp_chat.serve.relay import Relay
lazy from mcp_chat.serve.server_runner import run_server


@command("shell", uses_stdio_protocol=True, example="--transport http --port 8000")
async def serve(
    context: Context,
    *,
    transport: str = "stdio",
    host: str = "127.0.0.1",
    port: str = "8000",
    cors: Sequence[str] = (),
) -> CommandOutput:
    """Serve all configured servers as one MCP server.

    --transport is stdio, http (at /mcp) or sse (at /sse). Off loopback it needs a bearer token in MCP_AUTH_TOKEN.
    --cors names an origin whose pages may connect, and can be repeated.
    With --tool-mode search it serves search_tools and call_tool instead of a large catalog.
    """
    listen_options = ListenOptions.from_arguments(transport, host, port, cors, context.host.settings.variables)
    relay = Relay(context.host.servers, build_gateway_depth_environment(context.host.workspace.environment))
    context.host.servers.start()
    await background_imports.import_sdk_in_background("mcp_chat.serve.gateway")
    await run_server(Gateway(context.host, relay), listen_options)
    return CommandOutput()


@command("shell", needs_settings=False, uses_stdio_protocol=True, example="files --root .")
async def example(
    context: Context,
    name: str,
    *options: RemainingArguments,
    transport: str = "stdio",
    host: str = "127.0.0.1",
    port: str = "8000",
    cors: Sequence[str] = (),
) -> CommandOutput:
    """Run a bundled server: calculator, weather, users, files or desktop.

    files needs --root DIRECTORY and desktop accepts it; users takes --db FILE; weather takes --api-url URL.
    The other options are those of serve.
    """
    variables = {}
    if transport != "stdio":
        workspace = context.host.workspace
        variables = Settings(workspace, {}, *read_layers(workspace, {}, with_config=False)).variables
    listen_options = ListenOptions.from_arguments(transport, host, port, cors, variables)
    await background_imports.import_sdk_in_background("mcp_chat.examples")
    await run_server(build_example(name, options), listen_options)
    return CommandOutput()
