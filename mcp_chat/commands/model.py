"""Commands for the model."""

from typing import Annotated

from mcp_chat.base.formatting import format_count
from mcp_chat.commands.output import CommandOutput, MessageView, TableView, make_message_output
from mcp_chat.commands.registry import Context, command
from mcp_chat.errors import UsageError
lazy from mcp_chat.commands.model_selection import choose_model, ensure_model, switch_provider
lazy from mcp_chat.commands.model_setup import run_model_setup
lazy from mcp_chat.events import Usage


@command("chat", example="qwen3 --provider ollama")
async def model(context: Context, name: str = "", *, provider: Annotated[str, "provider"] = "") -> CommandOutput:
    """Switch the model, or choose from the endpoint's list. The conversation continues."""
    if provider:
        await switch_provider(context, provider, name)
    elif name:
        await context.switch_model(model=name)
    elif context.agent.config.endpoint:
        await choose_model(context)
    await ensure_model(context)
    return make_message_output(f"The model is {context.agent.model.endpoint.name}")


@command()
async def setup(context: Context) -> CommandOutput:
    """Configure the model. The endpoint and the key are checked, then saved in your user .env."""
    if not context.host.ask:
        raise UsageError("setup needs a terminal", "Without one, put the key in .env, such as DEEPSEEK_API_KEY=sk-...")
    if not await run_model_setup(context, is_first_run=False):
        return make_message_output("Nothing changed")
    return make_message_output(f"The model is {context.agent.model.endpoint.name}")


@command("chat", runs_during_turn=True)
async def usage(context: Context) -> CommandOutput:
    """Show tokens, cache hits and the estimated cost."""
    agent = context.agent
    rows = [_format_usage_row("conversation", agent.conversation.usage)]
    if agent.last_answer:
        rows.insert(0, _format_usage_row("last turn", agent.last_answer.usage))
    context_usage = f"Context: about {agent.context_window.used_tokens:,} of {agent.model.context_window:,} tokens"
    return CommandOutput(views=[TableView(rows), MessageView(context_usage)])


def _format_usage_row(label: str, usage: Usage) -> list[str]:
    token_counts = [f"{usage.input_tokens:,} in", f"{usage.cached_tokens:,} cached", f"{usage.output_tokens:,} out"]
    return [label, format_count(usage.requests, "request"), *token_counts, usage.formatted_cost]
