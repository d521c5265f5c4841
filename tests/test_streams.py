"""Parsing of streamed Chat Completions responses."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.config import make_raw_server_config, write_user_config
from support.endpoint import HttpResponse, make_call_fragment, make_delta
from support.paths import get_external_data
from support.processes import run_cli

from mcp_chat import open_host
from mcp_chat.model.formats.chat_completions import ChatCompletionsParser
from mcp_chat.model.unparsed_tool_calls import is_unparsed_tool_call


def parse_chunks(chunks):
    parser = ChatCompletionsParser(lambda _: None)
    for chunk in chunks:
        parser.feed(chunk)
    return parser.build_response("origin", set())


def make_call_chunks(*fragments):
    """Return one chunk for each `(index, id, name, arguments)` tuple in `fragments`. `None` omits that field."""
    return [make_call_fragment(*fragment) for fragment in fragments]


# Maps a test ID to the streamed chunks and the expected `(name, arguments)` of each call.
CALL_STREAMS = {
    "missing-indexes": (
        make_call_chunks((None, "a", "add", '{"x":'), (None, None, None, "1}"), (None, "b", "now", "{}")),
        [("add", {"x": 1}), ("now", {})],
    ),
    "stop-finish-reason": ([make_call_fragment(0, "a", "now", "{}"), make_delta("stop")], [("now", {})]),
    "shared-index": (
        make_call_chunks((0, "a", "w", '{"c":"北京"}'), (0, "b", "w", '{"c":"上海"}')),
        [("w", {"c": "北京"}), ("w", {"c": "上海"})],
    ),
    "empty-id-and-name": (
        make_call_chunks((0, "a", "read", "{"), (0, None, None, '"p":1'), (0, "", "", "}")),
        [("read", {"p": 1})],
    ),
    "missing-arguments": (make_call_chunks((0, "a", "now", None)), [("now", {})]),
    "changing-id": (make_call_chunks((0, "a", "f", '{"p":'), (0, "changed", None, "1}")), [("f", {"p": 1})]),
    "repeated-id-and-name": (make_call_chunks((0, "a", "f", '{"p":'), (0, "a", "f", "1}")), [("f", {"p": 1})]),
    "missing-indexes-and-empty-ids": (
        make_call_chunks((None, "", "f", '{"p":1}'), (None, "", "f", '{"p":2}')),
        [("f", {"p": 1}), ("f", {"p": 2})],
    ),
    "interleaved-with-shared-id": (
        make_call_chunks((0, "a", "f", "{"), (1, "a", "g", "{"), (0, None, None, "}"), (1, None, None, "}")),
        [("f", {}), ("g", {})],
    ),
    "shared-index-and-missing-ids": (
        make_call_chunks((0, None, "f", '{"p":1}'), (0, None, "f", '{"p":2}')),
        [("f", {"p": 1}), ("f", {"p": 2})],
    ),
    "invalid-name-and-json": (
        make_call_chunks((0, "a", "s.f 中", '{"p":"\r"}'), (1, "b", "g", '{"p":1e999}')),
        [("s__f__", {"p": "\r"}), ("g", {})],
    ),
    "split-name": (make_call_chunks((0, "a", "s__ec", ""), (0, None, "ho", "{}")), [("s__echo", {})]),
    "cumulative-name": (make_call_chunks((0, "a", "s__ec", ""), (0, None, "s__echo", "{}")), [("s__echo", {})]),
    "repeated-arguments": (
        make_call_chunks((0, "a", "f", '{"p"'), (0, None, None, ":1}"), (0, None, None, '{"p": 1}')),
        [("f", {"p": 1})],
    ),
    "cumulative-arguments": (
        make_call_chunks((0, "a", "f", "{"), (0, None, None, '{"p"'), (0, None, None, '{"p":1}')),
        [("f", {"p": 1})],
    ),
    "repeated-name-and-arguments": (
        make_call_chunks((0, "a", "f", '{"p"'), (0, None, None, ":1}"), (0, None, "f", '{"p":1}')),
        [("f", {"p": 1})],
    ),
    "placeholder-arguments": (
        make_call_chunks((0, "a", "f", "{}"), (0, None, None, '{"p":'), (0, None, None, "1}")),
        [("f", {"p": 1})],
    ),
    "identical-calls": (make_call_chunks((0, "a", "f", '{"p":1}'), (1, "b", "f", '{"p":1}')), [("f", {"p": 1})] * 2),
    "identical-calls-without-ids": (
        make_call_chunks((0, None, "f", '{"p":1}'), (1, None, "f", '{"p":1}')),
        [("f", {"p": 1})] * 2,
    ),
    "object-arguments": (make_call_chunks((0, "a", "f", {"p": 1})), [("f", {"p": 1})]),
    "truncated-response": (
        [*make_call_chunks((0, "a", "f", "{}"), (1, "b", "write", '{"t":"ab')), make_delta("length")],
        [],
    ),
}

# Maps a test ID to a response whose answer text is "fix".
RESPONSE_VARIANTS = {
    "ignored-sse-fields": [
        "data:\n\n",
        "id: 1\n: comment\n\n",
        make_delta(content="fix"),
        "event: ping\ndata: x\n\n",
        make_delta("stop"),
    ],
    "connection-open-after-done": [make_delta(content="fix"), "data: [DONE]\n\n", 3600],
    "think-tags": [make_delta(content="<think>hm</think>fix"), make_delta("stop")],
    "closing-think-tag-only": [make_delta(content="hm\n</think>\n\nfix"), make_delta("stop")],
    "not-streamed": HttpResponse(
        200, {"object": "chat.completion", "choices": [{"message": {"content": "fix"}, "finish_reason": "stop"}]}
    ),
    "wrong-content-type": HttpResponse(
        200, f"data: {json.dumps(make_delta('stop', content='fix'))}\n\n", {"Content-Type": "application/json"}
    ),
}


@pytest.mark.parametrize(("chunks", "expected_calls"), CALL_STREAMS.values(), ids=list(CALL_STREAMS))
def test_call_fragments_are_merged_into_calls_with_unique_ids(chunks, expected_calls):
    message = parse_chunks(chunks).message
    assert [(call.name, json.loads(call.arguments)) for call in message.calls] == expected_calls
    nonempty_ids = {call.id for call in message.calls} - {""}
    assert len(nonempty_ids) == len(expected_calls)


@given(
    call_arguments=st.lists(st.dictionaries(st.text(max_size=5), st.text()), max_size=4),
    chunk_size=st.integers(1, 9),
    index_mode=st.sampled_from(["distinct", "shared", "missing"]),
)
def test_parsed_calls_are_independent_of_chunk_size(call_arguments, chunk_size, index_mode):
    chunks = []
    for number, arguments in enumerate(call_arguments):
        index = {"distinct": number, "shared": 0, "missing": None}[index_mode]
        text = json.dumps(arguments)
        chunks.append(make_call_fragment(index, f"id{number}", "f"))
        for offset in range(0, len(text), chunk_size):
            chunks.append(make_call_fragment(index, arguments=text[offset : offset + chunk_size]))
    message = parse_chunks(chunks).message
    assert [json.loads(call.arguments) for call in message.calls] == call_arguments


def test_content_parts_are_split_into_text_and_reasoning():
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}, {"type": "text", "text": "hi"}]
    message = parse_chunks([{"choices": []}, make_delta(content=parts)]).message
    assert (message.text, message.reasoning) == ("hi", "hm")


def test_reasoning_detail_fragments_are_merged_for_replay():
    text_detail = {"type": "reasoning.text", "index": 0}
    encrypted_detail = {"type": "reasoning.encrypted", "data": "E"}
    fragments = [
        {**text_detail, "text": "a"},
        {**text_detail, "text": "b"},
        {**text_detail, "signature": "S"},
        encrypted_detail,
    ]
    message = parse_chunks([make_delta(reasoning_details=[fragment]) for fragment in fragments]).message
    assert message.replay["reasoning_details"] == [{**text_detail, "text": "ab", "signature": "S"}, encrypted_detail]
    assert (message.text, message.reasoning) == ("", "")


def test_output_tokens_are_derived_from_total_tokens():
    raw_usage = {
        "prompt_tokens": 7,
        "completion_tokens": 1,
        "total_tokens": 12,
        "prompt_tokens_details": {"cached_tokens": 4},
    }
    usage = parse_chunks([{"usage": raw_usage}]).usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (7, 4, 5)


def test_usage_is_read_from_choice():
    raw_usage = {"prompt_tokens": 7, "cached_tokens": 4, "completion_tokens": 1}
    usage = parse_chunks([{"choices": [{"usage": raw_usage}]}]).usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (7, 4, 1)


@pytest.mark.parametrize(
    ("recording_name", "call_count", "expected_status"),
    [
        ("tool_call", 1, "done"),
        ("parallel_tool_calls", 2, "done"),
        ("reasoning", 1, "done"),
        ("truncated_tool_call", 0, "cut_short"),
    ],
)
async def test_recorded_stream_is_parsed(model, recording_name, call_count, expected_status):
    write_user_config(s=make_raw_server_config())
    body = get_external_data(f"recorded-streams/{recording_name}.sse").read_text(encoding="utf-8")
    model.script = [HttpResponse(200, body, {"Content-Type": "text/event-stream"})]
    async with open_host() as host:
        answer = await host.run("go")
    assert answer.status == expected_status
    assert answer.usage.input_tokens > 200
    assert not model.refused
    assert len(model.get_tool_results()) == call_count
    assert not any("JSON" in result for result in model.get_tool_results())


@given(
    split_offsets=st.lists(st.integers(0, 40), max_size=6),
    reasoning_markup=st.sampled_from(["<think>hm <b></think>\n\n", " <thought>hm <b></thought>"]),
)
def test_inline_reasoning_is_extracted_at_any_chunk_boundary(split_offsets, reasoning_markup):
    text = f"{reasoning_markup}fix: <think> tag"
    boundaries = [0, *sorted(split_offsets), len(text)]
    chunks = [make_delta(content=text[start:end]) for start, end in pairwise(boundaries)]
    message = parse_chunks(chunks).message
    assert (message.reasoning, message.text) == ("hm <b>", "fix: <think> tag")


@pytest.mark.parametrize("text", ["<th", "<table>", "Close it with `\n</think>\n`", "  indented"])
def test_text_resembling_reasoning_markup_is_unchanged(text):
    chunks = [make_delta(content=character) for character in text]
    assert parse_chunks(chunks).message.text == text


@pytest.mark.parametrize("response", RESPONSE_VARIANTS.values(), ids=list(RESPONSE_VARIANTS))
def test_piped_stdout_contains_only_answer_text(model, response):
    write_user_config(s=make_raw_server_config())
    model.script = [response]
    assert run_cli("-p", "go").stdout == "fix\n"


@pytest.mark.parametrize(
    ("text", "is_unparsed_call"),
    [
        ('[TOOL_CALLS]s__echo[ARGS]{"text": "a"}', True),
        ('<|python_tag|>{"name": "s__echo", "parameters": {}}', True),
        ("<|tool_calls_section_begin|><|tool_call_begin|>functions.s__echo:0", True),
        ('I will. <minimax:tool_call><invoke name="s__echo">', True),
        ("<|channel|>commentary to=functions.s__echo <|message|>{}", True),
        ('```json\n{"name": "s__echo", "arguments": {}}\n```', True),
        ('<code>\n{"name": "s__echo", "arguments": {}}\n</code>', True),
        ('[s__echo(text="a")]', True),
        ("Qwen writes `<tool_call>` before s__echo.", False),
        ('{"name": "Ann", "arguments": []}', False),
        ("[TOOL_REQUEST] s__echo [END_TOOL_REQUEST]", True),
        ("I ran `s__echo`. See [actions/checkout](x), [Functions](y) and List<Transaction>.", False),
        ("A List<Function> has no tool.", False),
    ],
)
def test_unparsed_tool_call_is_detected_in_text(text, is_unparsed_call):
    assert is_unparsed_tool_call(text, {"s__echo"}) == is_unparsed_call
