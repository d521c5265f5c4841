"""The built-in `run_script` tool: sandboxed Python whose only external access is tool calls through the runner."""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

lazy import pydantic_monty as monty

from mcp_chat.base import background_imports
from mcp_chat.base.formatting import format_count, format_size
from mcp_chat.base.json_codec import JsonObject, from_json, to_json
from mcp_chat.base.text import truncate_to_line
from mcp_chat.errors import ChatError, to_chat_error
from mcp_chat.events import CallFinished
from mcp_chat.servers.content import extract_result_value, filter_model_content, make_text_result, parse_tool_result
from mcp_chat.servers.tool import Tool
from mcp_chat.tools.builtin import BuiltInTool, make_tool_definition
from mcp_chat.tools.runner import ToolRunner
from mcp_chat.tools.script_values import estimate_size
from mcp_chat.tools.tool_call import InvalidArgumentsError, ToolCall

MAX_CPU_SECONDS = 30
MAX_MEMORY_BYTES = 500_000_000
MAX_CALLS = 10_000
MAX_OUTPUT_CHARS = 1_000_000
MAX_ARGUMENT_BYTES = 100_000_000  # of all calls together, since the host keeps them
MAX_SLEEP_SECONDS = 300
# Monty supports the CPU clock only on Linux.
_CLOCK: Literal["cpu", "wall"] = "cpu" if sys.platform == "linux" else "wall"
_MAX_CONCURRENT_CALLS = 32
_MAX_RECORDED_RESULT_CHARS = 32_000  # per result, in the saved record of a script's calls
_MAX_LISTED_CALLS = 10
_ITEM_OVERHEAD_BYTES = 32  # the memory of one parsed JSON value

_DEFINITION = make_tool_definition(
    "run_script",
    "Runs a subset of Python in a sandbox, for bulk work: many calls, filtering or summing large results, or handing "
    "one tool's result to another without reading it. For a single call, call the tool directly. "
    "You get only what it prints, and its last expression.\n"
    '`await call("tool_name", {"arg": 1})` gives the structured result (a plain value may come as {"result": ...}), '
    "else the text parsed as JSON, else the text; an error or refusal raises RuntimeError. "
    '`result("CALL_ID")` gives the whole of an earlier result in the same form, without await. '
    "If you do not know a result's shape, look at one first. "
    "Use await at the top level, and `await asyncio.gather(*calls)` to run calls at once (the host throttles them). "
    "Nothing carries over between scripts.\n"
    "It has no files, network or environment. Modules: asyncio, json, re, math, datetime, collections, itertools, "
    "functools, statistics, base64, decimal, csv (write to an object with a write method). "
    "Missing: io, string, operator, urllib, del, yield, exception subclasses, re.sub with a function, "
    "async with, Semaphore, str.translate, gather(return_exceptions=True); catch errors inside an async def instead. "
    f"Limits: {MAX_CPU_SECONDS} s of CPU, {MAX_CALLS:,} calls.",
    {"code": {"type": "string"}},
    required=["code"],
)


def make_script_tool(
    runner: ToolRunner, find_tool: Callable[[str], Tool], get_result: Callable[[str], Any]
) -> BuiltInTool:
    async def run_script(call: ToolCall) -> JsonObject:
        return await _Script(call, runner, find_tool, get_result).run()

    return BuiltInTool("", _DEFINITION, handler=run_script)


class _Script:
    def __init__(
        self, parent: ToolCall, runner: ToolRunner, find_tool: Callable[[str], Tool], get_result: Callable[[str], Any]
    ) -> None:
        self._parent = parent
        self._runner = runner
        self._find_tool = find_tool
        self._get_result = get_result
        self._output_chunks: list[str] = []
        self._output_length = 0
        self._call_count = 0
        self._argument_bytes = 0
        self._pending_calls: dict[asyncio.Task[Any], ToolCall] = {}
        self._call_slots = asyncio.Semaphore(_MAX_CONCURRENT_CALLS)
        # Set when a limit is exceeded. Unlike an exception, a future cannot be caught by the script.
        self._limit_exceeded: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    async def run(self) -> JsonObject:
        await background_imports.import_in_background("pydantic_monty")
        execution_task = asyncio.create_task(self._execute_code())
        try:
            await asyncio.wait([execution_task, self._limit_exceeded], return_when=asyncio.FIRST_COMPLETED)
            error_message = self._limit_exceeded.result() if self._limit_exceeded.done() else execution_task.result()
            execution_task.cancel()
            await self._wait_for_calls(only_started=bool(error_message))
        finally:
            for task in [execution_task, *self._pending_calls]:
                task.cancel()
            await asyncio.gather(execution_task, *self._pending_calls, return_exceptions=True)
        output = "".join(self._output_chunks).rstrip("\n")
        if not error_message:
            return make_text_result(output or f"(no output; {format_count(self._call_count, 'call')})")
        lines = [error_message, format_completed_calls(self._parent)]
        if output:
            lines.append(f"It had printed:\n{output}")
        return {**make_text_result("\n".join(lines)), "isError": True}

    async def _wait_for_calls(self, only_started: bool) -> None:
        """Wait for the pending calls. With `only_started`, first cancel those that have not started."""
        for task, call in self._pending_calls.items():
            if only_started and not call.start_time:
                task.cancel()
        await asyncio.gather(*self._pending_calls, return_exceptions=True)

    async def _execute_code(self) -> str:
        """Run the code in the sandbox. Return the error message, or an empty string on success."""
        limits = monty.ResourceLimits(
            max_feed_duration_secs=MAX_CPU_SECONDS,
            max_memory=MAX_MEMORY_BYTES,
            max_suspensions=10 * MAX_CALLS,
            max_total_sleep_secs=MAX_SLEEP_SECONDS,
        )
        now = time.localtime()
        zone = monty.TimeZone(offset_seconds=now.tm_gmtoff, name=now.tm_zone)
        try:
            async with (
                monty.AsyncMonty(execution_clock=_CLOCK, request_timeout=20 * MAX_CPU_SECONDS) as pool,
                pool.checkout(script_name="script.py", limits=limits, os_policy={"timezone": zone}) as session,
            ):
                value = await session.feed_run(
                    self._parent.arguments["code"],
                    external_lookup={"call": self._handle_call, "result": self._handle_result},
                    print_callback=lambda stream, text: self._append_output(text),
                )
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            return error.display()[:MAX_OUTPUT_CHARS]
        except (monty.MontyError, OSError) as error:
            return f"The sandbox ended: {error}"
        try:
            if value is not None and self._check_output_limit(estimate_size(value, item_overhead=1) - 1):
                self._append_output(_format_value(value))
        except ValueError as error:
            return f"The script ran, but its last expression cannot be printed: {error}"
        return ""

    def _append_output(self, text: str) -> None:
        if self._check_output_limit(len(text)):
            self._output_length += len(text)
            self._output_chunks.append(text)

    def _check_output_limit(self, added_length: int) -> bool:
        """Return whether `added_length` more characters may be printed. If not, stop the script."""
        if self._output_length + added_length > MAX_OUTPUT_CHARS:
            self._stop_script(
                f"It printed more than {format_size(MAX_OUTPUT_CHARS)}. Print a summary, or hand the data to a tool."
            )
        return not self._limit_exceeded.done()

    def _stop_script(self, error_message: str) -> None:
        if not self._limit_exceeded.done():
            self._limit_exceeded.set_result(error_message)

    def _handle_result(self, call_id: object) -> Any:
        if not isinstance(call_id, str):
            raise TypeError("The call ID must be a string")
        try:
            return self._get_result(call_id)
        except ChatError as error:
            raise RuntimeError(str(error)) from None

    async def _handle_call(self, name: object, arguments: Any = None, /, **keyword_arguments: Any) -> Any:
        if not isinstance(name, str):
            raise TypeError("The tool name must be a string")
        self._call_count += 1
        if self._call_count > MAX_CALLS:
            self._stop_script(f"It made more than {MAX_CALLS:,} calls. Do the rest in another script.")
        if self._limit_exceeded.done():
            raise RuntimeError("The script is being stopped")
        try:
            tool = self._find_tool(name[:1000])
            json_arguments = self._convert_arguments({**(arguments or {}), **keyword_arguments})
        except ChatError as error:
            raise RuntimeError(str(error)) from None
        except (TypeError, ValueError) as error:
            raise TypeError(f"The arguments must be a dict that JSON can hold: {error}") from None
        if not tool.server:
            raise RuntimeError(f"A script can call only the servers' tools, and not {name}")
        parent = self._parent
        call = ToolCall(tool, json_arguments, parent.caller, f"{parent.id}.{self._call_count}", parent=parent)
        task = asyncio.create_task(self._run_call(call))
        self._pending_calls[task] = call
        task.add_done_callback(self._pending_calls.pop)
        task.add_done_callback(_retrieve_exception)
        return await asyncio.shield(task)

    def _convert_arguments(self, arguments: dict[Any, Any]) -> Any:
        """Return `arguments` as plain JSON, and count them against `MAX_ARGUMENT_BYTES`."""
        self._argument_bytes += estimate_size(arguments, _ITEM_OVERHEAD_BYTES)
        if self._argument_bytes > MAX_ARGUMENT_BYTES:
            self._stop_script(f"Its calls' arguments exceed {format_size(MAX_ARGUMENT_BYTES)} in total. Send less.")
            raise RuntimeError("The script is being stopped")
        return from_json(to_json(arguments))

    async def _run_call(self, call: ToolCall) -> Any:
        try:
            async with self._call_slots:
                result = filter_model_content(await self._runner.run(call))
        except asyncio.CancelledError:
            if call.start_time:
                self._record_call(call, "Interrupted while it ran; its outcome is unknown.", is_error=True)
            raise
        except (ChatError, OSError) as error:
            text = (
                "\n".join(error.validation_errors)
                if isinstance(error, InvalidArgumentsError)
                else str(to_chat_error(error))
            )
            self._record_call(call, text, is_error=True)
            raise RuntimeError(f"{call.tool.full_name}: {text}") from None
        text = parse_tool_result(result).text
        self._record_call(call, text, is_error=bool(result.get("isError")))
        if result.get("isError"):
            raise RuntimeError(f"{call.tool.full_name}: {text}")
        return extract_result_value(result.get("structuredContent"), text)

    def _record_call(self, call: ToolCall, text: str, is_error: bool) -> None:
        seconds = call.seconds
        finished_event = CallFinished(
            call.id, call.tool.full_name, call.arguments, text, is_error, seconds, parent=self._parent.id
        )
        truncated_event = replace(finished_event, text=text[:_MAX_RECORDED_RESULT_CHARS])
        self._parent.children.append(truncated_event)
        self._parent.log_child(f"{call.id} {'failed' if is_error else 'returned'}: {truncate_to_line(text, 200)}")
        call.caller.emit(finished_event)


def _retrieve_exception(task: asyncio.Task[Any]) -> None:
    """Mark the exception of `task` as retrieved.

    The script may never await the call, and asyncio would then log the exception as an unhandled error in the host.
    """
    if not task.cancelled():
        task.exception()


def format_completed_calls(script: ToolCall) -> str:
    """Describe the calls that `script` has already run, so that the model does not repeat them."""
    completed_calls = [call for call in script.children if call.seconds]
    if not completed_calls:
        return "No call had run."
    counts_by_tool = Counter(call.tool for call in completed_calls)
    totals = ", ".join(f"{call_count} of {tool}" for tool, call_count in counts_by_tool.items())
    lines = [f"These calls had already run: {totals}"]
    if len(completed_calls) > _MAX_LISTED_CALLS:
        lines.append(f"The last {_MAX_LISTED_CALLS}:")
    for call in completed_calls[-_MAX_LISTED_CALLS:]:
        error_suffix = f" failed: {truncate_to_line(call.text, 100)}" if call.is_error else ""
        lines.append(f"{call.tool} {truncate_to_line(to_json(call.arguments), 100)}{error_suffix}")
    return "\n".join(lines)


def _format_value(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return to_json(value)
    except TypeError, ValueError:
        return repr(value)
