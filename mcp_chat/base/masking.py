"""Masks keys, tokens and passwords in traces, logs, notices and errors.

A secret is recognized in three ways: by its name, by its format, or because the settings contain it. The first two
are heuristics, so they apply only to what is displayed or logged, never to what is sent or replayed.
"""

import json
import re
from collections import deque
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

MASK = "***"
MIN_SECRET_LENGTH = 6  # masking every occurrence of a shorter secret would hide ordinary words

_SECRET_NAME_PATTERN = (
    r"password|passwd|passphrase|(?<![a-z])(?:pwd|pass|pat)(?![a-z])|密码|口令|密钥"
    r"|secret|credential|authorization|cookie"
    r"|(?<!progress)(?<!page)(?<!page_)(?<!next)(?<!next_)token(?!s|iz)"
    r"|(?:api|access|private|app|auth|license|signing|encryption|subscription)[-_]?key(?![a-z])"
)
# Any other "key" may be an identifier, as in issue_key=PROJ-1234, so its value determines whether it is a secret.
_KEY_SUFFIX_PATTERN = r"[-_]key(?![a-z])"
_SECRET_NAME = re.compile(_SECRET_NAME_PATTERN, re.I)
_KEY_NAME = re.compile(rf"{_KEY_SUFFIX_PATTERN}|^key$", re.I)
_KEY_VALUE = re.compile(r"(?=.*\d)(?=.*[a-z])[\w+=-]{12,}|[\w+/=.-]{24,}", re.A)
_KEY_IN_URL = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=~.-]{16,}|[A-Za-z]{24,}", re.A)

_ASSIGNED_VALUE_PATTERNS = [
    r"""["']?\s?[:=＝]\s?"((?:[^"\\]|\\.){1,4000})""",  # in double quotes, as in JSON
    r"""["']?\s?[:=＝]\s?['“]([^'”\n]{1,400})""",  # in other quotes
    r"""=(?!\$\{|\S{0,3}\.\.\.)([^\s&"']+)""",  # in a query, unless it is a placeholder
    r""":\s?(?:Basic |Bearer )?((?=[^\s\d]{0,11}\d|\S{12})[^\s"',{\[]{6,})""",  # in a header, unless it is a word
]
_ASSIGNMENT_PATTERN = rf"\w{{0,20}}(?:{'|'.join(_ASSIGNED_VALUE_PATTERNS)})"
_SECRET_PATTERNS = [  # the last group of each pattern captures the secret
    rf"(?:{_SECRET_NAME_PATTERN}|[?&]key){_ASSIGNMENT_PATTERN}",
    rf"--[\w-]{{0,20}}(?:{_SECRET_NAME_PATTERN}|{_KEY_SUFFIX_PATTERN}) ([^\s-]\S*[^\s'\"])",  # after an option
    r"\bBearer\s([\w.~+/=-]{8,})",
    r"://[^\s/:@]{0,200}:([^\s/@]{1,400})@",  # a URL's password
    r"\b(sk-[\w-]{16,})",
]
# Matches the first character of any of the `_SECRET_PATTERNS`. Testing it first makes the search four times as fast.
_FIRST_CHARACTER_LOOKAHEAD = "(?=[-_?&:abcelpst密口])"
_SECRET_IN_TEXT = re.compile(f"{_FIRST_CHARACTER_LOOKAHEAD}(?:{'|'.join(_SECRET_PATTERNS)})", re.I)
_KEY_IN_TEXT = re.compile(_KEY_SUFFIX_PATTERN + _ASSIGNMENT_PATTERN, re.I)

_registered_secrets: set[str] = set()
_argument_secrets = deque[str](maxlen=100)  # servers echo their arguments


def is_secret_name(name: str) -> bool:
    """Return whether `name` identifies a secret, regardless of the value."""
    return bool(_SECRET_NAME.search(name))


def is_secret_setting(name: str, value: str) -> bool:
    return is_secret_name(name) or bool(_KEY_NAME.search(name) and _KEY_VALUE.fullmatch(value))


def find_url_secrets(url: str) -> list[str]:
    """Return the password in `url` and the path or query segments that resemble a key. `url` may be malformed."""
    authority, _, path_and_query = url.split("://", 1)[-1].partition("/")
    password = authority.rpartition("@")[0].partition(":")[2]
    keys = [part for part in re.split(r"[/?&#\s]|=(?=[^=])", path_and_query) if _KEY_IN_URL.fullmatch(part)]
    if password:
        return [password, unquote(password), *keys]
    return keys


def register_secrets(*secrets: str) -> None:
    """Register `secrets`, so that `mask_text` masks every occurrence of them."""
    for secret in secrets:
        token = secret.removeprefix("Bearer").removeprefix("Basic ").strip()
        if len(token) >= MIN_SECRET_LENGTH:
            _registered_secrets.update([token, json.dumps(token)[1:-1], json.dumps(token, ensure_ascii=False)[1:-1]])


def mask_text(text: str) -> str:
    """Mask everything in `text` that may be a secret, for display or for a log."""
    return mask_secret_patterns(_mask_occurrences(text, [*_registered_secrets, *_argument_secrets]))


def mask_registered_secrets(text: str) -> str:
    """Mask only the secrets that the settings contain, so that all other `text` is unchanged."""
    return _mask_occurrences(text, _registered_secrets)


def _mask_occurrences(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):  # longest first, because one secret may contain another
        if len(secret) >= MIN_SECRET_LENGTH:
            text = text.replace(secret, MASK)
    return text


def mask_secret_patterns(text: str) -> str:
    """Mask the secrets in `text` by pattern only. Unlike that of `mask_text`, the result is the same in every run."""
    text = _SECRET_IN_TEXT.sub(_mask_last_group, text)
    return _KEY_IN_TEXT.sub(_mask_if_key, text)


def _mask_if_key(match: re.Match[str]) -> str:
    value = match[match.lastindex or 0]
    return _mask_last_group(match) if _KEY_VALUE.fullmatch(value) else match[0]


def _mask_last_group(match: re.Match[str]) -> str:
    start, end = match.span(match.lastindex or 0)
    return match.string[match.start() : start] + MASK + match.string[end : match.end()]


def mask_json(value: Any, name: str = "") -> Any:
    """Return a copy of the JSON `value` with secrets masked. `name` is the key under which `value` is stored."""
    match value:
        case dict():
            is_schema = "type" in value or "anyOf" in value  # a schema describes a secret but does not contain it
            if is_secret_name(name) and not is_schema:
                return {key: mask_json(item, name) for key, item in value.items()}
            return {key: mask_json(item, key) for key, item in value.items()}
        case list() | tuple():
            return [mask_json(item, name) for item in value]
        case bool():
            return value
        case str() | int() if is_secret_name(name):
            if len(str(value)) >= MIN_SECRET_LENGTH and str(value) not in _argument_secrets:
                _argument_secrets.append(str(value))
            return MASK
        case str() if is_secret_setting(name, value):
            return MASK
        case str():
            return mask_text(value)
    return value
