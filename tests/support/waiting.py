"""Polls a condition with a timeout."""

import asyncio
import inspect
import time

POLL_INTERVAL = 0.02


def wait_until(condition, timeout=30):
    """Call `condition` until it returns a true value, and return that value. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, _format_timeout(condition, timeout)
        time.sleep(POLL_INTERVAL)
    return result


async def wait_until_async(condition, timeout=30):
    """Like `wait_until`, but the event loop keeps running. `condition` may return an awaitable."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        assert time.monotonic() < deadline, _format_timeout(condition, timeout)
        await asyncio.sleep(POLL_INTERVAL)


def _format_timeout(condition, timeout):
    source = inspect.getsource(condition).strip() if inspect.isfunction(condition) else repr(condition)
    return f"The condition was still false after {timeout} s: {source}"
