"""Resolves the model endpoint, and the API key that may be sent to it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from mcp_chat.base.json_codec import JsonObject, hash_json
from mcp_chat.base.masking import find_url_secrets, register_secrets
from mcp_chat.base.urls import validate_http_url
from mcp_chat.config.providers import (
    BUILT_IN_PROVIDER,
    PROVIDERS,
    ApiFormatName,
    Provider,
    find_provider_by_url,
    get_key_variables,
    get_provider,
)
from mcp_chat.config.server import check_headers
from mcp_chat.config.variables import escape_references, expand_variables, require_resolved
from mcp_chat.errors import ErrorHint, UsageError, format_suggestion

MODEL_VARIABLES = {"MCP_CHAT_PROVIDER": "provider", "OPENAI_BASE_URL": "base_url", "OPENAI_MODEL": "name"}
NO_KEY = "none"  # as the value of a host-specific key variable: send no key, not even one paired with the URL

_ADDRESS_KEYS = ("provider", "base_url", "paired_key")
_CREDENTIAL_KEYS = ("api_key", "headers")


class NoModelError(UsageError):
    def __init__(self) -> None:
        super().__init__(
            ErrorHint(
                "No model is set up. Use /setup, or one of these:", "No model is set up. Run mcp-chat setup, or use:"
            ),
            "A provider: put its key in .env, such as DEEPSEEK_API_KEY=sk-... (for others add --provider NAME)",
            "Ollama or another URL: --provider ollama, or --base-url URL, with --model NAME",
            f"The built-in model, which needs no key and downloads once: --provider {BUILT_IN_PROVIDER}",
        )


class MissingKeyError(UsageError):
    def __init__(self, provider: str, base_url: str, variable: str) -> None:
        super().__init__(f"{provider} needs a key", f"Add {variable}=... to .env, or set it in the environment.")
        self.provider = provider
        self.base_url = base_url
        self.variable = variable


@dataclass(frozen=True)
class Endpoint:
    provider: str
    base_url: str
    name: str
    wire: ApiFormatName = "chat"
    api_key: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    context_window: int = 0
    max_tokens: int = 0
    temperature: float | None = None
    reasoning_effort: str = ""
    timeout: float = 300  # the idle timeout of a response, in seconds
    extra_body: JsonObject = field(default_factory=dict)
    price: Mapping[str, float] = field(default_factory=dict)
    source_location: str = field(default="", compare=False)  # where the provider or URL was set

    @property
    def preset(self) -> Provider:
        return get_provider(self.provider)

    def build_url(self, path: str) -> str:
        base, separator, query = self.base_url.partition("?")
        return base + path + separator + query

    @cached_property
    def is_hosted(self) -> bool:
        """Whether `base_url` belongs to a known hosted provider."""
        return bool(find_provider_by_url(self.base_url))

    @property
    def is_retired(self) -> bool:
        return self.name in self.preset.retired_models

    @cached_property
    def origin(self) -> str:
        """A hash that tags reasoning and signatures, which are sent back only to the endpoint that produced them."""
        return hash_json([self.base_url, self.name, self.wire])[:12]


@dataclass(frozen=True)
class EndpointSource:
    """The model settings from one source. `values` uses the keys of `[model]`; `location` is for error messages."""

    location: str
    values: JsonObject

    @property
    def address(self) -> tuple[str | None, str | None]:
        return self.values.get("provider"), self.values.get("base_url")

    @property
    def specifies_endpoint(self) -> bool:
        return any(self.address)


def get_host_key_variable(url: str) -> str:
    """Return the name of the API key variable specific to the host of `url`, such as MCP_CHAT_KEY_LOCALHOST_8000."""
    host = url.split("://")[-1].partition("/")[0].rpartition("@")[2]
    return "MCP_CHAT_KEY_" + re.sub(r"[^A-Z0-9]", "_", host.upper())


def build_source_from_variables(location: str, variables: Mapping[str, str]) -> EndpointSource:
    values = {key: variables[name] for name, key in MODEL_VARIABLES.items() if variables.get(name)}
    if "base_url" in values:
        values["paired_key"] = get_paired_api_key(values["base_url"], variables)
    return EndpointSource(location, {key: escape_references(value) for key, value in values.items()})


def get_paired_api_key(url: str, variables: Mapping[str, str]) -> str:
    """Return the API key that `variables` (one `.env` file, or the environment) pair with their OPENAI_BASE_URL."""
    host_key = variables.get(get_host_key_variable(url))
    if host_key == NO_KEY:
        return ""
    return host_key or variables.get("OPENAI_API_KEY") or variables.get("DEEPSEEK_API_KEY") or ""


def resolve_endpoint(
    sources: Sequence[EndpointSource], custom_providers: Mapping[str, EndpointSource], variables: Mapping[str, str]
) -> Endpoint:
    """Merge `sources`, ordered from the highest precedence to the lowest, into an endpoint.

    `custom_providers` are the providers that the user defined under `[providers]`.
    """
    if not any(source.specifies_endpoint for source in sources):
        sources = [*sources, _infer_source_from_api_keys(variables)]
    selected_index = next(index for index, source in enumerate(sources) if source.specifies_endpoint)
    selected_source = sources[selected_index]
    values = _resolve_address(selected_source, custom_providers, variables)

    # Each setting comes from the highest-precedence source that defines it.
    settings: JsonObject = {}
    for source in sources[: selected_index + 1]:
        settings = expand_variables(_get_model_settings(source), variables, source.location) | settings
    for source in sources[selected_index + 1 :]:
        inherited_settings = _get_inherited_settings(source, selected_source)
        settings = expand_variables(inherited_settings, variables, source.location) | settings
    values.update(settings)
    if "base_url" in selected_source.values and not values.keys() & {"api_key", "paired_key"}:
        candidates = [*sources[selected_index + 1 :], *custom_providers.values()]
        values = _find_paired_credentials(values["base_url"], candidates, custom_providers, variables) | values

    paired_key = values.pop("paired_key", "")
    values["api_key"] = _resolve_api_key(values, paired_key, variables)
    check_headers(values.get("headers", {}), selected_source.location)
    preset = get_provider(values["provider"])
    values.setdefault("wire", preset.wire)
    values["name"] = values.get("name") or preset.default_model
    return Endpoint(**values, source_location=selected_source.location)


def _find_paired_credentials(
    url: str,
    sources: Sequence[EndpointSource],
    custom_providers: Mapping[str, EndpointSource],
    variables: Mapping[str, str],
) -> JsonObject:
    """Return the credentials of the first of `sources` that has any and that resolves to `url`."""
    for source in sources:
        try:
            values = _resolve_address(source, custom_providers, variables)
        except UsageError:  # `source` has no valid URL, so it pairs nothing with `url`
            continue
        if values["base_url"] != url:
            continue
        own_credentials = {key: source.values[key] for key in _CREDENTIAL_KEYS if key in source.values}
        values |= expand_variables(own_credentials, variables, source.location)
        credentials = {key: values[key] for key in (*_CREDENTIAL_KEYS, "paired_key") if values.get(key)}
        if credentials:
            return credentials
    return {}


def _get_model_settings(source: EndpointSource) -> JsonObject:
    return {key: value for key, value in source.values.items() if key not in (*_ADDRESS_KEYS, "system")}


def _get_inherited_settings(source: EndpointSource, selected_source: EndpointSource) -> JsonObject:
    """Return the settings of `source` that still apply when the higher-precedence `selected_source` sets the URL."""
    if source.specifies_endpoint and source.address != selected_source.address:
        return {}  # `source` configures a different endpoint
    settings = _get_model_settings(source)
    settings.pop("name", None)
    if not source.specifies_endpoint:  # credentials in a source without an endpoint are not paired with any
        return _remove_credentials(settings)
    return settings


def _remove_credentials(settings: JsonObject) -> JsonObject:
    return {key: value for key, value in settings.items() if key not in _CREDENTIAL_KEYS}


def _resolve_api_key(values: JsonObject, paired_key: str, variables: Mapping[str, str]) -> str:
    """Return the API key for the endpoint in `values`. A provider's key variable applies only to its hosts."""
    key_variables = get_key_variables(values["base_url"])
    provider_key = next((variables[name] for name in key_variables if variables.get(name)), "")
    key = require_resolved(values.get("api_key") or provider_key or paired_key).strip()
    if key_variables and not key:
        raise MissingKeyError(values["provider"], values["base_url"], key_variables[0])
    if not (key.isascii() and key.isprintable()):
        raise UsageError("The API key contains an invalid character", "Copy it again, with nothing around it.")
    register_secrets(key)
    return key


def _infer_source_from_api_keys(variables: Mapping[str, str]) -> EndpointSource:
    """Return a source that selects DeepSeek or else OpenAI, if its API key is set in `variables`."""
    for provider in ("deepseek", "openai"):
        variable = PROVIDERS[provider].key_variables[0]
        if variables.get(variable):
            return EndpointSource(variable, {"provider": provider})
    raise NoModelError


def _resolve_address(
    source: EndpointSource, custom_providers: Mapping[str, EndpointSource], variables: Mapping[str, str]
) -> JsonObject:
    """Return the provider and URL that `source` selects, plus the provider's settings if it is a custom one."""
    address = {key: source.values[key] for key in _ADDRESS_KEYS if key in source.values}
    values: JsonObject = expand_variables(address, variables, source.location)
    if values.get("provider") in custom_providers:
        values = _merge_custom_provider(values, custom_providers[values["provider"]], variables)

    provider = normalize_provider_name(values.get("provider", ""))
    if provider and provider not in PROVIDERS:
        suggestion = format_suggestion(provider, [*PROVIDERS, *custom_providers])
        raise UsageError(f"{source.location}: unknown provider {provider}", suggestion)
    preset = get_provider(provider)
    if preset.downloads_model:
        return values | {"provider": provider, "base_url": ""}
    if not (values.get("base_url") or preset.urls):
        hint = "Give --base-url, or base_url in servers.toml."
        raise UsageError(f"{source.location}: this provider needs its URL", hint)
    url = values.get("base_url") or _get_default_url(preset, variables)
    register_secrets(*find_url_secrets(url))
    base, separator, query = validate_http_url(url, source.location).partition("?")
    url = base.rstrip("/").removesuffix("/chat/completions") + separator + query
    return values | {"provider": provider or find_provider_by_url(url), "base_url": url}


def _get_default_url(preset: Provider, variables: Mapping[str, str]) -> str:
    """Return the default URL of `preset`, or its international URL if only the international API key is set."""
    has_default_key = any(variables.get(name) for name in preset.key_variables)
    if variables.get(preset.international_key_variable) and not has_default_key:
        return preset.urls[1]
    return preset.urls[0]


def normalize_provider_name(name: str) -> str:
    return name.lower().replace(" ", "")


def _merge_custom_provider(
    address: JsonObject, custom_provider: EndpointSource, variables: Mapping[str, str]
) -> JsonObject:
    table = custom_provider.values
    if "base_url" in address and "base_url" in table:  # the provider's credentials are paired with the overridden URL
        table = _remove_credentials(table)
    values: JsonObject = expand_variables(table, variables, custom_provider.location) | address
    if "provider" in table:  # the custom provider inherits the quirks of a known provider
        values["provider"] = table["provider"]
    elif address["provider"] not in PROVIDERS:
        values["provider"] = ""
    return values
