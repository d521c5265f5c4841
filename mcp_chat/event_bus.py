"""Delivers a host's events to its listeners."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from mcp_chat.base.masking import mask_text
from mcp_chat.errors import ChatError, Interface
from mcp_chat.events import Emit, Event, Notice, Retrying


class EventBus:
    def __init__(self, interface: Interface) -> None:
        self._interface = interface
        self._listeners: list[Emit] = []
        self._reports_errors = True
        self._last_report = ""  # if the next error only appends lines to this text, only those lines are reported

    def subscribe(self, listener: Emit) -> Callable[[], None]:
        """Call `listener` with every event, until the returned function is called."""
        self._listeners.append(listener)

        def unsubscribe() -> None:
            with suppress(ValueError):  # the bus has been closed
                self._listeners.remove(listener)

        return unsubscribe

    def emit(self, event: Event) -> Event:
        """Deliver `event`, and return it as delivered.

        Secrets are masked in the host's own messages. Text from models and tools is data, and stays unchanged.
        """
        if isinstance(event, Notice):
            event = replace(event, text=mask_text(event.text))
        elif isinstance(event, Retrying):
            event = replace(event, reason=mask_text(event.reason))
        self._deliver(event)
        return event

    def report_error(self, error: ChatError) -> None:
        """Emit `error` as a notice, at most once: a server's crash is reported and also fails the running command."""
        if self._reports_errors and not error.was_reported:
            error.was_reported = True
            text = error.format_message(self._interface)  # already masked
            notice = Notice(text.removeprefix(f"{self._last_report}\n"), "error")
            self._last_report = text
            self._deliver(notice)

    @contextmanager
    def suppress_error_reports(self) -> Iterator[None]:
        """Disable `report_error` within the block, for a caller that lists the servers' errors itself."""
        self._reports_errors = False
        try:
            yield
        finally:
            self._reports_errors = True

    def emit_from_server(self, event: Event | ChatError) -> None:
        """Emit an event or report an error from a server's task.

        A listener's exception must not end that task, so it is passed to the event loop's exception handler.
        """
        try:
            if isinstance(event, ChatError):
                self.report_error(event)
            else:
                self.emit(event)
        except Exception as error:
            asyncio.get_running_loop().call_exception_handler({"message": "A listener failed", "exception": error})

    def close(self) -> None:
        self._listeners.clear()

    def _deliver(self, event: Event) -> None:
        for listener in tuple(self._listeners):
            listener(event)
