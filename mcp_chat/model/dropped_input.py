"""Detects, from the reported usage, that an endpoint silently truncated a request."""

from mcp_chat.base.text import estimate_tokens
from mcp_chat.events import Usage
from mcp_chat.model.messages import ModelRequest

_MIN_REPORTED_TOKENS = 1000  # no context window is smaller, so a lower count is not the result of truncation


def get_reported_tokens(usage: Usage) -> int:
    """Return the input tokens of one request. `usage` includes attempts that were billed and retried."""
    return usage.input_tokens // usage.requests


def describe_dropped_input(request: ModelRequest, usage: Usage, tool_tokens: int = 0) -> str:
    """Return a message for the user if the endpoint read less than half of `request`, and otherwise "".

    An endpoint may omit reasoning and count images differently, so only the text and `tool_tokens` are compared.
    """
    reported_tokens = get_reported_tokens(usage)
    if reported_tokens < _MIN_REPORTED_TOKENS:
        return ""
    text_tokens = tool_tokens + sum(estimate_tokens(message.text) for message in request.messages)
    if reported_tokens >= text_tokens * 0.5:
        return ""
    return (
        f"The endpoint read {reported_tokens:,} of about {text_tokens:,} tokens and dropped the rest\n"
        "For Ollama, raise OLLAMA_CONTEXT_LENGTH. Set context_window under [model] to the real limit."
    )
