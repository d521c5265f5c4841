"""The single entry point for tool calls: from the model, its scripts, the user, the gateway and LangChain."""

import time
from collections import defaultdict

from mcp_chat.base.json_codec import JsonObject, to_json, truncate_json
from mcp_chat.config.agent_config import PermissionRules
from mcp_chat.errors import UsageError
from mcp_chat.events import CallProgress, CallStarted, Emit, Notice
from mcp_chat.schema.coercion import parse_quoted_arguments, remove_invalid_nulls
from mcp_chat.schema.validation import find_validation_errors
from mcp_chat.servers.caller_tracking import CallerTracker
from mcp_chat.servers.connection import validate_json_encodable
from mcp_chat.servers.metadata import is_stateless
from mcp_chat.servers.pool import ServerPool
from mcp_chat.servers.tool import Tool
from mcp_chat.tools.builtin import BuiltInTool
from mcp_chat.tools.permissions import PermissionPolicy, is_denied
from mcp_chat.tools.resource_reader import make_resource_tool
from mcp_chat.tools.tool_call import Caller, InvalidArgumentsError, ToolCall


class ToolRunner:
    def __init__(self, servers: ServerPool, permissions: PermissionPolicy, emit: Emit) -> None:
        self._servers = servers
        self._permissions = permissions
        self._emit = emit
        self._caller_trackers: defaultdict[str, CallerTracker[Caller]] = defaultdict(CallerTracker)  # by server

    async def run(self, call: ToolCall) -> JsonObject:
        """Run `call` and return the MCP result in wire format. Raise if it is not permitted or the request fails."""
        self.check_not_denied(call.caller.rules, call.tool)
        if not call.tool.server:  # a built-in tool that belongs to no server
            await self._check_arguments(call)
            return await self._execute_call(call)

        server = self._servers[call.tool.server]
        lock = call.caller.server_locks[server.name]
        with lock.acquire_ticket() as ticket:
            if not isinstance(call.tool, BuiltInTool):
                call.tool = await server.get_live_tool(call.tool.name)
            lock.declare_access(ticket, is_write=not (call.tool.read_only or server.config.parallel))
            await self._check_arguments(call)
            if call.caller.is_model:
                await self._permissions.authorize_call(call, server.config)
            await ticket.ready.wait()
            result = await self._execute_call(call)
        await self._check_output(call.tool, result)
        return result

    def check_not_denied(self, rules: PermissionRules, tool: Tool) -> None:
        if tool.server and is_denied(rules, tool, self._servers[tool.server].config):
            raise UsageError(f"{tool.full_name} is denied", "Check --deny, and deny and only in servers.toml.")

    def check_resources_not_denied(self, rules: PermissionRules, server: str) -> None:
        self.check_not_denied(rules, make_resource_tool(self._servers[server]))

    async def read_resource(self, rules: PermissionRules, server: str, uri: str) -> JsonObject:
        """Read a resource for the user or a gateway client. The model uses the `read_resource` tool instead."""
        self.check_resources_not_denied(rules, server)
        return await self._servers[server].read_resource(uri)

    def find_caller(self, server: str) -> Caller | None:
        """Return the caller whose call triggered the current request from `server`, or None if that is ambiguous."""
        if server not in self._servers:  # it has been removed, and is shutting down
            return None
        metadata = self._servers[server].metadata
        return self._caller_trackers[server].find_caller(bool(metadata and is_stateless(metadata.protocol_version)))

    async def _check_arguments(self, call: ToolCall) -> None:
        if call.caller.is_model and not call.tool.is_for_model:
            raise UsageError(f"{call.tool.full_name} is not for the model")
        if call.caller.is_model:
            schema = call.tool.schema
            call.arguments = remove_invalid_nulls(parse_quoted_arguments(call.arguments, schema), schema, schema)
        validate_json_encodable(call.arguments)
        if call.caller.checks_arguments:
            errors = await self._find_validation_errors(call.tool, call.arguments, call.tool.schema)
            if errors:
                raise InvalidArgumentsError(call.tool, errors)

    async def _find_validation_errors(self, tool: Tool, value: object, schema: JsonObject) -> list[str]:
        if tool.server:
            return await self._servers[tool.server].find_validation_errors(value, schema)
        return find_validation_errors(value, schema)

    async def _execute_call(self, call: ToolCall) -> JsonObject:
        tool = call.tool
        emit = call.caller.emit
        if call.parent:
            call.parent.log_child(
                f"{call.id} started: {tool.full_name} {to_json(truncate_json(call.arguments))[:1000]}"
            )
        call.start_time = time.perf_counter()
        emit(CallStarted(call.id, tool.full_name, call.arguments, call.parent.id if call.parent else ""))
        if isinstance(tool, BuiltInTool):
            return await tool.handler(call)

        def on_progress(fraction: float | None, message: str, progress: float | None) -> None:
            emit(CallProgress(call.id, fraction, message, progress=progress))

        with self._caller_trackers[tool.server].track_caller(call.caller):
            return await self._servers[tool.server].call_tool(tool, call.arguments, on_progress)

    async def _check_output(self, tool: Tool, result: JsonObject) -> None:
        """Warn if `result` does not match the output schema. It is no error: the call ran, and may still be useful."""
        schema = tool.definition.get("outputSchema")
        if not schema or result.get("isError"):
            return
        if result.get("structuredContent") is None:
            errors = ["there is no structuredContent"]
        else:
            errors = await self._find_validation_errors(tool, result["structuredContent"], schema)
        if errors:
            self._emit(Notice(f"{tool.full_name}'s result does not match its outputSchema: {errors[0]}"))
