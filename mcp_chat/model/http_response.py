"""Reads the body of a 200 response, which may be an event stream, a non-streaming response or an error."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import httpx2

from mcp_chat.base.process import MAX_MESSAGE_BYTES
from mcp_chat.base.watchdog import Watchdog
from mcp_chat.model.errors import ModelRequestError, classify_error
from mcp_chat.model.response_builder import MalformedStreamError, ResponseBuilder

# Waking up for every chunk of a long text costs more than rendering it, and this delay is imperceptible.
_BATCH_INTERVAL_SECONDS = 0.04
_DRAIN_TIMEOUT_SECONDS = 0.5
_EVENT_STREAM_CONTENT_TYPE = "text/event-stream"


async def read_response(response: httpx2.Response, builder: ResponseBuilder, idle_timer: Watchdog) -> None:
    content_type = response.headers.get("content-type", "")
    if "/json" in content_type or "html" in content_type:
        content = await response.aread()
        if not content.lstrip().startswith((b"data:", b"event:", b":")):
            _parse_non_streaming_body(content.decode(errors="replace"), builder)
            return
    response.headers["content-type"] = _EVENT_STREAM_CONTENT_TYPE  # override an incorrect content type
    await _read_events(response, builder, idle_timer)


async def _read_events(response: httpx2.Response, builder: ResponseBuilder, idle_timer: Watchdog) -> None:
    events = aiter(httpx2.EventSource(response, max_event_size=MAX_MESSAGE_BYTES))
    read_start_time = time.monotonic()
    async for event in events:
        was_blocked = time.monotonic() - read_start_time > 0.001
        data = event.data.strip()
        if data == "[DONE]":
            builder.mark_complete()
            await _drain_events(events)
            return
        if data and event.event != "ping":  # a keep-alive does not show that the model is still generating
            idle_timer.reset()
            builder.feed(_parse_chunk(data))
        if was_blocked and builder.is_streaming_long_text:
            await asyncio.sleep(_BATCH_INTERVAL_SECONDS)
        read_start_time = time.monotonic()


async def _drain_events(events: AsyncIterator[object]) -> None:
    """Consume `events` so that the connection can be reused. Time out if a proxy never ends the body."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_TIMEOUT_SECONDS):
            async for _ in events:
                pass


def _parse_chunk(data: str) -> Any:
    try:
        chunk = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise MalformedStreamError(repr(error)) from None
    if isinstance(chunk, dict) and chunk.get("error"):
        raise classify_error(0, chunk["error"])
    return chunk


def _parse_non_streaming_body(text: str, builder: ResponseBuilder) -> None:
    try:
        body = _parse_chunk(text)
    except MalformedStreamError:
        body = text
    except ModelRequestError as error:
        if error.kind == "transient" and not error.status:
            error.kind = "refused"
        raise
    if not (isinstance(body, dict) and body.keys() & {"choices", "output"}):
        raise ModelRequestError(
            "wrong_url",
            f"The 200 response is not a stream or a completion. {classify_error(0, body).provider_message}",
        )
    builder.feed(body)
    builder.mark_complete()
