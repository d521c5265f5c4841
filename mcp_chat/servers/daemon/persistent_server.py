"""The daemon side of one server: its session and the clients that are attached to it."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from contextvars import Context
from dataclasses import asdict, replace
from typing import Any, assert_never

from mcp_chat.asking import Question
from mcp_chat.base.json_codec import JsonObject, to_stored_json, truncate_json
from mcp_chat.base.masking import mask_text
from mcp_chat.base.storage import write_private_file
from mcp_chat.config.server import ServerConfig
from mcp_chat.errors import ChatError, ServerError
from mcp_chat.events import Event, Notice, ResourceUpdated
from mcp_chat.servers.caller_tracking import CallerTracker
from mcp_chat.servers.context import HostServices, LogLine, ServerContext
from mcp_chat.servers.daemon import protocol
from mcp_chat.servers.daemon.paths import get_saved_log_path
from mcp_chat.servers.daemon.rpc import RpcPeer
from mcp_chat.servers.direct_session import DirectSession
from mcp_chat.servers.errors import ConnectionLostError, ElicitationUnsupportedError, RequestNotDeliveredError
from mcp_chat.servers.fingerprint import find_source_files, get_modification_times
from mcp_chat.servers.metadata import ListKind, is_stateless
from mcp_chat.servers.session_lifecycle import run_direct_session, run_session, wait_for_shutdown
from mcp_chat.servers.tool_cache import decode_tool, encode_tool
from mcp_chat.trace import Direction

IDLE_TIMEOUT_SECONDS = 30 * 60


class _RemoteIdleTimer:
    """An `IdleTimer` that forwards each operation to the client, which enforces the timeout."""

    def __init__(self, peer: RpcPeer, call_number: int) -> None:
        self._peer = peer
        self._call_number = call_number

    def reset(self) -> None:
        self._peer.send_notification(protocol.IdleTimerChanged(self._call_number, "reset"))

    def pause(self) -> None:
        self._peer.send_notification(protocol.IdleTimerChanged(self._call_number, "pause"))

    def resume(self) -> None:
        self._peer.send_notification(protocol.IdleTimerChanged(self._call_number, "resume"))


def _get_directory_id(directory: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(directory)
        return status.st_dev, status.st_ino
    return None


class PersistentServer:
    def __init__(self, request: protocol.Attach, on_end: Callable[[], None]) -> None:
        config = ServerConfig(**request.settings)
        self.name = config.name
        self.config_version = request.config_version
        self._instance_key = request.instance_key
        self._directory_id = _get_directory_id(config.cwd)
        self._source_times: dict[str, int] = {}
        self.stops_when_idle = True
        self.peers: dict[RpcPeer, bool] = {}  # the value is the peer's `traces_full_messages`
        self._subscriptions = defaultdict[RpcPeer, set[str]](set)
        self._callers = CallerTracker[RpcPeer]()
        self._session: DirectSession | None = None
        self._error: ChatError = ServerError(f"{self.name} was stopped by another process", "It restarts on next use.")
        self._startup_finished = asyncio.Event()
        self._idle_timer: asyncio.TimerHandle | None = None
        self._shutdown_task: asyncio.Task[None] | None = None

        services = HostServices(
            get_environment=lambda _: request.environment,  # from the client that started the server
            emit=self._broadcast_event,
            trace=self._broadcast_trace,
            ask=self._forward_question,
            can_sample=lambda: True,
            sample=self._forward_sampling,
            relay_log=self._relay_log,
        )
        self.context = ServerContext(
            config, services, lambda capability: self._broadcast_notification(protocol.ListChanged(capability))
        )
        self.context.on_log = self._broadcast_log_line
        # Use an empty context, so that the task does not inherit the first client's context variables.
        self.task = asyncio.create_task(self._run_lifecycle(), context=Context())
        self.task.add_done_callback(self._on_session_end)
        self.task.add_done_callback(lambda _: on_end())

    async def _run_lifecycle(self) -> None:
        self._error = await run_session(self.context, run_direct_session, self._on_session_open)

    def _on_session_end(self, _: object) -> None:
        self._startup_finished.set()
        if not self._shutdown_task:
            lines = [(line.time, mask_text(line.text)) for line in self.context.log_lines]
            with suppress(OSError, ChatError):  # the clients must be notified regardless
                write_private_file(get_saved_log_path(self.name, self._instance_key), to_stored_json(lines))
        self._broadcast_notification(protocol.SessionClosed(protocol.encode_error(self._error)))

    async def _on_session_open(self, session: DirectSession) -> None:
        # Read after startup, so that the server's own build output does not count as a change.
        self._source_times = await asyncio.to_thread(self._read_source_times)
        self._session = session
        self._startup_finished.set()

    def _read_source_times(self) -> dict[str, int]:
        return get_modification_times(find_source_files(self.context.config, self.context.environment))

    def has_directory_moved(self) -> bool:
        return _get_directory_id(self.context.config.cwd) != self._directory_id

    async def is_stale(self) -> bool:
        """Return whether the source files or the working directory have changed since startup."""
        if not self._session:
            return False
        return self.has_directory_moved() or await asyncio.to_thread(self._read_source_times) != self._source_times

    def apply_settings(self, request: protocol.Attach) -> None:
        """Apply the settings in `request` that need no restart."""
        self.config_version = request.config_version
        self.stops_when_idle = not request.is_up
        config = self.context.config
        settings = {name: request.settings[name] for name in ("timeout", "stop_timeout", "watch")}
        self.context.config = replace(config, **settings)
        if settings["watch"] != config.watch:
            self._source_times = self._read_source_times()

    @property
    def is_usable(self) -> bool:
        has_closed = self._session and self._session.closed.is_set()
        return not (self._shutdown_task or self.task.done() or has_closed)

    async def stop(self) -> None:
        await asyncio.shield(self._start_shutdown())

    def _start_shutdown(self) -> asyncio.Task[None]:
        if self.is_usable:  # a second cancellation would end the server's grace period early
            self.task.cancel()
        if not self._shutdown_task:
            self._shutdown_task = asyncio.create_task(wait_for_shutdown(self.task, self.context.config))
        return self._shutdown_task

    async def attach(self, peer: RpcPeer, traces_full_messages: bool, is_explicit_start: bool) -> JsonObject:
        self.peers[peer] = traces_full_messages
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            with self._callers.track_caller(peer):
                await self._startup_finished.wait()
        except asyncio.CancelledError:
            # After Ctrl-C during `up`, nothing else would ever stop the server.
            if is_explicit_start and self.peers.keys() <= {peer}:
                self._start_shutdown()
            raise
        if not self._session:
            raise self._error
        return {"metadata": asdict(self._session.metadata), "log": list(self.context.log_lines)}

    async def detach(self, peer: RpcPeer) -> None:
        self.peers.pop(peer, None)
        if not self.peers and self.stops_when_idle:
            self._idle_timer = asyncio.get_running_loop().call_later(IDLE_TIMEOUT_SECONDS, self._start_shutdown)
        for uri in self._subscriptions.pop(peer, ()):
            if self._session and self.is_usable:
                with suppress(ChatError, TimeoutError):
                    await asyncio.wait_for(self._session.unsubscribe(uri), self.context.config.timeout)

    async def handle_request(self, peer: RpcPeer, request: protocol.SessionRequest) -> Any:
        session = self._session
        if not (session and self.is_usable):
            raise RequestNotDeliveredError(f"{self.name} has ended")
        try:
            can_cause_questions = not isinstance(request, protocol.ListItems)
            with self._callers.track_caller(peer) if can_cause_questions else nullcontext():
                return await self._forward_request(session, peer, request)
        except RequestNotDeliveredError:
            session.closed.set()
            raise
        except ConnectionLostError:
            if session.closed.is_set():
                await asyncio.wait([self.task])  # its done callback sends the cause to the client
            raise

    async def _forward_request(self, session: DirectSession, peer: RpcPeer, request: protocol.SessionRequest) -> Any:
        match request:
            case protocol.ListItems(kind):
                return await self._list_items(session, kind)
            case protocol.CallTool(call_number, tool, arguments):
                return await self._call_tool(session, peer, call_number, tool, arguments)
            case protocol.ReadResource(uri):
                return await session.read_resource(uri)
            case protocol.ReadSkill(uri, file):
                return await session.read_skill(uri, file)
            case protocol.Subscribe(uri):
                await session.subscribe(uri)
                self._subscriptions[peer].add(uri)
            case protocol.Unsubscribe(uri):
                self._subscriptions[peer].discard(uri)
                await session.unsubscribe(uri)
            case protocol.GetPrompt(name, arguments):
                return await session.get_prompt(name, arguments)
            case protocol.Complete(reference, argument, prefix, other_arguments):
                return await session.complete_argument(reference, argument, prefix, other_arguments)
            case protocol.Ping(timeout):
                return await self._ping_server(session, timeout)
            case protocol.Validate(value, schema):
                return await session.find_validation_errors(value, schema)
            case _:
                assert_never(request)
        return None

    async def _list_items(self, session: DirectSession, kind: ListKind) -> JsonObject:
        if kind == "tools":
            items = [encode_tool(tool) for tool in await session.list_tools()]
        else:
            items = await session.list_items(kind)
        return {"items": items, "expiry_times": self.context.list_expiry_times}

    async def _ping_server(self, session: DirectSession, timeout: float) -> bool:
        if not await session.is_responsive(timeout):
            session.closed.set()
        return self.is_usable

    async def _call_tool(
        self, session: DirectSession, peer: RpcPeer, call_number: int, tool: JsonObject, arguments: JsonObject
    ) -> JsonObject:
        def report_progress(fraction: float | None, message: str, progress: float | None) -> None:
            peer.send_notification(protocol.ProgressReported(call_number, fraction, message, progress))

        return await session.call_tool(
            decode_tool(self.name, tool), arguments, report_progress, _RemoteIdleTimer(peer, call_number)
        )

    def _find_calling_peer(self) -> RpcPeer | None:
        return self._callers.find_caller(bool(self._session and is_stateless(self._session.metadata.protocol_version)))

    async def _forward_question(self, question: Question) -> Any:
        peer = self._find_calling_peer()
        if not peer:
            self.context.log("mcp-chat: a question was declined, since it could not be attributed to one client")
            return None
        try:
            return await peer.send_request(protocol.AskUser(protocol.encode_question(question)))
        except ElicitationUnsupportedError:
            raise
        except ChatError:  # the client has disconnected
            return None

    async def _forward_sampling(self, context: ServerContext, params: JsonObject) -> JsonObject:
        peer = self._find_calling_peer()
        if not peer:
            raise ChatError("The sampling request could not be attributed to one client")
        return dict(await peer.send_request(protocol.Sample(params)))

    def _broadcast_event(self, event: Event | ChatError) -> None:
        if isinstance(event, Notice):
            self._broadcast_notification(protocol.NoticeEmitted(event.text))
        elif isinstance(event, ResourceUpdated):
            self._broadcast_notification(protocol.ResourceChanged(event.uri))

    def _relay_log(self, server: str, params: JsonObject) -> None:
        peer = self._find_calling_peer()
        if peer:
            peer.send_notification(protocol.LogNotified(params))

    def _broadcast_log_line(self, line: LogLine) -> None:
        self._broadcast_notification(protocol.LineLogged(line.text))

    def _broadcast_trace(self, server: str, direction: Direction, message: JsonObject) -> None:
        for peer, traces_full_messages in self.peers.items():
            peer.send_notification(
                protocol.MessageTraced(direction, message if traces_full_messages else truncate_json(message))
            )

    def _broadcast_notification(self, notification: protocol.Notification) -> None:
        for peer in self.peers:
            peer.send_notification(notification)
