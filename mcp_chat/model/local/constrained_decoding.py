"""Constrained decoding that makes a small model use its tools. Unconstrained, it declines or invents results.

A grammar restricts each response to either exactly one tool call or the decision to answer.
"""

import json
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import NamedTuple

from mcp_chat.base.json_codec import JsonObject, from_json
from mcp_chat.model.local import prompt
from mcp_chat.model.local.engine import Completion, Engine

MAX_RESPONSE_TOKENS = 1000
MAX_CALLS_PER_TURN = 12  # per user message

_FILE_NAME_PATTERN = re.compile(r"\w\.[A-Za-z]{2,4}(?![A-Za-z])")
_MUTATING_TOOL_PATTERN = re.compile(r"(?<![a-z])(write|edit|move|delete|remove)(?![a-z])", re.I)
_CHINESE_PATTERN = re.compile("[\u4e00-\u9fff]")
_TEXT_GRAMMAR = r"root ::= [^<{ \n] .*"  # must not start like a tool call
_TEXT_AFTER_RESULTS_GRAMMAR = r"root ::= [^<{ \nI] .*"  # nor like "I'm sorry, but I can't read files"
_CHINESE_TEXT_GRAMMAR = r"root ::= [\u4e00-\u9fff] .*"
_REPETITION_PATTERN = re.compile(r"(.{20,200}?)\1{3}\Z", re.S)


class ParsedToolCall(NamedTuple):
    name: str
    arguments: JsonObject


class ConstrainedResponse:
    """Generates one response to a Chat Completions request."""

    def __init__(self, engine: Engine, request: JsonObject) -> None:
        self._engine = engine
        self._messages = request["messages"]
        questions = [message["content"] for message in self._messages if message["role"] == "user"]
        self._question = questions[-1] if questions else ""
        self._functions = prompt.get_usable_functions(request)
        self._schema = request.get("response_format", {}).get("json_schema", {}).get("schema")
        self._can_call_tools = bool(self._functions) and request.get("tool_choice") != "none" and not self._schema
        tools_prefix = prompt.build_tools_prefix(list(self._functions.values()))
        self._prompt = tools_prefix + prompt.render_conversation(self._messages)
        self._max_tokens = request.get("max_tokens") or MAX_RESPONSE_TOKENS
        self._temperature = request.get("temperature") or 0  # this model calls tools reliably only at temperature 0
        self._completions: list[Completion] = []

    async def stream_chunks(self) -> AsyncGenerator[JsonObject]:
        """Yield the response as Chat Completions stream chunks."""
        call = await self._generate_next_call()
        if call:
            function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
            yield {"choices": [{"delta": {"tool_calls": [{"index": 0, "function": function}]}}]}
        else:
            async with aclosing(self._stream_answer()) as chunks:
                async for chunk in chunks:
                    yield {"choices": [{"delta": {"content": chunk}}]}
        first, last = self._completions[0], self._completions[-1]
        usage = {
            "prompt_tokens": first.prompt_tokens,
            "prompt_tokens_details": {"cached_tokens": first.cached_tokens},
            "completion_tokens": sum(completion.output_tokens for completion in self._completions),
        }
        yield {"choices": [{"finish_reason": "stop" if last.stopped_naturally else "length"}], "usage": usage}

    def _create_completion(self, prompt_suffix: str, **options: object) -> Completion:
        completion = self._engine.complete(
            self._prompt + prompt_suffix, n_predict=self._max_tokens, temperature=self._temperature, **options
        )
        self._completions.append(completion)
        return completion

    async def _generate_next_call(self) -> ParsedToolCall | None:
        """Return the next tool call, or None if the model should answer."""
        previous_calls = _list_current_turn_calls(self._messages)
        if not self._can_call_tools or len(previous_calls) >= MAX_CALLS_PER_TURN:
            return None
        call = await self._generate_call(self._functions)
        if call and self._is_guessing_file_content(call, previous_calls):
            path_functions = {
                name: function for name, function in self._functions.items() if _has_path_parameter(function)
            }
            call = await self._generate_call(path_functions)
        if call and any(self._is_same_call(call, other) for other in previous_calls):  # already called
            return None
        if call and _MUTATING_TOOL_PATTERN.search(call.name) and not await self._is_modification_requested():
            return None
        return call

    async def _is_modification_requested(self) -> bool:
        """Ask the model whether the user requested a modification. After reading a to-do list, it tends to edit it."""
        completion = self._create_completion(
            prompt.build_modification_check(self._question), grammar='root ::= "yes" | "no"'
        )
        return await completion.read_text() == "yes"

    async def _generate_call(self, functions: dict[str, JsonObject]) -> ParsedToolCall | None:
        schemas = [_build_call_schema(name, function["parameters"]) for name, function in functions.items()]
        schemas.append(_build_call_schema(prompt.ANSWER_FUNCTION_NAME, {"type": "object", "properties": {}}))
        # If the model omits the last brace, the grammar allows only blank lines, which it would generate endlessly.
        completion = self._create_completion(prompt.CALL_TAG, json_schema={"anyOf": schemas}, stop=["\n\n"])
        output = await completion.read_text()
        if not completion.stopped_naturally:
            return ParsedToolCall("unfinished", {})  # the "length" finish reason prevents it from running
        try:
            call = ParsedToolCall(**json.JSONDecoder(strict=False).raw_decode(output.strip() + "}")[0])
        except ValueError:
            return None
        if call.name == prompt.ANSWER_FUNCTION_NAME:
            return None
        return self._normalize_arguments(call)

    def _normalize_arguments(self, call: ParsedToolCall) -> ParsedToolCall:
        """Return `call` without spurious optional arguments, or a slash that the model prepended to the user's path."""
        arguments = {}
        for name, value in call.arguments.items():
            if isinstance(value, str) and value.startswith("/") and value.rstrip("/") not in self._prompt:
                path = value.lstrip("/")
                if path.rstrip("/") in self._question:
                    value = path
            if name in self._get_required_parameters(call) or not self._is_spurious_value(value):
                arguments[name] = value
        return ParsedToolCall(call.name, arguments)

    def _is_spurious_value(self, value: object) -> bool:
        """Return whether `value` is 0, empty, or a file name that does not appear in the prompt."""
        if isinstance(value, str) and " " not in value and _FILE_NAME_PATTERN.search(value):
            return value not in self._prompt
        return not value and value is not False

    def _get_required_parameters(self, call: ParsedToolCall) -> list[str]:
        return list(self._functions.get(call.name, {}).get("parameters", {}).get("required", ()))

    def _is_same_call(self, call: ParsedToolCall, other: ParsedToolCall) -> bool:
        """Compare `call` and `other` by name and required arguments. The model varies optional ones endlessly."""
        required = self._get_required_parameters(call)
        return call.name == other.name and all(call.arguments.get(key) == other.arguments.get(key) for key in required)

    def _is_guessing_file_content(self, call: ParsedToolCall, previous_calls: list[ParsedToolCall]) -> bool:
        """Return whether the user named a file, but the first call uses a tool that cannot have read it."""
        if previous_calls or not _FILE_NAME_PATTERN.search(self._question) or call.name not in self._functions:
            return False
        if _has_path_parameter(self._functions[call.name]) or not any(
            map(_has_path_parameter, self._functions.values())
        ):
            return False
        unmatched_text = self._question
        for value in call.arguments.values():  # each must come from the question, and not be the file name
            if str(value) not in unmatched_text or _FILE_NAME_PATTERN.search(str(value)):
                return True
            unmatched_text = unmatched_text.replace(str(value), "", 1)
        return False

    async def _stream_answer(self) -> AsyncGenerator[str]:
        in_chinese = bool(_CHINESE_PATTERN.search(self._question))
        has_results = self._messages[-1]["role"] == "tool"
        prompt_suffix = ""
        if self._functions:
            prompt_suffix = prompt.build_answer_prefix(self._question, in_chinese=in_chinese, has_results=has_results)
        grammar = _TEXT_AFTER_RESULTS_GRAMMAR if has_results else _TEXT_GRAMMAR
        if in_chinese:
            grammar = _CHINESE_TEXT_GRAMMAR
        constraint = {"json_schema": self._schema} if self._schema else {"grammar": grammar}
        recent_text = ""
        async with aclosing(self._create_completion(prompt_suffix, **constraint).stream_text()) as chunks:
            async for chunk in chunks:
                yield chunk
                recent_text = (recent_text + chunk)[-800:]
                if _REPETITION_PATTERN.search(recent_text):
                    return


def _list_current_turn_calls(messages: Sequence[JsonObject]) -> list[ParsedToolCall]:
    calls: list[ParsedToolCall] = []
    for message in messages:
        if message["role"] == "user":
            calls.clear()
        for call in message.get("tool_calls", ()):
            calls.append(
                ParsedToolCall(call["function"]["name"], _parse_stored_arguments(call["function"]["arguments"]))
            )
    return calls


def _has_path_parameter(function: JsonObject) -> bool:
    return any(re.search("path|file", name, re.I) for name in function["parameters"]["properties"])


def _build_call_schema(name: str, parameters: JsonObject) -> JsonObject:
    """Build the schema of a call to `name`. Extra keys are forbidden, or the model invents them until max_tokens."""
    properties = {"name": {"const": name}, "arguments": {**parameters, "additionalProperties": False}}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _parse_stored_arguments(arguments: str) -> JsonObject:
    """Return `arguments` parsed, or {} if an earlier version stored JSON that `from_json` now rejects."""
    try:
        return dict(from_json(arguments, float))
    except ValueError:
        return {}
