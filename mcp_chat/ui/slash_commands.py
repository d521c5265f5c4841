"""Distinguishes slash commands from messages in the chat, and parses their arguments."""

import os
import re

from mcp_chat.commands import get_commands
from mcp_chat.commands.context import CommandContext
from mcp_chat.commands.registry import BoundCommand
from mcp_chat.commands.tokenizer import split_command_arguments
from mcp_chat.errors import UsageError, find_intended_command

_ALIASES = {"exit": "quit", "q": "quit", "clear": "new", "?": "help", "": "help"}
_COMMAND_NAME = re.compile(r"\s*[/／]([^\s/]*)(?!\S)")


def parse_command_name(line: str, context: CommandContext) -> str:
    """Return the command name in `line`, or "" if `line` is a message, which may start with an absolute path.

    `server.prompt` and `server:skill` also count as command names.
    """
    if line.strip().lower() in ("q", "quit", "exit"):
        return "quit"
    match = _COMMAND_NAME.match(line)
    if not match:
        return ""
    raw_name = match[1]
    name = _ALIASES.get(raw_name.lower(), raw_name.lower())
    if name in get_commands("chat") or name in context.host.skills.local_skills:
        return name
    if any(raw_name.startswith((f"{server.name}.", f"{server.name}:")) for server in context.host.servers):
        return raw_name
    is_possible_typo = re.fullmatch(r"[\w-]+", name, re.A) and not os.path.lexists(f"/{raw_name}")
    if is_possible_typo or name in context.host.skills.load_errors:
        return name
    return ""


def find_shadowed_skill(line: str, context: CommandContext) -> str:
    """Return the local skill that `line` names if a built-in command shadows it, otherwise ""."""
    match = _COMMAND_NAME.match(line)
    if not match:
        return ""
    name = match[1].lower()
    is_built_in = name in get_commands("chat") or name in _ALIASES
    return name if is_built_in and name in context.host.skills.local_skills else ""


def takes_message(name: str, context: CommandContext) -> bool:
    """Return whether the text after the command `name` is a message for the model."""
    if name in get_commands("chat"):
        return name in ("share", "skills")
    return _is_skill(name, context)


def _is_skill(name: str, context: CommandContext) -> bool:
    is_server_skill = ":" in name.partition(".")[0]
    return is_server_skill or name in context.host.skills.local_skills or name in context.host.skills.load_errors


def bind_command(name: str, line: str, context: CommandContext) -> BoundCommand:
    commands = get_commands("chat")
    argument_text = "".join(line.split(None, 1)[1:])
    if name not in commands:
        return _bind_skill_or_prompt(name, argument_text, context)
    if name == "skills" and not argument_text.startswith("-"):  # the text after the skill name is a message
        return commands[name].bind(argument_text.split(None, 1), "/")
    if argument_text.strip() in ("--help", "-h"):
        return commands["help"].bind([name], "/")
    if name == "share" and argument_text:  # the text is a message, so quotes and dashes are literal
        return commands[name].bind(["--", argument_text], "/")
    return commands[name].bind(split_command_arguments(argument_text), "/")


def _bind_skill_or_prompt(name: str, argument_text: str, context: CommandContext) -> BoundCommand:
    commands = get_commands("chat")
    if _is_skill(name, context):
        return commands["skills"].bind([name, argument_text] if argument_text else [name], "/")
    if "." in name:
        return commands["prompt"].bind([name, *split_command_arguments(argument_text)], "/")
    suggestion = find_intended_command(name, commands)
    hint = f"Did you mean /{suggestion}?" if suggestion else "/help lists them."
    raise UsageError(f"There is no command /{name}", hint)
