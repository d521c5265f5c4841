"""Structured output: validates that the model's answer is one JSON value that matches a schema."""

import re
from itertools import islice
from typing import Any

lazy from jsonschema import Draft202012Validator, SchemaError, validators
lazy from referencing.exceptions import Unresolvable

from mcp_chat.base.json_codec import JsonObject, from_json, to_json
from mcp_chat.base.text import truncate_to_line
from mcp_chat.errors import UsageError
from mcp_chat.schema.strict_validation import build_strict_validator

MAX_CORRECTIONS = 2
_CODE_BLOCK = re.compile(r"^```\w*[ \t\r]*\n(.*?)^```", re.S | re.M)
_EXTERNAL_REFERENCE = re.compile(r'"\$ref":"([^#"][^"]*)"')


class OutputValidationError(Exception):
    pass


def _unwrap_schema(document: Any) -> Any:
    """Return the schema inside OpenAI's `response_format` wrappers, or `document` itself if it has none."""
    for key in ("response_format", "json_schema", "schema"):
        if isinstance(document, dict) and isinstance(document.get(key), dict):
            document = document[key]
    return document


class AnswerSchema:
    """A user-supplied schema for the final answer.

    Every keyword is enforced, because, unlike with a tool's schema, nothing else validates the value.
    """

    def __init__(self, schema: JsonObject) -> None:
        schema = _unwrap_schema(schema)
        if not isinstance(schema, dict):
            raise UsageError("The schema is not a JSON object", 'Write it like {"type": "object", "properties": ...}.')
        if not isinstance(schema.get("$schema", ""), str):
            raise UsageError("The schema's $schema is not a URL", "Remove $schema.")
        validator_class = validators.validator_for(schema, default=Draft202012Validator)
        try:
            validator_class.check_schema(schema)
        except SchemaError as error:
            raise UsageError(
                f"The schema is not valid at {error.json_path}: {truncate_to_line(error.message, 200)}"
            ) from None
        if not schema.keys() & validator_class.VALIDATORS.keys():
            raise UsageError(
                "The schema has no validation keyword, so it would accept any answer",
                'Write it like {"type": "object", "properties": ...}.',
            )
        external_reference = _EXTERNAL_REFERENCE.search(to_json(schema))
        if external_reference:
            raise UsageError(
                f"The schema has an external $ref, {external_reference[1]}, which is not fetched", "Move it into $defs."
            )
        self.schema = schema
        self._validator = build_strict_validator(schema, validator_class)

    @property
    def instruction(self) -> str:
        return f"Your final answer must be one JSON value, with nothing around it, that fits: {to_json(self.schema)}"

    def parse_answer(self, text: str) -> Any:
        code_blocks = _CODE_BLOCK.findall(text)
        try:
            value = from_json(code_blocks[0] if len(code_blocks) == 1 else text)
            errors = list(islice(self._validator.iter_errors(value), 5))
        except ValueError as error:
            raise OutputValidationError(f"It is not JSON: {error}") from None
        except (Unresolvable, RecursionError) as error:
            raise UsageError(
                f"The schema cannot be resolved: {truncate_to_line(str(error), 200)}", "Check its $ref."
            ) from None
        if errors:
            raise OutputValidationError(
                "\n".join(f"{error.json_path}: {truncate_to_line(error.message, 200)}" for error in errors)
            )
        return value
