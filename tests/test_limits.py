"""Input that exceeds a documented limit is rejected with a clear error, within memory and CPU time limits."""

import sys
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from support.config import make_raw_server_config, make_stdio_config, write_user_config
from support.processes import run_cli, run_http_server

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.slow

MEMORY_LIMIT_BYTES = 1_000_000_000
CPU_LIMIT_SECONDS = 15
DEEPLY_NESTED_JSON = "[" * 100_000


class InfiniteGzipHandler(BaseHTTPRequestHandler):
    """Sends a response that is small on the wire but decompresses without bound."""

    def do_POST(self):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        compressor = zlib.compressobj(1, wbits=31)
        with suppress(OSError):  # raised when the client disconnects
            while True:
                self.wfile.write(compressor.compress(b" " * 10**7))


def set_resource_limits():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_LIMIT_SECONDS, CPU_LIMIT_SECONDS))


def run_cli_with_limits(*args, **options):
    return run_cli(*args, preexec_fn=set_resource_limits, **options)


def assert_usage_error(result, expected_message):
    assert result.returncode == 2
    assert expected_message in result.stderr


@pytest.fixture(autouse=True)
def default_config(home):
    write_user_config(s=make_raw_server_config())


def test_oversized_config_file_is_rejected():
    Path("big.toml").write_bytes(b"#" * 20_000_001)
    assert_usage_error(run_cli_with_limits("--config", "big.toml", "tools"), "larger than 20 MB")


def test_oversized_text_attachment_is_rejected(model):
    Path("big.toml").write_bytes(b"#" * 20_000_001)
    assert_usage_error(run_cli_with_limits("-p", "@big.toml"), "larger than 20 MB")
    assert not model.requests


def test_oversized_image_attachment_is_rejected(model):
    Path("big.png").write_bytes(b"\x89PNG".ljust(10_000_001))
    assert_usage_error(run_cli_with_limits("-p", "@big.png"), "larger than 10 MB")
    assert not model.requests


def test_oversized_stdin_is_rejected(model):
    assert_usage_error(run_cli_with_limits("-p", input="x" * 50_000_001), "larger than 50 MB")
    assert not model.requests


def test_deeply_nested_config_file_is_rejected():
    Path("deep.json").write_text('{"servers":' + DEEPLY_NESTED_JSON, encoding="utf-8")
    assert_usage_error(run_cli_with_limits("--config", "deep.json", "tools"), "nested too deeply")


def test_deeply_nested_call_arguments_are_rejected():
    assert_usage_error(run_cli_with_limits("call", "echo", '{"a":' + DEEPLY_NESTED_JSON), "nested too deeply")


@pytest.mark.parametrize(
    ("server_config", "expected_message"),
    [
        pytest.param(
            make_stdio_config([sys.executable, "-c", "while True: print('x' * 10**6, end='')"]),
            "more than 256 MB",
            id="line-length",
        ),
        pytest.param(
            make_stdio_config([sys.executable, "-c", "while True: print('{\"jsonrpc\": 1}')"]),
            "were not MCP",
            id="invalid-messages",
        ),
        pytest.param(
            make_stdio_config(["sh", "-c", "yes >&2"], startup_timeout=3), "did not start in 3 s", id="stderr"
        ),
        pytest.param(make_raw_server_config("endless-pages"), "more than 1,000 pages", id="pagination"),
    ],
)
def test_unbounded_server_output_is_reported(server_config, expected_message):
    write_user_config(s=server_config)
    assert expected_message in run_cli_with_limits("tools").stderr


@pytest.mark.parametrize(
    "args", [["tools", "--server"], ["-p", "hi", "--model", "m", "--base-url"]], ids=["server", "model"]
)
def test_unbounded_http_response_is_rejected(args):
    write_user_config()
    with run_http_server(InfiniteGzipHandler) as server:
        result = run_cli_with_limits(*args, f"{server.origin}/mcp")
    assert result.returncode == 1
    assert "more than 256 MB" in result.stderr


def test_schema_within_nesting_limit_is_sent_to_model(model):
    write_user_config(deep=make_raw_server_config("nesting=80"), s=make_raw_server_config())
    result = run_cli_with_limits("-p", "hi", "--trace", "trace")
    assert result.stdout == "Done.\n"
    assert "s__echo" in model.get_tool_names()
    assert "deep__nested" in model.get_tool_names()


@pytest.mark.parametrize("depth", [600, 5000])
def test_schema_over_nesting_limit_does_not_affect_other_servers(model, depth):
    write_user_config(deep=make_raw_server_config(f"nesting={depth}"), s=make_raw_server_config())
    result = run_cli_with_limits("-p", "hi", "--trace", "trace")
    assert result.stdout == "Done.\n"
    assert "s__echo" in model.get_tool_names()
    assert "nested more than 100 levels" in result.stderr
