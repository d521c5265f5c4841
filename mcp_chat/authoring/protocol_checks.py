"""Checks a server's lifecycle and protocol behavior in dedicated sessions, and collects its raw lists."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from mcp_chat.authoring.findings import Finding
from mcp_chat.base.json_codec import JsonObject, as_dict, as_list
from mcp_chat.base.text import truncate_to_line
from mcp_chat.config.server import ServerConfig
from mcp_chat.errors import ChatError
from mcp_chat.servers.context import HostServices, ServerContext
from mcp_chat.servers.metadata import MAX_PAGES, is_stateless
from mcp_chat.servers.session_lifecycle import get_log_tail, run_direct_session, run_session
lazy from mcp_chat.servers.direct_session import DirectSession

SLOW_START_SECONDS = 10  # the startup timeout of some hosts
RESPONSE_TIMEOUT_SECONDS = 3  # for a trivial request, such as ping
_METHOD_NOT_FOUND = -32601
_INCOMPLETE_LIST_RULES = ("no-answer", "not-served", "paging", "malformed")
LIST_METHODS = {  # result key: (method, capability)
    "tools": ("tools/list", "tools"),
    "prompts": ("prompts/list", "prompts"),
    "resources": ("resources/list", "resources"),
    "resourceTemplates": ("resources/templates/list", "resources"),
}


@dataclass
class Inspection:
    findings: list[Finding] = field(default_factory=list)
    protocol_versions: list[str] = field(
        default_factory=list
    )  # negotiated protocol versions; empty if the server did not start
    startup_seconds: float = 0
    lists: dict[str, list[Any]] = field(default_factory=dict)  # raw items, by result key
    has_complete_lists: bool = False
    instructions: str = ""


class _SessionClosedError(Exception):
    """The session closed during a request, so its remaining checks cannot run."""


async def inspect_server(config: ServerConfig, services: HostServices) -> Inspection:
    return await _Inspector(config, replace(services, emit=lambda event: None)).run()


class _Inspector:
    def __init__(self, config: ServerConfig, services: HostServices) -> None:
        self._config = config
        self._services = services
        self._inspection = Inspection()
        self._start_time = 0.0
        self._fatal_method = ""  # the method of the request during which the current session closed

    def _add_finding(self, rule: str, message: str) -> None:
        if Finding(rule, message) not in self._inspection.findings:
            self._inspection.findings.append(Finding(rule, message))

    async def run(self) -> Inspection:
        start_error = await self._run_in_session("auto", self._check_server)
        if start_error:
            handshake_error = await self._run_in_session("legacy", self._check_server)
            if handshake_error:
                self._add_finding("start", start_error.format_message("shell"))
            else:
                self._add_finding("version-probe", "It fails when a client's first request is server/discover")
        elif is_stateless(self._inspection.protocol_versions[0]):
            handshake_error = await self._run_in_session("legacy", self._check_handshake_methods)
            if handshake_error:
                self._add_finding("no-handshake", "It supports only the stateless protocol")
        return self._inspection

    async def _run_in_session(
        self, protocol: str, run_checks: Callable[[DirectSession], Awaitable[None]]
    ) -> ChatError | None:
        """Open a session with `protocol` and pass it to `run_checks`. Return the error if the session did not open."""
        context = ServerContext(replace(self._config, protocol=protocol), self._services, lambda capability: None)
        was_opened = False

        async def on_open(session: DirectSession) -> None:
            nonlocal was_opened
            was_opened = True
            self._inspection.protocol_versions.append(session.metadata.protocol_version)
            with context.pause_timeouts(), suppress(_SessionClosedError):
                await run_checks(session)
            session.closed.set()

        self._start_time = time.monotonic()
        self._fatal_method = ""
        error = await run_session(context, run_direct_session, on_open)
        if self._fatal_method:
            lines = [f"It ended when it was sent {self._fatal_method}", *get_log_tail(context, since=0)]
            self._add_finding("no-answer", "\n".join(lines))
        if context.first_invalid_line:
            self._add_finding("stdout-junk", f"It wrote on stdout: {truncate_to_line(context.first_invalid_line, 100)}")
        if context.ignored_eof:
            self._add_finding("exit-on-eof", f"It was still running {self._config.stop_timeout:g} s after stdin closed")
        return None if was_opened else error

    async def _check_server(self, session: DirectSession) -> None:
        inspection = self._inspection
        inspection.startup_seconds = time.monotonic() - self._start_time
        inspection.instructions = session.metadata.instructions
        if inspection.startup_seconds > SLOW_START_SECONDS:
            self._add_finding(
                "slow-start", f"It took {inspection.startup_seconds:.0f} s to start, or ignored server/discover"
            )
        for key in LIST_METHODS:
            inspection.lists[key] = await self._fetch_list(session, key)
        inspection.has_complete_lists = not any(
            finding.rule in _INCOMPLETE_LIST_RULES for finding in inspection.findings
        )
        tool_names = _list_tool_names(inspection.lists["tools"])
        if tool_names and tool_names != _list_tool_names(await self._fetch_all_pages(session, "tools")):
            self._add_finding("unstable-order", "It lists its tools in a different order each time")
        if not is_stateless(session.metadata.protocol_version):
            await self._check_handshake_methods(session)
        await self._check_unknown_method(session)  # last, since an unknown method crashes some servers

    async def _check_handshake_methods(self, session: DirectSession) -> None:
        if "error" in await self._send_request(session, "ping"):
            self._add_finding("ping", "It responds to ping with an error")
        if "logging" in session.metadata.capabilities:
            response = await self._send_request(session, "logging/setLevel", level="info")
            if "error" in response:
                self._add_finding("not-served", "It declares logging, but rejects logging/setLevel")

    async def _send_request(
        self, session: DirectSession, method: str, timeout_seconds: float = RESPONSE_TIMEOUT_SECONDS, **params: Any
    ) -> JsonObject:
        """Return the raw response to `method`, with a `result` or an `error` key, or `{}` after `timeout_seconds`."""
        response = await session.send_probe(method, params, timeout_seconds)
        if session.closed.is_set() and "result" not in response:
            self._fatal_method = method
            raise _SessionClosedError
        if not response:
            self._add_finding("no-answer", f"It did not respond to {method} within {timeout_seconds:g} s")
        return response

    async def _check_unknown_method(self, session: DirectSession) -> None:
        response = await self._send_request(session, "mcp-chat/no-such-method")
        if "result" in response:
            self._add_finding("unknown-method", "It responds to an unknown method with a result")
        elif response and response["error"]["code"] != _METHOD_NOT_FOUND:
            code = response["error"]["code"]
            self._add_finding("unknown-method", f"It responds to an unknown method with the code {code}")

    async def _fetch_list(self, session: DirectSession, key: str) -> list[Any]:
        """Fetch the list `key` if its capability is declared. Always fetch tools, to detect a missing declaration."""
        _, capability = LIST_METHODS[key]
        if capability in session.metadata.capabilities:
            return await self._fetch_all_pages(session, key)
        if key != "tools":
            return []
        tools = await self._fetch_all_pages(session, key)
        if tools:
            self._add_finding("not-declared", "It lists tools, but does not declare the tools capability")
        return tools

    async def _fetch_all_pages(self, session: DirectSession, key: str) -> list[Any]:
        method, capability = LIST_METHODS[key]
        is_declared = capability in session.metadata.capabilities
        timeout_seconds = self._config.timeout if is_declared else RESPONSE_TIMEOUT_SECONDS
        items: list[Any] = []
        cursors: list[Any] = []
        while len(cursors) < MAX_PAGES:
            params = {"cursor": cursors[-1]} if cursors else {}
            response = await self._send_request(session, method, timeout_seconds, **params)
            if "error" in response:
                reason = response["error"]["message"]
                if cursors:
                    self._add_finding("paging", f"{method} rejects the cursor that it returned: {reason}")
                elif is_declared and key != "resourceTemplates":  # many servers do not implement templates
                    self._add_finding("not-served", f"It declares {capability}, but rejects {method}: {reason}")
            if "result" not in response:
                return items
            page = response["result"]
            if not isinstance(page.get(key), list):
                self._add_finding("malformed", f"The result of {method} has no list {key}")
            cursor = page.get("nextCursor")
            if cursor in cursors:
                self._add_finding("paging", f"{method} returns the cursor {cursor!r} repeatedly")
                return items
            items += as_list(page.get(key))
            if cursor is None:
                return items
            cursors.append(cursor)
        self._add_finding("paging", f"{method} has more than {MAX_PAGES:,} pages")
        return items


def _list_tool_names(tools: list[Any]) -> list[Any]:
    return [as_dict(tool).get("name") for tool in tools]
