"""Non-interactive mode: `-p` runs one prompt, or one per input line with `--each`. Both return the exit code."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from mcp_chat.agent.batch import MAX_INPUT_CHARACTERS
from mcp_chat.base import background_imports
from mcp_chat.base.control_characters import escape_control_characters
from mcp_chat.base.formatting import format_size
from mcp_chat.base.json_codec import JsonObject, from_json, to_json
from mcp_chat.base.text import decode_text
from mcp_chat.config.options import Options
from mcp_chat.config.variables import read_text
from mcp_chat.errors import UsageError, quote_shell_argument
from mcp_chat.events import Answer, CallStreaming, Event, Notice, ReplyFinished, Retrying, TextDelta
from mcp_chat.host import Host, open_host
from mcp_chat.model.messages import Message
from mcp_chat.ui.piped_input import read_piped_lines
from mcp_chat.ui.plain import PlainTerminal
from mcp_chat.ui.plain_frontend import make_ask_handler
from mcp_chat.ui.streams import is_terminal, make_encoding_error

MAX_STDIN_BYTES = 50_000_000
OVERSIZED_INPUT_PREVIEW_CHARACTERS = 1000
MAX_DEDUPLICATED_NOTICES = 1000
EXIT_APPROVAL_REQUIRED = 3


class OneShotRequest(NamedTuple):
    text: str
    as_json: bool
    schema_file: str
    jobs: int


class JsonLinesPrinter:
    """Prints events as JSON Lines, up to and including the `Answer`, which consumers may rely on being last."""

    def __init__(self, terminal: PlainTerminal) -> None:
        self._terminal = terminal
        self._has_printed_answer = False

    def emit(self, event: Event) -> None:
        if not (self._has_printed_answer or isinstance(event, CallStreaming)):
            _print_json({"type": event.type, **asdict(event)})
            self._has_printed_answer = isinstance(event, Answer)
        if isinstance(event, Notice):
            self._terminal.emit(event)


def _print_json(value: object) -> None:
    print(escape_control_characters(to_json(value)), flush=True)


async def run_one_shot(request: OneShotRequest, options: Options) -> int:
    schema = _read_schema(request.schema_file, options["cwd"])
    terminal = PlainTerminal(options["cwd"])

    def emit_non_text_event(event: Event) -> None:
        if not isinstance(event, TextDelta | ReplyFinished):
            terminal.emit(event)

    listener = terminal.emit if schema is None else emit_non_text_event
    if request.as_json:
        listener = JsonLinesPrinter(terminal).emit
    is_streaming = is_terminal(sys.stdout) and listener == terminal.emit
    async with open_host(
        ask=make_ask_handler(terminal),
        listener=listener,
        interface="shell",
        startup_level="settings",
        shows_deltas=is_streaming,
        **options,
    ) as host:
        model = host.default_agent.model  # raises if no model is configured, before any server starts
        host.servers.start()
        # Import the renderer after the SDKs, while waiting for the servers and the model.
        renderer_module = "mcp_chat.ui.markdown" if is_streaming else "mcp_chat.ui.transcript"
        model.start_connecting().add_done_callback(lambda _: background_imports.start_import(renderer_module))
        answer = await host.run(await _build_user_message(host, request.text, terminal), schema=schema)
        if schema is not None and answer.status == "done" and not request.as_json:
            _print_json(answer.value)
        return _report_outcome(answer.status == "done", answer.refused, terminal)


async def run_each_input_line(request: OneShotRequest, options: Options) -> int:
    if is_terminal(sys.stdin):
        raise UsageError("--each reads its inputs from a pipe, one per line", "Add: < inputs.txt")
    if options.keys() & {"resume", "continue_last"}:
        raise UsageError("--each starts a new conversation for each line", "Remove --continue and --resume.")
    schema = _read_schema(request.schema_file, options["cwd"])
    terminal = PlainTerminal(options["cwd"])
    emitted_notices: set[Notice] = set()
    refused_tools: set[str] = set()
    statuses: set[str] = set()

    def emit_deduplicated(event: Event) -> None:
        if isinstance(event, Retrying) or (isinstance(event, Notice) and event not in emitted_notices):
            terminal.emit(event)
        if isinstance(event, Notice) and len(emitted_notices) < MAX_DEDUPLICATED_NOTICES:
            emitted_notices.add(event)

    def on_answer(line: str, answer: Answer) -> None:
        statuses.add(answer.status)
        refused_tools.update(answer.refused)
        fields: JsonObject = {
            "input": line[:OVERSIZED_INPUT_PREVIEW_CHARACTERS] if len(line) > MAX_INPUT_CHARACTERS else line,
            "status": answer.status,
            "text": answer.text,
            "usage": asdict(answer.usage),
        }
        fields["error"] = answer.error
        if schema is not None:
            fields["value"] = answer.value
        if answer.refused:
            fields["refused"] = answer.refused
        _print_json(fields)

    batch_options = options | {"save": False}
    async with open_host(
        listener=emit_deduplicated, interface="shell", startup_level="settings", **batch_options
    ) as host:
        prompt = await host.default_agent.compose_message(request.text)
        await host.run_each(prompt, _read_stdin_lines(), on_answer, jobs=request.jobs, schema=schema)
    return _report_outcome(statuses <= {"done"}, sorted(refused_tools), terminal)


async def _read_stdin_lines() -> AsyncIterator[str]:
    lines = read_piped_lines(MAX_INPUT_CHARACTERS)
    while (line := await asyncio.to_thread(next, lines, None)) is not None:
        if line.strip():
            yield line


def _report_outcome(is_done: bool, refused_tools: Sequence[str], terminal: PlainTerminal) -> int:
    """Print the flags that would allow `refused_tools`, if there are any, and return the exit code."""
    if refused_tools:
        flags = " ".join(f"--allow {quote_shell_argument(tool)}" for tool in refused_tools)
        terminal.emit(Notice(f"A call was refused: this run cannot ask for approval\nTo permit it, add: {flags}"))
    if not is_done:
        return 1
    return EXIT_APPROVAL_REQUIRED if refused_tools else 0


def _read_schema(file: str, directory: str) -> JsonObject | None:
    if not file:
        return None
    try:
        schema: JsonObject = from_json(read_text(Path(directory, os.path.expanduser(file))))
    except ValueError as error:
        raise UsageError(f"{file} is not valid JSON: {error}", "Fix the --schema file.") from None
    if not isinstance(schema, dict):
        raise UsageError(
            f"{file} does not contain a JSON Schema", 'Write it like {"type": "object", "properties": ...}.'
        )
    return schema


async def _build_user_message(host: Host, text: str, terminal: PlainTerminal) -> Message:
    piped_text = "" if is_terminal(sys.stdin) else await _read_piped_input(terminal)
    if not (text + piped_text).strip():
        raise UsageError("The prompt is empty", "Pass text to -p, or pipe it to stdin.")
    message = await host.default_agent.compose_message(text)  # piped text is data, so its @ mentions are not expanded
    return replace(message, text="\n\n".join(part for part in (message.text, piped_text) if part))


async def _read_piped_input(terminal: PlainTerminal) -> str:
    read_task = asyncio.create_task(asyncio.to_thread(sys.stdin.buffer.read, MAX_STDIN_BYTES + 1))
    await asyncio.wait([read_task], timeout=5)
    if not read_task.done():
        terminal.emit(Notice(f"Waiting for piped input to end. If there is none, add: < {os.devnull}", "info"))
    data = await read_task
    if len(data) > MAX_STDIN_BYTES:
        raise UsageError(f"The piped input is larger than {format_size(MAX_STDIN_BYTES)}", "Pipe in a part of it.")
    text = decode_text(data)
    if text is None:
        raise make_encoding_error()
    return text
