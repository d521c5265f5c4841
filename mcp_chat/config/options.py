"""The options of one run: the command-line options, which are also the keyword arguments of `open_host`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict, cast

from mcp_chat.errors import UsageError, format_suggestion

TOOL_MODES = ("auto", "direct", "search")


class Options(TypedDict, total=False):
    cwd: str
    config: str
    servers: Sequence[str]
    provider: str
    model: str
    base_url: str
    api_key_env: str
    system: str
    append_system: str
    allow: Sequence[str]
    deny: Sequence[str]
    yes: bool
    max_rounds: int
    tool_mode: str
    resume: str
    continue_last: bool
    choose_conversation: bool
    save: bool
    trace: str
    watch: bool
    use: Sequence[str]


def validate_options(keywords: Mapping[str, Any]) -> Options:
    """Validate the `keywords` of `open_host`, and return those that are not None.

    Keywords are as easy to misspell as command-line options, and some of them restrict tool access.
    """
    options = {}
    for name, value in keywords.items():
        if name not in Options.__annotations__:
            raise UsageError(f"open_host() has no keyword {name}", format_suggestion(name, Options.__annotations__))
        if value is not None:
            options[name] = _validate_option(name, value)
    return cast(Options, options)


def _validate_option(name: str, value: Any) -> Any:
    expected_type = Options.__annotations__[name]
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if expected_type == Sequence[str]:
        return _validate_string_list(name, value)
    if expected_type is bool and value in (0, 1):
        return bool(value)
    if not isinstance(value, expected_type):
        raise UsageError(f"{name} must be of type {expected_type.__name__}, not {type(value).__name__}")
    if name == "tool_mode" and value not in TOOL_MODES:
        raise UsageError(f"tool_mode cannot be {value!r}", format_suggestion(value, TOOL_MODES))
    if name == "max_rounds" and value < 1:
        raise UsageError(f"max_rounds must be at least 1, got {value}")
    return value


def _validate_string_list(name: str, value: Any) -> list[str]:
    """Return `value` as a list of strings.

    A single string becomes one item. If it were iterated by character, the * in "files.read_*" would match every tool.
    """
    if isinstance(value, str):
        return [value]
    if isinstance(value, Iterable):
        items = list(value)
        if all(isinstance(item, str) for item in items):
            return items
    raise UsageError(f"{name} must be a string or a list of strings")
