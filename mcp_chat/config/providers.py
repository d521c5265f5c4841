"""The known model providers. Their differences are data: the API formats check `quirks`, never a provider's name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

type ApiFormatName = Literal["chat", "responses"]
Quirk = Literal[
    "always_reasoning",  # requires reasoning_content in every assistant message, even if it is empty
    "no_reasoning",  # rejects reasoning in the history
    "no_summary",  # rejects requests for a reasoning summary
    "signed_calls",  # requires a thought signature on every tool call
    "short_ids",  # requires tool call IDs of nine alphanumeric characters
    "alternate_roles",  # requires each user message to follow an assistant message
    "null_text",  # requires null instead of empty text in a message with tool calls
    "no_system",  # has no system role
    "no_stream",
    "no_stream_options",
    "no_options",  # rejects some parameters of a server's sampling request, such as the temperature
    "schema_with_tools",  # still calls tools when given an output schema; other providers may silently stop
    "json_mode",  # supports JSON output, but not an output schema
    "no_answer_format",
    "latest_images",  # accepts images only after the last assistant message
    "one_image",
    "no_images",
    "effort_none",  # accepts tools only while reasoning is disabled
    "completion_tokens",  # names the output limit max_completion_tokens
    "typed_schemas",  # requires a type on every schema node
    "plain_schemas",  # accepts only a small subset of JSON Schema
    "unbounded_schemas",  # compiles the tools into a grammar, which overflows on large bounds
    "loose_schemas",  # accepts only each parameter's type and a short description
]


@dataclass(frozen=True)
class Provider:
    urls: tuple[str, ...] = ()  # the default URL, then the international URL
    key_variables: tuple[str, ...] = ()
    quirks: tuple[Quirk, ...] = ()
    default_model: str = ""
    wire: ApiFormatName = "chat"
    context_window: int = 128_000  # used until the engine, the price list or an overflow error reports the real size
    tenant_domains: tuple[str, ...] = ()  # domains under which each customer has a separate host
    international_key_variable: str = ""  # for an API key that is valid only at the international URL
    model_list_headers: Mapping[str, str] = field(default_factory=dict)  # for /models; {key} is replaced by the API key
    retired_models: tuple[str, ...] = ()
    larger_window_hint: str = ""  # how to increase the context window
    no_models_hint: str = ""  # how to install a first model
    backend_module: str = "mcp_chat.model.http_backend"  # the module whose `connect` provides a `ModelBackend`
    downloads_model: bool = False  # has no URL: downloads the named model and runs it locally
    has_slow_prefill: bool = False  # if so, the tool definitions are prefilled while the user types
    is_free: bool = False
    supports_scripts: bool = True


PROVIDERS = {
    "deepseek": Provider(
        ("https://api.deepseek.com",),
        ("DEEPSEEK_API_KEY",),
        ("always_reasoning", "json_mode"),
        default_model="deepseek-flash",
        context_window=1_000_000,
        retired_models=("deepseek-chat", "deepseek-reasoner"),
    ),
    "openai": Provider(
        ("https://api.openai.com/v1",),
        ("OPENAI_API_KEY",),
        ("completion_tokens", "schema_with_tools"),
        wire="responses",
    ),
    "azure": Provider(
        (),
        ("AZURE_OPENAI_API_KEY",),
        ("completion_tokens", "schema_with_tools"),
        tenant_domains=(".openai.azure.com", ".services.ai.azure.com", ".cognitiveservices.azure.com"),
    ),
    "openrouter": Provider(("https://openrouter.ai/api/v1",), ("OPENROUTER_API_KEY",)),
    "gemini": Provider(
        ("https://generativelanguage.googleapis.com/v1beta/openai",),
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        ("signed_calls", "typed_schemas", "plain_schemas"),
    ),
    "anthropic": Provider(
        ("https://api.anthropic.com/v1",),
        ("ANTHROPIC_API_KEY",),
        model_list_headers={"x-api-key": "{key}", "anthropic-version": "2023-06-01"},
    ),
    "qwen": Provider(
        ("https://dashscope.aliyuncs.com/compatible-mode/v1", "https://dashscope-intl.aliyuncs.com/compatible-mode/v1"),
        ("DASHSCOPE_API_KEY",),
        tenant_domains=(".maas.aliyuncs.com", ".dashscope.aliyuncs.com"),
    ),
    "kimi": Provider(
        ("https://api.moonshot.cn/v1", "https://api.moonshot.ai/v1"),
        ("MOONSHOT_API_KEY",),
        ("always_reasoning", "typed_schemas"),
    ),
    "zhipu": Provider(
        ("https://open.bigmodel.cn/api/paas/v4", "https://api.z.ai/api/paas/v4"),
        ("ZHIPU_API_KEY",),
        international_key_variable="ZAI_API_KEY",
    ),
    "siliconflow": Provider(
        ("https://api.siliconflow.cn/v1", "https://api.siliconflow.com/v1"), ("SILICONFLOW_API_KEY",)
    ),
    "groq": Provider(("https://api.groq.com/openai/v1",), ("GROQ_API_KEY",), ("no_reasoning",)),
    "mistral": Provider(
        ("https://api.mistral.ai/v1",),
        ("MISTRAL_API_KEY",),
        ("no_reasoning", "short_ids", "alternate_roles", "no_stream_options"),
    ),
    "ollama": Provider(
        ("http://localhost:11434/v1",),
        larger_window_hint="start Ollama with OLLAMA_CONTEXT_LENGTH=32768, or set num_ctx in the model's Modelfile",
        no_models_hint="Get one that can call tools, such as: ollama pull qwen3",
    ),
    "vllm": Provider(("http://localhost:8000/v1",), larger_window_hint="start vLLM with a larger --max-model-len"),
    "llama.cpp": Provider(
        ("http://localhost:8080/v1",),
        quirks=("unbounded_schemas",),
        larger_window_hint="start llama-server with a larger --ctx-size",
    ),
    "lmstudio": Provider(
        ("http://localhost:1234/v1",),
        quirks=("unbounded_schemas",),
        larger_window_hint="load the model in LM Studio with a larger context length",
    ),
    "local": Provider(
        quirks=("unbounded_schemas", "no_images"),
        default_model="SmolLM3-3B",
        context_window=8192,
        larger_window_hint="set context_window = 32768 under [model]",
        backend_module="mcp_chat.model.local.backend",
        downloads_model=True,
        has_slow_prefill=True,
        is_free=True,
        supports_scripts=False,
    ),
}
BUILT_IN_PROVIDER = "local"  # offered during setup to users who have neither an API key nor a URL


def get_provider(name: str) -> Provider:
    """Return the provider called `name`, or a provider with default values if `name` is unknown."""
    return PROVIDERS.get(name, Provider())


def find_provider_by_url(url: str) -> str:
    """Return the name of the hosted provider that serves `url`, or "" if there is none."""
    parts = urlsplit(url)
    if parts.scheme != "https":
        return ""
    for name, provider in PROVIDERS.items():
        if has_same_host(url, provider.urls) or parts.netloc.lower().endswith(provider.tenant_domains):
            return name
    return ""


def has_same_host(url: str, other_urls: Sequence[str]) -> bool:
    """Return whether `url` has the same host as any of `other_urls`."""
    return urlsplit(url).netloc.lower() in [urlsplit(other_url).netloc for other_url in other_urls]


def get_key_variables(url: str) -> tuple[str, ...]:
    """Return the names of the variables whose API key may be sent to `url` without being explicitly paired with it."""
    provider = get_provider(find_provider_by_url(url))
    if provider.international_key_variable and has_same_host(url, provider.urls[1:]):
        return (provider.international_key_variable, *provider.key_variables)
    return provider.key_variables
