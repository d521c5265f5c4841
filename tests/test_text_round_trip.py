"""Each string arrives unchanged over every transport, or is rejected before it is sent."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import AsyncExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.config import make_catalog_server_config, make_raw_server_config, make_stdio_config, write_user_config
from support.endpoint import make_call, make_tool_call_response
from support.host import get_result_text
from support.processes import MCP_CHAT, SDK_SERVER, find_free_port, run_cli, run_server_process

from mcp_chat import open_host
from mcp_chat.agent.conversation import Conversation
from mcp_chat.agent.session_store import SessionFile
from mcp_chat.errors import UsageError

EDGE_CASE_STRINGS = [
    *("\r", "\r\n", "\n\n", "\x0c", "\0", "\x1b[2J", "\x85", "\u2028", "\ufeff", "\ud83d", "\udcff", "😀", "\\u0041"),
    *("data: {", "${HOME}", "%PATH%", "null", "1e400", "password=hunter22", "issue_key=PROJ-1234", " ", '"', "\\"),
]
TEXT_FRAGMENTS = st.sampled_from(EDGE_CASE_STRINGS) | st.text(max_size=3)
TEXTS = st.lists(TEXT_FRAGMENTS, max_size=6).map(lambda fragments: "<" + "".join(fragments))
EXAMPLE_COUNT = settings().max_examples // 2


def has_surrogates(text):
    return any("\ud800" <= character <= "\udfff" for character in text)


def run_gateway():
    """Return a context manager that serves the configured servers over HTTP and yields the gateway's URL."""
    port = find_free_port()
    return run_server_process([*MCP_CHAT, "serve", "--transport", "http", "--port", str(port)], port)


@pytest.fixture
def runner():
    """One event loop for all Hypothesis examples of a test, so that they can share a host."""
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture
def open_shared_host(runner):
    """A function that opens a host on `runner`. The host is closed at teardown."""
    stack = AsyncExitStack()
    yield lambda: runner.run(stack.enter_async_context(open_host(yes=True)))
    runner.run(stack.aclose())


@pytest.fixture
def gateway_url():
    write_user_config(s=make_raw_server_config())
    with run_gateway() as url:
        yield url


@pytest.fixture
def host_with_all_transports(web_servers, gateway_url, open_shared_host):
    write_user_config(
        stdio=make_stdio_config(SDK_SERVER),
        http={"url": web_servers["streamable-http"]},
        sse={"url": web_servers["sse"]},
        gateway={"url": gateway_url},
    )
    return open_shared_host()


@pytest.fixture
def host_with_model(model, open_shared_host):
    write_user_config(s=make_raw_server_config())
    return open_shared_host()


@settings(max_examples=EXAMPLE_COUNT)
@given(text=TEXTS)
def test_text_round_trips_through_direct_call_on_each_transport(host_with_all_transports, runner, text):
    for tool_name in ("stdio.echo", "http.echo", "sse.echo", "gateway.s__echo"):
        call = host_with_all_transports.call(tool_name, {"text": text})
        if has_surrogates(text):
            with pytest.raises(UsageError, match="Not sent"):
                runner.run(call)
        else:
            assert get_result_text(runner.run(call)) == text


@settings(max_examples=EXAMPLE_COUNT)
@given(text=TEXTS)
def test_text_round_trips_through_model_call_and_saved_session(host_with_model, runner, model, text):
    model.script = [make_tool_call_response(make_call("s__echo", text=text))]
    answer = runner.run(host_with_model.new_agent().run(text))

    decoded_text = json.loads(json.dumps(text))  # JSON decoding joins a surrogate pair into one character.
    [tool_result] = model.get_tool_results()
    if has_surrogates(decoded_text):
        assert tool_result.startswith("Not sent")
    else:
        assert tool_result == decoded_text

    transcript = Conversation.load(SessionFile(answer.session), print, save=False).transcript
    assert transcript[0].text == decoded_text
    assert transcript[2].text == tool_result


def test_json_output_preserves_all_characters():
    write_user_config(s=make_raw_server_config())
    text = "".join(fragment for fragment in EDGE_CASE_STRINGS if not has_surrogates(fragment))
    result = run_cli("--json", "call", "echo", json.dumps({"text": text}))
    assert get_result_text(json.loads(result.stdout)) == text


def test_piped_output_preserves_bytes():
    write_user_config(s=make_raw_server_config())
    text = "a,b\r\n1,2\r\n\x0c中\rpassword=hunter22\n"
    command = [*MCP_CHAT, "call", "echo", json.dumps({"text": text})]
    assert subprocess.check_output(command, stdin=subprocess.DEVNULL) == text.encode()


def test_number_overflowing_float_is_printed_as_json_string():
    response_template = '{"jsonrpc":"2.0","id":%s,"result":{"content":[],"structuredContent":{"n":1e400}}}'
    write_user_config(s=make_raw_server_config(f"reply={response_template}"))
    result = run_cli("--json", "call", "nothing")
    assert json.loads(result.stdout)["structuredContent"] == {"n": "1e400"}


def test_number_argument_losing_precision_is_rejected():
    result = run_cli("call", "add", "a=0.12345678901234567890123", "b=0")
    assert result.returncode == 2
    assert "would be sent as" in result.stderr


async def test_gateway_replaces_lone_surrogates_from_server():
    tool_definition = {"name": "t", "description": "cut \ud83d", "inputSchema": {"type": "object"}}
    write_user_config(s=make_raw_server_config(), t=make_catalog_server_config([tool_definition]))
    with run_gateway() as url:
        write_user_config(gateway={"url": url})
        async with open_host() as host:
            result = await host.call("gateway.s__half")
            tool = await host.find_tool("t__t")
    assert get_result_text(result) == "cut \ufffd"
    assert tool.description == "cut \ufffd"


@pytest.mark.slow
@pytest.mark.windows_too
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows arbitrary bytes in file names")
@pytest.mark.parametrize(("example", "tool_name"), [("files", "list_files"), ("desktop", "list_txt_files")])
def test_non_utf8_file_name_is_listed_with_escapes(example, tool_name):
    os.close(os.open("中.txt".encode("gbk"), os.O_CREAT))
    write_user_config(s={"example": example, "args": ["--root", os.getcwd()]})
    assert run_cli("call", tool_name).stdout == "\\xd6\\xd0.txt\n"
