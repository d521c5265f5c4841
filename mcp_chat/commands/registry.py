"""The `@command` decorator. A command's argument parser and usage line are derived from its signature."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from inspect import Parameter
from typing import Annotated, Literal, NamedTuple, get_origin

from mcp_chat.base.argument_parser import ArgumentParser
from mcp_chat.commands.output import CommandOutput
from mcp_chat.errors import UsageError
lazy from mcp_chat.commands.context import CommandContext
lazy from mcp_chat.config.targets import is_url

type Availability = Literal["both", "chat", "shell"]
type BoundCommand = Callable[[CommandContext], Awaitable[CommandOutput]]

# `inspect.signature` evaluates a command's annotations. This alias keeps that from importing the host for `--help`.
type Context = CommandContext

# The annotation's metadata is the parameter kind, which selects the completions for the parameter.
ServerName = Annotated[str, "server"]
ToolName = Annotated[str, "tool"]
ServerOrTool = Annotated[str, "server or tool"]
PromptName = Annotated[str, "prompt"]
Uri = Annotated[str, "uri"]
KeyValueArgument = Annotated[str, "pair"]
FileName = Annotated[str, "file"]
RemainingArguments = Annotated[str, "rest"]  # all remaining arguments, including options
ServerTargetArgument = Annotated[str, "target"]  # like RemainingArguments, but a URL or a server's command line


class Command(NamedTuple):
    name: str
    handler: Callable[..., Awaitable[CommandOutput]]
    availability: Availability
    needs_settings: bool
    runs_during_turn: bool  # changes no state, so it need not wait for the turn to end
    verbatim: bool  # outputs server, model or user content, which masking would corrupt
    is_interactive: bool  # may ask the user questions
    example: str
    uses_stdio_protocol: bool  # stdin and stdout may belong to an MCP client

    @property
    def summary(self) -> str:
        return self.help.partition("\n")[0]

    @property
    def help(self) -> str:
        return inspect.getdoc(self.handler) or ""

    @property
    def parameters(self) -> list[Parameter]:
        """The handler's parameters, excluding `context`."""
        return list(inspect.signature(self.handler).parameters.values())[1:]

    @property
    def options(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.kind is Parameter.KEYWORD_ONLY]

    @property
    def positionals(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.kind is not Parameter.KEYWORD_ONLY]

    @property
    def usage(self) -> str:
        return " ".join([self.name, *map(_format_parameter_usage, self.parameters)])

    def bind(self, arguments: Sequence[str], prefix: str, argv: Sequence[str] = ()) -> BoundCommand:
        """Parse `arguments` and return a coroutine function that runs the command with them.

        `prefix` precedes the command name in usage messages. `argv` is the original command line, including the
        global options that were removed from `arguments`.
        """
        parser = self._build_parser(prefix)
        before_separator, from_separator = _split_at_separator(arguments)
        options, positional_values = parser.parse_known_args(before_separator)
        kinds = [get_parameter_kind(parameter) for parameter in self.positionals]
        if "target" in kinds:
            target = positional_values[kinds.index("target") :]
            _reject_ambiguous_options(target, argv or arguments, f"{prefix}{self.name}")
        elif "rest" not in kinds:
            for value in positional_values:
                if value.startswith("--"):
                    parser.error(f"there is no option {value}")
        positional_values += from_separator[1:]
        try:
            inspect.Signature(self.positionals).bind(*positional_values)
        except TypeError as error:
            has_extra_values = len(positional_values) > len(self.positionals)
            hint = ". Put quotes around a value with spaces" if has_extra_values else ""
            parser.error(f"{error}{hint}")

        async def run_command(context: CommandContext) -> CommandOutput:
            output = await self.handler(context, *positional_values, **vars(options))
            return output if self.verbatim else output.mask_secrets()

        return run_command

    def _build_parser(self, prefix: str) -> ArgumentParser:
        parser = ArgumentParser(add_help=False, allow_abbrev=False, epilog=f"Usage: {prefix}{self.usage}")
        for option in self.options:
            if get_origin(option.annotation) is Sequence:
                parser.add_argument(get_option_flag(option), action="append", default=[])
            elif option.annotation is bool:
                parser.add_argument(get_option_flag(option), action="store_true")
            else:
                parser.add_argument(get_option_flag(option), default=option.default)
        return parser


def _split_at_separator(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split `arguments` before the first `--`, which becomes the first item of the second list."""
    index = arguments.index("--") if "--" in arguments else len(arguments)
    return list(arguments[:index]), list(arguments[index:])


def _reject_ambiguous_options(target: list[str], argv: Sequence[str], command_name: str) -> None:
    """Raise `UsageError` if an option that follows the server command `target` in `argv` was parsed as mcp-chat's.

    Without `--` before the server command, such an option could belong to either program.
    """
    if not target or is_url(target[0]):
        return
    for argument in argv[argv.index(target[0]) :]:
        if argument.startswith("-") and argument not in target and argument != "--here":
            raise UsageError(
                f"It is not clear whether {argument} is meant for {target[0]} or for mcp-chat",
                f"Put mcp-chat's options first, and -- before the command: {command_name} NAME -- {target[0]} ...",
            )


def _format_parameter_usage(parameter: Parameter) -> str:
    metavar = "KEY=VALUE" if get_parameter_kind(parameter) == "pair" else parameter.name.upper()
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return f"[{metavar} ...]"
    if parameter.annotation is bool:
        return f"[{get_option_flag(parameter)}]"
    if parameter.kind is Parameter.KEYWORD_ONLY:
        return f"[{get_option_flag(parameter)} {metavar}]"
    if parameter.default is Parameter.empty:
        return metavar
    return f"[{metavar}]"


def get_parameter_kind(parameter: Parameter) -> str:
    return str(getattr(parameter.annotation, "__metadata__", [""])[0])


def get_option_flag(parameter: Parameter) -> str:
    return "--" + parameter.name.replace("_", "-")


COMMANDS: dict[str, Command] = {}


def command[Handler: Callable[..., Awaitable[CommandOutput]]](
    availability: Availability = "both",
    *,
    needs_settings: bool = True,
    runs_during_turn: bool = False,
    verbatim: bool = False,
    is_interactive: bool = True,
    example: str = "",
    uses_stdio_protocol: bool = False,
) -> Callable[[Handler], Handler]:
    """Return a decorator that registers a command. The handler's name is the command, and its docstring the help."""

    def register_handler(handler: Handler) -> Handler:
        name = handler.__name__.rstrip("_")
        COMMANDS[name] = Command(
            name,
            handler,
            availability,
            needs_settings,
            runs_during_turn,
            verbatim,
            is_interactive,
            example,
            uses_stdio_protocol,
        )
        return handler

    return register_handler


def get_commands(interface: Availability) -> dict[str, Command]:
    return {name: command for name, command in COMMANDS.items() if command.availability in ("both", interface)}
