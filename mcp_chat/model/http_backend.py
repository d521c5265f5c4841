"""The HTTP backend, built on the openai SDK. Network and API errors are raised as `ModelRequestError`."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpcore2  # noqa: F401 (httpx2 would import it on the first request, blocking keyboard input)
import httpx2
import openai

from mcp_chat.base.http import create_http_client, describe_network_error, get_certificate_hint
from mcp_chat.base.json_codec import JsonObject
from mcp_chat.base.watchdog import enforce_idle_timeout
from mcp_chat.config.endpoint import Endpoint
from mcp_chat.config.settings import Settings
from mcp_chat.events import Emit
from mcp_chat.model.backend import ModelBackend
from mcp_chat.model.context_window_probe import probe_context_window
from mcp_chat.model.errors import ModelRequestError, classify_error
from mcp_chat.model.http_response import read_response
from mcp_chat.model.response_builder import MalformedStreamError, ResponseBuilder

_LIST_MODELS_TIMEOUT_SECONDS = 15
_NETWORK_ERRORS = (TimeoutError, openai.APIError, httpx2.HTTPError, MalformedStreamError)


def connect(endpoint: Endpoint, settings: Settings, emit: Emit) -> AbstractAsyncContextManager[ModelBackend]:
    return aclosing(HttpBackend(endpoint, settings.workspace.network_environment))


class HttpBackend:
    def __init__(self, endpoint: Endpoint, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._endpoint = endpoint
        self._client = openai.AsyncOpenAI(
            base_url=endpoint.base_url.partition("?")[0],
            api_key="unused",
            max_retries=0,
            http_client=create_http_client(environment),
            timeout=None,
        )
        self._headers = {"Content-Type": "application/json", "Accept": "application/json", "User-Agent": "mcp-chat"}
        if endpoint.api_key:
            self._headers["Authorization"] = f"Bearer {endpoint.api_key}"
        self._headers.update(endpoint.headers)

        # Omit the credentials that the SDK reads from the environment and would send to any endpoint.
        omitted_headers: JsonObject = {"Authorization": openai.omit}
        if endpoint.provider != "openai":
            omitted_headers.update(dict.fromkeys(self._client.default_headers, openai.omit))
        self._options: openai.RequestOptions = {
            "headers": omitted_headers | self._headers,
            "timeout": httpx2.Timeout(None, connect=15),
        }

    async def aclose(self) -> None:
        await self._client.close()

    async def warm_up(self, body: bytes) -> None:
        """Do nothing: a request may cost money, so none is sent before the user's first message."""

    async def get_context_window(self) -> int:
        return await probe_context_window(self._endpoint, self._headers, self._environment)

    async def list_models(self) -> list[str]:
        headers = dict(self._options["headers"])
        for name, value in self._endpoint.preset.model_list_headers.items():
            headers[name] = value.format(key=self._endpoint.api_key)
        try:
            async with asyncio.timeout(_LIST_MODELS_TIMEOUT_SECONDS):
                url = self._endpoint.build_url("/models")
                model_list: Any = await self._client.get(url, cast_to=object, options={"headers": headers})
            return _parse_model_names(model_list)
        except TimeoutError:
            message = f"No response from /models in {_LIST_MODELS_TIMEOUT_SECONDS} s. Check the URL, or try again."
            raise ModelRequestError("transient", message) from None
        except _NETWORK_ERRORS as error:
            raise _to_request_error(error, self._endpoint.timeout) from None
        except LookupError, TypeError, ValueError, AttributeError:
            raise ModelRequestError("wrong_url", "The response from /models is not a list of models.") from None

    async def stream_response(self, path: str, body: bytes, builder: ResponseBuilder) -> None:
        try:
            async with enforce_idle_timeout(self._endpoint.timeout) as idle_timer:
                # The SDK's typed create() traverses the full history per request and builds a pydantic model per chunk.
                # The SDK's stream class hides [DONE] and fails on an empty keep-alive event. So neither is used.
                response = await self._client.post(
                    self._endpoint.build_url(path),
                    cast_to=httpx2.Response,
                    content=body,
                    options=self._options,
                    stream=True,
                )
                async with aclosing(response):
                    await read_response(response, builder, idle_timer)
        except _NETWORK_ERRORS as error:
            if not builder.finish_reason:  # otherwise only the usage is missing
                raise _to_request_error(error, self._endpoint.timeout) from None


def _parse_model_names(model_list: Any) -> list[str]:
    models = model_list if isinstance(model_list, list) else model_list["data"]
    return sorted(model["id"].removeprefix("models/") for model in models or ())


def _to_request_error(error: Exception, timeout: float) -> ModelRequestError:
    """Convert a network or SDK `error`. `timeout` is the limit in seconds to report for a `TimeoutError`."""
    match error:
        case TimeoutError():
            return ModelRequestError("transient", f"No data received for {timeout:g} s (timeout under [model]).")
        case openai.APIStatusError():
            request_error = classify_error(error.status_code, error.body or "")
            header_delay = _parse_retry_after(error.response.headers.get("retry-after", ""))
            request_error.retry_after = header_delay or request_error.retry_after
            return request_error
        case openai.APIConnectionError() | httpx2.HTTPError():
            if get_certificate_hint(error):
                return ModelRequestError(
                    "certificate", f"{describe_network_error(error)}\n{get_certificate_hint(error)}"
                )
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
                return ModelRequestError("unreachable", describe_network_error(error))
            return ModelRequestError("transient", describe_network_error(error))
    return ModelRequestError("transient", f"The response stream is malformed: {error}")


def _parse_retry_after(header: str) -> float:
    """Return the delay in seconds from a Retry-After `header`, which contains either seconds or a date."""
    with suppress(ValueError):
        return float(header)
    with suppress(ValueError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0
