"""Third-party servers (npm's reference servers, old releases of the Python SDK) and load tests."""

import asyncio
import os
import random
import signal
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil
import pytest
from support.config import make_raw_server_config, make_stdio_config, write_user_config
from support.host import get_result_text, join_notices, record_events
from support.paths import EXTRAS
from support.processes import SDK_SERVER, build_npm_server_command, find_free_port, run_server_process
from support.waiting import wait_until_async

from mcp_chat import asking, open_host
from mcp_chat.errors import ServerError
from mcp_chat.servers.content import parse_content_blocks, parse_tool_result

pytestmark = pytest.mark.slow

OLD_SDK_SERVER_SOURCE = """
import sys
from mcp.server.fastmcp import FastMCP
server = FastMCP("old", port=int(sys.argv[2]), host="127.0.0.1")
@server.tool()
def uppercase(text: str) -> str:
    return text.upper()
server.run(sys.argv[1])
"""

EVERYTHING_TOOL_ARGUMENTS = {
    "echo": {"message": "中"},
    "get-sum": {"a": 1, "b": 2},
    "get-annotated-message": {"messageType": "success", "includeImage": True},
    "get-structured-content": {"location": "Chicago"},
    "gzip-file-as-resource": {"data": "data:text/plain;base64,aGk="},  # the default `data` is a remote URL
    "trigger-long-running-operation": {"duration": 0.2, "steps": 2},
    "trigger-sampling-request": {"prompt": "hi"},
    "trigger-url-elicitation": {"url": "https://example.com/"},
    "simulate-research-query": {"topic": "tea", "ambiguous": True},
}
EVERYTHING_PROMPT_ARGUMENTS = {
    "city": "北京",
    "department": "Sales",
    "name": "David",
    "resourceType": "Text",
    "resourceId": "1",
}
# server-everything registers these after the handshake, because they depend on the client's capabilities.
EVERYTHING_CONDITIONAL_TOOLS = {
    "get-roots-list",
    "trigger-sampling-request",
    "trigger-elicitation-request",
    "trigger-url-elicitation",
    "simulate-research-query",
}


class ResourceUsage(NamedTuple):
    file_descriptor_count: int
    task_count: int
    memory_bytes: int


def measure_resource_usage():
    process = psutil.Process()
    return ResourceUsage(process.num_fds(), len(asyncio.all_tasks()), process.memory_info().rss)


@contextmanager
def configure_server(argv, transport, port, settings=None, **process_options):
    """Configure `argv` as the server `s`. Unless `transport` is stdio, also run it for the duration of the block."""
    settings = settings or {}
    if transport == "stdio":
        write_user_config(s=make_stdio_config(argv, **settings))
        yield
    else:
        with run_server_process(argv, port, **process_options) as origin:
            write_user_config(s={"url": origin, **settings})
            yield


def configure_old_sdk_server(sdk, transport):
    port = find_free_port()
    argv = [str(EXTRAS / sdk / "bin/python"), "-c", OLD_SDK_SERVER_SOURCE, transport, str(port)]
    return configure_server(argv, transport, port)


async def accept_question(question):
    return {"name": "小明"} if isinstance(question, asking.FillForm) else True


@pytest.fixture(params=["stdio", "sse", "streamableHttp"])
async def everything_host(request, model, home):
    """A host that is connected to server-everything. Any notice fails the test at teardown."""
    transport = request.param
    port = find_free_port()
    argv = build_npm_server_command("server-everything", transport)
    with configure_server(argv, transport, port, {"roots": [str(home)]}, env={**os.environ, "PORT": str(port)}):
        async with open_host(ask=accept_question) as host:

            async def has_conditional_tools():
                return {tool.name for tool in await host.tools()} >= EVERYTHING_CONDITIONAL_TOOLS

            events = record_events(host)
            await wait_until_async(has_conditional_tools)
            yield host
            assert not join_notices(events)


async def test_server_everything_tools_succeed(everything_host):
    tools = await everything_host.tools()
    assert len(tools) >= 16
    for tool in tools:
        result = await everything_host.call(tool.full_name, EVERYTHING_TOOL_ARGUMENTS.get(tool.name))
        content = parse_tool_result(result)
        assert not result.get("isError"), f"{tool.name}: {content.text}"


async def test_server_everything_receives_roots(everything_host, home):
    result = await everything_host.call("get-roots-list")
    assert home.as_uri() in parse_tool_result(result).text


@pytest.mark.parametrize(
    ("tool_name", "expected_text"),
    [
        pytest.param("trigger-sampling-request", "Done.", id="sampling"),
        pytest.param("trigger-elicitation-request", "小明", id="elicitation"),
        pytest.param("simulate-research-query", "Research Report: tea", id="task"),
    ],
)
async def test_server_everything_requests_are_answered(everything_host, tool_name, expected_text):
    result = await everything_host.call(tool_name, EVERYTHING_TOOL_ARGUMENTS.get(tool_name))
    assert expected_text in parse_tool_result(result).text


async def test_server_everything_resources_are_readable(everything_host):
    server = everything_host.servers["s"]
    uris = [resource["uri"] for resource in await server.get_items("resources")]
    uris += [template["uriTemplate"].format(resourceId=1) for template in await server.get_items("templates")]
    assert len(uris) > 8
    for uri in uris:
        result = await everything_host.read("s", uri)
        assert parse_content_blocks(result["contents"]).text, uri


async def test_server_everything_prompts_are_rendered(everything_host):
    prompts = await everything_host.servers["s"].get_items("prompts")
    assert prompts
    for prompt in prompts:
        required_names = [argument["name"] for argument in prompt.get("arguments", ()) if argument["required"]]
        arguments = {name: EVERYTHING_PROMPT_ARGUMENTS[name] for name in required_names}
        result = await everything_host.prompt(prompt["name"], arguments)
        assert result["messages"], prompt["name"]


async def test_server_filesystem_tools_succeed(home):
    directory = str(home / "work")
    file_path = str(home / "work/笔记.txt")
    write_user_config(s=make_stdio_config(build_npm_server_command("server-filesystem", directory)))
    arguments_by_tool = {  # in call order
        "write_file": {"path": file_path, "content": "one"},
        "edit_file": {"path": file_path, "edits": [{"oldText": "one", "newText": "two"}]},
        "read_file": {"path": file_path},
        "read_text_file": {"path": file_path},
        "read_media_file": {"path": file_path},
        "get_file_info": {"path": file_path},
        "read_multiple_files": {"paths": [file_path]},
        "create_directory": {"path": directory},
        "list_directory": {"path": directory},
        "list_directory_with_sizes": {"path": directory},
        "directory_tree": {"path": directory},
        "search_files": {"path": directory, "pattern": "*.txt"},
        "move_file": {"source": file_path, "destination": str(home / "work/moved.txt")},
        "list_allowed_directories": {},
    }
    async with open_host() as host:
        assert {tool.name for tool in await host.tools()} == arguments_by_tool.keys()
        results = {name: await host.call(name, arguments) for name, arguments in arguments_by_tool.items()}
    assert not [name for name, result in results.items() if result.get("isError")]
    assert parse_tool_result(results["read_text_file"]).text == "two"


@pytest.mark.parametrize("transport", ["stdio", "sse"])
@pytest.mark.parametrize("sdk", ["mcp-1.6", "mcp-1.x"])
async def test_old_sdk_server_handles_calls(sdk, transport):
    with configure_old_sdk_server(sdk, transport):
        for _ in range(2):  # without and with a cached probe result
            async with open_host() as host:
                result = await host.call("s.uppercase", {"text": "中a"})
            assert parse_tool_result(result).text == "中A"


async def test_slow_protocol_probe_is_not_repeated_for_sdk_1_6():
    with configure_old_sdk_server("mcp-1.6", "stdio"):
        async with open_host() as host:
            await host.tools()
        async with open_host() as host:
            await host.tools()
            assert host.trace.recent_messages[0].message["method"] == "initialize"


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["stdio", "sse", "streamable-http"])
async def test_50_mb_result_is_received(web_servers, transport, protocol):
    server_config = make_stdio_config(SDK_SERVER) if transport == "stdio" else {"url": web_servers[transport]}
    write_user_config(s={**server_config, "protocol": protocol})
    async with open_host() as host:
        result = await host.call("s.big", {"length": 50_000_000})
    assert len(get_result_text(result)) == 50_000_000


@pytest.mark.timeout(600)
async def test_ten_thousand_calls_under_random_kills_leak_no_resources():
    server_names = ["a", "b", "c"]
    write_user_config(**{name: make_raw_server_config() for name in server_names})
    rng = random.Random(1)
    test_process = psutil.Process()
    unrelated_children = set(test_process.children())
    killed_processes = []
    usage_samples = []
    success_count = 0

    async def try_echo(text):
        """Return whether the call succeeded. A successful call must return `text`."""
        try:
            result = await host.call(f"{rng.choice(server_names)}.echo", {"text": text})
        except ServerError:
            return False
        assert get_result_text(result) == text
        return True

    async def kill_random_server():
        children = sorted(set(test_process.children()) - unrelated_children, key=lambda child: child.pid)
        server_processes = [child for child in children if child.name() != "sh"]  # not their reapers
        if server_processes:
            await asyncio.sleep(rng.random() / 300)  # random jitter, so that the kill hits any phase of a call
            with suppress(psutil.NoSuchProcess):
                process = rng.choice(server_processes)
                process.send_signal(signal.SIGKILL)
                killed_processes.append(process)

    async with open_host() as host:
        for batch_index in range(1000):
            calls = asyncio.gather(*(try_echo(f"{batch_index}-{call_index}") for call_index in range(10)))
            if rng.random() < 0.1:
                await kill_random_server()
            success_count += sum(await asyncio.wait_for(calls, 30))
            if batch_index in (200, 999):
                await wait_until_async(lambda: not any(process.is_running() for process in killed_processes))
                await asyncio.gather(*(server.restart() for server in host.servers))
                usage_samples.append(measure_resource_usage())

    baseline_usage, final_usage = usage_samples
    assert success_count > 9000
    assert final_usage.file_descriptor_count <= baseline_usage.file_descriptor_count
    assert final_usage.task_count <= baseline_usage.task_count
    assert final_usage.memory_bytes - baseline_usage.memory_bytes < 15_000_000
    assert set(test_process.children(recursive=True)) <= unrelated_children
