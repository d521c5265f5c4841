"""The `skills` command."""

from mcp_chat.base.text import truncate_to_line
from mcp_chat.commands.output import CommandOutput, TableView
from mcp_chat.commands.registry import Context, RemainingArguments, command
lazy from mcp_chat.model.messages import Message
lazy from mcp_chat.tools.tool_call import Caller


@command("chat", verbatim=True, example="release-notes for version 2")
async def skills(context: Context, name: str = "", *request: RemainingArguments) -> CommandOutput:
    """List the skills, or send one to the model with a request. /NAME does the same."""
    host = context.host
    servers = [] if name in host.skills.local_skills else await host.servers.get_servers_with_known_tools()
    available_skills = host.skills.list_available(servers, context.agent.config.rules)
    if not name:
        rows = [[skill.name, truncate_to_line(skill.description, 200)] for skill in available_skills.values()]
        empty_message = "No skills. Each is a directory with a SKILL.md, in ~/.agents/skills."
        return CommandOutput(rows, [TableView(rows, empty_message)])
    text = await host.skills.load_skill(
        host.skills.find_skill(name, available_skills), Caller(context.agent.config.rules)
    )
    messages = [Message("user", text, user_input=f"/{name}", skill=name)]
    if request:
        messages.append(await context.agent.compose_message(" ".join(request)))
    return CommandOutput(messages_to_send=messages)
