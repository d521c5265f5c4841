"""Connecting to servers: URLs, proxies, TLS certificates and inherited environment variables."""

import ssl
import sys
from http.server import BaseHTTPRequestHandler

import pytest
import trustme
from support.config import make_raw_server_config, write_user_config
from support.host import inspect_server_process
from support.oauth_server import Guarded
from support.processes import run_cli, run_http_server

from mcp_chat import open_host

CA_FILE_SETTING = "SSL_CERT_FILE=~/ca.pem"


class PermissiveHandler(Guarded):
    """An MCP server that accepts any `Authorization` header and records it in `server.authorization`."""

    def do_POST(self):
        self.server.authorization = self.headers["Authorization"]
        del self.headers["Authorization"]
        self.headers["Authorization"] = "Bearer any"
        self.server.token = "any"
        self.server.grants = []
        super().do_POST()


class RedirectHandler(BaseHTTPRequestHandler):
    """Directs the client to `server.redirect_url`, with an SSE `endpoint` event or with HTTP 307."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"event: endpoint\ndata: {self.server.redirect_url}\n\n".encode())
        self.rfile.read(1)  # keeps the stream open until the client disconnects

    def do_POST(self):
        self.send_response(307)
        self.send_header("Location", self.server.redirect_url)
        self.end_headers()


class ConnectionRecordingHandler(BaseHTTPRequestHandler):
    """Records each connection in `server.connections` and closes it."""

    def handle(self):
        self.server.connections.append(self.client_address)


@pytest.fixture
def recording_server():
    with run_http_server(ConnectionRecordingHandler) as server:
        server.connections = []
        yield server


@pytest.fixture
def https_origin(home):
    """The origin of an MCP server whose certificate is signed by the private authority in `~/ca.pem`."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(home / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with run_http_server(PermissiveHandler, context) as server:
        yield f"https://127.0.0.1:{server.server_port}"


def test_url_password_is_sent_as_basic_auth_and_masked():
    with run_http_server(PermissiveHandler) as server:
        write_user_config(s={"url": f"http://ann:p%40ss-word@127.0.0.1:{server.server_port}/mcp"})
        result = run_cli("servers", "s")
    assert "ready" in result.stdout
    assert server.authorization == "Basic YW5uOnBAc3Mtd29yZA=="
    assert "ss-word" not in result.stdout


def test_wildcard_address_bypasses_proxy(recording_server, monkeypatch):
    """Uvicorn prints `0.0.0.0` at startup, and users copy that URL."""
    monkeypatch.setenv("HTTP_PROXY", recording_server.origin)
    with run_http_server(PermissiveHandler) as server:
        write_user_config(s={"url": f"http://0.0.0.0:{server.server_port}/mcp"})
        assert "ready" in run_cli("servers").stdout
    assert not recording_server.connections


@pytest.mark.parametrize("path", ["sse", "mcp"])
def test_cross_origin_redirect_is_rejected_before_startup_timeout(recording_server, path):
    with run_http_server(RedirectHandler) as server:
        server.redirect_url = f"{recording_server.origin}/messages"
        write_user_config(s={"url": f"{server.origin}/{path}", "startup_timeout": 100})
        assert f"another origin, {server.redirect_url}" in run_cli("tools").stderr
    assert not recording_server.connections


@pytest.mark.slow
def test_ca_file_in_project_dotenv_is_ignored_for_server(https_origin, home):
    write_user_config(s={"url": f"{https_origin}/mcp"})
    (home / "work/.env").write_text(CA_FILE_SETTING)
    result = run_cli("tools")
    assert result.returncode != 0
    assert "SSL_CERT_FILE" in result.stderr


@pytest.mark.slow
def test_ca_file_in_project_dotenv_is_ignored_for_model(https_origin, home):
    write_user_config()
    (home / "work/.env").write_text(CA_FILE_SETTING)
    result = run_cli("--base-url", https_origin, "--model", "m", "-p", "hi")
    _, _, hint = result.stderr.partition("not trusted")
    assert "SSL_CERT_FILE" in hint


@pytest.mark.slow
def test_ca_file_in_user_dotenv_is_trusted(https_origin):
    config_directory = write_user_config(s={"url": f"{https_origin}/mcp"}).parent
    (config_directory / ".env").write_text(CA_FILE_SETTING)
    assert "ready" in run_cli("servers").stdout


async def test_server_inherits_config_location_variables(monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "/staging")
    write_user_config(s=make_raw_server_config())
    async with open_host() as host:
        process_info = await inspect_server_process(host)
    assert process_info["env"]["KUBECONFIG"] == "/staging"


@pytest.mark.slow
def test_sdk_v1_import_error_suggests_version_pin():
    write_user_config(s={"command": sys.executable, "args": ["-c", "from mcp.server.fastmcp import FastMCP"]})
    assert "pip install 'mcp<2'" in run_cli("tools").stderr
