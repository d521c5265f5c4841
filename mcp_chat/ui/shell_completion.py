"""Generates shell completion scripts from the option and command definitions, without starting any server."""

import argparse
from collections.abc import Sequence
from contextlib import suppress

from mcp_chat.base.argument_parser import ArgumentParser
from mcp_chat.commands import get_commands
from mcp_chat.commands.registry import get_option_flag, get_parameter_kind
from mcp_chat.config.options import TOOL_MODES
from mcp_chat.config.providers import PROVIDERS
from mcp_chat.errors import ChatError, UsageError
lazy from mcp_chat.config.settings import read_layers
lazy from mcp_chat.config.workspace import Workspace

SHELLS = ("bash", "zsh", "fish")

_BASH_TEMPLATE = """_mcp_chat() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} command= arg choices
    for arg in "${{COMP_WORDS[@]:1:$((COMP_CWORD-1))}}"; do
        case $arg in {command_names}) command=$arg; break;; esac
    done
    case ${{COMP_WORDS[COMP_CWORD-1]}} in
{value_cases}
    *) case $command:$word in
{argument_cases}
    esac;;
    esac
    COMPREPLY=($(compgen -W "$choices" -- "$word"))
}}
complete -o default -F _mcp_chat mcp-chat"""
# zsh runs the bash script. That requires its completion system, which is disabled by default on macOS.
_ZSH_PREAMBLE = """(( $+functions[compdef] )) || { autoload -Uz compinit && compinit; }
autoload -U +X bashcompinit && bashcompinit
"""
_SERVER_NAMES_SUBSTITUTION = "$(mcp-chat completion servers)"


def build_completion_script(arguments: Sequence[str], parser: ArgumentParser, directory: str) -> str:
    match arguments:
        case ["bash"]:
            return _build_bash_script(parser)
        case ["zsh"]:
            return _ZSH_PREAMBLE + _build_bash_script(parser)
        case ["fish"]:
            return _build_fish_script(parser)
        case ["servers"]:
            return "\n".join(_list_server_names(directory))
    raise UsageError("completion needs the name of a shell", f"Choose from: {', '.join(SHELLS)}")


def _list_server_names(directory: str) -> list[str]:
    """Return the configured server names that contain no shell metacharacters.

    The shell expands these names, and the config file in `directory` may be untrusted.
    """
    with suppress(ChatError, OSError):
        names = [
            name
            for layer in read_layers(Workspace.from_directory(directory), {})
            for name in layer.config.get_table("servers")
        ]
        return [name for name in names if name.replace("-", "_").replace(".", "_").isidentifier()]
    return []


def _get_options(parser: ArgumentParser) -> list[argparse.Action]:
    return parser._actions


def _is_value_required(option: argparse.Action) -> bool:
    return option.nargs is None


def _get_option_choices(flag: str) -> str:
    """Return the space-separated completions for the value of `flag`. If empty, the shell completes file names."""
    choices = {
        "--provider": " ".join(PROVIDERS),
        "--tool-mode": " ".join(TOOL_MODES),
        "--use": _SERVER_NAMES_SUBSTITUTION,
    }
    return choices.get(flag, "")


def _get_argument_choices(command_name: str) -> str:
    """Return the space-separated completions for the positional arguments of `command_name`."""
    if command_name == "completion":
        return " ".join(SHELLS)
    positionals = get_commands("shell")[command_name].positionals
    if positionals and "server" in get_parameter_kind(positionals[0]):
        return _SERVER_NAMES_SUBSTITUTION
    return ""


def _build_bash_script(parser: ArgumentParser) -> str:
    commands = get_commands("shell")
    flags = [flag for option in _get_options(parser) for flag in option.option_strings]
    value_cases = []
    for option in _get_options(parser):
        if _is_value_required(option):
            pattern = "|".join(option.option_strings)
            value_cases.append(f'    {pattern}) choices="{_get_option_choices(option.option_strings[-1])}";;')
    argument_cases = [f'        :-*) choices="{" ".join(flags)}";;', f'        :*) choices="{" ".join(commands)}";;']
    for name, command in commands.items():
        command_flags = [*map(get_option_flag, command.options), *flags]
        argument_cases.append(f'        {name}:-*) choices="{" ".join(command_flags)}";;')
        argument_cases.append(f'        {name}:*) choices="{_get_argument_choices(name)}";;')
    return _BASH_TEMPLATE.format(
        command_names="|".join(commands), value_cases="\n".join(value_cases), argument_cases="\n".join(argument_cases)
    )


def _build_fish_script(parser: ArgumentParser) -> str:
    lines = []
    for option in _get_options(parser):
        parts = [f"-l {flag[2:]}" if flag.startswith("--") else f"-s {flag[1:]}" for flag in option.option_strings]
        choices = _get_option_choices(option.option_strings[-1])
        if choices:
            parts.append(f"-x -a {_quote_for_fish(choices)}")
        elif _is_value_required(option):
            parts.append("-r")
        lines.append(f"{' '.join(parts)} -d {_quote_for_fish(option.help or '')}")
    for name, command in get_commands("shell").items():
        lines.append(f"-n __fish_use_subcommand -f -a {name} -d {_quote_for_fish(command.summary)}")
        condition = f"-n '__fish_seen_subcommand_from {name}'"
        lines += [f"{condition} -l {get_option_flag(option)[2:]}" for option in command.options]
        if _get_argument_choices(name):
            lines.append(f"{condition} -f -a {_quote_for_fish(_get_argument_choices(name))}")
    return "\n".join(f"complete -c mcp-chat {line}" for line in lines)


def _quote_for_fish(text: str) -> str:
    return "'" + text.replace("$(", "(").replace("'", "\\'") + "'"
