"""Validates a value against a JSON schema."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import islice
from typing import Any

lazy from jsonschema import Draft202012Validator, validators
lazy from referencing import Registry

from mcp_chat.base.json_codec import JsonObject, as_dict, to_json
from mcp_chat.base.text import truncate_to_line

VALIDATION_TIMEOUT_SECONDS = 0.2  # a 50 MB table would take 17 s, and references can expand without bound
MAX_REPORTED_ERRORS = 5

_deadline = ContextVar[float]("deadline")
_SKIPPED_KEYWORDS = (  # only the server validates these
    "pattern",  # it uses the server's regex dialect, and a pathological one may never terminate
    "patternProperties",
    "not",  # with patterns skipped (always matching), these three could reject a valid value
    "if",
    "unevaluatedProperties",
    "uniqueItems",  # these two take quadratic time
    "unevaluatedItems",
    "multipleOf",  # in floating point, 19.99 is not a multiple of 0.01
)


def find_validation_errors(value: Any, schema: JsonObject) -> list[str]:
    """Return the validation errors of `value` against `schema`, each prefixed with its path.

    Constraints that cannot be evaluated, or not within the timeout, are left to the server.
    """
    default_dialect = Draft202012Validator  # resolved here: inside `suppress`, a failed import would pass every value
    messages = []
    with suppress(Exception):
        validator = _build_validator(to_json(schema), default_dialect)
        _deadline.set(time.thread_time() + VALIDATION_TIMEOUT_SECONDS)
        for error in islice(validator.iter_errors(value), MAX_REPORTED_ERRORS):
            message = truncate_to_line(error.message, 200)
            if error.absolute_path:
                message = f"{'.'.join(map(str, error.absolute_path))}: {message}"
            messages.append(message)
    return messages


@lru_cache(64)
def _build_validator(schema_text: str, default_dialect: Any) -> Any:
    dialect = validators.validator_for(json.loads(schema_text), default=default_dialect)
    schema = {"required": [], **json.loads(schema_text, object_hook=_relax_schema)}  # `required` is checked first
    validator_class = _build_lenient_validator_class(dialect)
    return validator_class(schema, registry=Registry())  # an empty registry prevents fetching remote references


@cache
def _build_lenient_validator_class(dialect: Any) -> Any:
    checks = dict(dialect.VALIDATORS)
    for keyword in _SKIPPED_KEYWORDS:
        checks[keyword] = _skip_check
    checks["oneOf"] = checks.get("anyOf")  # with keywords skipped, more than one branch may match
    timed_checks = {keyword: _add_deadline(check) for keyword, check in checks.items()}
    return validators.extend(dialect, timed_checks)  # type: ignore[no-untyped-call]


def _skip_check(*args: Any) -> tuple[()]:
    return ()


def _add_deadline(check: Callable[..., Any]) -> Callable[..., Any]:
    def run_check(*args: Any) -> Any:
        if time.thread_time() > _deadline.get():
            raise TimeoutError
        return check(*args)

    return run_check


def _relax_schema(node: JsonObject) -> JsonObject:
    """Remove from `node` the constraints that would make jsonschema reject a value that the server may accept."""
    if isinstance(node.get("$schema"), str):  # jsonschema would switch back to that dialect's standard validator
        del node["$schema"]
    for key in ("exclusiveMinimum", "exclusiveMaximum"):
        if isinstance(node.get(key), bool):  # draft 4 syntax; later drafts would compare with 1
            del node[key]
    if isinstance(node.get("required"), list):
        properties = as_dict(node.get("properties"))
        node["required"] = [name for name in node["required"] if "default" not in as_dict(properties.get(name))]
    if isinstance(node.get("patternProperties"), dict):
        node.pop("additionalProperties", None)
    if node.get("nullable") is True:  # an OpenAPI extension
        for key in ("type", "enum", "$ref", "allOf", "anyOf", "oneOf"):
            node.pop(key, None)
    return node
