"""The chat loop: reads lines from a terminal and runs each one as a slash command or an agent turn."""

import asyncio
import sys
import time
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any

from mcp_chat.asking import Confirm
from mcp_chat.base.masking import mask_text
from mcp_chat.commands import get_commands
from mcp_chat.commands.context import CommandContext
from mcp_chat.commands.model_selection import ensure_model
from mcp_chat.commands.output import CommandOutput, MessageView, QuitRequested, ReplayView
from mcp_chat.errors import ChatError, to_chat_error
from mcp_chat.events import Notice
from mcp_chat.model.messages import Message
from mcp_chat.servers.fingerprint import find_source_files
from mcp_chat.servers.source_watcher import find_modified_file
from mcp_chat.ui.banner import build_banner
from mcp_chat.ui.exit_handling import print_traceback_if_debugging
from mcp_chat.ui.mention_escaping import escape_mentions, unescape_mentions
from mcp_chat.ui.slash_commands import bind_command, find_shadowed_skill, parse_command_name, takes_message
from mcp_chat.ui.status import build_status_parts
from mcp_chat.ui.streams import is_terminal
from mcp_chat.ui.terminal import Terminal


class Chat:
    def __init__(self, context: CommandContext, terminal: Terminal) -> None:
        self._context = context
        self._terminal = terminal
        self._foreground_task: asyncio.Task[None] | None = None  # the turn or command that blocks the next line
        self._background_tasks: set[asyncio.Task[None]] = set()
        self._has_quit = False
        self._warned_server_starts: set[tuple[str, float]] = set()  # (server name, start time)
        self._escaped_inputs: dict[str, str] = {}  # by unescaped text; /undo restores these
        self.busy_since = 0.0  # 0 while there is no foreground task

    async def run(self, first_message: str = "") -> None:
        context = self._context
        if context.agent.conversation.transcript:
            self._terminal.show_views(
                [ReplayView(context.agent.conversation.transcript, str(context.host.workspace.directory))]
            )
        try:
            if context.host.ask:
                await self._run_in_foreground(self._start_interactive_session())
            if first_message:
                await self._run_in_foreground(self._handle_line(first_message))
            while not self._has_quit:
                line = await self._terminal.read_line()
                if line is None:
                    break
                if not is_terminal(sys.stdin):
                    line = escape_mentions(line)
                if line.strip():
                    await self._run_in_foreground(self._handle_line(line))
        finally:
            await self._cancel_tasks()
            context.close()
            if context.agent.conversation.id:
                self._terminal.show_views(
                    [MessageView(f"To resume: mcp-chat --resume {context.agent.conversation.id}")]
                )

    async def _cancel_tasks(self) -> None:
        tasks = list(self._background_tasks)
        if self._foreground_task:
            tasks.append(self._foreground_task)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _start_interactive_session(self) -> None:
        """Set up the model and show the banner."""
        is_idle = not self._terminal.queued_lines  # a queued line may be a command, which needs no model
        try:
            if is_idle:
                await ensure_model(self._context)
                self._run_in_background(self._context.agent.warm_up())
        finally:
            self._terminal.show_views(build_banner(self._context))

    async def _run_in_foreground(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._foreground_task = asyncio.create_task(self._run_and_report_errors(coroutine))
        self.busy_since = time.monotonic()
        await asyncio.wait([self._foreground_task])
        if self._foreground_task.cancelled() and not self._has_quit:
            self._terminal.show_views([MessageView("Stopped")])
            self._restore_queued_lines()
        self._foreground_task = None
        self.busy_since = 0

    def _restore_queued_lines(self) -> None:
        """Move queued lines back to the input. They assumed that the turn would continue, so they may be obsolete."""
        queued_text = "\n".join(self._terminal.queued_lines)
        if queued_text:
            self._terminal.queued_lines.clear()
            self._terminal.restore_input(queued_text)

    def _run_in_background(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(self._run_and_report_errors(coroutine))
        self._background_tasks.add(task)
        task.add_done_callback(self._background_tasks.discard)

    async def _run_and_report_errors(self, coroutine: Coroutine[Any, Any, None]) -> None:
        try:
            await coroutine
        except QuitRequested:
            self._has_quit = True
            self.interrupt()
        except Exception as error:
            self._context.host.events.report_error(to_chat_error(error))
            print_traceback_if_debugging(error)

    def interrupt(self) -> bool:
        """Cancel the foreground task, and return whether there was one to cancel."""
        if not self._foreground_task:
            return False
        return self._foreground_task.cancel()

    def intercept_line(self, line: str) -> bool:
        """Run `line` immediately if it is a command that may run during the current turn. Return whether it was."""
        command = get_commands("chat").get(parse_command_name(line, self._context))
        if self._foreground_task and command and command.runs_during_turn:
            self._run_in_background(self._handle_line(line))
            return True
        return False

    async def _handle_line(self, line: str) -> None:
        command_name = parse_command_name(line, self._context)
        text = unescape_mentions(line)
        self._terminal.echo_input(mask_text(text) if command_name else text)
        if command_name not in ("restart", "quit"):
            self._warn_about_stale_source()
        if command_name:
            self._report_shadowed_skill(line)
            has_message = takes_message(command_name, self._context)
            run_command = bind_command(command_name, line if has_message else text, self._context)
            await self._handle_command_output(await run_command(self._context))
        else:
            await self._run_turn(line)

    def _report_shadowed_skill(self, line: str) -> None:
        skill = find_shadowed_skill(line, self._context)
        if skill:
            self._context.host.events.emit(
                Notice(f"/{skill} is a built-in command. For your skill, type /skills {skill}", "info")
            )

    def _warn_about_stale_source(self) -> None:
        """Warn about servers whose source files changed after they started, once per server start."""
        if self._context.host.options.get("watch"):
            return
        for server in self._context.host.servers:
            server_start = (server.name, server.started_at)
            if server.state != "ready" or server_start in self._warned_server_starts:
                continue
            path = find_modified_file(server, find_source_files(server.config, server.context.environment))
            if path:
                self._warned_server_starts.add(server_start)
                hint = f"Use /restart {server.name}, or start the chat with --watch."
                self._context.host.events.emit(
                    Notice(f"{server.name} is running code that is older than {path}\n{hint}")
                )

    async def _handle_command_output(self, output: CommandOutput) -> None:
        self._terminal.show_views(output.views)
        if output.restored_input:
            text = output.restored_input
            self._terminal.restore_input(self._escaped_inputs.get(text) or escape_mentions(text))
        if output.messages_to_send is None:
            return
        if output.views and self._context.host.ask:
            is_confirmed = await self._context.host.ask(Confirm("prompt", "Send this?"))
            if not is_confirmed:
                return
        if (
            output.messages_to_send and output.messages_to_send[-1].role == "assistant"
        ):  # the next message is the user's, so no turn runs
            for message in output.messages_to_send:
                await self._context.agent.add_message(message)
        else:
            await self._run_turn(*output.messages_to_send)

    async def _run_turn(self, *inputs: str | Message) -> None:
        try:
            await ensure_model(self._context)
            messages = [await self._to_message(item) for item in inputs]
        except ChatError, asyncio.CancelledError:
            user_lines = [item for item in inputs if isinstance(item, str)]
            text = "\n".join(user_lines)
            self._terminal.restore_input(text if is_terminal(sys.stdin) else unescape_mentions(text))
            raise
        self._context.last_result = None
        await self._context.agent.run(*messages, get_queued_input=self._pop_queued_message)

    async def _to_message(self, item: str | Message) -> Message:
        if isinstance(item, str):
            self._escaped_inputs[unescape_mentions(item)] = item
            item = await self._context.agent.compose_message(item)
        user_input = item.user_input and unescape_mentions(item.user_input)
        return replace(item, text=unescape_mentions(item.text), user_input=user_input)

    async def _pop_queued_message(self) -> Message | None:
        queued_lines = self._terminal.queued_lines
        if not queued_lines or parse_command_name(queued_lines[0], self._context):
            return None
        try:
            message = await self._to_message(queued_lines[0])
        except ChatError:
            return None  # the line stays queued, and its error is reported after the turn
        self._terminal.echo_input(unescape_mentions(queued_lines.popleft()))
        return message

    def get_status(self) -> list[str]:
        return build_status_parts(self._context, is_busy=self._foreground_task is not None)
