"""Reads and decodes the lines of a piped stdin, each as soon as it arrives."""

import io
import sys
from collections.abc import Iterator
from typing import cast

from mcp_chat.base.text import decode_text, detect_encoding, is_valid_unicode


def read_piped_lines(max_characters: int = sys.maxsize - 1) -> Iterator[str]:
    """Yield the lines of stdin without their terminators (LF, CRLF or CR). This blocks, so iterate in a thread.

    Unless the stream is UTF-16, each line is decoded independently, and one that is not text keeps its bytes as lone
    surrogates. Of a line longer than `max_characters`, only the first `max_characters + 1` are yielded.
    """
    stdin = cast(io.TextIOWrapper, sys.stdin)
    encoding = _detect_stream_encoding(cast(io.BufferedReader, stdin.buffer).peek())
    is_utf16 = encoding.startswith("utf_16")
    if is_utf16:
        stdin.reconfigure(encoding=encoding, errors="replace", newline=None)
    else:
        stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
    while line := stdin.readline(max_characters + 1):
        text = line.removesuffix("\n")
        if len(text) <= max_characters and not is_valid_unicode(text):
            text = decode_text(text.encode(errors="surrogateescape")) or text
        yield text
        while len(line) > max_characters and not line.endswith("\n"):
            line = stdin.readline(max_characters + 1)


def _detect_stream_encoding(first_bytes: bytes) -> str:
    # End the sample after the 16-bit unit of its last line feed, so that it contains no partial UTF-16 character.
    sample_length = (first_bytes.rfind(b"\n") + 2) // 2 * 2
    return detect_encoding(first_bytes[:sample_length] or first_bytes) or "utf_8"
