"""Starts the command line and servers for a test."""

import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import ThreadingHTTPServer

import psutil
import pytest

from support.paths import EXTRAS, ROOT
from support.waiting import wait_until

MCP_CHAT = [sys.executable, "-P", "-m", "mcp_chat"]
SDK_SERVER = [sys.executable, str(ROOT / "tests/support/sdk_server.py")]


def build_npm_server_command(name, *args):
    """Return the argv of the reference server package `name`, restricted to listening on loopback."""
    script = EXTRAS / f"node_modules/@modelcontextprotocol/{name}/dist/index.js"
    assert script.exists(), f"{script} does not exist. Run tests/install-extras first."
    return [
        "node",
        "--require",
        str(ROOT / "tests/conformance/loopback.cjs"),
        str(script),
        *args,
    ]


def run_cli(*args, input="", **options):
    """Run mcp-chat with `args` and return the completed process. Fail if it reports an internal error."""
    process = subprocess.run(
        [*MCP_CHAT, *args], input=input, capture_output=True, encoding="utf-8", timeout=900, **options
    )
    assert "Traceback" not in process.stderr, process.stderr
    assert "a bug in mcp-chat" not in process.stderr, process.stderr
    return process


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def reserve_closed_port():
    """Yield a loopback port that accepts no connection, and keep it bound so that no other process can use it."""
    with socket.socket() as reservation:
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


@contextmanager
def run_server_process(argv, port, seconds=30, **options):
    """Run `argv` until the block ends. Yield its origin once it listens on `port`, with a timeout of `seconds`."""

    def is_listening():
        assert process.poll() is None, f"The server exited with code {process.returncode} before listening on {port}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    process = subprocess.Popen(argv, **{"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options})
    try:
        wait_until(is_listening, seconds)
        yield f"http://127.0.0.1:{port}"
    finally:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
        process.kill()
        process.wait()


@contextmanager
def run_http_server(handler, tls=None):
    """Serve `handler` on loopback until the block ends, with the SSL context `tls`. The server has an `origin`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.origin = f"http://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.handle_error = lambda *_: None  # tests disconnect clients deliberately
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def skip_on_windows(reason):
    return pytest.mark.skipif(sys.platform == "win32", reason=reason)


def have_ended(processes):
    """Return whether all the psutil `processes` have exited. A zombie counts as exited."""
    return not any(process.is_running() and process.status() != "zombie" for process in processes)


skip_without_lazy_imports = pytest.mark.skipif(
    sys.version_info < (3, 15),
    reason="the Wine run uses Python 3.14, where every import is eager",
)
