"""Runs the tool calls of one response. Every call gets a result that the model can act on, even if it fails."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mcp_chat.agent.conversation import Conversation
from mcp_chat.agent.result_truncation import MIN_BUDGET_BYTES, truncate_message
from mcp_chat.agent.session_format import encode_script_calls
from mcp_chat.base.json_codec import JsonObject, from_json, to_json, to_stored_json
from mcp_chat.base.text import compute_fair_share, encode_utf8
from mcp_chat.errors import ChatError, UsageError, to_chat_error, unwrap_exception_group
from mcp_chat.events import CallFinished, Notice
from mcp_chat.model.messages import Message, ModelResponse, ToolCallRequest
from mcp_chat.schema.repair import repair_schema
from mcp_chat.servers.content import Content, extract_result_value, filter_model_content, parse_tool_result
from mcp_chat.tools.runner import ToolRunner
from mcp_chat.tools.script import format_completed_calls
from mcp_chat.tools.tool_call import Caller, InvalidArgumentsError, ToolCall
from mcp_chat.tools.toolset import Toolset
from mcp_chat.tools.traits import get_traits, unwrap_call


@dataclass
class PendingCall:
    requested_call: ToolCallRequest  # as the model requested it
    call: ToolCall | None = None  # set once the tool is resolved
    finished_event: CallFinished | None = None
    message: Message | None = None  # the result for the model, before truncation
    structured_content: Any = None
    size_bytes: int = 0
    journal_path: Path | None = None  # lists the calls of a running script

    @property
    def has_started(self) -> bool:
        return bool(self.call and self.call.start_time)


@dataclass
class ToolCallBatch:
    runner: ToolRunner
    caller: Caller
    toolset: Toolset
    conversation: Conversation
    byte_budget: int  # for all results together
    _initial_share_bytes: int = 0

    async def run(self, response: ModelResponse) -> list[CallFinished]:
        """Run the calls of `response`. They reach the runner in order, and it decides which may run concurrently."""
        pending_calls = [PendingCall(call) for call in response.message.calls]
        self._initial_share_bytes = max(self.byte_budget // len(pending_calls), MIN_BUDGET_BYTES)
        try:
            async with asyncio.TaskGroup() as group:
                for pending in pending_calls:
                    task = group.create_task(
                        self._run_call(pending, response.argument_errors.get(pending.requested_call.id))
                    )
                    tool_name, _ = unwrap_call(pending.requested_call)
                    if get_traits(tool_name).makes_calls:
                        await asyncio.wait([task])
        except ExceptionGroup as errors:  # internal errors, or exceptions from a listener
            raise unwrap_exception_group(errors) from None
        finally:
            for pending in pending_calls:
                if not pending.finished_event:
                    self._finish_call(pending, Content(_format_interruption(pending)), is_error=True)
        self._redistribute_result_budget(pending_calls)
        return [pending.finished_event for pending in pending_calls if pending.finished_event]

    async def _run_call(self, pending: PendingCall, parse_error: str | None) -> None:
        try:
            result = await self.runner.run(self._resolve_call(pending, parse_error))
        except BrokenPipeError:  # raised by a listener whose output has no reader
            raise
        except (ChatError, OSError) as error:
            text = self._format_error(pending, error)
            hint = self._format_model_hint(pending, error)
            self._finish_call(
                pending, Content(text + hint), is_error=True, user_content=Content(text) if hint else None
            )
            return
        is_error = bool(result.get("isError"))
        model_result = filter_model_content(result)
        user_content = None if model_result is result else self._parse_result(result, is_error)
        pending.structured_content = model_result.get("structuredContent")
        self._finish_call(pending, self._parse_result(model_result, is_error), is_error, user_content)

    def _parse_result(self, result: JsonObject, is_error: bool) -> Content:
        content = parse_tool_result(result, self.conversation.save_blob)
        if is_error:
            return content._replace(text=f"Error: {content.text}")
        return content

    def _resolve_call(self, pending: PendingCall, parse_error: str | None) -> ToolCall:
        tool = self.toolset.find_tool(pending.requested_call.name)
        call = pending.call = ToolCall(
            tool, from_json(pending.requested_call.arguments), self.caller, pending.requested_call.id
        )
        if parse_error:
            raise UsageError(f"Not run. {parse_error}")
        call.tool, call.arguments = self.toolset.unwrap_envelope(tool, call.arguments)
        call.log_child = partial(self._append_to_journal, pending)
        return call

    def _append_to_journal(self, pending: PendingCall, line: str) -> None:
        """Save `line` under a provisional result of the script, which remains only if the process ends first."""
        call_id = pending.requested_call.id
        with suppress(OSError):  # the conversation reports that it cannot be saved
            if not pending.journal_path:
                path = pending.journal_path = self.conversation.save_blob(encode_utf8(f"Calls of {call_id}:\n"), ".txt")
                text = f'mcp-chat ended during this script. read_result lists its calls under the id "{call_id}".'
                self.conversation.add_message(
                    Message("tool", text, call_id=call_id, tool="run_script", is_error=True, full_text_file=path.name)
                )
            with pending.journal_path.open("ab") as journal:
                journal.write(encode_utf8(f"{line}\n"))

    def _format_error(self, pending: PendingCall, error: Exception) -> str:
        if isinstance(error, InvalidArgumentsError) and pending.call:
            return "\n".join(["Not run: the arguments do not fit the tool.", *error.validation_errors])
        if pending.has_started:
            return f"Error: {to_chat_error(error)}"
        return str(to_chat_error(error))

    def _format_model_hint(self, pending: PendingCall, error: Exception) -> str:
        # With tool search, the model may never have received the tool's parameters.
        if isinstance(error, InvalidArgumentsError) and pending.call and self.toolset.is_searching:
            return f"\nIts parameters: {to_json(repair_schema(pending.call.tool.schema))}"
        return ""

    def _finish_call(
        self, pending: PendingCall, content: Content, is_error: bool, user_content: Content | None = None
    ) -> None:
        """Record and emit the result. The model receives `content`; the user sees `user_content` instead, if given."""
        displayed_content = user_content or content
        call = pending.call
        name = call.tool.full_name if call else pending.requested_call.name.replace("__", ".", 1)
        pending.size_bytes = len(encode_utf8(content.text))
        script_calls = encode_script_calls(call.children) if call else []
        pending.message = Message(
            "tool",
            content.text or "(no output)",
            content.images,
            call_id=pending.requested_call.id,
            tool=name,
            skill=call.loaded_skill if call else "",
            is_error=is_error,
            saved_files=displayed_content.files,
            user_text=user_content.text if user_content else "",
            structured_file=self._save_json(pending.structured_content),
            calls_file=self._save_json(script_calls) if script_calls else "",
        )
        self._add_result(pending, self._initial_share_bytes)  # save immediately, so that a crash does not lose it
        arguments = call.arguments if call else {}
        seconds = call.seconds if call else 0
        pending.finished_event = CallFinished(
            pending.requested_call.id,
            name,
            arguments,
            displayed_content.text,
            is_error,
            seconds,
            tuple(displayed_content.files),
            is_for_user=bool(user_content) and not is_error,
        )
        self.caller.emit(pending.finished_event)

    def _save_json(self, value: Any) -> str:
        """Save `value` as an attachment. Return the file name, or an empty string if nothing was saved."""
        with suppress(OSError):
            if value is not None:
                return self.conversation.save_blob(to_stored_json(value), ".json").name
        return ""

    def _add_result(self, pending: PendingCall, share_bytes: int) -> None:
        assert pending.message
        value = None
        if pending.size_bytes > share_bytes:
            value = extract_result_value(pending.structured_content, pending.message.text)
        self.conversation.add_message(truncate_message(self.conversation, pending.message, share_bytes, value))

    def _redistribute_result_budget(self, pending_calls: list[PendingCall]) -> None:
        """Give the budget that short results did not use to the truncated ones, and report those still truncated."""
        result_sizes = [pending.size_bytes for pending in pending_calls]
        share_bytes = max(compute_fair_share(self.byte_budget, result_sizes), MIN_BUDGET_BYTES)
        for pending in pending_calls:
            if min(pending.size_bytes, share_bytes) > self._initial_share_bytes:
                self._add_result(pending, share_bytes)
        truncated_tools = [
            pending.message.tool for pending in pending_calls if pending.size_bytes > share_bytes and pending.message
        ]
        if truncated_tools:
            tool_names = ", ".join(dict.fromkeys(truncated_tools))
            self.caller.emit(
                Notice(f"The result of {tool_names} was truncated for the model, which can read the rest", "info")
            )


def _format_interruption(pending: PendingCall) -> str:
    if pending.call and pending.call.children:
        return f"Interrupted while it ran.\n{format_completed_calls(pending.call)}"
    if pending.has_started:
        return "Interrupted while it ran; its outcome is unknown."
    return "Interrupted before it ran."
