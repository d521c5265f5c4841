"""The client-side proxy for a daemon-hosted session. It implements `ServerSession` without importing the SDK."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any, assert_never

from mcp_chat.asking import FillForm, OpenUrl
from mcp_chat.base.json_codec import JsonObject, hash_json
from mcp_chat.base.storage import create_private_directory
from mcp_chat.base.watchdog import IdleTimer
from mcp_chat.config.server import ServerConfig
from mcp_chat.errors import ChatError, ServerError
from mcp_chat.events import Notice
from mcp_chat.schema.validation import find_validation_errors
from mcp_chat.servers.context import LogLine, ProgressCallback, ServerContext
from mcp_chat.servers.daemon import protocol
from mcp_chat.servers.daemon.client import connect_to_daemon
from mcp_chat.servers.daemon.paths import compute_instance_key, is_up
from mcp_chat.servers.daemon.rpc import RpcPeer
from mcp_chat.servers.errors import ConnectionLostError, ElicitationUnsupportedError, RequestNotDeliveredError
from mcp_chat.servers.fingerprint import compute_settings_fingerprint, get_modification_times, get_working_directory
from mcp_chat.servers.metadata import ListKind, ServerMetadata
from mcp_chat.servers.tool import Tool
from mcp_chat.servers.tool_cache import decode_tool, encode_tool

_MAX_CONNECT_ATTEMPTS = 3  # a daemon can exit just as the client connects


async def run_daemon_session(
    context: ServerContext, on_open: Callable[[SessionProxy], Awaitable[None]], *, force_restart: bool
) -> ChatError:
    """Run a session through the daemon. Return the error that ended it or prevented it from opening."""
    for _ in range(_MAX_CONNECT_ATTEMPTS):
        session = SessionProxy(context, await connect_to_daemon(context.environment))
        receive_task = asyncio.create_task(session.receive_messages())
        try:
            await session.attach(force_restart)
            await on_open(session)
            await session.closed.wait()
            break
        except ConnectionLostError, RequestNotDeliveredError:
            continue
        except ChatError as error:
            return error
        finally:
            receive_task.cancel()
            await asyncio.wait([receive_task])
    return session.error


def _compute_config_version(config: ServerConfig) -> str:
    directories = (os.path.dirname(config.origin), config.workspace_directory)
    env_files = [os.path.join(directory, ".env") for directory in directories]
    return hash_json(get_modification_times([config.origin, *env_files]))


class SessionProxy:
    metadata: ServerMetadata

    def __init__(self, context: ServerContext, peer: RpcPeer) -> None:
        self.closed = asyncio.Event()
        self.error: ChatError = ServerError(
            f"The daemon that hosts {context.name} has exited", "It restarts on next use."
        )
        self._context = context
        self._peer = peer
        self._call_numbers = count()
        self._active_calls: dict[int, tuple[ProgressCallback, IdleTimer]] = {}

    async def receive_messages(self) -> None:
        try:
            await self._peer.run(self._handle_request, self._handle_notification)
        finally:
            self.closed.set()

    async def attach(self, force_restart: bool) -> None:
        context = self._context
        config = context.config
        directory = get_working_directory(config)
        if config.uses_isolated_directory:
            create_private_directory(Path(directory))
        request = protocol.Attach(
            instance_key=compute_instance_key(config),
            fingerprint=compute_settings_fingerprint(config, context.environment),
            config_version=_compute_config_version(config),
            is_inspection=context.is_inspection,
            settings=asdict(replace(config, cwd=directory, uses_isolated_directory=False)),
            environment=dict(context.environment),
            is_up=is_up(config),
            is_explicit_start=context.is_explicit_start,
            force_restart=force_restart,
            traces_full_messages=context.services.traces_full_messages,
        )
        response = await self._peer.send_request(request)
        if response is None:
            raise ServerError(f"{config.name} has just stopped", "It restarts on next use.")
        self.metadata = ServerMetadata(**response["metadata"])
        context.log_lines.clear()
        context.log_lines.extend(LogLine(*line) for line in response["log"])
        if response["start_reason"] == "changed":
            context.services.emit(Notice(f"{config.name}'s settings or code changed, so it was restarted", "info"))
        elif response["start_reason"] == "first" and not context.is_explicit_start:
            text = (
                f"{config.name} was started, and keeps running in the daemon. To stop it: mcp-chat down {config.name}"
            )
            context.services.emit(Notice(text, "info"))

    async def _handle_request(self, request: protocol.Request) -> Any:
        context = self._context
        match request:
            case protocol.AskUser(encoded_question):
                question = protocol.decode_question(encoded_question)
                can_answer = context.services.accepts_questions or context.services.find_agent_ask(context.name)
                if isinstance(question, FillForm | OpenUrl) and not can_answer:
                    raise ElicitationUnsupportedError("Elicitation is not supported without a terminal")
                return await context.ask_user(question)
            case protocol.Sample(params):
                if not context.services.can_sample():
                    raise ChatError("Sampling needs a model, and a user to approve the request")
                with context.pause_timeouts():
                    return await context.services.sample(context, params)
        raise ValueError(f"only the daemon handles {type(request).__name__}")

    def _handle_notification(self, notification: protocol.Notification) -> None:
        context = self._context
        match notification:
            case protocol.ProgressReported(call_number, fraction, message, progress):
                if call_number in self._active_calls:
                    report_progress, _ = self._active_calls[call_number]
                    report_progress(fraction, message, progress)
            case protocol.IdleTimerChanged(call_number, action):
                if call_number in self._active_calls:
                    _, timer = self._active_calls[call_number]
                    actions = {"reset": timer.reset, "pause": timer.pause, "resume": timer.resume}
                    actions[action]()
            case protocol.LineLogged(text):
                context.log(text)
            case protocol.MessageTraced(direction, traced_message):
                context.services.trace(context.name, direction, traced_message)
            case protocol.NoticeEmitted(text):
                context.services.emit(Notice(text))
            case protocol.LogNotified(params):
                context.services.relay_log(context.name, params)
            case protocol.ResourceChanged(uri):
                context.notify_resource_updated(uri)
            case protocol.ListChanged(capability):
                context.on_list_changed(capability)
            case protocol.SessionClosed(error):
                self.error = protocol.decode_error(error)
                self.closed.set()
            case _:
                assert_never(notification)

    async def list_tools(self) -> list[Tool]:
        return [decode_tool(self._context.name, tool) for tool in await self.list_items("tools")]

    async def list_items(self, kind: ListKind) -> list[JsonObject]:
        response = await self._peer.send_request(protocol.ListItems(kind))
        self._context.list_expiry_times.update(response["expiry_times"])
        return list(response["items"])

    async def call_tool(
        self, tool: Tool, arguments: JsonObject, report_progress: ProgressCallback, idle_timer: IdleTimer
    ) -> JsonObject:
        call_number = next(self._call_numbers)
        self._active_calls[call_number] = (report_progress, idle_timer)
        try:
            return dict(await self._peer.send_request(protocol.CallTool(call_number, encode_tool(tool), arguments)))
        finally:
            del self._active_calls[call_number]

    async def read_resource(self, uri: str) -> JsonObject:
        return dict(await self._peer.send_request(protocol.ReadResource(uri)))

    async def read_skill(self, uri: str, file: str) -> JsonObject:
        return dict(await self._peer.send_request(protocol.ReadSkill(uri, file)))

    async def subscribe(self, uri: str) -> None:
        await self._peer.send_request(protocol.Subscribe(uri))

    async def unsubscribe(self, uri: str) -> None:
        await self._peer.send_request(protocol.Unsubscribe(uri))

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> JsonObject:
        return dict(await self._peer.send_request(protocol.GetPrompt(name, arguments)))

    async def complete_argument(
        self, reference: JsonObject, argument: str, prefix: str, other_arguments: dict[str, str]
    ) -> list[str]:
        return list(await self._peer.send_request(protocol.Complete(reference, argument, prefix, other_arguments)))

    async def is_responsive(self, timeout: float) -> bool:
        return bool(await self._peer.send_request(protocol.Ping(timeout)))

    async def find_validation_errors(self, value: object, schema: JsonObject) -> list[str]:
        """Validate `value` in the daemon unless jsonschema is loaded: importing it takes a third of a short command."""
        if "jsonschema" in sys.modules:
            return find_validation_errors(value, schema)
        return list(await self._peer.send_request(protocol.Validate(value, schema)))
