"""Argument parsing for manual tool calls, prompts and resource templates."""

import asyncio
import sys
from collections.abc import Sequence

from mcp_chat.asking import Ask, FillForm, ask_user
from mcp_chat.base.formatting import format_count
from mcp_chat.base.json_codec import JsonObject
from mcp_chat.base.text import truncate_to_line
from mcp_chat.errors import UsageError, format_suggestion
from mcp_chat.schema.coercion import coerce_text, parse_json_argument
from mcp_chat.schema.describe import describe_parameter, mark_if_required


def format_signature(schema: JsonObject) -> str:
    return ", ".join(mark_if_required(name, schema.get("required", ())) for name in schema.get("properties", ()))


def build_prompt_schema(prompt: JsonObject) -> JsonObject:
    """Convert the arguments of `prompt` to a JSON schema like a tool's input schema."""
    arguments = prompt.get("arguments", ())
    properties = {item["name"]: {"type": "string", "description": item.get("description", "")} for item in arguments}
    return {"properties": properties, "required": [item["name"] for item in arguments if item.get("required")]}


def parse_arguments(tokens: Sequence[str], schema: JsonObject) -> JsonObject:
    """Parse `tokens` as one JSON object, or as `key=value` pairs whose values are coerced to the types in `schema`."""
    if tokens and tokens[0].lstrip().startswith("{"):
        try:
            return dict(parse_json_argument(" ".join(tokens)))
        except ValueError as error:
            raise UsageError(f"The arguments are not valid JSON: {error}", "Correct them, or use key=value.") from None
    properties = schema.get("properties", {})
    allows_extra_keys = schema.get("additionalProperties") or schema.keys() & {"anyOf", "oneOf", "allOf"}
    arguments = {}
    for token in tokens:
        key, separator, raw_value = token.partition("=")
        if not (key and separator):
            raise UsageError(
                f"{truncate_to_line(token, 60)!r} is not key=value", 'Quote a value with spaces: key="two words".'
            )
        if properties and key not in properties and not allows_extra_keys:
            raise UsageError(f"There is no argument {key}", format_suggestion(key, properties))
        if key in arguments:
            raise UsageError(f"{key} is given twice", f'For a list, write {key}=["a", "b"].')
        arguments[key] = coerce_text(raw_value, properties.get(key, {}), schema)
    return arguments


async def read_stdin_arguments() -> JsonObject:
    text = await asyncio.to_thread(sys.stdin.read)
    if not text.lstrip().startswith("{"):
        raise UsageError("Stdin does not hold a JSON object", """Pipe in one like {"key": "value"}.""")
    return parse_arguments([text], {})


async def collect_arguments(name: str, tokens: Sequence[str], schema: JsonObject, ask: Ask | None) -> JsonObject:
    """Parse `tokens`, then ask the user for any argument that `schema` requires and `tokens` omit."""
    arguments = parse_arguments(tokens, schema)
    properties = schema.get("properties", {})
    missing = {key: properties.get(key, {}) for key in schema.get("required", ()) if key not in arguments}
    if not missing:
        return arguments
    answer = await ask_user(ask, FillForm("", name, {**schema, "properties": missing, "required": list(missing)}))
    if not answer:
        hints = [f"{key}=…  {describe_parameter(field, schema)}" for key, field in missing.items()]
        raise UsageError(f"{name} needs {format_count(len(missing), 'more argument')}", *hints)
    return arguments | answer
