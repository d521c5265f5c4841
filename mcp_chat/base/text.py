"""Validates, decodes, encodes, truncates and measures text."""

import codecs
import math
import re
from collections.abc import Sequence
from contextlib import suppress

lazy from charset_normalizer import from_bytes

_SURROGATE = re.compile(r"[\ud800-\udfff]")
# With more candidates, short text is misdetected: two GBK characters are also valid Big5 and CP949.
_UNICODE_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be"]
_LEGACY_ENCODINGS = ["gb18030", "cp1252"]


def detect_encoding(data: bytes) -> str | None:
    """Return the codec of `data`, which is UTF-8, UTF-16, GBK or Windows-1252, or None if it is not such text."""
    # UTF-16 can also be valid UTF-8. Unlike NUL-separated UTF-8, it has 16-bit line ends or a NUL in most byte pairs.
    if not (b"\n\0" in data or b"\0\n" in data or data.count(0) * 3 > len(data)):
        with suppress(UnicodeDecodeError):
            data.decode()
            return "utf_8"
    may_be_utf16 = b"\0" in data or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    candidates = _UNICODE_ENCODINGS if may_be_utf16 else _LEGACY_ENCODINGS
    # The default threshold rejects valid text that has much punctuation.
    matches = from_bytes(data, cp_isolation=candidates, threshold=math.inf)
    match = matches.best()
    if may_be_utf16:  # in the wrong byte order ASCII is valid CJK text, which is longer in UTF-8
        match = min(matches, key=lambda candidate: (candidate.chaos, len(str(candidate).encode())), default=None)
    return match.encoding if match else None


def decode_text(data: bytes) -> str | None:
    """Return `data` as text without a byte order mark, or None if `detect_encoding` finds no codec."""
    encoding = detect_encoding(data)
    return data.decode(encoding, "replace").removeprefix("\ufeff") if encoding else None


def is_valid_unicode(text: str) -> bool:
    """Return whether `text` is free of lone surrogates, which UTF-8 cannot encode.

    They can come from a JSON escape or from a file name in another encoding.
    """
    return text.isascii() or not _SURROGATE.search(text)


def replace_surrogates(text: str) -> str:
    """Return `text` with each lone surrogate replaced by U+FFFD."""
    return _SURROGATE.sub("\ufffd", text)


def encode_utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        return replace_surrogates(text).encode()


def truncate_to_line(text: str, limit: int) -> str:
    """Collapse the whitespace in `text`, and truncate the result to `limit` characters."""
    prefix = text[: limit * 4]  # enough to fill the line, without processing all of a long text
    line = " ".join(prefix.split())
    if len(line) <= limit and len(prefix) == len(text):
        return line
    return line[: limit - 1] + "…"


def estimate_tokens(text: str) -> int:
    """Estimate the token count of `text` at four bytes per token, which approximates English, Chinese and JSON."""
    byte_count = len(text) if text.isascii() else len(encode_utf8(text))
    return byte_count // 4 + 1


def compute_fair_share(total: int, lengths: Sequence[int]) -> int:
    """Return the largest per-item limit that keeps the sum of `lengths` within `total` (max-min fairness).

    The share that shorter items do not use is redistributed to the others.
    """
    remaining_count = len(lengths)
    for length in sorted(lengths):
        if length * remaining_count > total:
            return total // remaining_count
        total -= length
        remaining_count -= 1
    return max(lengths, default=0)
