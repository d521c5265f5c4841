"""The definition of a server's tool, and its name for model APIs."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from mcp_chat.base.json_codec import JsonObject, as_dict, hash_json, to_json
from mcp_chat.base.text import estimate_tokens

PORTABLE_NAME_PATTERN = re.compile(r"[A-Za-z][\w-]{0,63}", re.A)


def make_portable_name(server: str, name: str) -> str:
    """Return a tool name that every model API accepts. It depends on no other tool, so it is stable across runs."""
    qualified_name = f"{server}__{name}"
    is_unambiguous = "__" not in server and not server.endswith("_")
    if is_unambiguous and PORTABLE_NAME_PATTERN.fullmatch(qualified_name):
        return qualified_name
    name_part = _sanitize_name(name)[:44] or "tool"
    server_part = _sanitize_name(server)
    if not server_part[:1].isalpha():
        server_part = f"mcp{server_part}"
    server_part = server_part[: 53 - len(name_part)]
    return f"{server_part}__{name_part}_{hash_json([server, name])[:8]}"


def _sanitize_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9-]+", "_", name).strip("_")


@dataclass(frozen=True, eq=False)
class Tool:
    server: str
    definition: JsonObject  # in wire format, normalized if it was malformed
    raw_definition: JsonObject = field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        return str(self.definition["name"])

    @cached_property
    def full_name(self) -> str:
        return f"{self.server}.{self.name}" if self.server else self.name

    @cached_property
    def portable_name(self) -> str:
        return make_portable_name(self.server, self.name) if self.server else self.name

    @property
    def description(self) -> str:
        return str(self.definition.get("description") or self.definition.get("title") or "")

    @property
    def schema(self) -> JsonObject:
        return dict(self.definition["inputSchema"])

    @cached_property
    def parameters(self) -> dict[str, JsonObject]:
        return {name: as_dict(schema) for name, schema in self.schema.get("properties", {}).items()}

    @property
    def required_parameters(self) -> list[str]:
        return list(self.schema.get("required", ()))

    def has_annotation(self, hint: str) -> bool:
        return self.definition.get("annotations", {}).get(hint) is True

    @property
    def read_only(self) -> bool:
        return self.has_annotation("readOnlyHint")

    @property
    def is_for_model(self) -> bool:
        """Whether the model may see the tool. Some tools are intended only for the server's web UI."""
        visibility = as_dict(as_dict(self.definition.get("_meta")).get("ui")).get("visibility")
        return not isinstance(visibility, list) or "model" in visibility

    @property
    def runs_as_task(self) -> bool:
        return bool(self.definition.get("execution", {}).get("taskSupport") == "required")

    @cached_property
    def token_count(self) -> int:
        return estimate_tokens(to_json([self.portable_name, self.description, self.schema]))

    @cached_property
    def fingerprint(self) -> str:
        return hash_json(self.definition)
