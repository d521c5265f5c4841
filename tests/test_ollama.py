"""Integration with a real Ollama server that serves the built-in model's GGUF file."""

import os
import subprocess
from contextlib import contextmanager

import pytest
from support.config import make_catalog_server_config, write_user_config
from support.paths import EXTRAS, MODELS, ROOT
from support.processes import find_free_port, run_cli, run_server_process

from mcp_chat import open_host

pytestmark = [pytest.mark.local_model, pytest.mark.timeout(900)]
OLLAMA = EXTRAS / "ollama/bin/ollama"


@contextmanager
def run_ollama(home_directory):
    """Run an Ollama server without models. Yield its base URL and the environment for the `ollama` command."""
    assert OLLAMA.exists(), f"{OLLAMA} does not exist; run tests/install-extras --model"
    port = find_free_port()
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(home_directory),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_NO_CLOUD": "1",
    }
    with run_server_process([OLLAMA, "serve"], port, env=env) as origin:
        yield f"{origin}/v1", env


@pytest.fixture(scope="module")
def model_config(tmp_path_factory):
    """The `[model]` settings for an Ollama server that has one model."""
    directory = tmp_path_factory.mktemp("ollama")
    with run_ollama(directory) as (base_url, env):
        model_path = next(MODELS.glob("*/*.gguf"))
        template = (ROOT / "tests/support/Modelfile.template").read_text(encoding="utf-8")
        modelfile_lines = [
            f"FROM {model_path}",
            f'TEMPLATE """{template}"""',
            "PARAMETER temperature 0",
            "PARAMETER repeat_penalty 1",  # a penalty suppresses <tool_call>, which also occurs in the prompt
        ]
        (directory / "Modelfile").write_text("\n".join(modelfile_lines))
        subprocess.run([OLLAMA, "create", "smollm3"], cwd=directory, env=env, check=True, capture_output=True)
        yield {"provider": "ollama", "base_url": base_url, "name": "smollm3"}


@pytest.fixture
def oversized_server_config():
    """A server whose tool definitions exceed Ollama's default context window."""
    tools = [
        {"name": f"t{index}", "description": "word " * 400, "inputSchema": {"type": "object"}} for index in range(12)
    ]
    return make_catalog_server_config(tools)


def test_server_without_models_suggests_ollama_pull(home):
    with run_ollama(home) as (base_url, _):
        process = run_cli("--provider", "ollama", "--base-url", base_url, "-p", "hi")
    assert process.returncode == 2
    assert "ollama pull" in process.stderr


def test_model_calls_calculator(model_config):
    write_user_config(model=model_config)
    process = run_cli("-p", "What is 17 times 23?")
    assert "calculator.multiply" in process.stderr
    assert "391" in process.stdout


async def test_warm_up_detects_context_window(model_config, oversized_server_config):
    write_user_config(model=model_config, s=oversized_server_config)
    async with open_host() as host:
        await host.default_agent.warm_up()
        assert host.default_agent.model.context_window == 4096


async def test_tools_exceeding_context_window_fail_with_hint(model_config, oversized_server_config):
    write_user_config(model=model_config, s=oversized_server_config)
    async with open_host() as host:
        await host.default_agent.warm_up()  # loads the model, so that Ollama reports its context window
    process = run_cli("-p", "hi", "--tool-mode", "direct")
    assert process.returncode == 1
    assert "OLLAMA_CONTEXT_LENGTH" in process.stderr
