"""Starts the interactive chat. The editor is displayed first, and everything else is imported in the background."""

import asyncio
import sys

from prompt_toolkit.application.current import set_app

from mcp_chat.base import background_imports
from mcp_chat.config.options import Options
from mcp_chat.ui.live.screen import Screen
from mcp_chat.ui.streams import should_use_color
lazy from mcp_chat.base.storage import APP_DIRECTORIES
lazy from mcp_chat.commands.context import CommandContext
lazy from mcp_chat.host import open_host
lazy from mcp_chat.ui.chat import Chat
lazy from mcp_chat.ui.dialogs import Dialogs
lazy from mcp_chat.ui.live.completion import ChatCompleter
lazy from mcp_chat.ui.live.terminal import LiveTerminal

_REQUIRED_MODULES = (
    "mcp_chat.ui.chat",
    "mcp_chat.ui.live.terminal",
    "mcp_chat.ui.dialogs",
    "mcp_chat.ui.live.completion",
    "rich.console",  # renders the first colored line
)


async def run_live_chat(options: Options, first_message: str) -> int:
    screen = Screen()
    screen.open()
    await asyncio.sleep(0)  # lets the editor start first
    with set_app(screen.app):
        chat_task = asyncio.create_task(_run_chat(screen, options, first_message))
    screen.on_quit = chat_task.cancel
    try:
        await chat_task  # also cancelled by a signal
    except asyncio.CancelledError:
        if not screen.has_quit:
            raise
    finally:
        await screen.close()
    return 0


async def _run_chat(screen: Screen, options: Options, first_message: str) -> None:
    for module in _REQUIRED_MODULES:
        await background_imports.import_in_background(module)
    terminal = LiveTerminal(screen, should_use_color(sys.stdout), options["cwd"])
    ask = Dialogs(terminal).ask_question
    async with open_host(ask=ask, listener=terminal.emit, shows_deltas=True, **options) as host:
        context = CommandContext(host)
        chat = Chat(context, terminal)
        screen.intercept_line = chat.intercept_line
        screen.interrupt = chat.interrupt
        screen.editor.completer = ChatCompleter(context)
        terminal.get_status = chat.get_status
        terminal.get_busy_since = lambda: chat.busy_since
        if host.settings.save:
            screen.editor.enable_history_file(APP_DIRECTORIES.user_data_path / "history")
        if context.agent.conversation.transcript:  # a resumed transcript is rendered immediately
            await background_imports.import_in_background("mcp_chat.ui.markdown")
        asyncio.get_running_loop().call_later(0.1, background_imports.start_import, "mcp_chat.ui.markdown")
        try:
            await chat.run(first_message)
        finally:  # close before waiting for server shutdown, so that Ctrl-C sends SIGINT again and can abort the wait
            await screen.close()
