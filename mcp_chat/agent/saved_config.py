"""Converts between an `AgentConfig` and the settings that are saved with its conversation."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from mcp_chat.agent.session_format import SavedConfig
from mcp_chat.base.masking import MASK, find_url_secrets
from mcp_chat.config.agent_config import AgentConfig
from mcp_chat.config.options import Options, validate_options
from mcp_chat.config.settings import Settings
from mcp_chat.errors import UsageError

_NO_ENDPOINT: Options = {"provider": "", "base_url": "", "api_key_env": ""}


def build_saved_config(config: AgentConfig, previous: SavedConfig | None) -> SavedConfig:
    """Return the settings of `config` to save. If it has no endpoint, the one of `previous` is kept."""
    options = config.options
    saved = (previous or SavedConfig())._replace(
        system=options.get("system"),
        append_system=options.get("append_system"),
        use=list(options["use"]) if "use" in options else None,
        deny=list(config.rules.deny),
        hidden_tools=sorted(config.hidden_tools),
        tool_mode=options.get("tool_mode"),
        max_rounds=options.get("max_rounds"),
    )
    if not config.endpoint:
        return saved
    return saved._replace(
        base_url=_mask_url_credentials(config.endpoint.base_url),
        provider=config.endpoint.provider,
        provider_option=options.get("provider", ""),
        model=config.endpoint.name,
        api_key_env=options.get("api_key_env", ""),
    )


def restore_config(
    saved: SavedConfig,
    current: AgentConfig,
    overrides: Options,
    settings: Settings,
    resolve: Callable[[Options], AgentConfig],
) -> AgentConfig:
    """Return the configuration with which a conversation resumes.

    `overrides` take precedence over `saved`, which takes precedence over `current`. Deny rules and hidden tools add up.
    """
    saved_options = validate_options(
        {
            "system": saved.system,
            "append_system": saved.append_system,
            "tool_mode": saved.tool_mode,
            "max_rounds": saved.max_rounds,
        }
    )
    if saved.use is not None:
        ad_hoc_names = settings.named_servers.difference(settings.options.get("use", ()))  # from --server
        saved_options["use"] = [name for name in settings.servers if name in saved.use or name in ad_hoc_names]
    options = current.options | saved_options | overrides
    options["deny"] = [*current.rules.deny, *saved.deny]
    options |= _select_endpoint_options(saved, current.options, overrides, settings)
    return replace(resolve(options), hidden_tools=current.hidden_tools.union(saved.hidden_tools))


def names_endpoint(options: Options) -> bool:
    return bool(options.get("provider") or options.get("base_url"))


def _select_endpoint_options(saved: SavedConfig, current: Options, overrides: Options, settings: Settings) -> Options:
    """Return the options that select the `saved` endpoint, unless `overrides` name another one.

    Credentials are not saved, so a configured endpoint with the same URL is preferred to the bare URL.
    """
    if saved.base_url is None:
        return {}
    model: Options = {"model": overrides.get("model") or saved.model}
    key: Options = {"api_key_env": overrides.get("api_key_env") or saved.api_key_env}
    if names_endpoint(overrides):
        return model | key if _resolves_to_url(overrides | key, saved.base_url, settings) else {}

    candidates: list[Options] = [
        {"provider": provider} for provider in (saved.provider_option, "", *settings.providers)
    ]
    if names_endpoint(current):
        candidates.append({"provider": current.get("provider", ""), "base_url": current.get("base_url", "")})
    for candidate in candidates:
        options = _NO_ENDPOINT | candidate | model | key
        if _resolves_to_url(options, saved.base_url, settings):
            return options
    if MASK in saved.base_url:
        raise UsageError(
            f"The conversation's endpoint is {saved.base_url}, and the masked parts of that URL are not saved",
            "Resume it with --base-url and the complete URL.",
        )
    return model | key | {"provider": saved.provider, "base_url": saved.base_url}


def _resolves_to_url(options: Options, masked_url: str, settings: Settings) -> bool:
    with suppress(UsageError):
        return _mask_url_credentials(settings.resolve_endpoint(options).base_url) == masked_url
    return False


def _mask_url_credentials(url: str) -> str:
    """Mask the user information, the query values and the keys in the path of `url`."""
    url = re.sub(r"(?<=://)[^/?]*@", f"{MASK}@", url, count=1)
    base, separator, query = url.partition("?")
    origin_length = len("/".join(base.split("/")[:3]))
    path = base[origin_length:]
    for secret in find_url_secrets(path):
        path = path.replace(secret, MASK)
    return base[:origin_length] + path + separator + re.sub(r"([^&=]*=)?[^&]+", rf"\1{MASK}", query)
