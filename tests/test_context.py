"""Context management: result truncation, compaction, tool search and attachments."""

import json
import re
from pathlib import Path
from statistics import mean

import pytest
from support.config import make_catalog_server_config, make_raw_server_config, write_user_config
from support.endpoint import HttpResponse, ScriptedResponse, make_call, make_delta, make_tool_call_response
from support.host import ScriptedAskHandler, join_notices, record_events
from support.paths import get_external_data

from mcp_chat import open_host
from mcp_chat.agent.export import to_markdown
from mcp_chat.errors import ModelError
from mcp_chat.servers.tool import Tool
from mcp_chat.tools.search_index import ToolIndex

RESULT_BUDGET_BYTES = 32_000


def is_summary_request(request):
    return "tools" not in request


def configure_tool_rounds(model, round_count, line_count):
    """Make `model` call `s.big` for `round_count` rounds, and answer summary requests with a fixed text."""
    round_numbers = iter(range(round_count))

    def respond_to_request(request):
        if is_summary_request(request):
            return "A summary."
        number = next(round_numbers, None)
        if number is None:
            return "Done."
        call = make_call("s__big", lines=line_count + number % 2)
        return make_tool_call_response(call, text=f"step {number} " * 20)

    model.default_response = respond_to_request


def make_tool_catalog(filler_count):
    """Return `filler_count` placeholder tool definitions and one weather tool with a Chinese name."""
    fillers = [{"name": f"filler_{number}", "inputSchema": {"type": "object"}} for number in range(filler_count)]
    weather_schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    return [*fillers, {"name": "查天气", "description": "根据城市名称查询天气预报", "inputSchema": weather_schema}]


def load_search_data(file_name):
    return json.loads(get_external_data(f"tool-search/{file_name}").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def tool_index():
    tools_by_server = load_search_data("catalog.json")
    return ToolIndex([Tool(server, tool) for server, tools in tools_by_server.items() for tool in tools])


async def test_large_results_are_truncated_to_budget_and_stored_in_full(model):
    write_user_config(s=make_raw_server_config())
    model.script = [make_tool_call_response(*[make_call("s__big", lines=100_000)] * 4)]
    async with open_host(allow=["s.big"]) as host:
        answer = await host.run("go")
        full_text = host.default_agent.conversation.read_full_text(host.default_agent.conversation.transcript[2])
    assert not answer.refused
    assert full_text.count("\n") == 100_000
    truncated_results = model.get_tool_results()
    assert len("".join(truncated_results).encode()) <= RESULT_BUDGET_BYTES
    assert truncated_results[0].startswith("line 0000000")
    assert "line 0099999" in truncated_results[0]


async def test_read_result_pages_and_searches_truncated_result_without_approval(model):
    def make_read_step(**arguments):
        def respond_to_request(_):
            result_id = re.search(r'id "(\w+)"', model.get_tool_results()[0])[1]
            return make_tool_call_response(make_call("read_result", id=result_id, **arguments))

        return respond_to_request

    write_user_config(s=make_raw_server_config())
    model.script = [
        make_tool_call_response(make_call("s__big", lines=100_000)),
        make_read_step(offset=4_000_000),
        make_read_step(search="LINE 0054321"),
    ]
    async with open_host(allow=["s.big"]) as host:
        answer = await host.run("go")
    assert not answer.refused
    _, page, matches = model.get_tool_results()
    assert "next offset" in page
    assert 20_000 < len(page.encode()) <= RESULT_BUDGET_BYTES
    assert "line 0054321" in matches


@pytest.mark.parametrize(
    ("round_count", "context_window"), [(120, 8000), pytest.param(1000, 32_000, marks=pytest.mark.slow)]
)
async def test_long_turn_stays_within_context_window(model, round_count, context_window):
    model.window = context_window
    write_user_config(s=make_raw_server_config(), model={"context_window": context_window})
    configure_tool_rounds(model, round_count, line_count=20)
    async with open_host(yes=True, max_rounds=2000) as host:
        events = record_events(host)
        assert (await host.run("original prompt")).text == "Done."
        assert len(host.default_agent.conversation.transcript) == 2 * round_count + 2
    assert not model.refused
    assert "Summarized" in join_notices(events)
    summary_message = model.requests[-1]["messages"][1]["content"]
    assert "A summary." in summary_message
    assert "original prompt" in summary_message


async def test_overflow_sets_context_window(model):
    write_user_config(s=make_raw_server_config())
    model.window = 6000
    configure_tool_rounds(model, round_count=80, line_count=60)
    async with open_host(yes=True, max_rounds=100) as host:
        events = record_events(host)
        assert (await host.run("go")).text == "Done."
        assert host.default_agent.model.context_window == 6000
    assert len(model.refused) == 1
    assert "Summarized" in join_notices(events)


async def test_oversized_history_is_compacted_after_overflow_error_without_limit(model):
    write_user_config(s=make_raw_server_config())
    overflow_error = HttpResponse(400, {"error": {"code": "1261", "message": "Prompt exceeds max length"}})
    async with open_host() as host:
        for number in range(10):  # About twice the size that the endpoint accepts below.
            await host.run(f"{number} " + "word " * 1600)
        model.default_response = lambda request: overflow_error if len(json.dumps(request)) > 40_000 else "Short."
        assert (await host.run("and now?")).text == "Short."

        message_count = len(host.default_agent.conversation.messages)
        await host.run("one more")
        await host.default_agent.compact()
        assert len(host.default_agent.conversation.messages) < message_count + 2


async def test_message_larger_than_context_window_is_searchable(model):
    write_user_config(s=make_raw_server_config(enabled=False), model={"context_window": 8000})
    model.window = 8000
    model.script = ["Hello.", make_tool_call_response(make_call("read_result", id="message_2", search="needle"))]
    async with open_host() as host:
        await host.run("hi")
        await host.run("hay " * 50_000 + "needle 42 " + "hay " * 50_000)
    assert "needle 42" in model.get_tool_results()[0]
    assert not model.refused


@pytest.mark.parametrize(
    "error_response",
    [
        HttpResponse(413, "Too large"),
        HttpResponse(402, {"error": {"message": "Insufficient Balance"}}),
        HttpResponse(401, "no"),
    ],
    ids=lambda response: str(response.status),
)
async def test_error_that_compaction_cannot_fix_preserves_history(model, error_response):
    write_user_config(s=make_raw_server_config(), model={"context_window": 10_000})
    async with open_host() as host:
        for number in range(3):
            await host.run(f"fact {number} " + "word " * 1800)
        events = record_events(host)
        model.default_response = error_response
        with pytest.raises(ModelError):
            await host.default_agent.compact()
        with pytest.raises(ModelError):
            await host.run("one more " * 1000)
        assert host.default_agent.model.context_window == 10_000
        assert host.default_agent.conversation.messages == host.default_agent.conversation.transcript
        assert "Summarized" not in join_notices(events)

        model.default_response = "Done."
        await host.run()
    assert "fact 0" in json.dumps(model.requests[-3:-1])


async def test_empty_summary_does_not_replace_history(model):
    write_user_config(s=make_raw_server_config())
    reasoning_only_response = [make_delta(reasoning_content="hm"), make_delta("length")]
    model.script = ["word " * 2000, "word " * 2000, reasoning_only_response]
    async with open_host() as host:
        await host.run("one")
        await host.run("two")
        with pytest.raises(ModelError, match="max_tokens"):
            await host.default_agent.compact()
        assert len(host.default_agent.conversation.messages) == 4


async def test_usage_includes_summary_request(model):
    write_user_config(s=make_raw_server_config())
    async with open_host() as host:
        for _ in range(3):
            await host.run("word " * 2000)
        await host.default_agent.compact()
        assert host.default_agent.conversation.usage.requests == 4
    assert len(model.requests) == 4


async def test_retry_does_not_inflate_used_token_count(model):
    write_user_config(s=make_raw_server_config())
    model.script = [""]  # An empty response is retried.
    async with open_host() as host:
        await host.run("word " * 4000)
        assert len(model.requests) == 2
        assert host.default_agent.context_window.used_tokens < 7000


async def test_silent_prompt_truncation_is_reported(model):
    write_user_config(s=make_raw_server_config())
    model.script = [ScriptedResponse("ok", prompt_tokens=4096)]
    async with open_host() as host:
        events = record_events(host)
        await host.run("word " * 8000)
    assert "OLLAMA_CONTEXT_LENGTH" in join_notices(events)


async def test_search_mode_exposes_stable_list_of_builtin_and_pinned_tools(model):
    write_user_config(s=make_catalog_server_config(make_tool_catalog(130), pin=["filler_7"]))
    model.script = [
        make_tool_call_response(make_call("search_tools", query="明天的天气")),
        make_tool_call_response(make_call("call_tool", name="s.查天气", arguments={"city": "北京"})),
    ]
    async with open_host(yes=True) as host:
        await host.run("go")
    assert model.get_tool_results()[-1] == "查天气 ran"
    assert model.get_tool_names() == ["search_tools", "call_tool", "s__filler_7", "read_result", "run_script"]
    assert model.requests[0]["tools"] == model.requests[-1]["tools"]


async def test_call_tool_applies_validation_and_permissions_to_target_tool(model):
    def make_call_step(**arguments):
        def respond_to_request(_):
            best_match = json.loads(model.get_tool_results()[0].split("\n")[0])
            return make_tool_call_response(make_call("call_tool", name=best_match["name"], arguments=arguments))

        return respond_to_request

    write_user_config(s=make_catalog_server_config(make_tool_catalog(130), deny=["filler_9"]))
    model.script = [
        make_tool_call_response(make_call("search_tools", query="明天的天气")),
        make_call_step(),
        make_call_step(city="北京"),
        make_tool_call_response(make_call("call_tool", name="s__filler_9")),
    ]
    ask_handler = ScriptedAskHandler("once")
    async with open_host(ask=ask_handler) as host:
        await host.run("go")
    search_result, invalid_call_result, valid_call_result, denied_call_result = model.get_tool_results()
    assert "s.查天气" in search_result
    assert "'city' is a required" in invalid_call_result
    assert valid_call_result == "查天气 ran"
    assert "no tool" in denied_call_result
    (question,) = ask_handler.questions
    assert (question.tool, question.arguments) == ("查天气", {"city": "北京"})


@pytest.mark.parametrize(
    ("filler_count", "context_window", "tool_mode", "uses_search"),
    [
        (90, 128_000, "auto", False),
        (90, 4000, "auto", True),
        (3, 128_000, "search", True),
        (110, 128_000, "direct", False),
        (130, 128_000, "direct", True),
    ],
)
async def test_tool_search_depends_on_tool_count_context_window_and_mode(
    model, filler_count, context_window, tool_mode, uses_search
):
    server_config = make_catalog_server_config(make_tool_catalog(filler_count))
    write_user_config(s=server_config, model={"context_window": context_window})
    async with open_host(tool_mode=tool_mode) as host:
        await host.run("go")
    assert ("search_tools" in model.get_tool_names()) == uses_search


async def test_request_with_five_hundred_real_tools_is_at_most_16_kb(model):
    tools_by_server = load_search_data("catalog.json")
    tools_by_name = {tool["name"]: tool for tools in tools_by_server.values() for tool in tools}
    tools = list(tools_by_name.values())[:500]
    write_user_config(**{f"server{index}": make_catalog_server_config(tools[index::5]) for index in range(5)})
    async with open_host() as host:
        assert len(await host.tools()) == 500
        await host.run("hello")
    request_body = json.dumps(model.requests[0], ensure_ascii=False).encode()
    assert len(request_body) <= 16_000


def test_search_recall_on_model_written_queries_is_at_least_80_percent(tool_index):
    def compute_recall(query):
        top_names = {tool.full_name for tool in tool_index.search(query["query"], 5)}
        return mean(not top_names.isdisjoint(alternatives) for alternatives in query["needs"])

    queries = [query for query in load_search_data("queries.json") if query["set"] == "agent-query"]
    assert mean(compute_recall(query) for query in queries) >= 0.80


def test_search_accepts_query_with_full_text_search_operators(tool_index):
    assert tool_index.search('" OR * NEAR(', 5) is not None


def test_empty_search_query_has_no_matches(tool_index):
    assert tool_index.search("", 5) == []


async def test_unused_result_budget_is_redistributed_and_survives_resume(model):
    write_user_config(s=make_raw_server_config())
    # Slow on purpose: the large result arrives before the sizes of the small results are known.
    small_calls = [make_call("s__nap", seconds=0.1)] * 3
    model.script = [make_tool_call_response(make_call("s__big", lines=500), *small_calls)]
    for options in ({}, {"continue_last": True}):
        async with open_host(yes=True, **options) as host:
            await host.run("go")
        assert model.get_tool_results()[0].count("\n") == 500


async def test_search_tools_lists_several_matches_or_one_exact_match(model):
    write_user_config(s=make_catalog_server_config(make_tool_catalog(130)))
    model.script = [
        make_tool_call_response(make_call("search_tools", query="filler"), make_call("search_tools", query="filler_7"))
    ]
    async with open_host(yes=True) as host:
        await host.run("go")
    partial_matches, exact_match = model.get_tool_results()
    assert partial_matches.count("s__filler") == 15
    assert json.loads(exact_match)["name"] == "s__filler_7"


async def test_truncated_call_tool_result_is_reported_and_searched_in_full(model):
    def search_last_result(request):
        result_id = request["messages"][-1]["tool_call_id"]
        return make_tool_call_response(make_call("read_result", id=result_id, search="....."))

    write_user_config(s=make_catalog_server_config(make_tool_catalog(130), "pad=40000"))
    model.script = [make_tool_call_response(make_call("call_tool", name="s__filler_7")), search_last_result]
    events = []
    async with open_host(yes=True, listener=events.append) as host:
        await host.run("go")
    _, matches = model.get_tool_results()
    assert matches.startswith("Matches in the whole result: 7,997")
    assert "The result of s.filler_7 was truncated" in join_notices(events)


async def test_export_omits_tool_search_internals(model):
    write_user_config(s=make_catalog_server_config(make_tool_catalog(130)))
    model.script = [
        make_tool_call_response(make_call("search_tools", query="天气")),
        make_tool_call_response(
            make_call("call_tool", name="s.查天气"), make_call("call_tool", name="s__filler_1", arguments={"n": 1})
        ),
    ]
    async with open_host(yes=True) as host:
        await host.run("go")
        markdown = to_markdown(host.default_agent.conversation)
    assert 'Call `s.filler_1`:\n\n```json\n{"n":1}' in markdown
    assert not re.search("search_tools|call_tool|s__|properties", markdown)


async def test_truncation_shows_both_ends_of_wrapped_text_and_shape_of_nested_json(model):
    write_user_config(s=make_raw_server_config())
    text = "a line\n" * 10_000 + "the end"
    wrapped_text = {"content": [{"type": "text", "text": text}], "structuredContent": {"result": text}}
    nested_json = "[" * 90 + json.dumps(list(range(9000))) + "]" * 90
    calls = make_call("s__verbatim", result=wrapped_text), make_call("s__echo", text=nested_json)
    model.script = [make_tool_call_response(*calls)]
    async with open_host(yes=True) as host:
        await host.run("go")
    truncated_text, json_summary = model.get_tool_results()
    assert truncated_text.startswith("a line\n" * 1000)
    assert truncated_text.endswith("the end")
    assert "Shape: [1 × " in json_summary


async def test_mentioned_files_are_attached_or_reported_missing():
    write_user_config(s=make_raw_server_config(enabled=False))
    for file_name in ("a.txt", "b.txt", "c.txt"):
        Path(file_name).write_text("text")
    events = []
    async with open_host(listener=events.append) as host:
        message = await host.default_agent.compose_message("@c.txt: 比较@a.txt和@b.txt的内容，再看@d.txt里的")
    assert re.findall("<attachment from='(.*)'>", message.text) == ["c.txt", "a.txt", "b.txt"]
    assert "There is no file d.txt" in join_notices(events)
