"""A mock MCP server that requires an OAuth access token."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlencode, urlsplit

from support.processes import run_http_server


class Guarded(BaseHTTPRequestHandler):
    """Handles the requests of both the MCP server and its authorization server."""

    def log_message(self, *_):
        pass

    def reply(self, status, body=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() if body else b"")

    def do_GET(self):
        origin, url = self.server.origin, urlsplit(self.path)
        if "protected-resource" in url.path:
            self.reply(200, {"resource": f"{origin}/mcp", "authorization_servers": [origin]})
        elif "authorization-server" in url.path:
            endpoints = {f"{name}_endpoint": f"{origin}/{name}" for name in ("authorization", "token", "registration")}
            self.reply(
                200,
                {
                    "issuer": origin,
                    "code_challenge_methods_supported": ["S256"],
                    "response_types_supported": ["code"],
                    **endpoints,
                },
            )
        elif url.path == "/authorization":
            query = dict(parse_qsl(url.query))
            self.reply(302, Location=f"{query['redirect_uri']}?{urlencode({'code': 'c', 'state': query['state']})}")
        else:
            self.reply(405)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        grants = self.server.grants
        if self.path == "/registration":
            self.reply(201, {**json.loads(body), "client_id": "registered"})
        elif self.path == "/token":
            grants.append(dict(parse_qsl(body))["grant_type"])
            self.server.token = f"token-{len(grants)}"
            self.reply(200, {"access_token": self.server.token, "refresh_token": "again", "token_type": "Bearer"})
        elif self.headers["Authorization"] != f"Bearer {self.server.token}":
            self.reply(401, **{"WWW-Authenticate": "Bearer"})
        elif "id" not in (request := json.loads(body)):
            self.reply(202)
        else:
            result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "g", "version": "1"}}
            self.reply(200, {"jsonrpc": "2.0", "id": request["id"], "result": result})


@contextmanager
def run_oauth_server():
    """Yield a server whose `token` is the valid access token, and whose `grants` lists the requested grant types."""
    with run_http_server(Guarded) as server:
        server.grants = []
        server.token = "static-token"
        yield server
