"""Failures that must not lose a task or leave a server running."""

import subprocess
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import psutil
import pytest
from mcp import MCPError, types
from support.config import make_raw_server_config, write_user_config
from support.processes import MCP_CHAT, have_ended, skip_on_windows
from support.waiting import wait_until

from mcp_chat.servers.tasks import UntypedPayload, follow_task


async def test_task_survives_failed_poll():
    unavailable = MCPError(types.INTERNAL_ERROR, "Server returned an error response")  # the SDK's form of HTTP 503
    completed = UntypedPayload(status="completed", result={"content": []})
    session = Mock(request=AsyncMock(side_effect=[unavailable, completed]))
    state = {"taskId": "1", "resultType": "task", "status": "working", "pollIntervalMs": 1}
    assert await follow_task(session, state, Mock()) == {"content": []}


@pytest.mark.slow
@skip_on_windows("a job object ends the server there")
def test_sigkill_terminates_server_that_ignores_eof():
    write_user_config(s=make_raw_server_config("stubborn", "starts=starts"))
    with psutil.Popen([*MCP_CHAT, "call", "s.nap", "seconds=60"], stdin=subprocess.DEVNULL) as process:
        wait_until(lambda: Path("starts").exists() and len(process.children(recursive=True)) == 3)
        descendants = process.children(recursive=True)
        process.kill()
    wait_until(lambda: have_ended(descendants))
