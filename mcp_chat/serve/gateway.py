"""Exposes all servers of a host as one MCP server. Deny rules apply, but approval is left to the client."""

import asyncio
import base64
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from mcp import types
from mcp.server import CallNext, HandlerResult
from mcp.server.lowlevel.helper_types import ReadResourceContents
from mcp.server.mcpserver import MCPServer

from mcp_chat import __version__
from mcp_chat.base.json_codec import JsonObject
from mcp_chat.errors import ChatError, UsageError, format_suggestion
from mcp_chat.events import CallProgress, Event, ServerChanged
from mcp_chat.host import Host
from mcp_chat.serve.client_request import ClientRequest, ClientRequestRunner, convert_to_protocol_errors
from mcp_chat.serve.clients import ClientRegistry, RequestContext
from mcp_chat.serve.notifications import NotificationPublisher
from mcp_chat.serve.relay import Relay
from mcp_chat.serve.uris import rewrite_block_uri, split_gateway_uri, to_gateway_uri
from mcp_chat.servers.metadata import ListKind
from mcp_chat.servers.tool import Tool, make_portable_name
from mcp_chat.tools.search_tool import CALL_TOOL
from mcp_chat.tools.tool_call import Caller, ToolCall
from mcp_chat.tools.toolset import MAX_INSTRUCTIONS_CHARS, Toolset, format_server_instructions, list_permitted_tools

INSTRUCTIONS_TIMEOUT_SECONDS = 2  # how long a new client waits for the instructions of servers that are not cached
_ASSUMED_CONTEXT_WINDOW_TOKENS = 128_000  # the client's is unknown; this only sizes the tool index in `search_tools`


class Gateway(MCPServer):
    def __init__(self, host: Host, relay: Relay) -> None:
        self._host = host
        self._relay = relay
        self._clients = ClientRegistry()
        self._request_runner = ClientRequestRunner(self._clients)
        self._is_search_mode = host.options.get("tool_mode") == "search"
        self._search_toolset: Toolset | None = None  # used only in search mode
        self._tools_by_name: dict[str, Tool] = {}
        self._publisher = NotificationPublisher(host, self._clients)
        super().__init__("mcp-chat", version=__version__, log_level=None, subscriptions=self._publisher.bus)

        self.middleware.extend([self._extend_handshake, self._publisher.handle_listen_request, _restore_part_fields])
        self.completion()(self._complete_argument)  # type: ignore[no-untyped-call]
        add_handler = self._lowlevel_server.add_request_handler
        add_handler("resources/subscribe", types.SubscribeRequestParams, self._publisher.handle_subscribe_request)
        add_handler("resources/unsubscribe", types.UnsubscribeRequestParams, self._publisher.handle_unsubscribe_request)
        add_handler("logging/setLevel", types.SetLevelRequestParams, self._set_log_level)
        host.subscribe(self._on_event)
        host.subscribe(self._publisher.on_event)

    async def list_tools(self) -> list[types.Tool]:
        if self._is_search_mode:
            tools = (await self._get_search_toolset()).exposed_tools
        else:
            tools = await self._host.tools()
            self._tools_by_name = {tool.portable_name: tool for tool in tools}
        definitions = []
        for tool in tools:
            # Clear `execution`: the gateway waits for an MCP task itself, so its clients make an ordinary call.
            definition = {**tool.definition, "name": tool.portable_name, "execution": None}
            if tool is CALL_TOOL:  # the client approves only this wrapper, which can call any tool
                definition["annotations"] = {"readOnlyHint": False, "destructiveHint": True}
            definitions.append(types.Tool.model_validate(definition))
        return definitions

    async def _get_search_toolset(self) -> Toolset:
        if not self._search_toolset:
            catalog = [tool for tool in await self._host.tools() if tool.is_for_model]
            self._search_toolset = Toolset(
                list(self._host.servers), catalog, [], is_searching=True, context_window=_ASSUMED_CONTEXT_WINDOW_TOKENS
            )
        return self._search_toolset

    async def call_tool(
        self, name: str, arguments: JsonObject, context: Any = None
    ) -> types.CallToolResult | types.InputRequiredResult:
        return await self._request_runner.run(context, partial(self._forward_tool_call, name, arguments))

    async def _forward_tool_call(
        self, name: str, arguments: JsonObject, request: ClientRequest
    ) -> types.CallToolResult:
        def forward_progress(event: Event) -> None:
            if isinstance(event, CallProgress):
                request.report_progress(event.fraction, event.message, event.progress)

        try:
            if self._is_search_mode:
                toolset = await self._get_search_toolset()
                tool, arguments = toolset.unwrap_envelope(toolset.find_tool(name), arguments)
            else:
                tool = await self._find_tool(name)
            # Validate arguments only for built-in tools. For any other, the client gets the server's validation result.
            caller = Caller(self._host.rules, checks_arguments=not tool.server, emit=forward_progress)
            with self._relay.track_request(tool.server, request):
                result = await self._host.runner.run(ToolCall(tool, arguments, caller))
        except ChatError as error:
            return types.CallToolResult(
                content=[types.TextContent(text=error.format_for_caller("shell"))], is_error=True
            )
        content = [rewrite_block_uri(tool.server, block) for block in result["content"]]
        return types.CallToolResult.model_validate({**result, "content": content, "_meta": None})

    async def _find_tool(self, name: str) -> Tool:
        """Return the tool `name`. Wait for servers that are still starting only if no other server has it."""
        if name not in self._tools_by_name:
            not_starting = [server for server in self._host.servers if server.state != "starting"]
            tools = list_permitted_tools(await self._host.servers.wait_for_startup(not_starting), self._host.rules)
            self._tools_by_name = {tool.portable_name: tool for tool in tools}
        if name not in self._tools_by_name:
            await self.list_tools()
        if name not in self._tools_by_name:
            raise UsageError(f"There is no tool {name}", format_suggestion(name, self._tools_by_name))
        return self._tools_by_name[name]

    async def _list_items(self, kind: ListKind) -> list[JsonObject]:
        listing = await self._host.servers.list_items(kind, self._host.servers)
        return listing.items

    async def _list_readable_items(self, kind: ListKind) -> list[JsonObject]:
        """List the items of `kind`, omitting servers whose resources are blocked by a deny rule."""
        items = []
        for item in await self._list_items(kind):
            with suppress(UsageError):
                self._host.runner.check_resources_not_denied(self._host.rules, item["server"])
                items.append(item)
        return items

    async def list_resources(self) -> list[types.Resource]:
        resources = []
        for item in await self._list_readable_items("resources"):
            uri = to_gateway_uri(item["server"], item["uri"])
            resources.append(types.Resource.model_validate({**item, "uri": uri}))
        return resources

    async def list_resource_templates(self) -> list[types.ResourceTemplate]:
        templates = []
        for item in await self._list_readable_items("templates"):
            template = to_gateway_uri(item["server"], item["uriTemplate"])
            templates.append(types.ResourceTemplate.model_validate({**item, "uriTemplate": template}))
        return templates

    async def read_resource(
        self, uri: Any, context: Any = None
    ) -> Iterable[ReadResourceContents] | types.InputRequiredResult:
        handler = partial(self._forward_resource_read, *split_gateway_uri(str(uri)))
        return await self._request_runner.run(context, handler)

    async def _forward_resource_read(self, server: str, uri: str, request: ClientRequest) -> list[ReadResourceContents]:
        with convert_to_protocol_errors():
            # This check also rejects an unknown `server`, for which the relay would otherwise retain a tracker.
            self._host.runner.check_resources_not_denied(self._host.rules, server)
            with self._relay.track_request(server, request):
                result = await self._host.read(server, uri)
        parts = []
        for part in result["contents"]:
            content = part["text"] if "text" in part else base64.b64decode(part["blob"])
            preserved_fields = {key: part[key] for key in ("mimeType", "_meta") if part.get(key)}
            preserved_fields["uri"] = to_gateway_uri(server, part["uri"])
            parts.append(ReadResourceContents(content, meta=preserved_fields))
        return parts

    async def _get_prompts_by_name(self) -> dict[str, JsonObject]:
        return {make_portable_name(item["server"], item["name"]): item for item in await self._list_items("prompts")}

    async def list_prompts(self) -> list[types.Prompt]:
        prompts = await self._get_prompts_by_name()
        return [types.Prompt.model_validate({**prompt, "name": name}) for name, prompt in prompts.items()]

    async def _find_prompt(self, name: str) -> JsonObject:
        prompts = await self._get_prompts_by_name()
        if name not in prompts:
            raise UsageError(f"There is no prompt {name}", format_suggestion(name, prompts))
        return prompts[name]

    async def get_prompt(
        self, name: str, arguments: JsonObject | None = None, context: Any = None
    ) -> types.GetPromptResult | types.InputRequiredResult:
        return await self._request_runner.run(context, partial(self._forward_prompt_request, name, arguments or {}))

    async def _forward_prompt_request(
        self, name: str, arguments: JsonObject, request: ClientRequest
    ) -> types.GetPromptResult:
        with convert_to_protocol_errors():
            prompt = await self._find_prompt(name)
            server = prompt["server"]
            with self._relay.track_request(server, request):
                result = await self._host.servers[server].get_prompt(prompt["name"], arguments)
        messages = [{**item, "content": rewrite_block_uri(server, item["content"])} for item in result["messages"]]
        return types.GetPromptResult.model_validate({**result, "messages": messages, "_meta": None})

    async def _complete_argument(
        self,
        gateway_reference: types.PromptReference | types.ResourceTemplateReference,
        argument: types.CompletionArgument,
        context: types.CompletionContext | None,
    ) -> types.Completion:
        other_arguments = context.arguments if context else None
        with convert_to_protocol_errors():
            if isinstance(gateway_reference, types.PromptReference):
                prompt = await self._find_prompt(gateway_reference.name)
                server = prompt["server"]
                reference = {"name": prompt["name"]}
            else:
                server, uri = split_gateway_uri(gateway_reference.uri)
                reference = {"uri": uri}
            values = await self._host.servers[server].complete_argument(
                reference, argument.name, argument.value, other_arguments or {}
            )
        return types.Completion(values=values)

    async def _set_log_level(self, request: RequestContext, params: types.SetLevelRequestParams) -> types.EmptyResult:
        self._clients.get_client(request).log_level = params.level
        return types.EmptyResult()

    async def _extend_handshake(self, ctx: RequestContext, call_next: CallNext) -> HandlerResult:
        """Add the servers' instructions to the result of `initialize` or `server/discover`.

        For `initialize`, also register the client and declare the `listChanged` capabilities.
        """
        result = await call_next(ctx)
        if ctx.method not in ("initialize", "server/discover") or not isinstance(result, dict):
            return result
        with suppress(TimeoutError):
            await asyncio.wait_for(self._host.servers.get_servers_with_known_tools(), INSTRUCTIONS_TIMEOUT_SECONDS)
        instructions = "".join(
            format_server_instructions(server, MAX_INSTRUCTIONS_CHARS) for server in self._host.servers
        )
        if instructions:
            result["instructions"] = instructions.strip()
        if ctx.method == "initialize":
            self._clients.register_client(ctx, on_disconnect=self._publisher.remove_subscriptions)
            for kind in ("tools", "resources", "prompts"):
                result["capabilities"][kind]["listChanged"] = True
        return result

    def _on_event(self, event: Event) -> None:
        if isinstance(event, ServerChanged) and event.state == "ready":
            self._tools_by_name = {}
            self._search_toolset = None


async def _restore_part_fields(ctx: RequestContext, call_next: CallNext) -> HandlerResult:
    """Restore the `uri`, `mimeType` and `_meta` of each part of a `resources/read` result.

    The SDK substitutes the requested URI and a default MIME type, so `read_resource` passes the values in `_meta`.
    """
    result = await call_next(ctx)
    if ctx.method == "resources/read" and isinstance(result, dict):
        for part in result.get("contents", ()):  # an `InputRequiredResult` has no contents
            part.pop("mimeType", None)
            part.update(part.pop("_meta"))
    return result
