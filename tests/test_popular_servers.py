"""Popular servers from npm and PyPI, each configured by importing the snippet in the package's README."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
from support.config import write_user_config
from support.paths import EXTRAS
from support.processes import run_cli

pytestmark = pytest.mark.slow

PACKAGES_DIRECTORY = EXTRAS / "popular"
THINKING_ARGUMENTS = ["thought=hm", "nextThoughtNeeded=false", "thoughtNumber=1", "totalThoughts=1"]


class ServerCase(NamedTuple):
    package: str
    snippet_pattern: str  # a regular expression that selects the README's code block
    call_args: list[str]  # the tool name and its arguments
    expected_output: str  # a substring of the result


SERVER_CASES = [
    ServerCase("@modelcontextprotocol/server-everything", '"npx"', ["echo", "message=中"], "Echo: 中"),
    ServerCase(
        "@modelcontextprotocol/server-filesystem", '"npx"[^`]*workspaceFolder', ["read_text_file", "path=a.txt"], "中文"
    ),
    ServerCase("@modelcontextprotocol/server-memory", '"npx"', ["read_graph"], "entities"),
    ServerCase(
        "@modelcontextprotocol/server-sequential-thinking",
        '"npx"',
        ["sequentialthinking", *THINKING_ARGUMENTS],
        "thoughtNumber",
    ),
    ServerCase("time-mcp", '"npx"', ["days_in_month", "date=2027-02-01"], "28"),
    ServerCase("mcp-server-commands", '"npx"', ["run_command", "command=cat a.txt"], "中文"),
    ServerCase("mcp-remote", "AUTH_TOKEN", ["echo", "text=relayed"], "relayed"),
    ServerCase("mcp-server-time", '"uvx"', ["get_current_time", "timezone=Asia/Shanghai"], "+08:00"),
    ServerCase("mcp-server-git", '"servers"[^`]*"uvx"', ["git_status", "repo_path=."], "a.txt"),
    ServerCase("mcp-server-calculator", '"uvx"', ["calculate", "expression=17*23"], "391"),
    ServerCase("mcp-server-motherduck", ":memory:", ["execute_query", "sql=select 17*23"], "391"),
    ServerCase("excel-mcp-server", "workspaceFolder", ["create_workbook", "path=a.xlsx"], "a.xlsx"),
]


def read_config_snippet(package, snippet_pattern):
    """Return the first code block in the README of `package` that has a command and matches `snippet_pattern`."""
    readme_path = PACKAGES_DIRECTORY / "node_modules" / package / "README.md"
    if not readme_path.exists():
        distribution = package.replace("-", "_")
        (readme_path,) = PACKAGES_DIRECTORY.glob(f"tools/{package}/lib/*/site-packages/{distribution}-*/METADATA")
    code_blocks = re.findall(r"^ *```\w*\n(.*?)^ *```", readme_path.read_text(encoding="utf-8"), re.S | re.M)
    return next(block for block in code_blocks if '"command"' in block and re.search(snippet_pattern, block))


def import_config_snippet(snippet):
    result = run_cli("import", "-", input=snippet)
    assert result.returncode == 0, result.stderr


def list_test_process_commands(home):
    """Return the command lines of the running processes whose `HOME` is `home`."""
    commands = []
    for process in psutil.process_iter(["environ", "cmdline"]):
        environment = process.info["environ"] or {}
        if environment.get("HOME") == str(home):
            commands.append(process.info["cmdline"])
    return commands


@pytest.fixture
def closed_port():
    """A loopback port that is reserved for the test and refuses connections."""
    with socket.socket() as reservation:
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


@pytest.fixture(autouse=True)
def offline_environment(home, closed_port, monkeypatch):
    """Make npx and uvx use the packages from `tests/install-extras`. Any download fails at an unreachable proxy."""
    assert PACKAGES_DIRECTORY.exists(), "run tests/install-extras first"
    monkeypatch.setenv("PATH", os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))
    monkeypatch.setenv("UV_TOOL_DIR", str(PACKAGES_DIRECTORY / "tools"))
    monkeypatch.setenv("UV_CACHE_DIR", str(PACKAGES_DIRECTORY / "cache"))
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{closed_port}")
    (home / ".npmrc").write_text("offline=true\nupdate-notifier=false\n")
    (home / "config/uv").mkdir(parents=True)
    (home / "config/uv/uv.toml").write_text("offline = true\n")
    Path("node_modules").symlink_to(PACKAGES_DIRECTORY / "node_modules")
    shutil.copy(PACKAGES_DIRECTORY / "package.json", ".")
    Path("a.txt").write_text("中文", encoding="utf-8")
    subprocess.run(["git", "init", "-q"], check=True)
    write_user_config()


@pytest.fixture(params=SERVER_CASES, ids=lambda case: case.package)
def imported_server(request, offline_environment, web_servers, home, monkeypatch):
    """The `ServerCase` whose snippet has been imported. Any remaining process fails the test at teardown."""
    case = request.param
    if case.package == "mcp-server-motherduck":  # DuckDB has no wheel for Python 3.15
        monkeypatch.setenv("PATH", str(EXTRAS / "python3.13/bin"), prepend=os.pathsep)
    snippet = read_config_snippet(case.package, case.snippet_pattern)
    import_config_snippet(snippet.replace("https://remote.mcp.server", web_servers["sse"]))
    yield case
    assert not list_test_process_commands(home)


def test_tools_are_listed_and_accepted_by_model_endpoint(imported_server, model):
    listing = run_cli("tools", "--json")
    tool_names = [tool["name"] for tool in json.loads(listing.stdout)]
    assert imported_server.call_args[0] in tool_names, listing.stderr
    assert run_cli("-p", "hi").stdout == "Done.\n"
    assert not model.refused


def test_tool_call_returns_expected_output(imported_server):
    result = run_cli("call", *imported_server.call_args)
    assert result.returncode == 0, result.stdout + result.stderr
    assert imported_server.expected_output in result.stdout


def test_sdk_v1_server_error_suggests_version_pin():
    import_config_snippet(read_config_snippet("mcp-server-sqlite", '"uvx"'))
    assert 'begin its args with "--with", "mcp<2"' in run_cli("tools").stderr


def test_sdk_v1_server_runs_with_version_pin():
    snippet = read_config_snippet("mcp-server-sqlite", '"uvx"')
    import_config_snippet(snippet.replace('"args": [', '"args": ["--with", "mcp<2",'))
    assert "391" in run_cli("call", "read_query", "query=select 17*23").stdout
    assert Path("db.sqlite").exists()
