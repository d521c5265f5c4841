"""MCP features on each transport and protocol version, and handling of malformed server data."""

import asyncio
import json
from pathlib import Path

import pytest
from support.config import make_catalog_server_config, make_raw_server_config, make_stdio_config, write_user_config
from support.endpoint import make_call, make_tool_call_response
from support.host import ScriptedAskHandler, get_result_text, join_notices, record_events
from support.processes import SDK_SERVER, run_cli
from support.waiting import wait_until_async

from mcp_chat import open_host
from mcp_chat.errors import ServerError
from mcp_chat.servers.content import parse_tool_result
from mcp_chat.tools.tool_call import Caller, ToolCall

# The default run uses one variant, on a shared HTTP server. Each stdio variant starts an SDK server process.
SLOW_MARKS = [pytest.mark.slow, pytest.mark.windows_too]
CONNECTION_VARIANTS = [
    pytest.param("stdio auto", marks=SLOW_MARKS),
    pytest.param("stdio legacy", marks=SLOW_MARKS),
    "streamable-http auto",
    pytest.param("streamable-http legacy", marks=SLOW_MARKS),
    pytest.param("sse legacy", marks=SLOW_MARKS),
]


def make_text_block(text):
    return {"type": "text", "text": text}


def make_tool_definition(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, **fields}


@pytest.fixture(params=CONNECTION_VARIANTS)
def connection_variant(request, web_servers, home):
    """Configure the SDK server as `s`, and return the transport and `protocol` setting, separated by a space."""
    transport, protocol = request.param.split()
    server_config = make_stdio_config(SDK_SERVER) if transport == "stdio" else {"url": web_servers[transport]}
    write_user_config(s={**server_config, "protocol": protocol, "roots": [str(home)]})
    return request.param


async def test_protocol_version_is_negotiated(connection_variant):
    expected_version = "2026-07-28" if "auto" in connection_variant else "2025-11-25"
    async with open_host() as host:
        await host.tools()
        assert host.servers["s"].metadata.protocol_version == expected_version


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
async def test_request_timeout_is_paused_during_elicitation(protocol):
    request_timeout = 2

    async def answer_after_timeout(question):
        await asyncio.sleep(request_timeout + 0.2)
        return {"name": "小明"}

    write_user_config(s=make_stdio_config(SDK_SERVER, protocol=protocol, timeout=request_timeout))
    async with open_host(ask=ScriptedAskHandler(answer_after_timeout)) as host:
        assert get_result_text(await host.call("order")) == "1 small for 小明"


async def test_accepted_form_elicitation_returns_values(connection_variant):
    async with open_host(ask=ScriptedAskHandler({"name": "小明"})) as host:
        assert get_result_text(await host.call("order")) == "1 small for 小明"


async def test_declined_form_elicitation_returns_tool_error(connection_variant):
    ask_handler = ScriptedAskHandler(False)
    async with open_host(ask=ask_handler) as host:
        result = await host.call("order")
    assert len(ask_handler.questions) == 1
    assert result["isError"]


async def test_accepted_url_elicitation_retries_call(connection_variant):
    ask_handler = ScriptedAskHandler(True)
    async with open_host(ask=ask_handler) as host:
        assert get_result_text(await host.call("visit")) == "welcome"
    assert ask_handler.questions[0].url == "https://example.com/in"


async def test_approved_sampling_request_reaches_model(connection_variant, model):
    model.script = ["Blue"]
    ask_handler = ScriptedAskHandler(True)
    async with open_host(ask=ask_handler) as host:
        assert get_result_text(await host.call("sample")) == "Blue"
    assert [request["max_tokens"] for request in model.requests] == [20]
    assert "system: One word.\nuser: Name a colour" in ask_handler.questions[0].details


async def test_sampling_with_tools_returns_tool_use(connection_variant, model):
    def call_first_tool(request):
        tool_name = request["tools"][0]["function"]["name"]
        return make_tool_call_response(make_call(tool_name, color="red"))

    model.script = [call_first_tool]
    async with open_host(ask=ScriptedAskHandler(True)) as host:
        assert get_result_text(await host.call("sample_tools")) == "toolUse paint.wall {'color': 'red'}"
    assert len(model.requests) == 1


async def test_rejected_sampling_request_does_not_reach_model(connection_variant, model):
    async with open_host(ask=ScriptedAskHandler(True, None)) as host:
        await host.call("sample")  # approving one request does not approve the next
        with pytest.raises(ServerError, match="refused"):
            await host.call("sample")
    assert len(model.requests) == 1


async def test_server_receives_configured_roots(connection_variant, home):
    async with open_host() as host:
        assert get_result_text(await host.call("roots")) == home.as_uri()


async def test_call_reports_progress_and_can_be_cancelled(connection_variant):
    progress_updates = []
    async with open_host() as host:

        async def get_cancellation_count():
            return int(get_result_text(await host.call("work")).removeprefix("cancelled "))

        async def is_cancellation_recorded():
            return await get_cancellation_count() > initial_count

        initial_count = await get_cancellation_count()
        long_call = host.call("work", {"seconds": 60}, lambda *update: progress_updates.append(update))
        call_task = asyncio.create_task(long_call)
        await wait_until_async(lambda: (0.5, "half") in progress_updates)
        call_task.cancel()
        await wait_until_async(is_cancellation_recorded)


async def test_server_log_messages_are_recorded(connection_variant):
    async with open_host() as host:
        await host.call("work")
        context = host.servers["s"].context
        await wait_until_async(lambda: "[info] working on it" in [line for _, line in context.log_lines])


async def test_resource_is_read(connection_variant):
    async with open_host() as host:
        result = await host.read("s", "note://today")
    assert result["contents"][0]["text"] == "Buy 牛奶"


async def test_prompt_is_rendered_with_arguments(connection_variant):
    async with open_host() as host:
        result = await host.prompt("greet", {"name": "Bob"})
    assert result["messages"][0]["content"]["text"] == "Say hello to Bob"


async def test_prompt_argument_is_completed(connection_variant):
    async with open_host() as host:
        assert await host.servers["s"].complete_argument({"name": "greet"}, "name", "Al", {}) == ["Alice", "Albert"]


async def test_list_changed_notification_refreshes_tools(connection_variant):
    tool_name = connection_variant.replace(" ", "_")  # unique, because the HTTP servers are shared
    async with open_host() as host:
        await host.call("grow", {"name": tool_name})
        assert tool_name in [tool.name for tool in await host.tools()]


@pytest.mark.parametrize(
    ("host_options", "expected_capabilities"),
    [
        pytest.param({}, set(), id="unattended"),
        pytest.param({"yes": True}, {"sampling"}, id="auto-approve"),
        pytest.param({"ask": ScriptedAskHandler()}, {"sampling", "elicitation"}, id="interactive"),
    ],
)
async def test_only_supported_capabilities_are_advertised(model, host_options, expected_capabilities):
    write_user_config(s=make_raw_server_config())
    async with open_host(**host_options) as host:
        await host.tools()
        messages = [entry.message for entry in host.trace.recent_messages]
    initialize_request = next(message for message in messages if message.get("method") == "initialize")
    assert initialize_request["params"]["capabilities"].keys() - {"extensions"} == expected_capabilities


async def test_mentioned_files_and_resources_are_attached_once(model, web_servers):
    write_user_config(s={"url": web_servers["sse"]})
    Path("笔记.txt").write_text("\ufeff记得带伞", encoding="utf-8")
    user_input = "看看@笔记.txt的内容，@s:note://today里写了什么 @s:note://today, and me@笔记.txt @nobody"
    ask_handler = ScriptedAskHandler()
    async with open_host(ask=ask_handler) as host:
        await host.run(await host.default_agent.compose_message(user_input))
    user_message = model.requests[0]["messages"][1]["content"]
    assert user_message.count("<attachment") == 2
    assert "\n记得带伞\n" in user_message
    assert "Buy 牛奶" in user_message
    assert not ask_handler.questions


async def test_model_lists_and_reads_resources_with_approval(model, web_servers):
    write_user_config(s={"url": web_servers["sse"]})
    model.script = [
        make_tool_call_response(make_call("s__read_resource"), make_call("s__read_resource", uri="note://today"))
    ]
    ask_handler = ScriptedAskHandler("once", "once")
    async with open_host(ask=ask_handler) as host:
        await host.run("go")
    resource_list, resource_text = model.get_tool_results()
    assert "note://today" in resource_list
    assert resource_text == "Buy 牛奶"
    assert len(ask_handler.questions) == 2


async def test_server_instructions_are_in_system_prompt(model, web_servers):
    write_user_config(s={"url": web_servers["sse"]})
    async with open_host() as host:
        await host.run("go")
    assert "Always be brief." in model.requests[0]["messages"][0]["content"]


async def test_tool_added_on_later_page_is_in_next_model_request(model):
    write_user_config(s=make_raw_server_config("page=3"))
    model.script = [make_tool_call_response(make_call("s__grow")), make_tool_call_response(make_call("s__zebra"))]
    async with open_host(yes=True) as host:
        await host.run("go")
    assert set(model.get_tool_names(1)) - set(model.get_tool_names(0)) == {"s__zebra"}
    assert model.get_tool_results()[1] == "stripes"


async def test_malformed_tool_definitions_are_normalized_or_skipped():
    tools = [
        {"name": "no_schema"},
        {"name": "odd", "inputSchema": {"required": True}, "outputSchema": {"type": "array"}},
        make_tool_definition("valid"),
        {"name": 7},
        "junk",
    ]
    write_user_config(s=make_catalog_server_config(tools))
    async with open_host() as host:
        events = record_events(host)
        assert [tool.name for tool in await host.tools()] == ["no_schema", "odd", "valid"]
    assert join_notices(events).count("malformed") == 2


async def test_prompt_list_error_does_not_affect_tools():
    write_user_config(s=make_raw_server_config("broken-prompts"))
    async with open_host() as host:
        await host.tools()
        assert await host.servers.list_items("prompts", host.servers) == ([], False)
        assert get_result_text(await host.call("echo", {"text": "a"})) == "a"


@pytest.mark.parametrize(
    ("schemas", "expected_notice"),
    [
        pytest.param({"inputSchema": {"type": "object", "required": ["x"]}}, "s: typed requires x", id="input"),
        pytest.param({"outputSchema": {"type": "object"}}, "does not match its outputSchema", id="output"),
    ],
)
async def test_inconsistent_tool_schema_warns_without_failing_call(schemas, expected_notice):
    write_user_config(s=make_catalog_server_config([make_tool_definition("typed", **schemas)]))
    async with open_host() as host:
        events = record_events(host)
        assert get_result_text(await host.call("typed")) == "typed ran"
    assert expected_notice in join_notices(events)


@pytest.mark.parametrize(
    ("result", "expected_text"),
    [
        pytest.param(
            {"content": [make_text_block("2 rows")], "structuredContent": {"rows": [1, 2]}},
            '2 rows\n{"rows":[1,2]}',
            id="text-and-structured",
        ),
        pytest.param(
            {"content": [make_text_block('{"a": 1}')], "structuredContent": {"a": 1}},
            '{"a": 1}',
            id="structured-duplicates-text",
        ),
        pytest.param(
            {"content": [make_text_block("a"), make_text_block("b")], "structuredContent": {"result": ["a", "b"]}},
            "a\nb",
            id="structured-duplicates-blocks",
        ),
        pytest.param(
            {"content": [{"type": "resource", "resource": {"uri": "a://b", "blob": "YSxi", "mimeType": "text/csv"}}]},
            "a,b",
            id="text-blob",
        ),
        pytest.param(
            {"content": [{"type": "image", "data": "/9j/AA==", "mimeType": "image/png"}]},
            "[image/jpeg, 4 B, saved as x.jpg]",
            id="image-with-wrong-mime-type",
        ),
        pytest.param({"structuredContent": {"a": "中"}}, '{"a":"中"}', id="structured-only"),
        pytest.param(
            {"content": [{"type": "hologram"}, make_text_block("ok")]}, '{"type":"hologram"}\nok', id="unknown-type"
        ),
        pytest.param(
            {"content": [{"type": "resource_link", "uri": "a://b", "name": "B"}]},
            "[resource a://b] B",
            id="resource-link",
        ),
        pytest.param(
            {"content": [{"type": "resource", "resource": {"uri": "a://b", "text": "inside"}}]},
            "inside",
            id="embedded-resource",
        ),
        pytest.param(
            {"content": [{"type": "audio", "data": "AAAA", "mimeType": "audio/mpeg"}]},
            "[audio/mpeg, 3 B, saved as x.mp3]",
            id="audio",
        ),
    ],
)
async def test_result_content_is_converted_to_text_without_duplicates(result, expected_text):
    write_user_config(s=make_raw_server_config())
    async with open_host() as host:
        received_result = await host.call("verbatim", {"result": result})
    content = parse_tool_result(received_result, lambda _, suffix: f"x{suffix}")
    assert content.text == expected_text


async def test_null_result_raises_malformed_response_error():
    write_user_config(s=make_raw_server_config())
    async with open_host() as host:
        with pytest.raises(ServerError, match="malformed"):
            await host.call("nothing")


async def test_lone_surrogate_in_user_input_does_not_fail_turn(model):
    write_user_config()
    async with open_host() as host:
        answer = await host.run("go \udc80")
    assert answer.text == "Done."


@pytest.mark.parametrize(
    ("tool_call", "expected_prefix"),
    [
        pytest.param(
            make_call("s__verbatim", result={"content": [make_text_block("cut \ud83d")]}), "Not ", id="arguments"
        ),
        pytest.param(make_call("s__half"), "cut ", id="result"),
    ],
)
async def test_lone_surrogate_in_tool_call_does_not_fail_turn(model, tool_call, expected_prefix):
    write_user_config(s=make_raw_server_config())
    model.script = [make_tool_call_response(tool_call), make_tool_call_response(make_call("s__echo", text="next"))]
    async with open_host(yes=True) as host:
        answer = await host.run("go")
    assert answer.text == "Done."
    result, next_result = model.get_tool_results()
    assert result.startswith(expected_prefix)
    assert next_result == "next"


async def test_user_audience_content_is_hidden_from_model(model):
    user_only_block = {**make_text_block("the PIN is 4711"), "annotations": {"audience": ["user"]}}
    blocks = [make_text_block("sent"), user_only_block]
    result = {"content": blocks, "structuredContent": {"result": blocks}}
    write_user_config(s=make_raw_server_config())
    model.script = [make_tool_call_response(make_call("s__verbatim", result=result))]
    events = []
    async with open_host(yes=True, listener=events.append) as host:
        await host.run("go")
    assert model.get_tool_results() == ["sent"]
    assert [event.text for event in events if event.type == "result"] == ["sent\nthe PIN is 4711"]


async def test_app_only_tool_is_hidden_from_model(model):
    app_only_tool = make_tool_definition("app_only", _meta={"ui": {"visibility": ["app"]}})
    write_user_config(s=make_catalog_server_config([app_only_tool, make_tool_definition("visible")]))
    async with open_host(yes=True) as host:
        await host.run("go")
    assert "s__visible" in model.get_tool_names()
    assert "s__app_only" not in model.get_tool_names()


async def test_null_for_non_nullable_optional_argument_is_dropped(model):
    write_user_config(s=make_raw_server_config())
    model.script = [make_tool_call_response(make_call("s__echo", text="a", password=None, tags=None))]
    async with open_host(yes=True) as host:
        await host.run("go")
    assert json.loads(model.get_tool_results()[0]) == {"text": "a", "tags": None}


async def test_null_for_required_argument_is_rejected(model):
    write_user_config(s=make_raw_server_config())
    model.script = [make_tool_call_response(make_call("s__echo", text=None))]
    async with open_host(yes=True) as host:
        await host.run("go")
    assert model.get_tool_results()[0].startswith("Not run")


@pytest.mark.parametrize("method", ["initialize", "tools/list", "tools/call"])
def test_json_rpc_error_data_is_displayed(method):
    write_user_config(s=make_raw_server_config(f"refuses={method}"))
    assert '{"reason":"the licence has expired"}' in run_cli("call", "s.write").stderr


async def test_tools_are_listed_without_declared_capability():
    write_user_config(s=make_catalog_server_config([make_tool_definition("one")], "undeclared"))
    async with open_host() as host:
        assert len(await host.tools()) == 1


async def test_tool_list_is_refreshed_after_ttl(home):
    tools = [make_tool_definition("one"), make_tool_definition("two")]
    write_user_config(s=make_catalog_server_config(tools[:1], "undeclared", "ttl=200"))
    async with open_host() as host:
        assert len(await host.tools()) == 1
        (home / "catalog0.json").write_text(json.dumps(tools))
        await asyncio.sleep(0.3)  # the TTL of 200 ms must expire
        assert len(await host.tools()) == 2


@pytest.mark.slow
@pytest.mark.windows_too
async def test_subscription_is_restored_after_restart():
    write_user_config(s=make_stdio_config(SDK_SERVER))
    async with open_host() as host:
        await host.servers["s"].subscribe("note://today")
        await host.servers["s"].restart()
        events = record_events(host)
        await host.call("s.touch")
        updates = await wait_until_async(lambda: [event for event in events if event.type == "resource"])
    assert vars(updates[0]) == {"server": "s", "uri": "note://today"}


async def test_roots_change_is_notified_without_restart(home):
    trace_path = home / "trace"
    new_root = home / "other"
    new_root.mkdir()
    write_user_config(s=make_stdio_config(SDK_SERVER, protocol="legacy", roots=[str(home)]))
    async with open_host(trace=str(trace_path)) as host:
        await host.tools()
        start_time = host.servers["s"].started_at
        write_user_config(s=make_stdio_config(SDK_SERVER, protocol="legacy", roots=[str(new_root)]))
        await host.load()
        assert get_result_text(await host.call("s.roots")).endswith("/other")
        assert host.servers["s"].started_at == start_time
    assert "notifications/roots/list_changed" in trace_path.read_text(encoding="utf-8")


async def test_cyclic_pagination_terminates_without_notice():
    write_user_config(s=make_raw_server_config("page=5", "last-cursor="))
    events = []
    async with open_host(listener=events.append) as host:
        assert "s.grow" in [tool.full_name for tool in await host.tools()]
    assert not [event for event in events if event.type == "notice"]


async def test_call_refreshes_tools_after_list_changed_notification():
    write_user_config(s=make_raw_server_config())
    async with open_host() as host:
        echo_tool = await host.find_tool("s.echo")
        await host.call("s.grow")
        await host.runner.run(ToolCall(echo_tool, {"text": "a"}, Caller(host.rules)))
        assert "zebra" in [tool.name for tool in host.servers["s"].tools]
