"""The transports, URLs and protocol modes with which to connect to a server, in order of preference."""

from typing import NamedTuple
from urllib.parse import urlsplit

from mcp_chat.config.server import ServerConfig
from mcp_chat.servers.metadata import Transport
from mcp_chat.servers.protocol_probe_cache import should_skip_probe


class ConnectionCandidate(NamedTuple):
    transport: Transport
    url: str
    mode: str  # "auto" probes for the stateless protocol; "legacy" goes straight to the handshake


def list_connection_candidates(config: ServerConfig) -> list[ConnectionCandidate]:
    if not config.url:
        return [ConnectionCandidate("stdio", "", mode) for mode in _list_stdio_modes(config)]
    candidates = []
    for url in _list_candidate_urls(config.url):
        url_candidates = [
            ConnectionCandidate("http", url, config.protocol or "auto"),
            ConnectionCandidate("sse", url, "legacy"),
        ]
        if urlsplit(url).path.rstrip("/").endswith("/sse"):
            url_candidates.reverse()
        candidates += [candidate for candidate in url_candidates if config.transport in ("", candidate.transport)]
    return candidates


def _list_stdio_modes(config: ServerConfig) -> list[str]:
    if config.protocol:
        return [config.protocol]
    if should_skip_probe(config):
        return ["legacy", "auto"]
    return ["auto", "legacy"]


def _list_candidate_urls(url: str) -> list[str]:
    """Return `url` without credentials, followed by the conventional endpoint URLs if it has no path."""
    parts = urlsplit(url)
    if "@" in parts.netloc:  # the credentials are sent in a header
        parts = parts._replace(netloc=parts.netloc.rpartition("@")[2])
        url = parts.geturl()
    if parts.path not in ("", "/"):
        return [url]
    return [url, parts._replace(path="/mcp").geturl(), parts._replace(path="/sse").geturl()]
