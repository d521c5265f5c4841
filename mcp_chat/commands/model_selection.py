"""Model selection for the current run. Asks the user for a missing endpoint, API key or model name."""

from mcp_chat.asking import Choose, Enter, ask_user
from mcp_chat.commands.context import CommandContext
from mcp_chat.commands.model_setup import request_missing_key, run_model_setup
from mcp_chat.config.endpoint import MissingKeyError, NoModelError
from mcp_chat.errors import ModelError, UsageError


async def ensure_model(context: CommandContext) -> None:
    """Ensure that a model is configured, asking the user for any missing setting.

    No model is downloaded and no endpoint is probed unless the user selected it.
    """
    try:
        if not context.agent.config.endpoint:
            context.host.settings.resolve_endpoint(context.agent.config.options)
    except NoModelError:
        if not await run_model_setup(context, is_first_run=True):
            raise
    except MissingKeyError as error:
        if not await request_missing_key(context, error):
            raise
    if context.host.ask and not context.agent.model.endpoint.name and not await choose_model(context):
        raise UsageError("No model is chosen", "Choose one with /model.")


async def switch_provider(context: CommandContext, provider: str, model: str) -> None:
    try:
        await context.switch_model(provider=provider, model=model, base_url="", api_key_env="")
    except MissingKeyError as error:
        if not await request_missing_key(context, error):
            raise
        await context.switch_model(provider=provider, model=model, base_url="", api_key_env="")


async def choose_model(context: CommandContext) -> bool:
    """Ask the user to choose one of the endpoint's models and switch to it. Return whether one was chosen."""
    if not context.host.ask:
        return False
    title = f"Which model? Now: {context.agent.model.endpoint.name or 'none'}"
    question: Choose | Enter
    try:
        model_names = await context.agent.model.list_models()
        question = Choose(title, model_names) if model_names else Enter(title)
    except ModelError as error:
        question = Enter(title, f"Could not list the models.\n{error}")
    model_name = (await ask_user(context.host.ask, question) or "").strip()
    if model_name:
        await context.switch_model(model=model_name)
    return bool(model_name)
