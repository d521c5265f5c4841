"""Fixtures that are shared by all tests, and the Hypothesis profiles."""

import compileall
import os
import re
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings
from support.endpoint import ScriptedEndpoint
from support.processes import MCP_CHAT, SDK_SERVER, find_free_port, run_server_process

import mcp_chat
from mcp_chat.base import masking

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("fuzz", settings.get_profile("seeded"), derandomize=False, max_examples=10_000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


def pytest_sessionstart(session):
    """Compile the package once. Under PYTHONDONTWRITEBYTECODE, each process that a test starts would do it again."""
    if not hasattr(session.config, "workerinput"):
        compileall.compile_dir(mcp_chat.__path__[0], quiet=1)


@pytest.fixture
def anyio_backend():
    return "asyncio"


def isolate_environment(monkeypatch, home_directory):
    """Use empty home and working directories, and unset the developer's API keys and proxy variables."""
    for name in os.environ:
        if re.search(r"_API_KEY$|^OPENAI_|^MCP_|_PROXY$|^(NO_COLOR|DISPLAY|WAYLAND_DISPLAY|BROWSER)$", name, re.I):
            monkeypatch.delenv(name)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home_directory))
    for name in ("APPDATA", "LOCAL_APPDATA"):  # platformdirs prefers these to the Windows known folders
        monkeypatch.setenv(f"WIN_PD_OVERRIDE_{name}", str(home_directory / name))
    monkeypatch.setenv("TERM", "xterm-256color")
    for kind in ("config", "data", "cache"):
        monkeypatch.setenv(f"XDG_{kind.upper()}_HOME", str(home_directory / kind))
    monkeypatch.setattr(masking, "_registered_secrets", set())  # or one test's secrets would be masked in the next
    (home_directory / "work").mkdir()
    monkeypatch.chdir(home_directory / "work")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Isolate each test in a new home directory, and return its path."""
    isolate_environment(monkeypatch, tmp_path)
    return tmp_path


@pytest.fixture(scope="class")
def class_home(tmp_path_factory):
    """Like `home`, for class-scoped fixtures. Give the class an `xdist_group`, so that only one worker sets them up."""
    home_directory = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as monkeypatch:
        isolate_environment(monkeypatch, home_directory)
        yield home_directory


@pytest.fixture
def endpoints():
    """Provide a factory for `ScriptedEndpoint`s, which are closed after the test."""
    with ExitStack() as stack:

        def start_endpoint(*args, **options):
            endpoint = ScriptedEndpoint(*args, **options)
            stack.callback(endpoint.close)
            return endpoint

        yield start_endpoint


@pytest.fixture
def model(endpoints, monkeypatch):
    """Start a `ScriptedEndpoint`, and select it with `OPENAI_BASE_URL` and `OPENAI_MODEL`."""
    endpoint = endpoints()
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    monkeypatch.setenv("OPENAI_MODEL", "scripted")
    return endpoint


@pytest.fixture(scope="session")
def web_servers():
    """Run `sdk_server.py` on each HTTP transport, and map the transport's name to the server's origin."""
    with ExitStack() as stack:
        ports = {"streamable-http": find_free_port(), "sse": find_free_port()}
        yield {
            transport: stack.enter_context(run_server_process([*SDK_SERVER, transport, str(port)], port))
            for transport, port in ports.items()
        }


@pytest.fixture
def terminal():
    """Provide a factory that runs mcp-chat with `args` in a pseudo-terminal and waits for the text `ready`."""
    pytest.importorskip("termios", reason="pseudo-terminals are POSIX")
    from support.terminal import Terminal

    with ExitStack() as stack:

        def start_terminal(*args, ready="/help", **options):
            screen = Terminal([*MCP_CHAT, *args], **options)
            stack.callback(screen.close)
            screen.wait(ready)
            return screen

        yield start_terminal
