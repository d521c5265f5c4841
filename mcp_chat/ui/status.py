"""Builds the content of the chat's status line."""

from mcp_chat.base.formatting import format_count
from mcp_chat.commands.context import CommandContext


def build_status_parts(context: CommandContext, *, is_busy: bool) -> list[str]:
    """Return the model name, the server summary, any usage metrics and a hint, in that order."""
    usage = context.agent.conversation.usage
    model = context.agent.model.endpoint.name if context.agent.config.endpoint else "no model"
    parts = [model, _format_server_summary(context)]
    if (
        context.agent.config.endpoint
        and context.agent.context_window.used_tokens
        and context.agent.model.limits.is_context_window_known
    ):
        parts.append(f"context {context.agent.context_window.used_tokens / context.agent.model.context_window:.0%}")
    if usage.cached_tokens and usage.input_tokens:
        parts.append(f"cache {usage.cached_tokens / usage.input_tokens:.0%}")
    if usage.cost_usd:
        parts.append(usage.formatted_cost)
    if is_busy:
        return [*parts, "Esc stops"]
    return [*parts, "" if usage.requests else "/help"]


def _format_server_summary(context: CommandContext) -> str:
    states = [server.state for server in context.host.servers]
    counts = [format_count(states.count("ready"), "server")]
    if "starting" in states:
        counts.append(f"{states.count('starting')} starting")
    if "failed" in states:
        counts.append(f"{states.count('failed')} down")
    tool_count = sum(len(server.tools) for server in context.host.servers if server.state != "disabled")
    return ", ".join([*counts, format_count(tool_count, "tool")])
