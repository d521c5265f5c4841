"""Parsing of server messages, as lenient as is safe and identical on every transport."""

import json
import math
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from mcp_chat.base.http import LimitedResponse
from mcp_chat.base.json_codec import MAX_NESTING_DEPTH as MAX_NESTING_DEPTH
from mcp_chat.base.json_codec import as_dict, is_too_deep, parse_float_or_text, to_json
from mcp_chat.base.process import MAX_MESSAGE_BYTES
from mcp_chat.base.text import encode_utf8, is_valid_unicode

_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")


def parse_message(data: bytes) -> Any:
    """Parse `data` into a value that is safe to process: valid Unicode, finite numbers and limited nesting.

    Raise `ValueError` for invalid JSON, and `RecursionError` for nesting deeper than `MAX_NESTING_DEPTH`.
    """
    value = _load_json(data, _parse_float)
    if is_too_deep(value):
        raise RecursionError
    result = as_dict(as_dict(value).get("result"))
    if "structuredContent" in result:  # a tool's data keeps every digit; protocol fields must remain numbers
        result["structuredContent"] = _load_json(data, parse_float_or_text)["result"]["structuredContent"]
    if _SURROGATE_ESCAPE.search(data):  # a lone surrogate, as JavaScript's `slice` can leave, or a valid pair
        text = to_json(value)
        if not is_valid_unicode(text):
            return json.loads(encode_utf8(text))
    return value


def _load_json(data: bytes, parse_float: Callable[[str], Any]) -> Any:
    text = data.decode(errors="replace")
    return json.loads(text, parse_float=parse_float, parse_constant=lambda _: None, strict=False)


def _parse_float(literal: str) -> float | str:
    """Return `literal` as a float, or unchanged if it overflows a float."""
    number = float(literal)
    return number if math.isfinite(number) else literal


class LenientResponse(LimitedResponse):
    """A response that rewrites each message with `parse_message`, because the SDK's HTTP parser is strict."""

    on_endpoint: Callable[[str], None] | None = None  # called with the URL in an SSE endpoint event

    async def aiter_bytes(self, chunk_size: int | None = None) -> AsyncGenerator[bytes]:
        content_type = self.headers.get("content-type", "").lower()
        async with aclosing(super().aiter_bytes(chunk_size)) as chunks:
            if content_type.startswith("application/json"):
                yield _normalize_message(b"".join([chunk async for chunk in chunks]))
            elif content_type.startswith("text/event-stream"):
                async with aclosing(self._iter_complete_lines(chunks)) as batches:
                    async for lines in batches:
                        yield b"".join(self._normalize_sse_line(line) for line in lines.splitlines(keepends=True))
            else:
                async for chunk in chunks:
                    yield chunk

    async def _iter_complete_lines(self, chunks: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
        partial_line = bytearray()
        async for chunk in chunks:
            end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
            if end:
                yield bytes(partial_line) + chunk[:end]
                partial_line.clear()
            partial_line += chunk[end:]
            if len(partial_line) > MAX_MESSAGE_BYTES:
                raise self.make_size_error()
        yield bytes(partial_line)

    def _normalize_sse_line(self, line: bytes) -> bytes:
        if not line.startswith(b"data:"):
            return line
        data = line.removeprefix(b"data:").strip()
        if data.startswith(b"{"):
            line_ending = line[len(line.rstrip(b"\r\n")) :]
            return b"data: " + _normalize_message(data) + line_ending
        if self.on_endpoint and data.startswith((b"http:", b"https:", b"//")):
            self.on_endpoint(data.decode(errors="replace"))
        return line


def _normalize_message(data: bytes) -> bytes:
    try:
        return encode_utf8(to_json(parse_message(data)))
    except ValueError, RecursionError:  # the SDK reports the parse error
        return data
