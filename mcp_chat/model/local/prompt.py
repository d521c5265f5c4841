"""Renders a Chat Completions request as a SmolLM3 prompt.

The tools precede the system prompt, so their cached state stays valid in any working directory and on any date.
"""

import json
import re
from collections.abc import Sequence

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.base.text import truncate_to_line

ANSWER_FUNCTION_NAME = "answer"  # the model calls this function to signal that it needs no more tools
CALL_TAG = "<tool_call>\n"

# The headings, and the sentences around the tools, are the format that SmolLM3 was trained on.
_HEADER = "<|im_start|>system\n## Metadata\n\nReasoning Mode: /no_think\n\n## Custom Instructions\n\n"
_TOOLS_TEMPLATE = """### Tools

You may call one or more functions to assist with the user query.
You are provided with function signatures within <tools></tools> XML tags:

<tools>
{signatures}
</tools>

For each function call, return a json object with function name and arguments within <tool_call></tool_call> XML tags:
<tool_call>
{{"name": <function-name>, "arguments": <args-json-object>}}
</tool_call>

Rules:
- Call one function at a time, and wait for its result.
- If the request names a file, read that file first. Write a path as the user wrote it.
- Do every sum with a function, also on a number that you have read from a file.
- Write or change a file only when the user asks you to save something.
- Never make up a file name or a number. Use only those that the user or a result gave you.
- Greetings, thanks and general knowledge ("Who wrote Hamlet?", "长城在哪里？") need no function: call answer at once.
- As soon as every part of the request is done, call answer.

"""
_ANSWER_FUNCTION = {
    "name": ANSWER_FUNCTION_NAME,
    "description": "Reply to the user: for greetings, chat and general knowledge, or when all results are in.",
    "parameters": {},
}
_FULL_DESCRIPTION_TOOLS = ("search_tools", "load_skill")  # their descriptions list the valid arguments
_ASSISTANT_PREFIX = "<|im_start|>assistant\n<think>\n\n</think>\n"
_END_OF_TURN = "<|im_end|>\n"


def get_usable_functions(request: JsonObject) -> dict[str, JsonObject]:
    functions = [tool["function"] for tool in request.get("tools", ())]
    return {function["name"]: function for function in functions if "DEPRECATED" not in function["description"]}


def build_tools_prefix(functions: Sequence[JsonObject]) -> str:
    """Return the start of the prompt, which depends only on `functions`."""
    if not functions:
        return _HEADER
    signatures = [_render_signature(function) for function in functions]
    signatures.append(_serialize_json(_ANSWER_FUNCTION))
    return _HEADER + _TOOLS_TEMPLATE.format(signatures=_escape_special_tokens("\n".join(signatures)))


def render_conversation(messages: Sequence[JsonObject]) -> str:
    """Return the prompt after the tools prefix, up to the start of the model's response."""
    system = "".join(message["content"] for message in messages if message["role"] == "system")
    parts = [_escape_special_tokens(system), _END_OF_TURN]
    for message in messages:
        text = _escape_special_tokens(message["content"])
        if message["role"] == "assistant":
            calls = [_render_call(call["function"]) for call in message.get("tool_calls", ())]
            parts += [_ASSISTANT_PREFIX, text, "\n".join(calls), _END_OF_TURN]
        elif message["role"] == "tool":
            parts.append(_render_result(text))
        elif message["role"] == "user":
            parts += ["<|im_start|>user\n", text, _END_OF_TURN]
    return "".join(parts) + _ASSISTANT_PREFIX


def build_answer_prefix(question: str, *, in_chinese: bool, has_results: bool) -> str:
    """Return the prompt suffix with the call to `answer` and its result.

    The result repeats `question`, because the model would otherwise answer only its last part.
    """
    language = " in Chinese" if in_chinese else ""
    reminder = f"Now reply in full{language} to: {_escape_special_tokens(truncate_to_line(question, 200))}"
    if has_results:
        reminder = f"The calls above have run. Use their results, and add nothing. {reminder}"
    return (
        _render_call({"name": ANSWER_FUNCTION_NAME, "arguments": "{}"})
        + _END_OF_TURN
        + _render_result(reminder)
        + _ASSISTANT_PREFIX
    )


def build_modification_check(question: str) -> str:
    """Return a suffix for `render_conversation` that asks whether `question` requests a modification (yes or no)."""
    excerpt = _escape_special_tokens(question[:1000])
    check = f"Does this request ask to write, change or delete something? Say yes or no.\n{excerpt}"
    return f"One moment.{_END_OF_TURN}<|im_start|>user\n{check}{_END_OF_TURN}{_ASSISTANT_PREFIX}"


def _render_call(function: JsonObject) -> str:
    name = function["name"]
    arguments = _escape_special_tokens(function["arguments"])
    return f'{CALL_TAG}{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def _render_result(text: str) -> str:
    return f"<|im_start|>user\n<tool_response>\n{text}\n</tool_response>{_END_OF_TURN}"


def _render_signature(function: JsonObject) -> str:
    """Return a compact signature for `function`, because a slow CPU processes only about 20 tokens per second."""
    description = function["description"].strip()
    if function["name"] not in _FULL_DESCRIPTION_TOOLS:
        description = truncate_to_line(re.split(r"(?<=\.)\s|(?<=。)", description)[0], 200)
    schema = function["parameters"]
    parameters = {}
    for name, parameter in schema["properties"].items():
        parameters[name] = {key: value for key, value in parameter.items() if key != "default"}
        if name not in schema.get("required", ()):
            parameters[name]["optional"] = True
    return _serialize_json({"name": function["name"], "description": description, "parameters": parameters})


def _serialize_json(value: JsonObject) -> str:
    return json.dumps(value, ensure_ascii=False)


def _escape_special_tokens(text: str) -> str:
    """Escape special tokens in `text`, so that a message cannot end its turn and impersonate another role."""
    return text.replace("<|", "< |")
