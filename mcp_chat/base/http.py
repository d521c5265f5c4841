"""Creates HTTP clients with proxy support and a response size limit, and describes network errors."""

import re
import socket
import ssl
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from functools import cache
from typing import Any
from urllib.request import getproxies, proxy_bypass, proxy_bypass_environment  # type: ignore[attr-defined]

import httpx2

from mcp_chat.base.formatting import format_size
from mcp_chat.base.process import MAX_MESSAGE_BYTES
from mcp_chat.base.urls import is_loopback
from mcp_chat.errors import ChatError, UsageError

_KEEPALIVE_SETTINGS = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
_CONNECTION_ERROR_MESSAGES: dict[type, str] = {  # the messages from asyncio and Windows are uninformative
    ConnectionRefusedError: "Connection refused",
    ConnectionResetError: "Connection reset by peer",
    ConnectionAbortedError: "Connection aborted",
}
_WILDCARD_TO_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class LimitedResponse(httpx2.Response):
    """A response that limits a buffered body to `MAX_MESSAGE_BYTES`, counted after decompression.

    An event stream has a separate limit.
    """

    _is_buffered = False

    async def aread(self) -> bytes:
        self._is_buffered = True
        return await super().aread()

    async def aiter_bytes(self, chunk_size: int | None = None) -> AsyncGenerator[bytes]:
        byte_count = 0
        async with aclosing(super().aiter_bytes(chunk_size)) as chunks:
            async for chunk in chunks:
                byte_count += len(chunk)
                if self._is_buffered and byte_count > MAX_MESSAGE_BYTES:
                    raise self.make_size_error()
                yield chunk

    def make_size_error(self) -> ChatError:
        message = f"{self.url.host} sent a message of more than {format_size(MAX_MESSAGE_BYTES)}"
        return ChatError(message, "Check the URL, or request less data.")


class _RoutingTransport(httpx2.AsyncBaseTransport):
    """Creates one transport per origin, on first use.

    Loopback requests never use a proxy, and an invalid proxy setting fails only the requests that need that proxy.
    """

    def __init__(self, response_class: type[LimitedResponse], environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._response_class = response_class
        self._transports: dict[tuple[str, bytes], httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        # Servers print a wildcard address as their listen address, but Windows cannot connect to one.
        if request.url.host in _WILDCARD_TO_LOOPBACK:
            request.url = request.url.copy_with(host=_WILDCARD_TO_LOOPBACK[request.url.host])
        origin = (request.url.scheme, request.url.netloc)
        if origin not in self._transports:
            self._transports[origin] = _create_transport(request.url, self._environment)
        response = await self._transports[origin].handle_async_request(request)
        return self._response_class(
            response.status_code, headers=response.headers, stream=response.stream, extensions=response.extensions
        )

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()


def _create_transport(url: httpx2.URL, environment: Mapping[str, str]) -> httpx2.AsyncHTTPTransport:
    proxy = _find_proxy(url, environment)
    needs_certificates = url.scheme == "https" or bool(proxy)  # they take 30 ms to load
    verify = _create_ssl_context(environment) if needs_certificates else False
    try:
        return httpx2.AsyncHTTPTransport(proxy=proxy, verify=verify, socket_options=_get_keepalive_options())
    except (ValueError, httpx2.InvalidURL) as error:
        hint = "Correct HTTPS_PROXY, HTTP_PROXY or ALL_PROXY."
        raise UsageError(f"The proxy cannot be used: {error}", hint) from None


@cache
def _get_keepalive_options() -> list[tuple[int, int, int]]:
    """Return the TCP keepalive socket options that this platform supports.

    Routers silently drop idle connections. Keepalive probes prevent that, or detect that it has happened.
    """
    options = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
    with socket.socket() as test_socket:
        for name, value in _KEEPALIVE_SETTINGS.items():
            with suppress(AttributeError, OSError):  # each platform supports only a subset
                test_socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
                options.append((socket.IPPROTO_TCP, getattr(socket, name), value))
    return options


def _create_ssl_context(environment: Mapping[str, str]) -> ssl.SSLContext:
    path = environment.get("SSL_CERT_FILE")
    try:
        context = httpx2.create_ssl_context()
        if path:
            context.load_verify_locations(path)
    except OSError as error:
        raise UsageError(f"SSL_CERT_FILE cannot be used: {path}: {error.strerror}", "Set it to a PEM file.") from None
    return context


def get_certificate_hint(error: BaseException) -> str:
    """Return a hint if `error` is a certificate error, otherwise an empty string."""
    if not re.search("certificate", describe_network_error(error), re.I):
        return ""
    return "To trust a private certificate, set SSL_CERT_FILE to its PEM file, in the environment or your user .env."


def _find_proxy(url: httpx2.URL, environment: Mapping[str, str]) -> str | None:
    if is_loopback(url.host) or url.host.endswith(".localhost"):
        return None
    proxies = {}
    for name in sorted(environment):  # sorted so that lowercase names take precedence
        if name.lower().endswith("_proxy") and environment[name]:
            proxies[name.lower().removesuffix("_proxy")] = environment[name]
    host = url.netloc.decode()
    is_bypassed = proxy_bypass_environment(host, proxies) if proxies else proxy_bypass(host)
    if is_bypassed:
        return None
    proxies = proxies or getproxies()  # fall back to the operating system's settings
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy:
        return None
    if "://" not in proxy:
        return f"http://{proxy}"
    return proxy.replace("socks://", "socks5://")  # Clash and GNOME write socks://


def create_http_client(
    environment: Mapping[str, str], response_class: type[LimitedResponse] = LimitedResponse, **options: Any
) -> httpx2.AsyncClient:
    """Return a client that uses the proxies and the `SSL_CERT_FILE` of `environment`."""
    options.setdefault("timeout", httpx2.Timeout(None, connect=15))
    return httpx2.AsyncClient(transport=_RoutingTransport(response_class, environment), **options)


def describe_network_error(error: BaseException) -> str:
    """Return the message of the root cause of `error`: the operating system's error, which the libraries wrap."""
    reason = ""
    cause: BaseException | None = error
    while cause:
        if type(cause) in _CONNECTION_ERROR_MESSAGES:
            return _CONNECTION_ERROR_MESSAGES[type(cause)]
        reason = str(cause) or reason
        cause = _get_cause(cause)
    return reason or type(error).__name__


def _get_cause(error: BaseException) -> BaseException | None:
    if isinstance(error, BaseExceptionGroup):
        return error.exceptions[0]
    return error.__cause__ or error.__context__
