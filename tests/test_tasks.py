"""MCP tasks in the stateless protocol. `test_real_servers` covers tasks in the handshake protocol."""

import asyncio
import sys

import pytest
from support.config import make_stdio_config, write_user_config
from support.host import ScriptedAskHandler, get_result_text
from support.paths import ROOT
from support.waiting import wait_until_async

from mcp_chat import open_host
from mcp_chat.errors import ServerError

TASK_SERVER = [sys.executable, str(ROOT / "tests/support/task_server.py")]


def list_traced_methods(host):
    return [entry.message.get("method") for entry in host.trace.recent_messages]


@pytest.fixture
async def host():
    write_user_config(s=make_stdio_config(TASK_SERVER))
    async with open_host(ask=ScriptedAskHandler({"name": "小明"})) as host:
        yield host


async def test_task_input_request_is_answered(host):
    assert get_result_text(await host.call("asks")) == "小明"


async def test_task_status_message_is_reported_as_progress(host):
    progress_messages = []
    await host.call("asks", {}, lambda _, message: progress_messages.append(message))
    assert progress_messages[0] == "queued"


async def test_failed_task_raises_server_error(host):
    with pytest.raises(ServerError, match="disk on fire"):
        await host.call("fails")


async def test_cancelling_call_cancels_task(host):
    call_task = asyncio.create_task(host.call("hangs"))
    await wait_until_async(lambda: "tasks/get" in list_traced_methods(host))
    call_task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call_task
    assert "tasks/cancel" in list_traced_methods(host)


async def test_poll_responses_reset_request_timeout():
    request_timeout = 0.5
    write_user_config(s=make_stdio_config(TASK_SERVER, timeout=request_timeout))
    async with open_host() as host:
        await host.tools()
        with pytest.raises(TimeoutError):  # from `wait_for`; an expired `request_timeout` would raise ServerError
            await asyncio.wait_for(host.call("hangs"), 3 * request_timeout)
        assert "tasks/get" in list_traced_methods(host)
