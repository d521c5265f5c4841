"""The host's tools as LangChain tools. Requires the `langchain` extra."""

from typing import Any

from langchain_core.tools import StructuredTool, ToolException

from mcp_chat.errors import ChatError
from mcp_chat.host import Host
from mcp_chat.schema.repair import repair_schema
from mcp_chat.servers.content import filter_model_content, parse_tool_result
from mcp_chat.servers.tool import Tool
from mcp_chat.tools.search_tool import to_tool_definition
from mcp_chat.tools.tool_call import Caller, ToolCall


class _ServerTool(StructuredTool):
    async def _arun(self, /, **arguments: Any) -> Any:  # type: ignore[override]
        """Pass on all `arguments`. The base method would intercept those named config, run_manager or self."""
        assert self.coroutine
        return await self.coroutine(**arguments)


async def langchain_tools(host: Host) -> list[StructuredTool]:
    """Return the tools of `host` as async LangChain tools. Calls need the same approval as the host's model does."""
    caller = Caller(host.rules, is_model=True, ask=host.ask, grants=host.default_agent.caller.grants)
    return [_to_langchain_tool(host, caller, tool) for tool in await host.tools() if tool.is_for_model]


def _to_langchain_tool(host: Host, caller: Caller, tool: Tool) -> StructuredTool:
    async def call_tool(**arguments: Any) -> str:
        try:
            current_tool = await host.find_tool(tool.full_name)  # an approval is tied to the current definition
            result = await host.runner.run(ToolCall(current_tool, arguments, caller))
        except ChatError as error:
            raise ToolException(str(error)) from None
        text = parse_tool_result(filter_model_content(result)).text
        if result.get("isError"):
            raise ToolException(text)
        return text

    name, description, schema = to_tool_definition(tool)
    return _ServerTool(
        name=name,
        description=description,
        args_schema=repair_schema(schema),
        coroutine=call_tool,
        handle_tool_error=True,
    )
