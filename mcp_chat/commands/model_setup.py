"""Interactive model setup: asks for an endpoint and an API key, verifies them, and saves them in the user's `.env`."""

from contextlib import aclosing
from dataclasses import dataclass

from mcp_chat.asking import Choose, Enter, TypedQuestion, ask_user
from mcp_chat.base.storage import APP_DIRECTORIES
from mcp_chat.base.urls import add_default_scheme, is_http_url
from mcp_chat.commands.context import CommandContext
from mcp_chat.config.editing import save_variables
from mcp_chat.config.endpoint import (
    NO_KEY,
    Endpoint,
    EndpointSource,
    MissingKeyError,
    get_host_key_variable,
    get_paired_api_key,
    resolve_endpoint,
)
from mcp_chat.config.providers import BUILT_IN_PROVIDER, PROVIDERS, get_key_variables
from mcp_chat.config.variables import escape_references, read_dotenv
from mcp_chat.errors import ChatError, UsageError
from mcp_chat.events import Notice, report_waiting
from mcp_chat.model.client import Model
from mcp_chat.model.errors import ModelRequestError

_USE_HOSTED_PROVIDER = "Paste a key for a provider, such as DeepSeek"
_USE_CUSTOM_URL = "Use Ollama or another URL"
_USE_BUILT_IN_MODEL = "Use the built-in model (no key; slow; downloads 2 to 6 GB once)"
_CORRECT_URL = "Correct the URL"
_CORRECT_KEY = "Correct the key"
_TRY_AGAIN = "Try again"
_USE_ANYWAY = "Use it anyway"


class _SetupCanceledError(Exception):
    """A setup question got no answer."""


@dataclass
class EndpointChoice:
    provider: str = ""  # empty for a custom URL
    url: str = ""
    key: str = ""
    model: str = ""

    @property
    def key_variable(self) -> str:
        if self.provider:
            return get_key_variables(self.url or PROVIDERS[self.provider].urls[0])[0]
        return get_host_key_variable(self.url)

    def to_endpoint(self) -> Endpoint:
        values = {"provider": self.provider, "base_url": self.url, "api_key": self.key, "name": self.model}
        source = EndpointSource(
            "The endpoint", {name: escape_references(value) for name, value in values.items() if value}
        )
        return resolve_endpoint([source], {}, {})


async def run_model_setup(context: CommandContext, *, is_first_run: bool) -> bool:
    """Run the interactive setup. Return False if the user cancels it or if there is no ask handler."""
    title = "How do you want to chat?"
    if is_first_run:
        title = f"No model is set up yet. {title}"
    try:
        method = await _ask_question(
            context, Choose(title, [_USE_HOSTED_PROVIDER, _USE_CUSTOM_URL, _USE_BUILT_IN_MODEL])
        )
        if method != _USE_BUILT_IN_MODEL:
            await _save_and_apply_choice(context, await _choose_endpoint(context, method))
        elif is_first_run:  # not saved, so that an API key added later takes precedence
            await context.switch_model(provider=BUILT_IN_PROVIDER, model="")
        else:
            await _save_and_apply_choice(context, EndpointChoice(provider=BUILT_IN_PROVIDER))
    except _SetupCanceledError:
        return False
    return True


async def request_missing_key(context: CommandContext, error: MissingKeyError) -> bool:
    """Ask for the API key that `error` reports as missing, verify it and save it. Return False if canceled.

    Only the key is saved, so the configured model does not change.
    """
    choice = EndpointChoice(error.provider, error.base_url)
    try:
        choice.key = await _ask_for_key(context, choice)
        await _verify_endpoint(context, choice)
    except _SetupCanceledError:
        return False
    dotenv_path = APP_DIRECTORIES.user_config_path / ".env"
    saved_variables = read_dotenv(dotenv_path, [])
    variables = {error.variable: choice.key}
    saved_url = saved_variables.get("OPENAI_BASE_URL", "")
    if saved_url:  # pin this URL's current key; otherwise the new key in the same file would be paired with it
        variables[get_host_key_variable(saved_url)] = get_paired_api_key(saved_url, saved_variables) or NO_KEY
    _save_user_variables(context, variables)
    await context.reload_settings()
    return True


async def _ask_question(context: CommandContext, question: TypedQuestion[str]) -> str:
    """Return the stripped answer to `question`, or raise `_SetupCanceledError` if there is none."""
    answer = await ask_user(context.host.ask, question)
    if answer is None:
        raise _SetupCanceledError
    return answer.strip()


async def _choose_endpoint(context: CommandContext, method: str) -> EndpointChoice:
    if method == _USE_CUSTOM_URL:
        choice = EndpointChoice(url=await _ask_for_url(context))
    else:
        choices_by_label = _build_hosted_choices()
        choice = choices_by_label[await _ask_question(context, Choose("Which provider?", list(choices_by_label)))]
    choice.key = await _ask_for_key(context, choice)
    model_names = await _verify_endpoint(context, choice)
    while not (choice.model or choice.to_endpoint().name):
        question = Choose("Which model?", model_names) if model_names else Enter("The model's name")
        choice.model = await _ask_question(context, question)
    return choice


def _build_hosted_choices() -> dict[str, EndpointChoice]:
    """Return the endpoints of the providers that need an API key, keyed by menu label."""
    choices = {}
    for name, provider in PROVIDERS.items():
        if provider.key_variables and provider.urls:
            choices[name] = EndpointChoice(name)
            for url in provider.urls[1:]:
                choices[f"{name} (international)"] = EndpointChoice(name, url)
    return choices


async def _ask_for_url(context: CommandContext) -> str:
    default_url = PROVIDERS["ollama"].urls[0]
    details = f"Leave it empty for Ollama's: {default_url}"
    while True:
        url = add_default_scheme(await _ask_question(context, Enter("The endpoint's URL", details))) or default_url
        if is_http_url(url):
            return url
        details = "That is not a URL. Write it like http://localhost:8000/v1 or https://host/v1."


async def _ask_for_key(context: CommandContext, choice: EndpointChoice) -> str:
    title = f"Paste your {choice.key_variable}" if choice.provider else "Its key, if it needs one"
    current_key = context.host.settings.variables.get(choice.key_variable, "")
    if current_key == NO_KEY:
        current_key = ""
    details = "Leave it empty to keep the current key." if current_key else ""
    while True:
        key = await _ask_question(context, Enter(title, details, secret=True)) or current_key
        if "://" in key:
            details = "That is a URL, not a key."
        elif not (key.isascii() and key.isprintable()) or " " in key:
            details = "The key contains an invalid character. Copy it again, with nothing around it."
        elif key or not choice.provider:
            return key


async def _verify_endpoint(context: CommandContext, choice: EndpointChoice) -> list[str]:
    """Return the endpoint's model names, letting the user correct `choice` until the request succeeds.

    Return `[]` if the user accepts the endpoint unverified.
    """
    host = context.host
    while True:
        try:
            return await _list_models_with_v1_fallback(context, choice)
        except ChatError as error:
            host.events.emit(Notice(ChatError(*error.args[:2]).format_message(host.interface), "error"))
            is_key_error = isinstance(error, MissingKeyError) or (
                isinstance(error, ModelRequestError) and error.kind == "key"
            )
            may_be_usable = not isinstance(error, UsageError)  # some endpoints serve completions but no model list

        actions = [_CORRECT_KEY, _CORRECT_URL] if is_key_error else [_CORRECT_URL, _CORRECT_KEY]
        if choice.provider:
            actions.remove(_CORRECT_URL)
        if may_be_usable:
            actions += [_TRY_AGAIN, _USE_ANYWAY]
        action = await _ask_question(context, Choose("Nothing is saved yet. What now?", actions))
        if action == _USE_ANYWAY:
            return []
        if action == _CORRECT_URL:
            await _update_url(context, choice)
        elif action == _CORRECT_KEY:
            choice.key = await _ask_for_key(context, choice)


async def _update_url(context: CommandContext, choice: EndpointChoice) -> None:
    previous_key_variable = choice.key_variable
    choice.url = await _ask_for_url(context)
    if choice.key and choice.key_variable != previous_key_variable:  # the key was entered for a different host
        choice.key = await _ask_for_key(context, choice)


async def _list_models_with_v1_fallback(context: CommandContext, choice: EndpointChoice) -> list[str]:
    """List the models of `choice`. If its custom URL is wrong, retry with `/v1` and update `choice.url` on success.

    A missing `/v1` is the most common error in a base URL.
    """
    with report_waiting(context.host.events.emit, "Checking the endpoint"):
        try:
            return await _list_models(context, choice.to_endpoint())
        except ModelRequestError as error:
            is_wrong_url = error.kind == "wrong_url" or error.status == 404
            if not is_wrong_url or choice.provider or choice.url.rstrip("/").endswith("/v1"):
                raise
        v1_choice = EndpointChoice(url=choice.url.rstrip("/") + "/v1", key=choice.key)
        model_names = await _list_models(context, v1_choice.to_endpoint())
        choice.url = v1_choice.url
        return model_names


async def _list_models(context: CommandContext, endpoint: Endpoint) -> list[str]:
    host = context.host
    async with aclosing(Model(endpoint, host.trace, host.events.emit, host.settings)) as model:
        return await model.list_models()


async def _save_and_apply_choice(context: CommandContext, choice: EndpointChoice) -> None:
    variables = {"MCP_CHAT_PROVIDER": choice.provider, "OPENAI_BASE_URL": choice.url, "OPENAI_MODEL": choice.model}
    if choice.provider != BUILT_IN_PROVIDER:
        variables[choice.key_variable] = choice.key or NO_KEY
    _save_user_variables(context, variables)

    # Clear the overrides, so that the config files determine the endpoint from now on.
    await context.reload_settings(provider="", base_url="", model="", api_key_env="")
    endpoint = choice.to_endpoint()
    if not (context.agent.config.endpoint and _is_same_endpoint(context.agent.model.endpoint, endpoint)):
        context.host.events.emit(
            Notice("The environment, or this directory's .env, overrides the saved model\nRemove the setting there.")
        )
        key_variable = choice.key_variable if choice.key else ""
        await context.switch_model(
            provider=choice.provider, base_url=choice.url, model=endpoint.name, api_key_env=key_variable
        )


def _is_same_endpoint(first: Endpoint, second: Endpoint) -> bool:
    return (first.base_url, first.name, first.api_key) == (second.base_url, second.name, second.api_key)


def _save_user_variables(context: CommandContext, variables: dict[str, str]) -> None:
    dotenv_path = APP_DIRECTORIES.user_config_path / ".env"
    save_variables(dotenv_path, variables)
    saved_names = [name for name, value in variables.items() if value and value != NO_KEY]
    context.host.events.emit(Notice(f"Saved {', '.join(saved_names)} in {dotenv_path}", "info"))
