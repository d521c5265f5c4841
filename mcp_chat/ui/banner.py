"""The chat's startup banner: the model, the working directory, the servers and, on first use, a sample prompt."""

from pathlib import Path

from mcp_chat.agent.session_store import get_sessions_directory
from mcp_chat.base.formatting import format_count
from mcp_chat.commands.context import CommandContext
from mcp_chat.commands.output import MessageView

MAX_LISTED_SERVERS = 8


def build_banner(context: CommandContext) -> list[MessageView]:
    model = context.agent.model.endpoint.name if context.agent.config.endpoint else "no model"
    server_names = [server.name for server in context.host.servers if server.state != "disabled"]
    if len(server_names) > MAX_LISTED_SERVERS:
        server_names[MAX_LISTED_SERVERS:] = [format_count(len(server_names) - MAX_LISTED_SERVERS, "other")]
    details = [f"Servers: {', '.join(server_names) or 'none'}"]
    instructions = {} if context.agent.config.system else context.host.settings.read_instructions(warnings=[])
    if "user" in instructions:
        details.append("your AGENTS.md")
    if "folder" in instructions:
        details.append("AGENTS.md")
    views = [
        MessageView(f"{model} · {_abbreviate_home(context.host.workspace.directory)}"),
        MessageView(" · ".join(details)),
    ]
    if context.agent.config.endpoint and not get_sessions_directory().exists():
        views.append(MessageView(f"Try: {_choose_sample_prompt(context)}"))
    return views


def _abbreviate_home(directory: Path) -> str:
    if directory.is_relative_to(Path.home()):
        return str("~" / directory.relative_to(Path.home()))
    return str(directory)


def _choose_sample_prompt(context: CommandContext) -> str:
    example_names = {
        server.config.example for server in context.host.servers if server.config.enabled and not server.config.args
    }
    if {"users", "calculator"} <= example_names:
        return "Who is user 002, and what is 17 times 23?"
    if "calculator" in example_names:
        return "What is 17 times 23?"
    return "What can you do with your tools?"
