"""Commands for resources and prompts."""

from collections.abc import Sequence

lazy from mcp.shared.uri_template import InvalidUriTemplate, UriTemplate

from mcp_chat.base.json_codec import to_json
from mcp_chat.base.text import truncate_to_line
from mcp_chat.commands.output import CommandOutput, RawTextView, TableView
from mcp_chat.commands.registry import Context, KeyValueArgument, PromptName, ServerName, Uri, command
from mcp_chat.errors import UsageError
lazy from mcp_chat.base import background_imports
lazy from mcp_chat.commands.arguments import build_prompt_schema, collect_arguments, format_signature
lazy from mcp_chat.model.messages import Message
lazy from mcp_chat.servers.content import Content, parse_content_blocks


@command(runs_during_turn=True, verbatim=True, example="calculator")
async def resources(context: Context, server: ServerName = "") -> CommandOutput:
    """List the resources and resource templates."""
    pool = context.host.servers
    resource_listing = await pool.list_items("resources", pool.select_servers(server))
    template_listing = await pool.list_items("templates", pool.select_servers(server))
    items = sorted(resource_listing.items + template_listing.items, key=lambda item: item["server"])
    rows = []
    for item in items:
        uri = item.get("uri") or item["uriTemplate"]
        description = truncate_to_line(item.get("description") or item["name"], 200)
        rows.append([f"{item['server']}:{uri}", description, item.get("mimeType", "")])
    is_complete = resource_listing.is_complete and template_listing.is_complete
    return CommandOutput(items, [TableView(rows, "No resources")], failed=not is_complete)


@command(runs_during_turn=True, verbatim=True, example="calculator help://calculator")
async def read(context: Context, server: ServerName, uri: Uri = "", *variables: KeyValueArgument) -> CommandOutput:
    """Read a resource. Binary content is saved, and its path shown.

    A template's variables are given as key=value, or asked for.
    """
    context.last_result = Content("")  # if this read fails, /save must not use an earlier result
    if ":" in server and server not in context.host.servers:  # SERVER:URI, the format that `resources` prints
        variables = (uri, *variables) if uri else ()
        server, _, uri = server.partition(":")
    if not uri:
        raise UsageError("Name a server and a URI", "The command `resources` lists them.")
    if "{" in uri or variables:
        uri = await _expand_uri_template(context, uri, variables)
    result = await context.host.read(server, uri)
    content = context.last_result = parse_content_blocks(result["contents"])
    return CommandOutput(result, [RawTextView(content.text)])


async def _expand_uri_template(context: Context, uri: str, tokens: Sequence[str]) -> str:
    """Expand the template `uri` with the variables in `tokens`, asking the user for missing required ones."""
    await background_imports.import_sdk_in_background("mcp.shared.uri_template")
    try:
        template = UriTemplate.parse(uri)
    except InvalidUriTemplate as error:
        raise UsageError(f"{uri} is not a valid URI template: {error}", "Pass the complete URI.") from None
    names = template.variable_names
    required = [name for name in names if name not in template.query_variable_names]
    schema = {"properties": {name: {"type": "string"} for name in names}, "required": required}
    return template.expand(await collect_arguments(uri, tokens, schema, context.host.ask))


@command(runs_during_turn=True, verbatim=True, example="calculator")
async def prompts(context: Context, server: ServerName = "") -> CommandOutput:
    """List the prompts."""
    pool = context.host.servers
    listing = await pool.list_items("prompts", pool.select_servers(server))
    rows = []
    for item in listing.items:
        description = truncate_to_line(item.get("description", ""), 200)
        rows.append([f"{item['server']}.{item['name']}", format_signature(build_prompt_schema(item)), description])
    return CommandOutput(listing.items, [TableView(rows, "No prompts")], failed=not listing.is_complete)


@command(verbatim=True, example="calculator.solve problem=2+2")
async def prompt(context: Context, name: PromptName, *arguments: KeyValueArgument) -> CommandOutput:
    """Show a server's prompt. The chat, where /SERVER.NAME does the same, then offers to send it."""
    host = context.host
    definition = await host.servers.find_prompt(name)
    full_name = f"{definition['server']}.{definition['name']}"
    values = await collect_arguments(full_name, arguments, build_prompt_schema(definition), host.ask)
    string_values = {key: value if isinstance(value, str) else to_json(value) for key, value in values.items()}
    result = await host.prompt(full_name, string_values)
    messages = []
    for item in result["messages"]:
        content = parse_content_blocks([item["content"]])
        if content.text.strip():
            messages.append(Message(item["role"], content.text, content.images))
    preview = "\n\n".join(f"{message.role}: {message.text}" for message in messages)
    return CommandOutput(result, [RawTextView(preview)], messages_to_send=messages or None)
