"""Validates URLs and classifies hosts."""

import ipaddress
from urllib.parse import urlsplit

from mcp_chat.errors import UsageError


def is_loopback(host: str | None) -> bool:
    if host == "localhost":
        return True
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def add_default_scheme(url: str) -> str:
    if url and "://" not in url:
        return f"http://{url}"
    return url


def is_http_url(url: str) -> bool:
    if not url.isprintable() or " " in url or "\\" in url:  # parsers disagree on the host of such a URL
        return False
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def validate_http_url(url: str, location: str) -> str:
    """Return `url` if it is an HTTP URL. Otherwise raise a `UsageError` that names `location`, where it was set."""
    if not is_http_url(url):
        hint = "Write it like http://localhost:8000 or https://host/path."
        raise UsageError(f"{location}: {url!r} is not an HTTP URL", hint)
    return url
