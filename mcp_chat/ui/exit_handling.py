"""Runs the main coroutine on an event loop, and converts signals and exceptions to exit codes."""

import asyncio
import errno
import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from mcp_chat.base import background_imports
from mcp_chat.base.control_characters import escape_control_characters
from mcp_chat.base.json_codec import to_json
from mcp_chat.errors import ChatError, to_chat_error, unwrap_exception_group
from mcp_chat.ui.notices import format_plain_notice

EXIT_BROKEN_PIPE = 141
_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")

# Called in order on Ctrl-C, until one returns True to indicate that it handled the interrupt.
interrupt_handlers: list[Callable[[], bool]] = []


def run_to_exit_code(coroutine: Coroutine[Any, Any, int]) -> int:
    """Run `coroutine` and return the process exit code.

    A signal cancels `coroutine`, so that its cleanup stops every server. A second Ctrl-C aborts that cleanup.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)
    received_signals: list[int] = []
    internal_errors: list[BaseException] = []

    def on_signal(signal_number: int) -> None:
        is_interrupt = signal_number == signal.SIGINT
        if is_interrupt and not received_signals and any(handler() for handler in interrupt_handlers):
            return
        # A closing terminal can send several other signals. No user is waiting then, so they do not abort the cleanup.
        if is_interrupt or not received_signals:
            task.cancel()
        received_signals.append(signal_number)

    def on_background_exception(_: object, context: dict[str, Any]) -> None:
        exception = context.get("exception")
        if exception and _is_internal_error(exception):
            internal_errors.append(exception)
            report_error(exception)

    loop.set_exception_handler(on_background_exception)
    _install_signal_handlers(loop, on_signal)
    _configure_interpreter()
    try:
        exit_code = loop.run_until_complete(task)
    except asyncio.CancelledError:
        return 128 + (received_signals[0] if received_signals else signal.SIGINT)
    return exit_code or int(bool(internal_errors))


def _is_internal_error(exception: BaseException) -> bool:
    """Return whether the `exception` of a background task indicates a bug and must be reported.

    A `ChatError` is reported by the code that awaits the result. A closed pipe or terminal cannot receive a report.
    """
    return not isinstance(unwrap_exception_group(exception), ChatError | ConnectionError | EOFError)


def _install_signal_handlers(loop: asyncio.AbstractEventLoop, on_signal: Callable[[int], None]) -> None:
    for name in _SIGNAL_NAMES:
        signal_number = getattr(signal, name, None)
        if not signal_number:
            continue
        if sys.platform == "win32":
            signal.signal(signal_number, lambda number, _: loop.call_soon_threadsafe(on_signal, number))
        elif name != "SIGHUP" or signal.getsignal(signal_number) != signal.SIG_IGN:  # under nohup, SIGHUP stays ignored
            loop.add_signal_handler(signal_number, on_signal, signal_number)


def _configure_interpreter() -> None:
    background_imports.enable_import_thread()
    # A key press or a process spawn acquires the GIL many times, and competes for it with the import thread.
    sys.setswitchinterval(0.001)
    gc.set_threshold(20_000)  # at the usual 700, garbage collection takes longer than parsing a large result
    gc.freeze()
    gc.enable()


def report_error(exception: BaseException, as_json: bool = False) -> int:
    """Print `exception` to stderr and return its exit code."""
    if _is_broken_pipe(unwrap_exception_group(exception)):  # the reader needs no more output
        return EXIT_BROKEN_PIPE
    error = to_chat_error(exception)
    with suppress(OSError):
        print(format_plain_notice(error.format_message("shell"), "error"), file=sys.stderr, flush=True)
        print_traceback_if_debugging(exception)
        if as_json and not error.is_in_output:
            print_error_as_json(error)
    return error.exit_code


def print_error_as_json(error: ChatError) -> None:
    print(escape_control_characters(to_json({"error": error.format_message("shell")})), flush=True)


def _is_broken_pipe(exception: BaseException) -> bool:
    if sys.platform == "win32" and isinstance(exception, OSError) and not (exception.filename or exception.winerror):
        return exception.errno in (errno.EINVAL, errno.EPIPE)
    return isinstance(exception, BrokenPipeError)


def print_traceback_if_debugging(exception: BaseException) -> None:
    if os.environ.get("MCP_CHAT_DEBUG"):
        traceback.print_exception(exception)
