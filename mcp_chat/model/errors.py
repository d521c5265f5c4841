"""Classifies endpoint errors. Providers phrase the same error differently, so a table of patterns matches them."""

import re
from typing import Any, Literal, get_args

from mcp_chat.base.json_codec import to_json
from mcp_chat.base.masking import mask_text
from mcp_chat.base.text import truncate_to_line
from mcp_chat.config.endpoint import Endpoint
from mcp_chat.config.providers import Quirk
from mcp_chat.errors import ErrorHint, ModelError

type ModelErrorKind = (
    Quirk  # the error reveals a previously unknown quirk of the endpoint
    | Literal[
        "balance",
        "moderation",
        "key",
        "overflow",
        "no_tools",
        "too_many_tools",
        "unknown_model",
        "wrong_url",
        "unreachable",
        "transient",
        "throttled",
        "region",
        "certificate",
        "unparsed_tool_call",  # the model wrote a tool call as text
        "refused",  # rejected for an unknown reason
    ]
)

_REQUEST_STATUSES = (0, 400, 413, 422, 500)
# Each rule is (kind, HTTP statuses, message pattern). Status 0 means an error inside a stream. The first match wins.
_CLASSIFICATION_RULES: list[tuple[ModelErrorKind, tuple[int, ...], str]] = [
    ("balance", (402,), ""),
    ("throttled", (429,), r"(retry|try again) (in|after) \d|retryDelay|#token-limit|rate.?limit"),
    (
        "balance",
        (0, 400, 403, 429),
        r"insufficient.{0,12}(quota|balance|credit)|balance.{0,20}(insufficient|too low)|exceeded_current_quota"
        r"|arrearage|余额不足|额度不足|欠费|\"(1113|130[89]|131[013-9]|132[01])\"",
    ),
    (
        "moderation",
        (0, 400, 403, 451),
        r"content exists risk|data_inspection_failed|content.?(filter|management policy)|moderation|flagged|\"1301\"",
    ),
    ("region", (400, 403, 451), r"(country|region|location).{0,40}not supported|not available in your|地区"),
    ("key", (401,), ""),
    ("key", (400, 403), r"(api.?key|token).{0,20}(not.valid|invalid|expired)|(invalid|incorrect).(api.?key|token)"),
    (
        "overflow",
        _REQUEST_STATUSES,
        r"maximum context length|context.length.exceeded|exceeds? the context window|exceed the configured limit"
        r"|prompt.is.too.long|prompt_too_long|exceed context limit|exceeds the maximum number of tokens"
        r"|range of input length|exceeded model token limit|\"code\":\"?1261\b|prompt exceeds max length|prompt ?超长"
        r"|less than max_seq_len|reduce the length of the messages|exceeds the available context size"
        r"|greater than the context length|longer than the maximum model length"
        r"|when context the overflows|exceeded max context length|no user query found",
    ),
    (
        "no_tools",
        (*_REQUEST_STATUSES, 404),
        r"does not support tools|that support tool use|enable-auto-tool-choice|requires --jinja",
    ),
    ("too_many_tools", _REQUEST_STATUSES, r"tools.{0,60}(too long|maximum (length|number)|at most)|too many tools"),
    ("effort_none", _REQUEST_STATUSES, r"function tools with reasoning_effort"),
    ("always_reasoning", _REQUEST_STATUSES, r"reasoning_content.{0,80}(must be passed back|is missing)"),
    ("signed_calls", _REQUEST_STATUSES, r"missing a thought_signature"),
    (
        "no_reasoning",
        _REQUEST_STATUSES,
        r"\A(?=.*(unsupported|not supported|extra.forbidden|unknown|unrecognized))"
        r".*(reasoning(_content|_details|['\"`])|encrypted content)",
    ),
    ("no_answer_format", _REQUEST_STATUSES, r"response_format|json_schema|text\.format"),
    ("no_stream_options", _REQUEST_STATUSES, r"stream_options"),
    ("completion_tokens", _REQUEST_STATUSES, r"use .?max_completion_tokens"),
    ("short_ids", _REQUEST_STATUSES, r"tool call id.{0,120}length of 9"),
    ("alternate_roles", _REQUEST_STATUSES, r"unexpected role 'user' after|roles must alternate|expected last role"),
    (
        "latest_images",
        _REQUEST_STATUSES,
        r"(at most|more than|too many|maximum( of)?) \d* ?image|(invalid|unsupported) image",
    ),
    ("no_images", (*_REQUEST_STATUSES, 404), r"image_url|image input|support (images?|vision)|multimodal"),
    ("unbounded_schemas", _REQUEST_STATUSES, r"failed to parse grammar|failed to initialize samplers"),
    (
        "unknown_model",
        (0, 400, 404, 422),
        r"supported api model names|model.{0,80}(not.found|not exist)|(invalid|unknown).model",
    ),
    (
        "wrong_url",
        (404, 405),
        r"\A(\s*<|.{0,30}(not.found|not allowed).{0,30}\Z|\Z)|cannot (post|get)|invalid url|no route",
    ),
    ("wrong_url", (0,), r"unexpected endpoint"),
    ("transient", (400,), r"tool_use_failed"),
    ("throttled", (429,), ""),
    ("transient", (0, 408, 409, *range(500, 600)), ""),
]
_CONTEXT_WINDOW_PATTERN = re.compile(
    r"(?:context length is|limit of|limit:|context size \(|\[1, |allowed \(|max_seq_len \("
    r"|length of only|\d tokens >)\s*(\d+)"
    r"|(\d+) maximum context",
    re.I,
)

_RETRY_DELAY_PATTERN = re.compile(
    r"(?:retry in|retry after|try again in|try again after|retryDelay)\W{1,4}(?:(\d+)m(?!s))?(\d+(?:\.\d+)?)? ?(ms)?",
    re.I,
)
_NETWORK_HINT = "Check that it is running, and the URL, network and proxy."
# The description and the hint that the user sees for each kind.
_USER_MESSAGES: dict[ModelErrorKind, tuple[str, str | ErrorHint]] = {
    "balance": (
        "has no balance or quota left for this key",
        ErrorHint("Top up the account, then /retry.", "Top up the account, then try again."),
    ),
    "moderation": ("refused the content", "A tool result can also trigger this. /undo reverts the last turn."),
    "key": (
        "refused the key",
        ErrorHint(
            "Check the key in .env or the environment, or enter another with /setup.",
            "Check the key in .env or the environment.",
        ),
    ),
    "unparsed_tool_call": (
        "returned no usable response",
        "Check that the engine parses this model's tool calls, or choose another.",
    ),
    "certificate": ("has a certificate that is not trusted", ""),
    "region": ("does not serve your region", "Choose another provider."),
    "throttled": ("is limiting the rate of requests", ErrorHint("Wait, then /retry.", "Wait, then try again.")),
    "overflow": ("reports that the conversation is too long", "Use /compact or /new, or turn off some servers."),
    "no_tools": ("cannot use tools with this model", "Choose a model, or start the server, with tool calling."),
    "effort_none": ("supports tools for this model only in the Responses API", 'Set wire = "responses" under [model].'),
    "unknown_model": ("does not know this model", "Choose another with --model or /model."),
    "wrong_url": ("is not a model API at this URL", "Check the base URL; many end in /v1."),
    "unreachable": (
        "cannot be reached",
        ErrorHint(f"{_NETWORK_HINT} Then /retry.", f"{_NETWORK_HINT} Then try again."),
    ),
    "refused": (
        "refused the request",
        ErrorHint("/trace request shows it; /undo reverts it.", "--trace FILE records it."),
    ),
    "transient": ("failed", ErrorHint("Try again with /retry.", "Try again.")),
}
_MISSING_KEY_HINT = (
    "No key was sent, since none is paired with this URL. Use --api-key-env VAR, api_key together with base_url in"
    " servers.toml, or OPENAI_API_KEY together with OPENAI_BASE_URL."
)


class ModelRequestError(ModelError):
    def __init__(self, kind: ModelErrorKind, provider_message: str, status: int = 0, raw_body: str = "") -> None:
        super().__init__(provider_message)
        self.kind = kind
        self.provider_message = provider_message
        self.status = status
        self.raw_body = raw_body
        self.retry_after = _parse_retry_delay(raw_body)

    @property
    def summary(self) -> str:
        return f"HTTP {self.status}: {self.provider_message}" if self.status else self.provider_message

    @property
    def short_summary(self) -> str:
        return truncate_to_line(self.summary, 100)

    @property
    def is_request_error(self) -> bool:
        """Whether the endpoint rejected the request's format, so that a modified request may succeed."""
        return self.kind in ("refused", *get_args(Quirk)) and self.status not in (401, 403)

    @property
    def is_unclassified(self) -> bool:
        """Whether to try fallbacks: the message matches no rule, or the fix for the matching rule did not help."""
        return self.is_request_error and self.status in (400, 413, 422) and self.kind != "effort_none"

    @property
    def stated_context_window(self) -> int:
        """The context window in tokens that an overflow error states, or 0."""
        match = _CONTEXT_WINDOW_PATTERN.search(self.raw_body)
        return int(match[1] or match[2]) if match else 0

    def format_for_user(self, endpoint: Endpoint, details: str = "") -> None:
        """Rewrite this error in place to name `endpoint`, the provider's message, any `details` and the next step."""
        description, hint = _USER_MESSAGES.get(self.kind, _USER_MESSAGES["refused"])
        if self.status:
            description += f" (HTTP {self.status})"
        if not endpoint.api_key and (self.kind == "key" or (self.kind, self.status) == ("refused", 403)):
            hint = _MISSING_KEY_HINT
        self.args = (f"{endpoint.base_url or endpoint.name} {description}", self.provider_message, details, hint)


def classify_error(status: int, body: Any) -> ModelRequestError:
    """Return the error for a response with `status` and `body`. `status` is 0 for an error inside a stream."""
    raw_body = body if isinstance(body, str) else to_json(body)
    raw_body = raw_body[:4000]
    match body:
        case {"code": int(code)} if not status and 400 <= code < 600:
            status = code  # OpenRouter sends errors in the body of a 200 response
    provider_message = truncate_to_line(mask_text(_extract_message(body)[:4000]), 500)
    for kind, statuses, pattern in _CLASSIFICATION_RULES:
        if status in statuses and re.search(pattern, raw_body, re.I | re.S):
            return ModelRequestError(kind, provider_message, status, raw_body)
    return ModelRequestError("refused", provider_message, status, raw_body)


def _parse_retry_delay(text: str) -> float:
    """Return the delay in seconds from `text` such as "retry in 11s", "try again in 1m2.5s" or "try again in 20ms"."""
    match = _RETRY_DELAY_PATTERN.search(text)
    if not match:
        return 0
    minutes, number, is_milliseconds = match.groups()
    seconds = float(number or 0)
    if is_milliseconds:
        seconds /= 1000
    return 60 * int(minutes or 0) + seconds


def _extract_message(body: Any) -> str:
    match body:
        case [first, *_]:
            return _extract_message(first)
        case {"metadata": {"raw": nested}} | {"error": nested} | {"message": nested} if nested:
            return _extract_message(nested)
        case str():
            return "The response is an HTML page." if body.lstrip().startswith("<") else body
    return to_json(body) if body else ""
