"""Finds the modification that makes an endpoint accept a request that it rejected. Rejected requests are not billed.

A recognized error message selects its fix directly. Otherwise each fallback that changes the request body is tried
separately, the least harmful first.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from mcp_chat.config.providers import Quirk
from mcp_chat.model.compatibility import CompatibilitySettings
from mcp_chat.model.errors import ModelRequestError
from mcp_chat.model.messages import ToolDefinition

MAX_FALLBACK_ATTEMPTS = 8


class Fallback(NamedTuple):
    quirks: tuple[Quirk, ...]
    description: str  # completes the sentence "it now gets ..."
    is_noticeable: bool = False  # notify the user even if a recognized error message selected this fallback


FALLBACKS = [  # least harmful first
    Fallback(("no_answer_format",), "the answer's schema only in the prompt"),
    Fallback(("no_stream_options",), "no stream_options"),
    Fallback(("completion_tokens",), "the output limit as max_completion_tokens"),
    Fallback(("no_summary",), "no request for a summary of its reasoning"),
    Fallback(("no_options",), "none of the temperature, tool_choice and stop that a server requests"),
    Fallback(("null_text",), "empty text as null"),
    Fallback(("alternate_roles",), "turns that alternate"),
    Fallback(("short_ids",), "short call ids"),
    Fallback(("always_reasoning",), "reasoning_content with every assistant message"),
    Fallback(("no_reasoning",), "no earlier reasoning"),
    Fallback(("signed_calls",), "a signature with every call"),
    Fallback(("latest_images",), "only the latest images", is_noticeable=True),
    Fallback(("one_image",), "only the latest image", is_noticeable=True),
    Fallback(("no_images",), "a placeholder for each image", is_noticeable=True),
    Fallback(("typed_schemas", "plain_schemas", "unbounded_schemas"), "simpler schemas", is_noticeable=True),
    Fallback(("no_system",), "the system prompt as a message"),
    Fallback(("no_stream",), "requests without streaming", is_noticeable=True),
    Fallback(("effort_none",), 'tools with reasoning off (wire = "responses" may support both)', is_noticeable=True),
    Fallback(("loose_schemas",), "only the type and description of each parameter", is_noticeable=True),
]
# The last attempt, for an endpoint that rejects several features at once.
_COMBINED_FALLBACK = Fallback(
    ("no_stream_options", "no_summary", "no_options", "alternate_roles", "short_ids", "no_reasoning"),
    "minimal requests",
)
# These parameters neither depend on a conversation's content nor change what the model reads.
_PROTOCOL_QUIRKS: frozenset[Quirk] = frozenset({"no_stream_options", "completion_tokens", "no_summary", "no_stream"})
_TOOL_INDEX_PATTERN = re.compile(r"(?:function_declarations|tools)[\[.](\d+)(?!\]\.function_declarations)")


class BodyFingerprint(NamedTuple):
    """Identifies a request body without retaining it, since it may be large."""

    length: int
    digest: int


type Fingerprinter = Callable[[CompatibilitySettings], BodyFingerprint]


class RequestFallbacks:
    """The fallback state of one request. Store `compatibility` only if the endpoint finally accepts the request."""

    def __init__(
        self,
        initial_settings: CompatibilitySettings,
        tools: Sequence[ToolDefinition],
        fingerprint: Fingerprinter,
        fingerprint_last_accepted: Fingerprinter,
    ) -> None:
        """`fingerprint` is for the current request, and `fingerprint_last_accepted` for the last accepted one."""
        self.compatibility = initial_settings
        self.first_unclassified_error: ModelRequestError | None = None
        self.endpoint_quirks: set[Quirk] = set()  # the fixes that hold for every conversation
        self._base_settings = initial_settings  # `initial_settings` plus the fixes for recognized errors
        self._notices: dict[str | Fallback, str] = {}  # the latest notice for each tool or fallback
        self._fallback_notice = ""
        self._tools = tools
        self._fingerprint = fingerprint
        self._fingerprint_last_accepted = fingerprint_last_accepted
        self._remaining_fallbacks: Iterator[Fallback] | None = None

    @property
    def notices(self) -> list[str]:
        return [notice for notice in (*self._notices.values(), self._fallback_notice) if notice]

    def apply_known_fix(self, error: ModelRequestError) -> bool:
        """Apply the fix for a tool or quirk that `error` identifies. Return whether there was one."""
        return self._simplify_rejected_tool(error) or self._apply_quirk_fix(error)

    def _apply_quirk_fix(self, error: ModelRequestError) -> bool:
        for fallback in FALLBACKS:
            if error.kind in fallback.quirks and self._is_body_changed(self._fingerprint, fallback):
                self._base_settings = self._base_settings.add_quirks(*fallback.quirks)
                self.compatibility = self.compatibility.add_quirks(*fallback.quirks)
                self.endpoint_quirks |= _PROTOCOL_QUIRKS.intersection(fallback.quirks)
                if fallback.is_noticeable:
                    self._notices[fallback] = _format_notice(error, fallback)
                return True
        return False

    def _simplify_rejected_tool(self, error: ModelRequestError) -> bool:
        """Simplify the tool that `error` identifies, or exclude it if already simplified. Return False if none."""
        if not error.is_request_error:
            return False
        tool_names = [tool.name for tool in self._tools if tool.name not in self.compatibility.excluded_tools]
        name = _find_rejected_tool(error.raw_body, tool_names)
        if not name:
            return False
        settings = self._base_settings
        if name in settings.simplified_tools:
            self._base_settings = replace(settings, excluded_tools=settings.excluded_tools | {name})
            outcome = "the model continues without it"
        else:
            self._base_settings = replace(settings, simplified_tools=settings.simplified_tools | {name})
            outcome = "it gets a simpler schema"
        self._notices[name] = f"The endpoint refused the tool {name}, so {outcome}\n{error.provider_message}"
        self._reset_fallbacks()
        return True

    def _reset_fallbacks(self) -> None:
        self.compatibility = self._base_settings
        self._remaining_fallbacks = None
        self._fallback_notice = ""

    def try_next_fallback(self, error: ModelRequestError) -> bool:
        """Revert the current fallback and apply the next one. Return False if none remains."""
        self.first_unclassified_error = self.first_unclassified_error or error
        self.compatibility = self._base_settings
        self._remaining_fallbacks = self._remaining_fallbacks or self._plan_fallbacks(is_too_large=error.status == 413)
        fallback = next(self._remaining_fallbacks, None)
        if not fallback:
            return False
        self.compatibility = self._base_settings.add_quirks(*fallback.quirks)
        self._fallback_notice = _format_notice(self.first_unclassified_error, fallback)
        return True

    def _plan_fallbacks(self, is_too_large: bool) -> Iterator[Fallback]:
        """Yield the fallbacks to try, in order.

        A feature that was in the last accepted request is unlikely to be the cause, so its fallback comes last. With
        `is_too_large`, skip fallbacks that do not shrink the body.
        """
        candidates = [fallback for fallback in FALLBACKS if self._is_body_changed(self._fingerprint, fallback)]
        candidates.sort(key=lambda fallback: self._is_body_changed(self._fingerprint_last_accepted, fallback))
        rejected_body = self._fingerprint(self._base_settings)
        attempted_bodies = {rejected_body}
        for fallback in [*candidates, _COMBINED_FALLBACK]:
            body = self._fingerprint(self._base_settings.add_quirks(*fallback.quirks))
            is_over_limit = len(attempted_bodies) > MAX_FALLBACK_ATTEMPTS and fallback is not _COMBINED_FALLBACK
            is_still_too_large = is_too_large and body.length > rejected_body.length * 0.9
            if not (body in attempted_bodies or is_over_limit or is_still_too_large):
                attempted_bodies.add(body)
                yield fallback

    def _is_body_changed(self, fingerprint: Fingerprinter, fallback: Fallback) -> bool:
        return fingerprint(self._base_settings.add_quirks(*fallback.quirks)) != fingerprint(self._base_settings)


def _format_notice(error: ModelRequestError, fallback: Fallback) -> str:
    return f"The endpoint refused a request ({error.short_summary}), so it now gets {fallback.description}"


def _find_rejected_tool(error_body: str, tool_names: Sequence[str]) -> str:
    """Return the tool in `tool_names` that `error_body` identifies by index or by name, or "" if there is none."""
    index_match = _TOOL_INDEX_PATTERN.search(error_body)
    if index_match:
        index = int(index_match[1])
        return tool_names[index] if index < len(tool_names) else ""
    if not re.search(r"schema|parameters|regex", error_body, re.I):
        return ""
    words = set(re.findall(r"[\w-]+", error_body))
    mentioned = [name for name in tool_names if name in words]
    return mentioned[0] if len(mentioned) == 1 else ""  # an error with several names only echoes the request
