"""Orders the calls to one server: a write waits for all earlier calls, and a read waits for earlier writes."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager


class LockTicket:
    def __init__(self) -> None:
        self.is_write: bool | None = None  # None until the server is running and the tool is known
        self.is_released = False
        self.ready = asyncio.Event()


class ReadWriteLock:
    def __init__(self) -> None:
        self._waiting: deque[LockTicket] = deque()
        self._running: set[LockTicket] = set()
        self._is_writing = False

    @contextmanager
    def acquire_ticket(self) -> Iterator[LockTicket]:
        """Queue a ticket. Call `declare_access` with it, then wait for its `ready` event."""
        ticket = LockTicket()
        self._waiting.append(ticket)
        try:
            yield ticket
        finally:
            ticket.is_released = True
            self._running.discard(ticket)
            self._start_waiting_tickets()

    def declare_access(self, ticket: LockTicket, is_write: bool) -> None:
        ticket.is_write = is_write
        self._start_waiting_tickets()

    def _start_waiting_tickets(self) -> None:
        while self._waiting:
            ticket = self._waiting[0]
            if not ticket.is_released:
                if ticket.is_write is None:
                    return
                if self._running and (ticket.is_write or self._is_writing):
                    return
                self._running.add(ticket)
                self._is_writing = ticket.is_write
                ticket.ready.set()
            self._waiting.popleft()
