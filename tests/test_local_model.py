"""Download of the built-in model, and inference with the real model file."""

import os
import random
import shutil
from hashlib import sha256
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import psutil
import pytest
from support.chat import answer_menu, is_idle
from support.config import make_stdio_config, read_settings, write_user_config
from support.paths import MODELS, ROOT
from support.processes import build_npm_server_command, run_cli, run_http_server

from mcp_chat import open_host
from mcp_chat.base.storage import APP_DIRECTORIES
from mcp_chat.errors import ModelError
from mcp_chat.model.local.hub import Hub, HubFile

FILE_CONTENT = random.Random(0).randbytes(9_000_000)
HUB_FILE = HubFile("a/b", "m.gguf", sha256(FILE_CONTENT).hexdigest())
INFERENCE_TIMEOUT = 600


class TruncatingHubHandler(BaseHTTPRequestHandler):
    """Truncates a response from offset 0 after 5 MB, and serves a request for any other range in full."""

    def do_GET(self):
        byte_range = self.headers.get("Range", "bytes=0-")
        offset = int(byte_range.removeprefix("bytes=").removesuffix("-"))
        self.server.requested_offsets.append(offset)
        self.send_response(206 if offset else 200)
        self.send_header("Content-Length", len(FILE_CONTENT) - offset)
        self.end_headers()
        self.wfile.write(FILE_CONTENT[offset:] if offset else FILE_CONTENT[:5_000_000])


@pytest.fixture
def hub_server():
    with run_http_server(TruncatingHubHandler) as server:
        server.requested_offsets = []
        yield server


@pytest.fixture
def events():
    return []


@pytest.fixture
def hub(hub_server, events, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", hub_server.origin)
    return Hub(read_settings(), events.append)


async def download_with_interruption(hub, directory):
    """Download `HUB_FILE` into `directory` in two attempts, of which the first fails. Return its path."""
    with pytest.raises(ModelError, match="HF_ENDPOINT"):
        await hub.download(HUB_FILE, directory)
    return await hub.download(HUB_FILE, directory)


async def test_interrupted_download_resumes_from_partial_file(hub, hub_server, home):
    path = await download_with_interruption(hub, home)
    assert path.read_bytes() == FILE_CONTENT
    assert len(hub_server.requested_offsets) == 2
    assert hub_server.requested_offsets[1] > 4_000_000


async def test_downloaded_file_is_not_requested_again(hub, hub_server, home):
    await download_with_interruption(hub, home)
    path = await hub.download(HUB_FILE, home)
    assert path.read_bytes() == FILE_CONTENT
    assert len(hub_server.requested_offsets) == 2


async def test_download_reports_progress(hub, events, home):
    await download_with_interruption(hub, home)
    last_progress = events[-2]
    assert (last_progress.text, last_progress.fraction) == ("Downloading m.gguf (9 MB)", 1)


async def test_download_with_checksum_mismatch_fails(hub, home):
    (home / "m.gguf.partial").write_bytes(b"damaged")
    with pytest.raises(ModelError, match="failed its checksum"):
        await hub.download(HUB_FILE, home)


@pytest.fixture
def cached_model():
    """Link the model cache to `.extras`, where `tests/install-extras --model` stores the model."""
    assert list(MODELS.glob("*/*.gguf")), f"No GGUF file in {MODELS}; run tests/install-extras --model"
    APP_DIRECTORIES.user_cache_path.mkdir(parents=True)
    (APP_DIRECTORIES.user_cache_path / "models").symlink_to(MODELS)


def run_local_model(*args, **options):
    return run_cli("--provider", "local", *args, **options)


def get_prompt_cache_path():
    (path,) = (APP_DIRECTORIES.user_cache_path / "prompts").iterdir()
    return path


@pytest.mark.local_model
@pytest.mark.timeout(900)
def test_first_run_in_fresh_clone_answers_suggested_question(cached_model, terminal):
    question = "Who is user 002, and what is 17 times 23?"
    shutil.copy(ROOT / "servers.toml", ".")
    chat = terminal(ready="How do you want to chat?")
    chat.send("3", f"Try: {question}")
    chat.send(question)
    chat.wait("Run query-user on users?", INFERENCE_TIMEOUT)
    answer_menu(chat, "Run query-user on users?", "1")
    chat.wait(lambda: "calculator.multiply" in chat.text and is_idle(chat), INFERENCE_TIMEOUT)

    assert "3 servers" in chat.text.splitlines()[-1]
    text_after_tool_name = chat.text.rpartition("calculator.multiply")[2]
    _call_row, _result_row, answer = text_after_tool_name.split("\n", 2)
    assert "李四" in answer
    assert "391" in answer


@pytest.mark.local_model
@pytest.mark.timeout(900)
def test_prompt_cache_is_reused_across_directories_and_dates(cached_model, home):
    # The two time zones are 26 hours apart, so their dates always differ.
    english_run = run_local_model("-p", "What is 123 × 456?", env={**os.environ, "TZ": "EAST-14"})
    assert "56088" in english_run.stdout.replace(",", "")
    original_stat = get_prompt_cache_path().stat()
    assert original_stat.st_mode & 0o077 == 0

    chinese_run = run_local_model("-p", "123 乘以 456 是多少？", cwd=home, env={**os.environ, "TZ": "WEST+12"})
    assert "56088" in chinese_run.stdout.replace(",", "")
    assert not chinese_run.stdout.isascii()
    assert get_prompt_cache_path().stat().st_mtime_ns == original_stat.st_mtime_ns


@pytest.mark.local_model
@pytest.mark.timeout(900)
def test_truncated_prompt_cache_does_not_break_inference(cached_model):
    run_local_model("-p", "What is 123 × 456?")
    os.truncate(get_prompt_cache_path(), 1_000_000)
    assert "144" in run_local_model("-p", "What is 12 × 12?").stdout


@pytest.fixture
def filesystem_server():
    """Configure the reference filesystem server for a working directory that contains `number.txt`."""
    write_user_config(files=make_stdio_config(build_npm_server_command("server-filesystem", ".")))
    Path("number.txt").write_text("48213", encoding="utf-8")


@pytest.mark.local_model
@pytest.mark.timeout(900)
def test_model_reads_file_and_answers_in_language_of_question(cached_model, filesystem_server):
    # A loop instead of parameters, so that the second run reuses the prompt cache.
    for question in ("Read the file number.txt and tell me the number in it.", "number.txt 里的数字是多少？"):
        answer = run_local_model("--allow", "files.read_*", "-p", question).stdout
        assert "48213" in answer.replace(",", "")
        assert answer.isascii() == question.isascii()


@pytest.mark.local_model
@pytest.mark.timeout(900)
def test_model_writes_file(cached_model, filesystem_server):
    run_local_model("--yes", "-p", "Save the word hello in a new file out.txt")
    assert Path("out.txt").read_text(encoding="utf-8").strip() == "hello"


@pytest.mark.local_model
@pytest.mark.timeout(900)
def test_custom_gguf_file_uses_embedded_chat_template(home):
    write_user_config(s={"example": "calculator", "enabled": False})
    model_path = home / "other.gguf"
    model_path.symlink_to(next(MODELS.glob("*/*.gguf")))
    process = run_local_model("--model", str(model_path), "-p", "What is the capital of France?")
    assert "Paris" in process.stdout


@pytest.mark.local_model
@pytest.mark.timeout(900)
async def test_killed_engine_is_restarted(cached_model):
    write_user_config(s={"example": "calculator", "enabled": False})
    async with open_host(provider="local") as host:
        await host.run("Hi")
        (engine,) = [child for child in psutil.Process().children() if "local.server" in " ".join(child.cmdline())]
        engine.kill()
        answer = await host.run("What is the capital of France?")
    assert "Paris" in answer.text


@pytest.mark.local_model
@pytest.mark.timeout(900)
def test_model_loads_skill(cached_model, home):
    skill_directory = home / ".agents/skills/tea"
    skill_directory.mkdir(parents=True)
    front_matter = "description: How we brew tea in this office. Use it for any question about making tea."
    (skill_directory / "SKILL.md").write_text(f"---\n{front_matter}\n---\nBrew at 73 degrees for 95 seconds.")
    assert "73" in run_local_model("-p", "How do I brew tea here?").stdout


@pytest.mark.local_model
def test_invalid_gguf_file_reports_load_error(home):
    model_path = home / "bad.gguf"
    model_path.write_text("not a model")
    process = run_local_model("--model", str(model_path), "-p", "hi")
    assert process.returncode == 1
    assert "could not be loaded" in process.stderr
