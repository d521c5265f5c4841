"""Decoding of attachments, AGENTS.md, piped input and arguments."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.processes import MCP_CHAT, skip_on_windows

from mcp_chat import open_host
from mcp_chat.base.text import decode_text
from mcp_chat.config.instructions import read_instructions

ENCODINGS = ["utf-8-sig", "gbk", "utf-16", "utf-16-le", "utf-16-be"]


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_utf8_decodes_to_itself(text):
    assert decode_text(text.encode()) == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *[(text, encoding) for text in ("北京\n", "你好\r\n", "a,b", "城市\n北京,21\n") for encoding in ENCODINGS],
        *[(text, "cp1252") for text in ("-café\n+coffee\n", "Müller", "£5")],
        ("北京", "gbk"),
        ("a.txt\0b.txt\0", "utf-8"),
    ],
)
def test_short_text_is_decoded(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ENCODINGS)
async def test_attachment_and_instructions_are_decoded(encoding):
    Path("AGENTS.md").write_bytes("城市\r\n北京\r\n".encode(encoding))
    assert read_instructions(Path(), []).text == "城市\n北京"
    async with open_host() as host:
        assert "城市\n北京\n" in (await host.default_agent.compose_message("@AGENTS.md")).text


@pytest.mark.slow
@pytest.mark.parametrize(("encoding", "line_end"), [("gbk", "\r"), ("utf-16", "\r\n"), ("utf-16-be", "\n")])
def test_each_decodes_a_live_pipe(model, encoding, line_end):
    data = f"北京{line_end}上海{line_end}".encode(encoding)
    argv = [*MCP_CHAT, "-p", "x", "--each"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(data)
        assert json.loads(process.stdout.readline())["input"] == "北京"
        process.stdin.close()
        assert [json.loads(line)["input"] for line in process.stdout] == ["上海"]


@pytest.mark.slow
@pytest.mark.parametrize(("args", "encoding"), [(["-p"], "utf-16-le"), ([], "utf-16"), ([], "gbk")])
def test_piped_message_is_decoded(model, args, encoding):
    subprocess.run([*MCP_CHAT, *args], input="你好，世界\n".encode(encoding), capture_output=True, check=True)
    assert "你好，世界" in model.requests[0]["messages"][-1]["content"]


@pytest.mark.slow
@skip_on_windows("on Windows, arguments are always Unicode")
def test_arguments_and_file_names_use_the_locale_encoding(model, tmp_path, monkeypatch):
    argv = ["localedef", "-f", "GBK", "-i", "zh_CN", str(tmp_path / "zh_CN.GBK")]
    if not shutil.which("localedef") or subprocess.run(argv, capture_output=True).returncode:
        pytest.skip("localedef cannot build zh_CN.GBK")
    monkeypatch.delenv("PYTHONUTF8", raising=False)
    Path(os.fsdecode("北京.txt".encode("gbk"))).write_text("population")
    environment = os.environ | {"LOCPATH": str(tmp_path), "LC_ALL": "zh_CN.GBK"}
    prompt = "谢谢 @北京.txt"  # the first word's GBK bytes are also valid UTF-8
    subprocess.run([*MCP_CHAT, "-p", prompt.encode("gbk")], input=b"", env=environment, capture_output=True, check=True)
    content = model.requests[0]["messages"][-1]["content"]
    assert prompt in content
    assert "population" in content
