"""Tests of the messages that the gateway relays, with stateless and legacy protocol versions on either side."""

import asyncio
import json
import os
import sys
from contextlib import suppress

import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from support.config import make_raw_server_config, make_stdio_config, write_user_config
from support.processes import (
    MCP_CHAT,
    SDK_SERVER,
    build_npm_server_command,
    find_free_port,
    run_cli,
    run_server_process,
    skip_on_windows,
)
from support.waiting import wait_until_async

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")

NOTE_URI = "mcp://s/note://today"


@pytest.fixture(scope="module")
def anyio_backend():
    """Widen the scope of the shared fixture, which class-scoped async fixtures require."""
    return "asyncio"


def make_gateway_parameters(*args):
    return StdioServerParameters(command=MCP_CHAT[0], args=[*MCP_CHAT[1:], "serve", *args], env=dict(os.environ))


class ClientRecorder:
    """Creates clients that record what the gateway sends, and that fill in each form with `user_name`.

    With an `elicitation_barrier`, a client waits at the barrier before it responds to an elicitation.
    """

    def __init__(self, user_name="Ada", elicitation_barrier=None):
        self.user_name = user_name
        self.elicitation_barrier = elicitation_barrier
        self.requests = []
        self.logs = []
        self.updated_uris = []
        self.tool_list_change_count = 0

    def create_client(self, server, mode):
        return Client(
            server,
            mode=mode,
            log_level="info",
            elicitation_callback=self.on_elicitation,
            sampling_callback=self.on_sampling,
            logging_callback=self.on_log,
            message_handler=self.on_message,
        )

    async def on_elicitation(self, _context, params):
        self.requests.append(params)
        if self.elicitation_barrier:
            await asyncio.wait_for(self.elicitation_barrier.wait(), timeout=30)
        content = {"name": self.user_name} if params.mode == "form" else None
        return types.ElicitResult(action="accept", content=content)

    async def on_sampling(self, _context, params):
        self.requests.append(params)
        return types.CreateMessageResult(role="assistant", content=types.TextContent(text="teal"), model="m")

    async def on_log(self, params):
        self.logs.append((params.logger, params.data))

    async def on_message(self, message):
        if isinstance(message, types.ResourceUpdatedNotification):
            self.updated_uris.append(message.params.uri)
        elif isinstance(message, types.ToolListChangedNotification):
            self.tool_list_change_count += 1


async def call_tool(client, tool_name, **arguments):
    """Return the text of the tool's result."""
    result = await client.call_tool(tool_name, arguments)
    return result.content[0].text


def make_relay_param(name, client_mode, server_settings, *marks):
    return pytest.param((client_mode, server_settings), id=name, marks=[pytest.mark.xdist_group(name), *marks])


@pytest.fixture(
    scope="class",
    params=[
        make_relay_param("stateless-to-legacy", "auto", {"protocol": "legacy"}),
        make_relay_param("legacy-to-stateless", "legacy", {}, pytest.mark.slow),
        make_relay_param("stateless-to-stateless", "auto", {}, pytest.mark.slow),
        make_relay_param("legacy-to-legacy", "legacy", {"protocol": "legacy"}, pytest.mark.slow),
        make_relay_param(
            "stateless-to-daemon", "auto", {"keep": True}, pytest.mark.slow, skip_on_windows("Windows has no daemon")
        ),
    ],
)
def client_mode(request, class_home):
    """Configure the SDK server for one combination of protocol versions, and yield the client's mode."""
    client_mode, server_settings = request.param
    write_user_config(s=make_stdio_config(SDK_SERVER, **server_settings))
    yield client_mode
    if "keep" in server_settings:
        run_cli("down")


class TestRelay:
    @pytest.fixture(scope="class")
    @staticmethod
    def recorder(client_mode):
        return ClientRecorder()

    @pytest.fixture(scope="class")
    @staticmethod
    async def client(recorder, client_mode):
        async with recorder.create_client(make_gateway_parameters(), client_mode) as client:
            yield client

    @pytest.fixture(autouse=True)
    def _clear_requests(self, recorder):
        recorder.requests.clear()

    async def test_form_elicitation_is_relayed_with_server_name(self, client, recorder):
        assert await call_tool(client, "s__order") == "1 small for Ada"
        assert [request.message for request in recorder.requests] == ["s: Your order?"]

    async def test_sampling_request_is_relayed(self, client, recorder):
        assert await call_tool(client, "s__sample") == "teal"
        assert [request.stop_sequences for request in recorder.requests] == [["STOP"]]

    async def test_url_elicitation_is_relayed(self, client, recorder):
        assert await call_tool(client, "s__visit") == "welcome"
        assert [request.url for request in recorder.requests] == ["https://example.com/in"]

    async def test_log_message_is_relayed_during_call(self, client, recorder):
        # A stateless client receives log messages only while its request is pending.
        pending_call = asyncio.create_task(call_tool(client, "s__work", seconds=600))
        await wait_until_async(lambda: recorder.logs)
        pending_call.cancel()
        with suppress(asyncio.CancelledError):
            await pending_call
        assert recorder.logs == [("s", "working on it")]

    async def test_completion_is_relayed(self, client):
        result = await client.complete(types.PromptReference(name="s__greet"), {"name": "name", "value": "Al"})
        assert result.completion.values == ["Alice", "Albert"]

    @pytest.fixture(scope="class")
    @staticmethod
    async def client_without_callbacks(client, client_mode):
        # The gateway waits only 2 s for the instructions of an uncached server, so fill the cache first.
        await client.list_tools()
        async with Client(make_gateway_parameters(), mode=client_mode) as second_client:
            yield second_client

    async def test_cached_server_instructions_are_relayed(self, client_without_callbacks):
        assert "Always be brief." in client_without_callbacks.instructions

    async def test_elicitation_without_client_support_returns_error(self, client_without_callbacks):
        result = await client_without_callbacks.call_tool("s__order", {})
        assert result.is_error


@pytest.fixture(scope="class")
def gateway_url(class_home):
    """Run an HTTP gateway for the SDK server. It writes its trace to the file `trace` in `class_home`."""
    write_user_config(s=make_stdio_config(SDK_SERVER))
    port = find_free_port()
    argv = [*MCP_CHAT, "serve", "--transport", "http", "--port", str(port), "--trace", class_home / "trace"]
    with run_server_process(argv, port) as origin:
        yield f"{origin}/mcp"


@pytest.mark.xdist_group("concurrent-clients")
class TestConcurrentClients:
    async def test_elicitation_is_routed_to_calling_client(self, gateway_url):
        barrier = asyncio.Barrier(3)  # all three elicitations are pending at the same time

        async def call_order_tool(user_name, mode):
            async with ClientRecorder(user_name, barrier).create_client(gateway_url, mode) as client:
                return await call_tool(client, "s__order")

        orders = await asyncio.gather(
            call_order_tool("Ada", "auto"), call_order_tool("Bo", "legacy"), call_order_tool("Cy", "legacy")
        )
        assert orders == ["1 small for Ada", "1 small for Bo", "1 small for Cy"]

    async def test_resource_update_is_sent_only_to_subscribers(self, gateway_url):
        stateless, legacy, non_subscriber = ClientRecorder(), ClientRecorder(), ClientRecorder()
        async with (
            stateless.create_client(gateway_url, "auto") as stateless_client,
            legacy.create_client(gateway_url, "legacy") as legacy_client,
            non_subscriber.create_client(gateway_url, "legacy") as non_subscriber_client,
        ):
            await legacy_client.subscribe_resource(NOTE_URI)
            async with stateless_client.listen(resource_subscriptions=[NOTE_URI]):
                await call_tool(non_subscriber_client, "s__touch")
                await wait_until_async(lambda: stateless.updated_uris == [NOTE_URI])
                await wait_until_async(lambda: legacy.updated_uris == [NOTE_URI])

            # A later notification on the same stream shows that no resource update is still in transit.
            previous_count = non_subscriber.tool_list_change_count
            await call_tool(non_subscriber_client, "s__grow", name="new_tool")
            await wait_until_async(lambda: non_subscriber.tool_list_change_count > previous_count)
            assert non_subscriber.updated_uris == []


@pytest.mark.slow
@pytest.mark.windows_too
async def test_upstream_subscription_lasts_until_last_subscriber_disconnects(gateway_url, class_home):
    def has_unsubscribed():
        # The gateway unsubscribes from a stateless server by canceling its `subscriptions/listen` request.
        return "notifications/cancelled" in (class_home / "trace").read_text(encoding="utf-8")

    legacy = ClientRecorder()
    async with legacy.create_client(gateway_url, "legacy") as legacy_client, Client(gateway_url) as stateless_client:
        await legacy_client.subscribe_resource(NOTE_URI)
        async with stateless_client.listen(resource_subscriptions=[NOTE_URI]):
            await call_tool(stateless_client, "s__touch")
            await wait_until_async(lambda: legacy.updated_uris == [NOTE_URI])
        await call_tool(stateless_client, "s__touch")
        await wait_until_async(lambda: legacy.updated_uris == [NOTE_URI, NOTE_URI])
        assert not has_unsubscribed()
    await wait_until_async(has_unsubscribed)


ELICITING_RESOURCE_SERVER_SOURCE = """
from mcp import types
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("eliciting")

@server.resource("ask://{topic}")
def read_topic(topic: str, context: Context):
    if context.input_responses:
        return context.input_responses["who"].content["name"]
    form = {"message": "Who?", "requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}}}
    return types.InputRequiredResult(input_requests={"who": types.ElicitRequest(params=form)})

server.run()
"""


@pytest.mark.slow
async def test_elicitation_during_resource_read_is_relayed_to_stateless_client():
    write_user_config(s=make_stdio_config([sys.executable, "-c", ELICITING_RESOURCE_SERVER_SOURCE]))
    async with ClientRecorder("Ada").create_client(make_gateway_parameters(), "auto") as client:
        result = await client.read_resource("mcp://s/ask://a")
    assert result.contents[0].text == "Ada"


@pytest.mark.slow
async def test_subscription_is_relayed_to_legacy_server():
    write_user_config(s=make_stdio_config(build_npm_server_command("server-everything")))
    recorder = ClientRecorder()
    async with recorder.create_client(make_gateway_parameters(), "auto") as client:
        uri = (await client.list_resources()).resources[0].uri
        async with client.listen(resource_subscriptions=[uri]):
            await call_tool(client, "s__toggle-subscriber-updates")
            await wait_until_async(lambda: recorder.updated_uris)
    assert recorder.updated_uris[0] == uri


@pytest.mark.xdist_group("gateway-search-mode")
class TestSearchMode:
    @pytest.fixture(scope="class")
    @staticmethod
    async def client(class_home):
        write_user_config(s=make_raw_server_config(deny=["inspect"]))
        async with Client(make_gateway_parameters("--tool-mode", "search")) as client:
            yield client

    @pytest.fixture
    async def tools(self, client):
        return (await client.list_tools()).tools

    async def test_only_search_and_call_tools_are_listed(self, tools):
        assert [tool.name for tool in tools] == ["search_tools", "call_tool"]

    async def test_search_description_names_upstream_tools(self, tools):
        search_definition, _ = tools
        assert "echo" in search_definition.description

    async def test_call_tool_is_not_read_only(self, tools):
        _, call_definition = tools
        assert not call_definition.annotations.read_only_hint

    async def test_search_returns_matching_definition(self, client):
        definition = json.loads(await call_tool(client, "search_tools", query="echo"))
        assert definition["name"] == "s__echo"

    async def test_call_tool_runs_upstream_tool(self, client):
        assert await call_tool(client, "call_tool", name="s__echo", arguments={"text": "中"}) == "中"

    async def test_call_tool_rejects_denied_tool(self, client):
        result = await client.call_tool("call_tool", {"name": "s__inspect"})
        assert result.is_error


@pytest.mark.xdist_group("gateway-denied-resources")
class TestDeniedResources:
    @pytest.fixture(scope="class")
    @staticmethod
    async def client(class_home):
        write_user_config(s=make_stdio_config(SDK_SERVER, deny=["read_resource"]))
        async with Client(make_gateway_parameters()) as client:
            yield client

    async def test_resources_are_not_listed(self, client):
        assert (await client.list_resources()).resources == []

    async def test_read_is_rejected(self, client):
        with pytest.raises(MCPError, match="denied"):
            await client.read_resource(NOTE_URI)
