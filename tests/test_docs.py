"""Runs the manual's code blocks verbatim, and checks its relative links."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.endpoint import make_call, make_tool_call_response
from support.paths import ROOT

from mcp_chat.config.loader import parse_config
from mcp_chat.config.workspace import Workspace

PAGE_PATHS = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def extract_code_blocks(page_path, language):
    markdown = (ROOT / page_path).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", markdown, re.MULTILINE | re.DOTALL)


def run_shell_script(script):
    """Run `script` with this environment's `mcp-chat` and `python` first on PATH, and return its stdout."""
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.check_output(["sh", "-ec", script], env=environment, input="", text=True)


def write_tutorial_server():
    source = extract_code_blocks("docs/servers.md", "python")[0]
    Path("words.py").write_text(source, encoding="utf-8")


def test_config_examples_are_valid():
    for page_path in PAGE_PATHS:
        for block in extract_code_blocks(page_path, "toml") + extract_code_blocks(page_path, "json"):
            is_test_case_file = block.startswith("[[case]]")
            if not is_test_case_file:
                assert parse_config(block, page_path.relative_to(ROOT), Workspace.from_directory()).data


def test_relative_link_targets_exist():
    for page_path in PAGE_PATHS:
        link_targets = re.findall(r"\]\((?!https:)([^)#]+)", page_path.read_text(encoding="utf-8"))
        for target in link_targets:
            assert (page_path.parent / target).exists(), f"{page_path.name} links to missing file {target}"


@pytest.mark.slow
def test_server_tutorial_produces_tool_callable_by_model(model):
    write_tutorial_server()
    model.script = [make_tool_call_response(make_call("words__count_words", text="one two three")), "Three words."]
    output = run_shell_script(extract_code_blocks("docs/servers.md", "sh")[0])
    assert "Count the words" in output
    assert output.endswith("\n3\nThree words.\n")
    assert model.get_tool_results() == ["3"]


@pytest.mark.slow
def test_server_ci_example_writes_junit_report():
    write_tutorial_server()
    Path("cases.toml").write_text(extract_code_blocks("docs/servers.md", "toml")[0], encoding="utf-8")
    ci_script = extract_code_blocks("docs/servers.md", "sh")[1]
    run_shell_script("mcp-chat add --here words -- python words.py\n" + ci_script)
    assert "refuses a number" in Path("test.xml").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("block_index", "expected"), [(0, "It is 56088."), (1, "multiply gave 56088"), (2, "It is 56088.")]
)
def test_library_example_calls_tool_and_prints_result(model, monkeypatch, block_index, expected):
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    model.profile = None  # Disables request validation: LangChain builds the requests of one example.
    model.script = [make_tool_call_response(make_call("calculator__multiply", a=123, b=456)), "It is 56088."]
    source = extract_code_blocks("docs/library.md", "python")[block_index]
    output = subprocess.check_output([sys.executable, "-c", source], text=True)
    assert expected in output
    assert model.get_tool_results() == ["56088"]


@pytest.mark.slow
def test_scripting_examples_print_call_result_and_structured_output(model):
    model.script = ['{"mood": "tired"}'] * 3
    output = run_shell_script("\n".join(extract_code_blocks("docs/scripting.md", "sh")))
    assert output.startswith('3\n{"mood":"tired"}\n')
    assert output.count('"not again"') == 1
    assert output.count('"tired"') >= 3
