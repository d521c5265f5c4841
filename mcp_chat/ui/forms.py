"""Prompts for a form field by field: a server's elicitation request, or the missing arguments of a manual call."""

from typing import Any, Literal

from mcp_chat.asking import FillForm
from mcp_chat.base.json_codec import JsonObject, as_dict, to_json
from mcp_chat.base.masking import is_secret_name
from mcp_chat.errors import UsageError
from mcp_chat.schema.coercion import coerce_text
from mcp_chat.schema.describe import describe_parameter
from mcp_chat.schema.introspection import list_allowed_types, list_allowed_values
from mcp_chat.schema.validation import find_validation_errors
from mcp_chat.ui.terminal import Terminal


class _FormCancelledError(Exception):
    pass


async def fill_form(form: FillForm, terminal: Terminal) -> JsonObject | Literal[False] | None:
    """Return the values entered for `form`, False if the user declines, or None if the user cancels."""
    try:
        if not form.server:  # a manual call needs neither an introduction nor a review step
            return await _fill_fields(form.schema, terminal)
        return await _fill_server_form(form, terminal)
    except _FormCancelledError:
        return None


async def _fill_server_form(form: FillForm, terminal: Terminal) -> JsonObject | Literal[False]:
    terminal.print_details(f"{form.server} asks:", form.message)
    if await _require_choice(terminal, "Answer it?", ["Yes", "No, decline"], unsolicited=True) != 0:
        return False
    while True:
        values = await _fill_fields(form.schema, terminal)
        if not values:
            return values
        with terminal.display_values("Your answers:", values):
            index = await _require_choice(
                terminal, f"Send them to {form.server}?", ["Yes", "No, decline", "Change them"]
            )
        if index == 0:
            return values
        if index == 1:
            return False


async def _require_choice(terminal: Terminal, title: str, options: list[str], *, unsolicited: bool = False) -> int:
    index = await terminal.prompt_choice(title, options, unsolicited=unsolicited)
    if index is None:
        raise _FormCancelledError
    return index


async def _fill_fields(schema: JsonObject, terminal: Terminal) -> JsonObject:
    values: JsonObject = {}
    for name, field_schema in schema.get("properties", {}).items():
        values.update(await _FormField(name, as_dict(field_schema), schema, terminal).prompt_value())
    return values


class _FormField:
    def __init__(self, name: str, schema: JsonObject, root_schema: JsonObject, terminal: Terminal) -> None:
        self._name = name
        self._schema = schema
        self._root_schema = root_schema
        self._terminal = terminal
        self._is_optional = name not in root_schema.get("required", ()) or "default" in schema
        self._default_entry = {name: schema["default"]} if "default" in schema else {}
        required_marker = "" if self._is_optional else "*"
        self._title = f"{schema.get('title', name)}{required_marker}: {describe_parameter(schema, root_schema)}"

    async def prompt_value(self) -> JsonObject:
        """Return `{name: value}`, or `{}` if the field is omitted."""
        if list_allowed_types(self._schema, self._root_schema) == ["boolean"]:
            return await self._prompt_choice([True, False])
        values = list_allowed_values(self._schema, self._root_schema)
        if values:
            return await self._prompt_choice(values)
        return await self._prompt_text()

    async def _prompt_choice(self, values: list[Any]) -> JsonObject:
        choices = [(self._format_label(value), {self._name: value}) for value in values]
        if self._is_optional:
            label = f"(default: {self._schema['default']})" if self._default_entry else "(omit)"
            choices.insert(0, (label, self._default_entry))
        index = await _require_choice(self._terminal, self._title, [label for label, _ in choices])
        return choices[index][1]

    def _format_label(self, value: Any) -> str:
        for option in self._schema.get("oneOf", ()):
            if to_json(option.get("const")) == to_json(value) and option.get("title"):
                return str(option["title"])
        if isinstance(value, bool):
            return "Yes" if value else "No"
        return str(value)

    async def _prompt_text(self) -> JsonObject:
        while True:
            text = await self._terminal.prompt_text(self._title, secret=is_secret_name(self._name))
            if text is None:
                raise _FormCancelledError
            if not text and self._is_optional:
                return self._default_entry
            try:
                return {self._name: self._parse_value(text)}
            except UsageError as error:
                self._terminal.print_details("", str(error))

    def _parse_value(self, text: str) -> Any:
        if not text:
            raise UsageError(f"{self._name} is required")
        if list_allowed_types(self._schema, self._root_schema) == ["array"] and not text.startswith("["):
            items = text.replace("，", ",").split(",")
            value = [coerce_text(item.strip(), self._schema.get("items", {}), self._root_schema) for item in items]
        else:
            value = coerce_text(text, self._schema, self._root_schema)
        errors = find_validation_errors(value, {**self._schema, "$defs": self._root_schema.get("$defs", {})})
        if errors:
            raise UsageError(errors[0])
        return value
