"""A progress value without a total reaches a gateway's client unchanged, also through the daemon."""

import os
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from support.config import make_stdio_config, write_user_config
from support.processes import MCP_CHAT, run_cli, skip_on_windows

SERVER_SOURCE = """
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("rows")

@server.tool()
async def count_rows(context: Context) -> str:
    await context.report_progress(4200)
    return "done"

server.run()
"""


@pytest.mark.slow
@skip_on_windows("there is no daemon on Windows")
@pytest.mark.parametrize("keep", [False, True])
async def test_gateway_forwards_progress_without_total(keep):
    Path("rows.py").write_text(SERVER_SOURCE, encoding="utf-8")
    write_user_config(s=make_stdio_config([sys.executable, "rows.py"], keep=keep))
    reports = []

    async def on_progress(progress, total, message):
        reports.append((progress, total))

    gateway = StdioServerParameters(command=MCP_CHAT[0], args=[*MCP_CHAT[1:], "serve"], env=dict(os.environ))
    try:
        async with Client(gateway) as client:
            await client.call_tool("s__count_rows", {}, progress_callback=on_progress)
    finally:
        run_cli("down")
    assert reports == [(4200, None)]
