"""Nothing leaves the context before the summarizer has read it, whole, with the user's request in view."""

import json
import random
import re
import sys
from itertools import count
from pathlib import Path

import pytest
from support.config import make_raw_server_config, make_stdio_config, write_user_config
from support.endpoint import HttpResponse, ScriptedResponse, make_call, make_delta, make_tool_call_response

from mcp_chat import open_host
from mcp_chat.agent.history import History
from mcp_chat.agent.session_format import Compaction
from mcp_chat.errors import ModelError
from mcp_chat.model.messages import Message, ToolCallRequest

IMAGE_URL = "data:image/png;base64,AAAA"


def is_summary_request(request):
    return request["messages"][0]["content"].startswith("Summarise")


def get_summary_inputs(model):
    return [json.dumps(request, ensure_ascii=False) for request in model.requests if is_summary_request(request)]


def add_tool_round(conversation, call_id, result, arguments="{}", text="", images=()):
    conversation.add_message(Message("assistant", text, calls=[ToolCallRequest(call_id, "read", arguments)]))
    conversation.add_message(Message("tool", result, images, call_id=call_id))


@pytest.mark.slow
@pytest.mark.parametrize("context_window", [32_000, 128_000])
async def test_findings_of_36_files_reach_final_answer(model, context_window):
    file_numbers = iter(range(36))

    def respond_from_request_only(request):
        findings = " ".join(sorted(set(re.findall(r"FINDING-\d\d", json.dumps(request)))))
        if is_summary_request(request):
            return findings if "List the findings" in json.dumps(request) else "Some files were read."
        number = next(file_numbers, None)
        if number is None:
            return findings
        Path(f"{number}.txt").write_text("filler line\n" * 850 + f"FINDING-{number:02}\n" + "filler line\n" * 850)
        return make_tool_call_response(make_call("s__read_file", path=f"{number}.txt"))

    Path("files.py").write_text(
        "from pathlib import Path\nfrom mcp.server.mcpserver import MCPServer\nserver = MCPServer('s')\n"
        "@server.tool()\ndef read_file(path: str) -> str:\n    return Path(path).read_text()\nserver.run()\n"
    )
    write_user_config(
        s=make_stdio_config([sys.executable, str(Path("files.py").resolve())]), model={"context_window": context_window}
    )
    model.window = context_window
    model.default_response = respond_from_request_only
    async with open_host(yes=True, max_rounds=50) as host:
        answer = await host.run("List the findings")
    assert get_summary_inputs(model)
    assert answer.text.split() == [f"FINDING-{number:02}" for number in range(36)]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
async def test_every_message_that_leaves_context_was_in_summary_request(model, seed):
    generator = random.Random(seed)
    line_numbers = count()

    def make_text():
        line_count = generator.choice([1, 20, 200, 900])
        return "\n".join(f"<{next(line_numbers)}> {generator.choice(['word', '北京'])}" for _ in range(line_count))

    def find_markers(text):
        return set(re.findall(r"<\d+>", text))

    write_user_config(s=make_raw_server_config(enabled=False), model={"context_window": 6000})
    async with open_host() as host:
        agent = host.default_agent
        await agent.run("the request")
        for turn in range(3):
            for index in range(generator.randint(1, 4)):
                arguments = json.dumps({"text": make_text()[:2000].rpartition("\n")[0]})
                add_tool_round(agent.conversation, f"call_{turn}_{index}", make_text(), arguments, make_text())
            await (agent.compact() if generator.random() < 0.5 else agent.run())
            removed_markers = find_markers(repr(agent.conversation.transcript))
            removed_markers -= find_markers(repr(agent.conversation.messages))
            assert removed_markers <= find_markers("".join(get_summary_inputs(model)))
    assert removed_markers
    assert all("the request" in text for text in get_summary_inputs(model))


@pytest.mark.parametrize(
    "summary_response",
    [
        [make_delta(content="The first half"), make_delta("length")],
        [make_delta("content_filter")],
        HttpResponse(400, {"error": {"message": "no summaries"}}),
        HttpResponse(400, {"error": {"message": "context length exceeded"}}),
        ScriptedResponse("A summary of the end.", prompt_tokens=1024),
    ],
    ids=["truncated", "filtered", "rejected", "overflow", "dropped-input"],
)
async def test_failed_summary_removes_nothing(model, summary_response):
    write_user_config(s=make_raw_server_config(enabled=False), model={"context_window": 8000})
    model.default_response = lambda request: summary_response if "Summarise" in json.dumps(request) else "Done."
    async with open_host() as host:
        agent = host.default_agent
        await agent.run("go")
        for index in range(8):
            add_tool_round(agent.conversation, f"call_{index}", "word " * 800)
        with pytest.raises(ModelError):
            await agent.compact()
        with pytest.raises(ModelError):
            await agent.run()
        assert agent.conversation.messages == agent.conversation.transcript


async def test_summary_request_that_overflows_is_divided(model):
    write_user_config(s=make_raw_server_config(enabled=False))
    model.window = 3000
    async with open_host() as host:
        agent = host.default_agent
        await agent.run("go")
        add_tool_round(agent.conversation, "call_1", "北" * 8000, images=[IMAGE_URL])
        await agent.add_message(Message("user", "next"))
        await agent.compact()
    accepted_inputs = [text for text in get_summary_inputs(model) if len(text.encode()) < 12_000]
    assert "".join(accepted_inputs).count("北") == 8000
    assert IMAGE_URL in accepted_inputs[-1]


def test_stored_compaction_still_clears_results():
    history = History()
    add_tool_round(history, "call_1", "word " * 100)
    history.compact(Compaction(cleared_before=2))
    assert history.messages[1].text == '[Cleared to save room. read_result has it under the id "call_1".]'
