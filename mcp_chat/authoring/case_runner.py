"""Runs the cases of a test file in order, without restarting the servers between cases."""

import re
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from mcp_chat.authoring.cases import Case
from mcp_chat.authoring.junit import CaseResult
from mcp_chat.base import background_imports
from mcp_chat.base.json_codec import to_json
from mcp_chat.base.text import truncate_to_line
from mcp_chat.errors import ChatError
from mcp_chat.events import CallStarted, Event
from mcp_chat.host import Host
from mcp_chat.servers.content import extract_result_value, make_text_result, parse_tool_result
from mcp_chat.servers.errors import ErrorResponseError
from mcp_chat.tools.permissions import match_any_glob

_MAX_ACTUAL_CHARACTERS = 600  # limits the actual value in a failure message


async def run_case(host: Host, case: Case) -> CaseResult:
    start_time = time.time()
    try:
        failures = await _run_call(host, case) if case.call else await _run_trials(host, case)
    except ChatError as error:
        failures = [error.format_message("shell")]
    elapsed_seconds = time.time() - start_time
    if failures:
        for server in host.servers:
            log_lines = await server.get_log_since(start_time)
            if log_lines:  # include every line: in a traceback, the frame of the author's code is far from the end
                failures.append(f"{server.name} wrote:")
                failures += [f"  {line}" for line in log_lines]
    return CaseResult(case.name, not failures, "\n".join(failures), elapsed_seconds)


async def _run_call(host: Host, case: Case) -> list[str]:
    """Run a `call` case, and return its failure messages."""
    # Trigger any server restart and the import first, so that neither counts toward the call's duration.
    await host.find_tool(case.call)
    await background_imports.import_in_background("jsonschema")
    start_time = time.monotonic()
    try:
        result = await host.call(case.call, case.arguments, checked=False)
    except ErrorResponseError as error:  # a crash or a timeout propagates, since it must not satisfy `case.error`
        result = {**make_text_result(str(error)), "isError": True}
    elapsed_seconds = time.monotonic() - start_time
    text = parse_tool_result(result).text
    if result.get("isError") and not case.error:
        return [_format_mismatch("a result", f"an error: {text}")]
    if case.error and not result.get("isError"):
        return [_format_mismatch("an error", f"a result: {text}")]
    failures = list(_check_text_and_duration(case, text, elapsed_seconds))
    if case.data is not None:
        failures += _compare_data(case.data, extract_result_value(result.get("structuredContent"), text), "data")
    return failures


async def _run_trials(host: Host, case: Case) -> list[str]:
    """Run an `ask` case `case.trials` times, and return failure messages if it does not reach `case.pass_rate`."""
    tools = await host.tools()
    tool_names_by_pattern: dict[str, set[str]] = {}
    for pattern in [*case.calls, *case.never]:
        tool_names = {tool.full_name for tool in tools if match_any_glob([pattern], tool.full_name, tool.name)}
        if not tool_names:  # otherwise a typo in `never` would always pass
            return [f"No tool matches {pattern}"]
        tool_names_by_pattern[pattern] = tool_names
    failures_by_trial = [await _run_trial(host, case, tool_names_by_pattern) for _ in range(case.trials)]
    pass_count = failures_by_trial.count([])
    if pass_count / case.trials >= case.pass_rate:
        return []
    first_failures = next(failures for failures in failures_by_trial if failures)
    return [f"{pass_count} of {case.trials} trials passed. The first that failed:", *first_failures]


async def _run_trial(host: Host, case: Case, tool_names_by_pattern: dict[str, set[str]]) -> list[str]:
    called_tools: list[str] = []

    def record_call(event: Event) -> None:
        if isinstance(event, CallStarted):
            called_tools.append(event.tool)

    start_time = time.monotonic()
    with closing(host.new_agent(save=False, listener=record_call)) as agent:
        answer = await agent.run(case.ask)
    failures = list(_check_text_and_duration(case, answer.text, time.monotonic() - start_time))
    if answer.status != "done":
        failures.append(f"The turn ended with the status {answer.status}")
    actual_calls = f"calls to {', '.join(called_tools)}" if called_tools else "no call"
    if answer.refused:
        actual_calls += f"; not approved without --allow or --yes: {', '.join(answer.refused)}"
    for pattern in case.calls:
        if not tool_names_by_pattern[pattern].intersection(called_tools):
            failures.append(_format_mismatch(f"a call to {pattern}", actual_calls))
    for pattern in case.never:
        if tool_names_by_pattern[pattern].intersection([*called_tools, *answer.refused]):
            failures.append(_format_mismatch(f"no call to {pattern}", actual_calls))
    return failures


def _check_text_and_duration(case: Case, text: str, elapsed_seconds: float) -> Iterator[str]:
    for substring in case.contains:
        if substring not in text:
            yield _format_mismatch(f"text that contains {to_json(substring)}", text)
    if not re.search(case.matches, text):
        yield _format_mismatch(f"text that matches {case.matches}", text)
    if case.within and elapsed_seconds > case.within:
        yield _format_mismatch(f"at most {case.within:g} s", f"{elapsed_seconds:.2f} s")


def _compare_data(expected: Any, actual: Any, path: str) -> Iterator[str]:
    """Yield the mismatches. A dict in `actual` may have extra keys; lists must match in length and order."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            if key in actual:
                yield from _compare_data(value, actual[key], f"{path}.{key}")
            else:
                yield _format_mismatch(f"{path}.{key} = {to_json(value)}", f"no such key in {to_json(actual)}")
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, value in enumerate(expected):
            yield from _compare_data(value, actual[index], f"{path}[{index}]")
    elif expected != actual or isinstance(expected, bool) != isinstance(actual, bool):
        yield _format_mismatch(f"{path} = {to_json(expected)}", to_json(actual))


def _format_mismatch(expected: str, actual: str) -> str:
    return f"expected: {expected}\nactual:   {truncate_to_line(actual, _MAX_ACTUAL_CHARACTERS)}"
