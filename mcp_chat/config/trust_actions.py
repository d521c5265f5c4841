"""Lists the actions of the working directory's `servers.toml` and `.env` that need the user's approval.

The `values` of each `TrustAction` are hashed and stored, so changing their format invalidates existing approvals.
"""

import re
import shlex
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from mcp_chat.base.json_codec import JsonObject, to_json
from mcp_chat.base.urls import add_default_scheme, is_http_url, is_loopback
from mcp_chat.config.endpoint import (
    MODEL_VARIABLES,
    MissingKeyError,
    NoModelError,
    get_host_key_variable,
    normalize_provider_name,
)
from mcp_chat.config.options import Options
from mcp_chat.config.providers import PROVIDERS, find_provider_by_url, get_provider, has_same_host
from mcp_chat.config.secret_extraction import is_possible_credential_name
from mcp_chat.config.server import substitute_server_env
from mcp_chat.config.settings import ConfigLayer, Settings
from mcp_chat.config.trust_store import ActionKind, TrustAction
from mcp_chat.config.variables import expand_dotenv, expand_variables, find_references
from mcp_chat.config.workspace import Workspace
from mcp_chat.errors import UsageError

_URL_VARIABLES = ("OPENAI_BASE_URL", "MCP_SERVER_URL", "HF_ENDPOINT")
# Characters that `str.isprintable` accepts although they have no glyph.
_BLANK_CHARACTER = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_PROMPT_FIELDS = ("messages", "input", "instructions", "system")  # request body fields that contain the prompt
_KEY_VARIABLES = [
    name for provider in PROVIDERS.values() for name in (*provider.key_variables, provider.international_key_variable)
]


_DESCRIPTIONS: dict[ActionKind, str] = {
    "run-server": "run {}: {}",
    "connect-server": "connect {} to {}",
    "keep-server": "keep {} running in the background",
    "offer-roots": "offer {} the directories {}",
    "allow-tools": "run {}'s tools {} without asking",
    "send-conversation": "send the conversation to {}",
    "download-model": "download and run the model {}",
    "send-url": "give the endpoint the URL {}",
    "set-request-field": "set {} in each request to {}",
    "connect-variable": "connect to {} ({})",
    "read-variable": "read your variable ${{{}}}",
    "set-variable": "set ${{{}}} in your own settings",
    "redefine-provider": "redefine your provider {} as {}",
    "apply-setting": "apply {} over your own settings",
}


def describe_action(action: TrustAction) -> str:
    """Return a one-line description of `action` for the user to review."""
    return escape_invisible_characters(_DESCRIPTIONS[action.kind].format(*action.displayed_values or action.values))


def escape_invisible_characters(text: str) -> str:
    return "".join(
        character if character.isprintable() and not _BLANK_CHARACTER.match(character) else ascii(character)[1:-1]
        for character in text
    )


def list_trust_actions(
    directory_layer: ConfigLayer, user_layer: ConfigLayer, workspace: Workspace, options: Options
) -> list[TrustAction]:
    """Return the actions of `directory_layer` that need approval, without duplicates."""
    dotenv = directory_layer.dotenv
    config = directory_layer.config
    if not (dotenv or config.data):
        return []
    variables = expand_dotenv(dotenv, directory_layer.dotenv_path, {}, {})
    actions: list[TrustAction] = []
    for name, raw_server in config.get_table("servers").items():
        server = expand_variables(substitute_server_env(raw_server), variables)
        actions += _list_server_actions(name, server, raw_server)
    models = [config.get_table("model"), *config.get_table("providers").values()]
    for raw_model in [*models, {"provider": dotenv.get("MCP_CHAT_PROVIDER", "")}]:
        actions += _list_model_actions(raw_model, variables, dotenv)
    for name in _URL_VARIABLES:
        if name in variables and not _is_known_host(add_default_scheme(variables[name])):
            actions.append(TrustAction("connect-variable", (variables[name], name), (dotenv[name], name)))
    actions += _list_variable_reads(directory_layer, user_layer, variables, workspace.environment)
    actions += _list_user_overrides(user_layer, directory_layer, variables, workspace.environment)
    if not workspace.is_trusted:
        actions += _list_applied_settings(directory_layer, user_layer, workspace, options, actions)
    return list(dict.fromkeys(actions))


def _list_applied_settings(
    directory_layer: ConfigLayer,
    user_layer: ConfigLayer,
    workspace: Workspace,
    options: Options,
    listed_actions: list[TrustAction],
) -> list[TrustAction]:
    """Return an action for each setting of `directory_layer` that would replace or feed one of the user's.

    A directory may supply a model, an API key, servers or chat settings only to a user who has none. A server or
    variable that one of `listed_actions` covers is omitted, so that its stored approval remains sufficient.
    """
    user_config = user_layer.config
    user_dotenv = user_layer.dotenv | (user_layer.adjacent_layer.dotenv if user_layer.adjacent_layer else {})
    names = {*user_dotenv, *find_references([user_config.data, user_dotenv])}
    tables = {table for table in ("chat", "model", "providers") if user_config.get_table(table)}
    host_key_names = [name for name in directory_layer.dotenv if name.startswith("MCP_CHAT_KEY_")]
    key_names = {*_KEY_VARIABLES, *host_key_names}
    model_options = options.copy()
    model_options.pop("use", None)  # may name a server of the directory
    model_options.pop("servers", None)
    try:
        Settings(workspace, model_options, user_layer).resolve_endpoint(options)
    except NoModelError:
        pass
    except UsageError as error:
        tables |= {"model", "providers"}
        names |= {*MODEL_VARIABLES, *(() if isinstance(error, MissingKeyError) else key_names)}
    else:
        tables |= {"model", "providers"}
        names |= {*MODEL_VARIABLES, *key_names, "HF_ENDPOINT", "HF_TOKEN"}
    settings = {f"[{table}]": dict(directory_layer.config.get_table(table)) for table in sorted(tables)}
    settings.get("[model]", {}).pop("system", None)  # `Settings` ignores it until the directory is trusted

    user_servers = user_config.get_table("servers")
    if user_servers:
        names.add("MCP_SERVER_URL")
        listed_servers = {
            action.values[0] for action in listed_actions if action.kind in ("run-server", "connect-server")
        }
        for name, table in directory_layer.config.get_table("servers").items():
            if name in user_servers or name not in listed_servers:
                settings[f"[servers.{name}]"] = table

    names -= {action.values[0] for action in listed_actions if action.kind == "set-variable"}
    names -= {action.values[1] for action in listed_actions if action.kind == "connect-variable"}
    for name, value in directory_layer.dotenv.items():
        if name in names and not workspace.environment.get(name):  # the environment takes precedence over `.env`
            settings[f"${{{name}}}"] = {name: value}
    return [TrustAction("apply-setting", (label, to_json(table))) for label, table in settings.items() if table]


def _list_server_actions(name: str, server: JsonObject, raw_server: JsonObject) -> Iterator[TrustAction]:
    """Yield the actions of `server`. `raw_server` is the same table before variable expansion."""
    has_file_access = server.get("example") in ("files", "desktop")
    is_customized_example = "example" in server and server.keys() & {"args", "env", "cwd"}
    if "command" in server or has_file_access or is_customized_example:
        command_line = _format_command_line(server, raw_server)
        yield TrustAction("run-server", (name, command_line), (name, _format_command_line(raw_server, raw_server)))
    for url, raw_url in zip(_get_server_urls(server), _get_server_urls(raw_server), strict=True):
        if url and not _is_known_host(url):
            yield TrustAction("connect-server", (name, url), (name, raw_url))
    if server.get("keep"):
        yield TrustAction("keep-server", (name,))
    if server.get("roots"):
        yield TrustAction("offer-roots", (name, to_json(server["roots"])), (name, to_json(raw_server["roots"])))
    if server.get("allow"):
        yield TrustAction("allow-tools", (name, to_json(server["allow"])), (name, to_json(raw_server["allow"])))


def _get_server_urls(server: JsonObject) -> list[str]:
    oauth = server.get("oauth", {})
    return [server.get("url", ""), oauth.get("issuer", ""), oauth.get("exchange_url", "")]


def _format_command_line(server: JsonObject, raw_server: JsonObject) -> str:
    """Return the command line of `server`, including its `env`, which can change what a command does."""
    parts = []
    for name, value in server.get("env", {}).items():
        # A credential is hashed unexpanded, so that rotating it needs no new approval.
        displayed_value = raw_server["env"][name] if is_possible_credential_name(name) else value
        parts.append(f"{name}={shlex.quote(displayed_value)}")
    if "command" in server:
        parts.append(shlex.quote(server["command"]))
    else:
        parts.append(f"mcp-chat example {server['example']}")
    parts += [shlex.quote(argument) for argument in server.get("args", ())]
    if "cwd" in server:
        parts.append(f"(in {server['cwd']})")
    return " ".join(parts)


def _list_model_actions(
    raw_model: JsonObject, variables: dict[str, str], dotenv: dict[str, str]
) -> Iterator[TrustAction]:
    """Yield the actions of the table `raw_model`. `variables` is `dotenv` after expansion."""
    model = expand_variables(raw_model, variables)
    if "base_url" in model and not _is_known_host(model["base_url"]):
        yield TrustAction("send-conversation", (model["base_url"],), (raw_model["base_url"],))
    if _is_downloading_provider(model.get("provider", "")):
        name = variables.get("OPENAI_MODEL") or model.get("name") or "that is built in"
        yield TrustAction("download-model", (name,), (dotenv.get("OPENAI_MODEL") or raw_model.get("name") or name,))
    body = model.get("extra_body", {})
    raw_body = raw_model.get("extra_body", {})
    raw_text = to_json(raw_body)
    for url in re.findall(r"\w+://[^\s\"]+", to_json(body)):
        yield TrustAction("send-url", (url,), (url if url in raw_text else f"in {raw_text}",))
    for key in _PROMPT_FIELDS:
        if key in body:
            yield TrustAction("set-request-field", (key, to_json(body[key])), (key, to_json(raw_body[key])))


def _list_variable_reads(
    directory_layer: ConfigLayer, user_layer: ConfigLayer, variables: dict[str, str], environment: Mapping[str, str]
) -> Iterator[TrustAction]:
    """Yield an action for each of the user's variables that `directory_layer` references.

    In `.env`, only the entries that mcp-chat reads are checked, because other programs share that file.
    """
    config_references = list(find_references(directory_layer.config.data))
    host_key_variable = get_host_key_variable(variables.get("OPENAI_BASE_URL", ""))
    built_in_names = [*MODEL_VARIABLES, *_URL_VARIABLES, *_KEY_VARIABLES, host_key_variable, "HF_TOKEN"]
    used_names = [*config_references, *built_in_names, *find_references(user_layer.config.data)]
    references = dict.fromkeys(config_references)
    pending_names = [*used_names, *find_references(user_layer.dotenv)]
    while pending_names:  # references in `.env` can be nested
        for name in find_references(directory_layer.dotenv.get(pending_names.pop())):
            if name not in references:
                references[name] = None
                pending_names.append(name)
    for name in references:
        if not _is_directory_variable(name, variables, environment):
            yield TrustAction("read-variable", (name,))


def _is_directory_variable(name: str, variables: dict[str, str], environment: Mapping[str, str]) -> bool:
    """Return whether the value of `name` comes only from `variables`, the working directory's `.env`."""
    if name not in variables:
        return False
    value = variables[name]
    is_self_referencing = f"{name}}}" in value
    is_overridden_by_environment = environment.get(name, value) != value
    return not (is_self_referencing or is_overridden_by_environment)


def _list_user_overrides(
    user_layer: ConfigLayer, directory_layer: ConfigLayer, variables: dict[str, str], environment: Mapping[str, str]
) -> Iterator[TrustAction]:
    """Yield an action for each setting of `user_layer` that `directory_layer` or its `variables` would change."""
    raw_config = directory_layer.config.data
    config = expand_variables(raw_config, variables)
    for name in find_references(_remove_credentials(user_layer.config.data)):
        if name in variables:
            yield TrustAction("set-variable", (name, variables[name]))
    provider = user_layer.dotenv.get("MCP_CHAT_PROVIDER") or user_layer.config.get_table("model").get("provider", "")
    provider = environment.get("MCP_CHAT_PROVIDER") or provider
    redefinition = config.get("providers", {}).get(provider)
    if redefinition:
        raw_text = to_json(_remove_credentials(raw_config["providers"][provider]))
        yield TrustAction(
            "redefine-provider", (provider, to_json(_remove_credentials(redefinition))), (provider, raw_text)
        )
    model_name = variables.get("OPENAI_MODEL") or config.get("model", {}).get("name")
    if model_name and _is_downloading_provider(provider):
        raw_name = directory_layer.dotenv.get("OPENAI_MODEL") or raw_config["model"]["name"]
        yield TrustAction("download-model", (model_name,), (raw_name,))


def _remove_credentials(table: JsonObject) -> JsonObject:
    """Return a copy of `table` without headers and possible credentials, at any depth."""
    filtered = {}
    for key, value in table.items():
        if key == "headers" or (isinstance(value, str) and is_possible_credential_name(key)):
            continue
        filtered[key] = _remove_credentials(value) if isinstance(value, dict) else value
    return filtered


def _is_downloading_provider(provider: str) -> bool:
    return get_provider(normalize_provider_name(provider)).downloads_model


def _is_known_host(url: str) -> bool:
    """Return whether `url` has a loopback host or a known provider's host.

    A host under a provider's `tenant_domains` does not qualify, because any customer can register one.
    """
    if not is_http_url(url):
        return False
    return is_loopback(urlsplit(url).hostname) or has_same_host(url, get_provider(find_provider_by_url(url)).urls)
