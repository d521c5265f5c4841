"""Separates reasoning that an engine leaves in the text, inside tags such as <think>, from the answer."""

import re
from collections.abc import Callable

_OPENING_TAGS = ("<think>", "<thinking>", "<thought>")
_UNMATCHED_CLOSING_TAG = re.compile(r"\A([^`<]*)^</think>\s*$\s*", re.M)


class ThinkTagParser:
    """A streaming parser that recognizes a tag only at the start of the text. A possible partial tag is buffered."""

    def __init__(self, on_reasoning: Callable[[str], None], on_text: Callable[[str], None]) -> None:
        self._on_reasoning = on_reasoning
        self._on_text = on_text
        self._buffer = ""
        self._closing_tag = ""  # non-empty while inside a reasoning block
        self._has_reasoning_ended = False
        self._has_answer_started = False

    def feed(self, text: str) -> None:
        if self._has_answer_started:
            self._on_text(text)
            return
        self._buffer += text
        if not self._closing_tag:
            self._scan_for_opening_tag()
        if self._closing_tag:
            self._scan_for_closing_tag()

    def finish(self) -> None:
        if self._closing_tag:
            self._on_reasoning(self._buffer)
        else:
            self._on_text(self._buffer)
        self._buffer = ""

    def _scan_for_opening_tag(self) -> None:
        stripped = self._buffer.lstrip()
        for tag in _OPENING_TAGS:
            if stripped.startswith(tag) and not self._has_reasoning_ended:
                self._closing_tag = tag.replace("<", "</")
                self._buffer = stripped.removeprefix(tag)
                return
        is_partial_tag = not self._has_reasoning_ended and any(tag.startswith(stripped) for tag in _OPENING_TAGS)
        if stripped and not is_partial_tag:
            self._has_answer_started = True
            self._on_text(stripped if self._has_reasoning_ended else self._buffer)
            self._buffer = ""

    def _scan_for_closing_tag(self) -> None:
        reasoning, tag, remainder = self._buffer.partition(self._closing_tag)
        if tag:
            self._on_reasoning(reasoning)
            self._closing_tag = ""
            self._has_reasoning_ended = True
            self._buffer = remainder
            self._scan_for_opening_tag()
        else:
            self._on_reasoning(self._buffer[: -len(self._closing_tag)])
            self._buffer = self._buffer[-len(self._closing_tag) :]


def split_at_unmatched_closing_tag(text: str) -> tuple[str, str]:
    """Split `text` into reasoning and answer when the opening tag was part of the prompt.

    This can be detected only in the complete text, not while streaming.
    """
    match = _UNMATCHED_CLOSING_TAG.match(text)
    if not match:
        return "", text
    return match[1], text[match.end() :]
