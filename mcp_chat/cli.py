"""The command-line entry point: parses the options, selects the interface and maps every outcome to an exit code."""

import argparse
import gc
import os
import sys
from collections.abc import Coroutine
from contextlib import suppress
from itertools import takewhile
from typing import Any, NoReturn, cast

from mcp_chat import __version__
from mcp_chat.base.argument_parser import ArgumentParser
from mcp_chat.config.options import TOOL_MODES, Options
from mcp_chat.errors import (
    UsageError,
    find_intended_command,
    format_suggestion,
    quote_shell_argument,
    server_option_arguments,
)
from mcp_chat.ui.streams import is_ansi_terminal, prepare_streams, restart_in_locale_encoding, show_early_prompt
lazy from mcp_chat.commands import get_commands
lazy from mcp_chat.commands.registry import BoundCommand, Command
lazy from mcp_chat.ui.exit_handling import report_error, run_to_exit_code
lazy from mcp_chat.ui.live.start import run_live_chat
lazy from mcp_chat.ui.one_shot import OneShotRequest, run_each_input_line, run_one_shot
lazy from mcp_chat.ui.plain_frontend import run_command, run_plain_chat
lazy from mcp_chat.ui.shell_completion import build_completion_script

EXIT_INTERRUPTED = 130


def _parse_positive_int(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"must be a positive integer, got {text!r}")
    return int(text)


def build_option_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="mcp-chat",
        usage='mcp-chat [OPTIONS] ["QUESTION" | -p TEXT | COMMAND]',
        description="Chat with a model that uses the tools of your MCP servers, or call those tools manually.",
        epilog="See: mcp-chat --help",
        argument_default=argparse.SUPPRESS,
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, max_help_position=26, width=110),
        add_help=False,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "-p",
        dest="one_shot_prompt",
        nargs="?",
        const="",
        metavar="TEXT",
        help="answer once and exit; piped input is added",
    )
    add("--schema", metavar="FILE", help="with -p: print one JSON value that matches this JSON Schema")
    add("--each", action="store_true", help="with -p: one conversation for each line of the input")
    add("--jobs", type=_parse_positive_int, metavar="N", help="with --each: number of concurrent conversations (4)")
    add("--config", metavar="FILE", help="use this TOML or JSON file instead of the user and project config")
    add("--server", dest="servers", action="append", metavar="TARGET", help="add a server: a URL or a command")
    add("--use", action="append", metavar="NAME", help="start only these of the configured servers, or none")
    add("--watch", action="store_true", help="restart a server when its source changes")
    add("--provider", metavar="NAME", help="deepseek, openai, ollama and others; local is the built-in model")
    add("--model", metavar="NAME", help="the model's name at the endpoint")
    add("--base-url", metavar="URL", help="any OpenAI-compatible endpoint")
    add("--api-key-env", metavar="VAR", help="the variable that holds that endpoint's key")
    add("--system", metavar="TEXT", help="replace the system prompt")
    add("--append-system", metavar="TEXT", help="add to the system prompt")
    add("--allow", action="append", metavar="PATTERN", help="run tools without asking, by glob on server.tool")
    add("--deny", action="append", metavar="PATTERN", help="never expose or run these tools; overrides any approval")
    add("--yes", action="store_true", help="approve every call that is not denied")
    add("--max-rounds", type=_parse_positive_int, metavar="N", help="maximum model requests per turn (50)")
    add("--tool-mode", choices=TOOL_MODES, metavar="MODE", help="auto, direct (send all tools) or search")
    add("-c", "--continue", dest="continue_last", action="store_true", help="resume this directory's last conversation")
    add("--resume", nargs="?", const="", metavar="ID", help="resume a saved conversation; without ID, choose one")
    add("--no-save", dest="save", action="store_false", help="save neither the conversation nor the input history")
    add("--json", action="store_true", help="print machine-readable JSON")
    add("--trace", metavar="FILE", help="record MCP messages and model requests, with secrets masked")
    add("-h", "--help", action="store_true", help="show this help, or a command's help")
    add("--version", action="store_true", help="show the version")
    return parser


def main() -> NoReturn:
    gc.disable()  # until the imports are done
    restart_in_locale_encoding()
    prepare_streams()
    try:
        exit_code = _dispatch(sys.argv[1:])
    except KeyboardInterrupt:
        exit_code = EXIT_INTERRUPTED
    except Exception as error:
        exit_code = report_error(error, as_json=_has_json_flag(sys.argv[1:]))
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(exit_code)  # all resources are closed by now, and finalizing the SDKs' objects would take another 0.2 s


def _has_json_flag(argv: list[str]) -> bool:
    """Return whether `argv` contains --json. This works even if the options cannot be parsed."""
    return "--json" in takewhile(lambda arg: arg != "--", argv)


def _dispatch(argv: list[str]) -> int:
    separator_index = argv.index("--") if "--" in argv else len(argv)
    parser = build_option_parser()
    namespace, args = parser.parse_known_args(argv[:separator_index])
    args += argv[separator_index:]
    flags = vars(namespace)
    adds_server = len(args) > 2 and args[0] == "add"
    if adds_server and flags.keys() & {"help", "version", "one_shot_prompt"}:
        _bind_subcommand(args, argv)  # raises if such an option may be intended for the added server
    info_text = _build_info_text(parser, flags, args)
    if info_text is not None:
        print(info_text)
        return 0

    prompt = flags.pop("one_shot_prompt", None)
    as_json = flags.pop("json", False)
    one_shot_flags: dict[str, Any] = {name: flags.pop(name) for name in ("schema", "each", "jobs") if name in flags}
    if flags.get("resume") == "":
        flags["choose_conversation"] = True
    options = cast(Options, flags)
    options["cwd"] = _get_working_directory()
    _record_server_options(options)
    if one_shot_flags and prompt is None:
        raise UsageError(f"--{next(iter(one_shot_flags))} needs -p", parser.epilog)
    if args and prompt is not None and not args[0].startswith("-"):
        hint = 'Put the entire text in quotes, directly after -p: -p "like this"'
        raise UsageError(f"Unexpected: {' '.join(args)}", hint)
    first_message = ""
    if len(args) == 1 and _is_question(args[0]):
        first_message = args.pop()
    if args:
        return _run_subcommand(args, argv, options, as_json)
    if prompt is not None:
        return _run_one_shot_mode(prompt, one_shot_flags, options, as_json)
    if as_json:
        raise UsageError("--json needs -p or a command", parser.epilog)
    return _run_chat(options, first_message)


def _get_working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # the directory has been deleted, but commands such as `down` must still work
        if "PWD" not in os.environ:
            raise
        return os.environ["PWD"]


def _record_server_options(options: Options) -> None:
    """Record --config and --server, so that the commands in error hints repeat them."""
    if "config" in options:
        server_option_arguments.append(f"--config {quote_shell_argument(options['config'])}")
    for target in options.get("servers", ()):
        server_option_arguments.append(f"--server {quote_shell_argument(target)}")


def _build_info_text(parser: ArgumentParser, flags: dict[str, Any], args: list[str]) -> str | None:
    """Return the requested help, version or completion script, or None if none was requested."""
    if args[:1] == ["help"]:
        return _format_help(parser, args[1:])
    if "help" in flags:
        return _format_help(parser, args)
    if args[:1] == ["completion"]:
        return build_completion_script(args[1:], parser, _get_working_directory())
    if "version" in flags:
        return f"mcp-chat {__version__}"
    return None


def _is_question(arg: str) -> bool:
    """Return whether `arg` is a question for the model rather than an option or a command.

    A single word is a command, unless it is not ASCII: Chinese has no spaces, and no command name is Chinese.
    """
    return not arg.startswith("-") and (len(arg.split()) > 1 or not arg.isascii())


def _format_help(parser: ArgumentParser, args: list[str]) -> str:
    commands = get_commands("shell")
    if args and args[0] in commands:
        command = commands[args[0]]
        example = f"Example: mcp-chat {command.name} {command.example}".rstrip()
        return f"usage: mcp-chat {command.usage}\n\n{command.help}\n\n{example}"
    summaries = [f"  {name:<12}{command.summary}" for name, command in commands.items()]
    parser.epilog = "\n".join(["commands:", *summaries])
    return parser.format_help().rstrip()


def _run_subcommand(args: list[str], argv: list[str], options: Options, as_json: bool) -> int:
    # Bind first, so that a usage error is reported without waiting for the lazy imports.
    command, bound_command = _bind_subcommand(args, argv)
    return _run_coroutine(run_command(command, bound_command, options, as_json=as_json))


def _run_one_shot_mode(prompt: str, flags: dict[str, Any], options: Options, as_json: bool) -> int:
    if "jobs" in flags and "each" not in flags:
        raise UsageError("--jobs needs --each")
    job = OneShotRequest(prompt, as_json, flags.get("schema", ""), flags.get("jobs", 4))
    run_job = run_each_input_line if "each" in flags else run_one_shot
    return _run_coroutine(run_job(job, options))


def _run_chat(options: Options, first_message: str) -> int:
    if not (is_ansi_terminal(sys.stdin) and is_ansi_terminal(sys.stdout)):
        return _run_coroutine(run_plain_chat(options, first_message))
    with show_early_prompt(f"mcp-chat {__version__}"):
        return _run_coroutine(run_live_chat(options, first_message))


def _bind_subcommand(args: list[str], argv: list[str]) -> tuple[Command, BoundCommand]:
    commands = get_commands("shell")
    name = args[0]
    if name.startswith("-"):  # the command's own options may come before its name
        name = next((arg for arg in args if arg in commands), name)
    if name.startswith("-"):
        flags = [option.option_strings[-1] for option in build_option_parser()._actions]
        raise UsageError(f"There is no option {name}", format_suggestion(name, flags))
    if name not in commands:
        suggestion = find_intended_command(name, commands)
        hint = f"Did you mean {suggestion}?" if suggestion else "mcp-chat --help lists them."
        raise UsageError(f"There is no command {name}", hint, 'To ask the model, use quotes: mcp-chat "like this"')
    name_index = args.index(name)
    command_args = args[:name_index] + args[name_index + 1 :]
    return commands[name], commands[name].bind(command_args, "mcp-chat ", argv=argv)


def _run_coroutine(coroutine: Coroutine[Any, Any, int]) -> int:
    return run_to_exit_code(coroutine)
