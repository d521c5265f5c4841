"""Tests of serving the examples and the gateway over stdio, Streamable HTTP and SSE."""

import asyncio
import json
import os
import subprocess
from contextlib import contextmanager

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from support.config import make_raw_server_config, write_user_config
from support.paths import EXTRAS, ROOT
from support.processes import MCP_CHAT, find_free_port, reserve_closed_port, run_cli, run_server_process
from support.waiting import wait_until_async

from mcp_chat import open_host

# Maps a command to the tool to call, its arguments, and text that the result must contain.
SAMPLE_CALLS = {
    "example calculator": ("multiply", {"a": 6, "b": 7}, "42"),
    "example weather --api-url {unreachable_url}": ("get_weather", {"city": "北京"}, "cannot be reached"),
    "example users": ("query-user", {"userId": "002"}, "李四"),
    "example files --root .": ("list_files", {}, "(empty)"),
    "example desktop --root .": ("count_txt_files", {}, "0"),
    "serve": ("calculator__add", {"a": 1, "b": 2}, "3"),
}
AUTH_TOKEN = "long-secret"
AUTH_HEADER = {"Authorization": f"Bearer {AUTH_TOKEN}"}
ALLOWED_ORIGIN = "https://app.example"


@contextmanager
def serve_over_http(args, transport, **popen_options):
    """Run mcp-chat with `args` on `transport` ("http" or "sse"), and yield the URL of its MCP endpoint."""
    port = find_free_port()
    argv = [*MCP_CHAT, *args, "--transport", transport, "--port", str(port)]
    with run_server_process(argv, port, **popen_options) as origin:
        yield f"{origin}/sse" if transport == "sse" else f"{origin}/mcp"


def make_initialize_params(protocol_version):
    return {"protocolVersion": protocol_version, "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}


def call_with_typescript_client(**job):
    """Run `client.mjs` with `job`, and return the text of the tool's result."""
    sdk_directory = EXTRAS / "node_modules/@modelcontextprotocol/sdk"
    output = subprocess.check_output(["node", ROOT / "tests/support/client.mjs", sdk_directory, json.dumps(job)])
    return json.loads(output)["content"][0]["text"]


@pytest.fixture
def unreachable_url():
    with reserve_closed_port() as port:
        yield f"http://127.0.0.1:{port}"


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["stdio", "http", "sse"])
@pytest.mark.parametrize("command", SAMPLE_CALLS)
async def test_server_works_with_official_sdk_clients(command, transport, unreachable_url):
    tool_name, arguments, expected_text = SAMPLE_CALLS[command]
    args = command.format(unreachable_url=unreachable_url).split()
    argv = [*MCP_CHAT, *args]

    async def check_clients(server, url=None):
        async with Client(server) as client:
            tools = (await client.list_tools()).tools
            result = await client.call_tool(tool_name, arguments)
        assert tool_name in [tool.name for tool in tools]
        assert expected_text in result.content[0].text
        text = call_with_typescript_client(transport=transport, argv=argv, url=url, tool=tool_name, arguments=arguments)
        assert expected_text in text

    if transport == "stdio":
        await check_clients(StdioServerParameters(command=argv[0], args=argv[1:], env=dict(os.environ)))
    else:
        with serve_over_http(args, transport) as url:
            await check_clients(sse_client(url) if transport == "sse" else url, url)


def send_initial_request(url, headers):
    """Send the first request of a session, and return the response without reading its body."""
    method = "GET" if url.endswith("/sse") else "POST"
    message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": make_initialize_params("2025-11-25")}
    with httpx2.stream(method, url, headers=headers, json=message) as response:
        return response


@pytest.mark.xdist_group("access-control")
class TestAccessControl:
    @pytest.fixture(scope="class", params=["http", "sse"])
    @staticmethod
    def url(request, class_home):
        env = {**os.environ, "MCP_AUTH_TOKEN": AUTH_TOKEN}
        with serve_over_http(["example", "calculator", "--cors", ALLOWED_ORIGIN], request.param, env=env) as url:
            yield url

    @pytest.mark.parametrize(
        ("headers", "expected_status"),
        [
            pytest.param({}, 401, id="missing-token"),
            pytest.param({"Authorization": "Bearer wrong"}, 401, id="wrong-token"),
            pytest.param(AUTH_HEADER | {"Origin": "https://evil.example"}, 403, id="unknown-origin"),
            pytest.param(AUTH_HEADER | {"Host": "evil.example"}, 421, id="unknown-host"),
            pytest.param(AUTH_HEADER, 200, id="valid"),
        ],
    )
    def test_token_origin_and_host_are_validated(self, url, headers, expected_status):
        assert send_initial_request(url, headers).status_code == expected_status

    def test_allowed_origin_receives_cors_header(self, url):
        response = send_initial_request(url, AUTH_HEADER | {"Origin": ALLOWED_ORIGIN})
        assert response.headers["access-control-allow-origin"] == ALLOWED_ORIGIN

    def test_cors_preflight_requires_no_token(self, url):
        response = httpx2.options(url, headers={"Origin": ALLOWED_ORIGIN, "Access-Control-Request-Method": "POST"})
        assert response.status_code == 200


def test_non_loopback_host_requires_token():
    # The port is reserved, so that a regression fails to bind instead of exposing the gateway.
    with reserve_closed_port() as port:
        process = run_cli("serve", "--transport", "http", "--host", "0.0.0.0", "--port", str(port))
    assert process.returncode == 2
    assert "MCP_AUTH_TOKEN" in process.stderr


async def list_tool_names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


async def inspect_raw_server(client):
    result = await client.call_tool("s__inspect")
    return json.loads(result.content[0].text)


@pytest.mark.slow
@pytest.mark.xdist_group("http-gateway")
class TestHttpGateway:
    @pytest.fixture(scope="class")
    @staticmethod
    def url(class_home):
        write_user_config(s=make_raw_server_config(deny=["crash"]), calculator={"example": "calculator"})
        with (
            open(class_home / "log", "w", encoding="utf-8") as log_file,
            serve_over_http(["serve"], "http", stderr=log_file) as url,
        ):
            yield url

    @pytest.fixture
    async def client(self, url):
        async with Client(url) as client:
            yield client

    async def test_results_and_progress_are_routed_to_50_concurrent_clients(self, url):
        def get_step_count(client_index):
            return client_index % 3 + 1

        async def run_client(client_index):
            progress_values = []

            async def on_progress(progress, _total, _message):
                progress_values.append(progress)

            # The tool takes 0.2 s so that the calls overlap.
            arguments = {"label": str(client_index), "seconds": 0.2, "steps": get_step_count(client_index)}
            async with Client(url, mode="legacy" if client_index % 2 else "auto") as client:
                result = await client.call_tool("s__write", arguments, progress_callback=on_progress)
            return result.content[0].text, len(progress_values)

        results = await asyncio.gather(*(run_client(index) for index in range(50)))
        assert results == [(str(index), get_step_count(index)) for index in range(50)]

    async def test_denied_tool_is_not_callable(self, client):
        result = await client.call_tool("s__crash")
        assert result.is_error

    async def test_denied_tool_is_not_listed(self, client):
        tool_names = await list_tool_names(client)
        assert "s__echo" in tool_names
        assert "s__crash" not in tool_names

    async def test_tool_list_change_is_sent_to_stateless_and_legacy_clients(self, url, client):
        legacy_messages = asyncio.Queue()
        async with Client(url, mode="legacy", message_handler=legacy_messages.put) as legacy_client:
            assert legacy_client.server_capabilities.tools.list_changed
            assert "s__zebra" not in await list_tool_names(legacy_client)
            async with client.listen(tools_list_changed=True) as changes:
                await client.call_tool("s__grow")
                await asyncio.wait_for(asyncio.gather(anext(changes), legacy_messages.get()), timeout=30)
            tool_names = await list_tool_names(legacy_client)
        assert "s__zebra" in tool_names
        assert "s__crash" not in tool_names

    async def test_cancellation_is_relayed_to_server(self, client):
        async def has_call_started():
            return "+pending" in (await inspect_raw_server(client))["events"]

        async def has_one_cancellation():
            return (await inspect_raw_server(client))["cancelled"] == 1

        pending_call = asyncio.create_task(client.call_tool("s__write", {"label": "pending", "seconds": 600}))
        await wait_until_async(has_call_started)
        pending_call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await pending_call
        await wait_until_async(has_one_cancellation)

    async def test_resource_template_is_relayed(self, client):
        template = (await client.list_resource_templates()).resource_templates[0]
        result = await client.read_resource(template.uri_template.format(name="小明"))
        assert result.contents[0].text == "Hello, 小明!"

    async def test_prompt_is_relayed(self, client):
        prompt = await client.get_prompt("calculator__solve", {"problem": "2+2"})
        assert "2+2" in prompt.messages[0].content.text

    async def test_call_log_masks_password(self, client, class_home):
        await client.call_tool("s__echo", {"text": "t", "password": "hunter22"})
        expected_entry = 's__echo {"text":"t","password":"***"} ok in '
        await wait_until_async(lambda: expected_entry in (class_home / "log").read_text(encoding="utf-8"))


@pytest.mark.slow
async def test_langchain_tool_forwards_reserved_argument_names():
    from mcp_chat.langchain import langchain_tools

    write_user_config(s=make_raw_server_config())
    arguments = {"text": "t", "config": "c", "run_manager": "r", "self": "s"}
    async with open_host(yes=True) as host:
        tools = {tool.name: tool for tool in await langchain_tools(host)}
        result_text = await tools["s__echo"].ainvoke(arguments)
    assert json.loads(result_text) == arguments


async def test_multipart_resource_preserves_uri_of_each_part():
    write_user_config(s=make_raw_server_config("parts"))
    with serve_over_http(["serve"], "http") as url:
        async with Client(url) as client:
            result = await client.read_resource("mcp://s/dir://all")
    assert [part.uri for part in result.contents] == ["mcp://s/dir://all/a", "mcp://s/dir://all/b"]


def test_gateway_rejects_lone_surrogate_and_continues_serving():
    write_user_config(s=make_raw_server_config())
    gateway = subprocess.Popen([*MCP_CHAT, "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def send_message(**message):
        gateway.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        gateway.stdin.flush()

    def send_request(request_id, method, params):
        send_message(id=request_id, method=method, params=params)
        return next(message for message in map(json.loads, gateway.stdout) if "id" in message)

    with gateway:
        send_request(1, "initialize", make_initialize_params("2025-06-18"))
        send_message(method="notifications/initialized")
        error_response = send_request(2, "tools/call", {"name": "s__echo", "arguments": {"text": "cut \ud83d"}})
        next_response = send_request(3, "tools/call", {"name": "s__echo", "arguments": {"text": "valid"}})
        gateway.communicate(timeout=30)
    assert "error" in error_response
    assert next_response["result"]["content"][0]["text"] == "valid"
