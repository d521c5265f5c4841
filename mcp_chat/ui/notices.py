"""Formats notices without wrapping or color. Importing rich would take a quarter of a short command's run time."""

from mcp_chat.base.control_characters import strip_control_characters

NOTICE_PREFIXES = {"info": "", "warning": "! ", "error": "✗ "}


def format_plain_notice(text: str, level: str) -> str:
    prefix = NOTICE_PREFIXES[level]
    return prefix + strip_control_characters(text).replace("\n", "\n" + " " * len(prefix))
