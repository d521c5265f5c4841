"""Attribution of a server's requests to one of several concurrent callers."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class CallerTracker[CallerT]:
    """Tracks the callers that have requests in flight to one server."""

    def __init__(self) -> None:
        self.active_callers: list[CallerT] = []  # one entry per request in flight
        self._current_caller = ContextVar[CallerT | None]("caller", default=None)

    @contextmanager
    def track_caller(self, caller: CallerT) -> Iterator[None]:
        self.active_callers.append(caller)
        token = self._current_caller.set(caller)
        try:
            yield
        finally:
            self._current_caller.reset(token)
            self.active_callers.remove(caller)

    def find_caller(self, is_stateless: bool) -> CallerT | None:
        """Return the caller that caused the server's current request, or `None` if that is ambiguous.

        A stateless server sends its request within the caller's request. A legacy server does not identify the
        originating request, so attribution requires a single active caller.
        """
        caller = self._current_caller.get()
        if is_stateless and caller in self.active_callers:
            return caller
        if self.active_callers and all(other == self.active_callers[0] for other in self.active_callers):
            return self.active_callers[0]
        return None
