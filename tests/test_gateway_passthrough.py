"""The gateway neither drops nor alters what a server sends."""

import asyncio
import os
import sys

import pytest
from mcp import Client, StdioServerParameters, types
from support.config import make_stdio_config, write_user_config
from support.processes import MCP_CHAT

pytestmark = pytest.mark.slow

SERVER_SOURCE = """
import asyncio
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("s")
has_started = asyncio.Event()
is_released = asyncio.Event()

@server.tool()
async def ask(context: Context) -> str:
    await context.report_progress(1, 2)
    await has_started.wait()
    result = await context.session.elicit_form("Continue?", {"type": "object", "properties": {}})
    return result.action

@server.tool()
async def wait() -> str:
    has_started.set()
    await is_released.wait()
    return "released"

@server.tool()
async def release() -> None:
    is_released.set()

@server.resource("data://a")
def read_data() -> str:
    return "text"

async def remove_mime_type(ctx, call_next):
    result = await call_next(ctx)
    if ctx.method == "resources/read":
        del result["contents"][0]["mimeType"]
    return result

server.middleware.append(remove_mime_type)
server.run()
"""


def create_client(**options):
    write_user_config(s=make_stdio_config([sys.executable, "-c", SERVER_SOURCE], protocol="legacy"))
    parameters = StdioServerParameters(command=MCP_CHAT[0], args=[*MCP_CHAT[1:], "serve"], env=dict(os.environ))
    return Client(parameters, **options)


async def test_question_is_relayed_while_another_call_is_open_and_outlives_that_call():
    is_asking = asyncio.Event()

    async def on_progress(*_):
        is_asking.set()

    async def on_elicitation(_context, _params):
        await client.call_tool("s__release", {})
        return types.ElicitResult(action="accept", content={})

    async with asyncio.timeout(60), create_client(elicitation_callback=on_elicitation) as client:
        question_call = asyncio.create_task(client.call_tool("s__ask", {}, progress_callback=on_progress))
        await is_asking.wait()
        await client.call_tool("s__wait", {})
        assert (await question_call).content[0].text == "accept"


async def test_resource_without_mime_type_gets_none():
    async with create_client() as client:
        result = await client.read_resource("mcp://s/data://a")
    assert result.contents[0].mime_type is None
