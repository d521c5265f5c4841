"""Entry points that run without the editor: one subcommand, or a line-oriented chat. Both return the exit code."""

import sys

from mcp_chat.asking import Ask
from mcp_chat.base.control_characters import escape_control_characters
from mcp_chat.base.json_codec import to_json
from mcp_chat.commands.context import CommandContext
from mcp_chat.commands.registry import BoundCommand, Command
from mcp_chat.config.options import Options
from mcp_chat.errors import ChatError
from mcp_chat.events import Event, Notice, Waiting
from mcp_chat.host import StartupLevel, open_host
from mcp_chat.ui.dialogs import Dialogs
from mcp_chat.ui.exit_handling import interrupt_handlers, print_error_as_json
from mcp_chat.ui.plain import PlainTerminal
from mcp_chat.ui.streams import is_terminal
lazy from mcp_chat.ui.chat import Chat


def make_ask_handler(terminal: PlainTerminal, *, is_chat: bool = False) -> Ask | None:
    if is_terminal(sys.stdin) and is_terminal(sys.stderr):
        return Dialogs(terminal, confirm_continue=is_chat).ask_question
    return None


async def run_command(command: Command, bound_command: BoundCommand, options: Options, *, as_json: bool) -> int:
    terminal = PlainTerminal(options["cwd"])
    ask = make_ask_handler(terminal) if command.is_interactive and not command.uses_stdio_protocol else None

    def on_event(event: Event) -> None:
        if isinstance(event, Notice | Waiting):  # if the command runs an agent turn, its other events are not displayed
            terminal.emit(event)

    startup_level: StartupLevel = "settings" if command.needs_settings else "nothing"
    async with open_host(ask=ask, listener=on_event, interface="shell", startup_level=startup_level, **options) as host:
        try:
            output = await bound_command(CommandContext(host))
        except ChatError as error:
            host.events.report_error(error)
            if as_json and not command.uses_stdio_protocol:
                print_error_as_json(error)
            return error.exit_code
        if as_json and not command.uses_stdio_protocol:
            indent = 2 if is_terminal(sys.stdout) else None
            print(escape_control_characters(to_json(output.data, indent)), flush=True)
        else:
            terminal.show_views(output.views)
    return int(output.failed)


async def run_plain_chat(options: Options, first_message: str) -> int:
    terminal = PlainTerminal(options["cwd"])
    async with open_host(
        ask=make_ask_handler(terminal, is_chat=True),
        listener=terminal.emit,
        shows_deltas=is_terminal(sys.stdout),
        **options,
    ) as host:
        chat = Chat(CommandContext(host), terminal)
        interrupt_handlers.append(chat.interrupt)
        await chat.run(first_message)
    return 0
