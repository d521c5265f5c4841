"""Finds the secrets in a server's settings. The same values are moved to `.env` and are masked in output."""

import os
import re
from urllib.parse import unquote

from mcp_chat.base.masking import find_url_secrets, is_secret_name, is_secret_setting

_WORD_PATTERN = r"(?:[A-Z]?[a-z]{1,12}|[A-Z]{1,12}|v?\d{1,5})"
_PLAIN_VALUE = re.compile(rf"{_WORD_PATTERN}(?:[-_./:, ]{_WORD_PATTERN}){{0,2}}|\d+(?:\.\d+){{3}}(?::\d+)?|\W{{0,3}}")
_PATH = re.compile(r"(?:~|\.\.?|[A-Za-z]:)[/\\].*|(?:/[a-z._-]+)+/?")
_URL = re.compile(r"[\w+:]+://\S+")
_CREDENTIAL_NAME = re.compile(r"(?:^|[-_])(?:auth|pw)$", re.I)
# A long run of letters and digits or of mixed-case letters, or a UUID. Package and file names contain neither.
_RANDOM_TEXT = re.compile(
    r"(?<![A-Za-z\d])(?<!sha256:)(?:(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}|(?=[a-z]*[A-Z])[A-Za-z]{24})"
    r"|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}"
)
_ASSIGNMENT = re.compile(r"([A-Z][A-Z\d_]*)=(.+)|([A-Za-z][\w-]*): (.+)")  # as after `-e` or `--header`


def find_setting_secrets(name: str, value: str) -> list[str]:
    """Return the secrets in the `env` or header `value`.

    That is all of it, unless it is a path or a URL, or at most three short words or numbers under a harmless `name`.
    """
    if is_secret_setting(name, value) or _CREDENTIAL_NAME.search(name):
        return [value, *find_url_credentials(value)]
    if _URL.fullmatch(value):
        return find_url_credentials(value)
    if _PLAIN_VALUE.fullmatch(value) or _is_path(value):
        return []
    return [value, *find_url_credentials(value), *_find_random_words(value)]


def find_argument_secrets(option: str, argument: str) -> list[str]:
    """Return the secrets in `argument`, which is a URL or part of a command line and follows `option`."""
    if option.startswith("-") and not argument.startswith("-") and is_secret_name(option) and "=" not in option:
        return [] if _is_path(argument) else find_setting_secrets("", argument)
    if assignment := _ASSIGNMENT.fullmatch(argument):
        return find_setting_secrets(assignment[1] or assignment[3], assignment[2] or assignment[4])
    return [*find_url_credentials(argument), *_find_random_words(_URL.sub("", argument))]


def find_url_credentials(text: str) -> list[str]:
    secrets = []
    for url in _URL.findall(text):
        secrets += find_url_secrets(url)
        if username := re.search(r"://([^/:@]+):?@", url):  # without a password, it may be a token
            secrets += find_setting_secrets("", username[1])
        for name, value in re.findall(r"[?&;]([^=&;]+)=([^&;#]+)", url):
            if find_setting_secrets(name, unquote(value)):
                secrets += [value, unquote(value)]
    return secrets


def _find_random_words(text: str) -> list[str]:
    if _is_path(text):
        return []
    words = re.split(r"""[\s"',]+|=(?=[^=])""", text)
    return [word for word in words if _RANDOM_TEXT.search(word) and not _is_path(word)]


def _is_path(value: str) -> bool:
    """Return whether `value` is a file path. A base64 key can start with a slash too, but not with a directory."""
    top_directory = re.match(r"/[^/]+", value)
    return bool(_PATH.fullmatch(value) or (top_directory and os.path.isdir(top_directory[0])))
