"""An idle timeout that can be reset and paused, and that counts only the time during which this process runs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

_MAX_TICK_INTERVAL_SECONDS = 1.0
_SUSPEND_THRESHOLD_SECONDS = 0.25  # a longer tick delay means that the process was suspended, by Ctrl-Z or system sleep


class IdleTimer(Protocol):
    """The part of the `Watchdog` interface that a request uses."""

    def reset(self) -> None: ...
    def pause(self) -> None: ...
    def resume(self) -> None: ...


class Watchdog:
    def __init__(self, timeout: asyncio.Timeout, idle_seconds: float) -> None:
        self._timeout = timeout
        self._idle_seconds = idle_seconds
        self._loop = asyncio.get_running_loop()
        self._deadline = self._loop.time() + idle_seconds
        self._pause_count = 0
        self._timer: asyncio.TimerHandle | None = None
        self._schedule_tick()

    def reset(self) -> None:
        """Restart the idle timeout."""
        self._deadline = self._loop.time() + self._idle_seconds

    def pause(self) -> None:
        self._pause_count += 1
        if self._timer:
            self._timer.cancel()

    def resume(self) -> None:
        self._pause_count -= 1
        if not self._pause_count:
            self.reset()
            self._schedule_tick()

    def _schedule_tick(self) -> None:
        scheduled_time = min(self._loop.time() + _MAX_TICK_INTERVAL_SECONDS, self._deadline)
        self._timer = self._loop.call_at(scheduled_time, self._on_tick, scheduled_time)

    def _on_tick(self, scheduled_time: float) -> None:
        if self._loop.time() - scheduled_time > _SUSPEND_THRESHOLD_SECONDS:
            self.reset()  # the response may have arrived during the suspension and still be unread
        if scheduled_time < self._deadline:
            self._schedule_tick()
        elif not self._timeout.expired():
            self._timeout.reschedule(scheduled_time)


@asynccontextmanager
async def enforce_idle_timeout(seconds: float) -> AsyncIterator[Watchdog]:
    """Raise `TimeoutError` from the block if the yielded watchdog is not reset for `seconds`."""
    async with asyncio.timeout(None) as timeout:
        watchdog = Watchdog(timeout, seconds)
        try:
            yield watchdog
        finally:
            watchdog.pause()
