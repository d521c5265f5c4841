"""Detects a tool call that the model wrote as text, in the markup of any model family."""

import re
from collections.abc import Collection

_CODE_OR_QUOTE = re.compile(r"```.*?```|`[^`\n]*`|^>.*?$", re.S | re.M)  # code and block quotes
_UNAMBIGUOUS_CALL_MARKUP = re.compile(
    r"<[｜|]{1,2} ?DSML ?[｜|]|^<tool_call>|^<function=|\[TOOL_CALLS\]|<｜tool▁call", re.M
)
_POSSIBLE_CALL_MARKUP = re.compile(
    r"[<✿][/|｜]{0,3}(\w{1,20}[:_])?(tool.?(call|use|code|request|response)|function|invoke|python_tag|action)"
    r"|\[/?(\w{1,20}_)?(tool|function).?(call|use|code|request|response)"  # strict: Markdown links also start with [
    r"|\bto=functions\.",
    re.I,
)
_JSON_CALL = re.compile(r'\{\s*"name":\s*"([\w-]+)",\s*"(?:arguments|parameters)"')


def is_unparsed_tool_call(text: str, tool_names: Collection[str]) -> bool:
    prose = _CODE_OR_QUOTE.sub("", text)
    if _UNAMBIGUOUS_CALL_MARKUP.search(prose):
        return True
    if _POSSIBLE_CALL_MARKUP.search(prose) and not set(re.findall(r"[\w-]+", text, re.A)).isdisjoint(tool_names):
        return True
    if any(name in tool_names for name in _JSON_CALL.findall(prose)):
        return True
    return _is_bare_call(text.strip(), tool_names)


def _is_bare_call(text: str, tool_names: Collection[str]) -> bool:
    """Return whether all of `text` is a single call to one of `tool_names`, in JSON or Python syntax."""
    text = re.sub(r"\A```\w*|```\Z", "", text).strip()
    python_match = re.fullmatch(r"\[?([\w-]+)\(.*\)\]?", text, re.S)
    if python_match:
        return python_match[1] in tool_names
    json_match = _JSON_CALL.match(text.lstrip("[ \n"))
    return bool(json_match and json_match[1] in tool_names)
