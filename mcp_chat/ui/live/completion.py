"""Completes commands, their arguments and @ mentions. It uses data that is already available, so input never blocks."""

import asyncio
import os
import re
from collections.abc import AsyncGenerator, Iterable
from typing import NamedTuple

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
lazy from mcp.shared.uri_template import InvalidUriTemplate, UriTemplate

from mcp_chat.base.control_characters import strip_control_characters
from mcp_chat.base.json_codec import JsonObject, to_json
from mcp_chat.base.text import truncate_to_line
from mcp_chat.commands.arguments import build_prompt_schema
from mcp_chat.commands.context import CommandContext
from mcp_chat.commands.registry import Command, get_commands, get_option_flag, get_parameter_kind
from mcp_chat.config.providers import PROVIDERS
from mcp_chat.config.workspace import Workspace
from mcp_chat.errors import ChatError
from mcp_chat.schema.describe import describe_parameter
from mcp_chat.schema.introspection import list_allowed_types, list_allowed_values
from mcp_chat.servers.metadata import ListKind

MAX_COMPLETIONS = 50
MAX_LOOKBACK_CHARACTERS = 2000  # before the cursor
TIMEOUT_SECONDS = 2


class Candidate(NamedTuple):
    text: str
    description: str = ""


class ChatCompleter(Completer):
    def __init__(self, context: CommandContext) -> None:
        self._context = context

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        raise NotImplementedError("use get_completions_async")

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion]:
        *previous_words, word = re.split(r"\s+", document.text_before_cursor[-MAX_LOOKBACK_CHARACTERS:])
        is_command = document.text.startswith("/")
        if "@" in word and not is_command:
            word = word[word.rindex("@") :]
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                candidates = await self._collect_candidates(previous_words, word, is_command=is_command)
        except ChatError, TimeoutError, OSError:
            return
        for text, description in _filter_candidates(candidates, word)[:MAX_COMPLETIONS]:
            yield Completion(
                strip_control_characters(text),
                -len(word),
                display_meta=truncate_to_line(strip_control_characters(description), 60),
            )

    async def _collect_candidates(self, previous_words: list[str], word: str, *, is_command: bool) -> list[Candidate]:
        if word.startswith("@"):
            return _add_prefix("@", await self._complete_mention(word.removeprefix("@")))
        if not is_command:
            return []
        if not previous_words:
            return await self._list_command_names()
        slash_command, *arguments = previous_words
        return await self._complete_argument(slash_command[1:], arguments, word)

    async def _list_server_items(self, kind: ListKind, server_name: str = "") -> list[JsonObject]:
        """Return the items of `kind` from all ready servers, or only from `server_name` if it is given."""
        servers = [server for server in self._context.host.servers if server.state == "ready"]
        if server_name:
            servers = [server for server in servers if server.name == server_name]
        results = await asyncio.gather(*(server.get_items(kind) for server in servers), return_exceptions=True)
        items: list[JsonObject] = []
        for server, result in zip(servers, results, strict=True):
            if isinstance(result, list):  # skip servers whose request failed
                items += [{**item, "server": server.name} for item in result]
        return items

    async def _get_prompts_by_name(self) -> dict[str, JsonObject]:
        return {f"{item['server']}.{item['name']}": item for item in await self._list_server_items("prompts")}

    async def _list_prompt_names(self) -> list[Candidate]:
        prompts = await self._get_prompts_by_name()
        return [Candidate(name, prompt.get("description", "")) for name, prompt in prompts.items()]

    def _list_server_names(self) -> list[Candidate]:
        return [Candidate(server.name, server.state) for server in self._context.host.servers]

    def _list_tool_names(self) -> list[Candidate]:
        return [
            Candidate(tool.full_name, tool.description)
            for server in self._context.host.servers
            for tool in server.tools
        ]

    async def _list_command_names(self) -> list[Candidate]:
        commands = get_commands("chat")
        candidates = [Candidate(name, command.summary) for name, command in commands.items()]
        skills = self._context.host.skills.list_available(self._context.host.servers, self._context.agent.config.rules)
        candidates += [Candidate(name, skill.description) for name, skill in skills.items() if name not in commands]
        return _add_prefix("/", candidates + await self._list_prompt_names())

    async def _complete_argument(self, command_name: str, arguments: list[str], word: str) -> list[Candidate]:
        """Return the candidates for `word`, the argument at the cursor. `arguments` are the preceding ones."""
        command = get_commands("chat").get(command_name)
        if not command:
            return await self._complete_prompt_argument(command_name, arguments, word)
        if word.startswith("-"):
            return [Candidate(flag) for flag in _get_flag_kinds(command)]
        match _get_next_argument_kind(command, arguments):
            case "server":
                return self._list_server_names()
            case "tool":
                return self._list_tool_names()
            case "server or tool":
                return self._list_server_names() + self._list_tool_names()
            case "pair" if command_name == "call":
                return self._complete_tool_argument(arguments[0], arguments, word)
            case "pair":
                return await self._complete_prompt_argument(arguments[0], arguments, word)
            case "prompt":
                return await self._list_prompt_names()
            case "uri":
                return await self._complete_uri(arguments[0], word)
            case "file":
                return await asyncio.to_thread(_complete_path, word, self._context.host.workspace)
            case "provider":
                return [Candidate(provider) for provider in [*self._context.host.settings.providers, *PROVIDERS]]
            case "command":
                return [Candidate(name) for name in get_commands("chat")]
        return []

    def _complete_tool_argument(self, tool_name: str, arguments: list[str], word: str) -> list[Candidate]:
        for server in self._context.host.servers:
            for tool in server.tools:
                if tool_name in (tool.full_name, tool.name):
                    return _complete_key_value(tool.schema, arguments, word)
        return []

    async def _complete_prompt_argument(self, prompt_name: str, arguments: list[str], word: str) -> list[Candidate]:
        prompts = await self._get_prompts_by_name()
        prompt = prompts.get(prompt_name)
        if not prompt:
            return []
        key, separator, value_prefix = word.partition("=")
        if not separator:
            return _complete_key_value(build_prompt_schema(prompt), arguments, word)
        previous_values = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
        server = self._context.host.servers[prompt["server"]]
        values = await server.complete_argument({"name": prompt["name"]}, key, value_prefix, previous_values)
        return [Candidate(f"{key}={_quote_value(value)}") for value in values]

    async def _complete_uri(self, server_name: str, word: str) -> list[Candidate]:
        candidates = []
        for resource in await self._list_server_items("resources", server_name):
            candidates.append(Candidate(resource["uri"], resource.get("description") or resource["name"]))
        for item in await self._list_server_items("templates", server_name):
            template = item["uriTemplate"]
            literal_prefix = template.partition("{")[0]
            candidates.append(Candidate(literal_prefix, template))
            variable = _parse_first_variable(template)
            if variable and word.startswith(literal_prefix):
                value_prefix = word.removeprefix(literal_prefix)
                values = await self._context.host.servers[server_name].complete_argument(
                    {"uri": template}, variable, value_prefix, {}
                )
                candidates += [Candidate(literal_prefix + value, item["name"]) for value in values]
        return candidates

    async def _complete_mention(self, word: str) -> list[Candidate]:
        server_name, separator, uri = word.partition(":")
        if separator and server_name in self._context.host.servers:
            return _add_prefix(f"{server_name}:", await self._complete_uri(server_name, uri))
        resource_servers = [server for server in self._context.host.servers if server.has_capability("resources")]
        candidates = [Candidate(f"{server.name}:", "resources") for server in resource_servers]
        return candidates + await asyncio.to_thread(_complete_path, word, self._context.host.workspace)


def _filter_candidates(candidates: list[Candidate], word: str) -> list[Candidate]:
    """Return the `candidates` that match `word`, prefix matches first.

    Names also match by substring, so `read` finds `files.read_file`.
    """
    query = word.lower().replace('"', "")
    is_name = word[:1].isalpha()
    prefix_matches = []
    substring_matches = []
    for candidate in candidates:
        if candidate.text == word:
            continue
        text = candidate.text.lower().replace('"', "")  # a name with a space is quoted, but the user omits the quote
        if text.startswith(query):
            prefix_matches.append(candidate)
        elif is_name and query in text:
            substring_matches.append(candidate)
    return prefix_matches + substring_matches


def _add_prefix(prefix: str, candidates: list[Candidate]) -> list[Candidate]:
    return [Candidate(prefix + text, description) for text, description in candidates]


def _get_flag_kinds(command: Command) -> dict[str, str]:
    return {get_option_flag(option): get_parameter_kind(option) for option in command.options}


def _get_next_argument_kind(command: Command, arguments: list[str]) -> str:
    flag_kinds = _get_flag_kinds(command)
    if arguments and arguments[-1] in flag_kinds:
        return flag_kinds[arguments[-1]]
    for index, parameter in enumerate(command.positionals):
        if index == len(arguments) or parameter.kind is parameter.VAR_POSITIONAL:
            return get_parameter_kind(parameter)
    return ""


def _parse_first_variable(template: str) -> str:
    """Return the name of the first variable in the URI `template`, or "" if it has none or the SDK cannot parse it."""
    # Parse only the first expression: the SDK rejects some valid templates that it cannot match, such as {a}{b}.
    prefix, brace, _ = template.partition("}")
    try:
        names = UriTemplate.parse(prefix + brace).variable_names
    except InvalidUriTemplate:
        return ""
    return names[0] if names else ""


def _quote_value(value: object) -> str:
    if isinstance(value, str) and " " not in value:
        return value
    return to_json(value)


def _complete_key_value(schema: JsonObject, arguments: list[str], word: str) -> list[Candidate]:
    """Return the keys of `schema` that `arguments` lacks or, if `word` starts with `key=`, that key's values."""
    used_keys = {argument.partition("=")[0] for argument in arguments}
    candidates = []
    for key, field in schema.get("properties", {}).items():
        if word.startswith(f"{key}="):
            is_boolean = "boolean" in list_allowed_types(field, schema)
            values = [True, False] if is_boolean else list_allowed_values(field, schema)
            candidates += [Candidate(f"{key}={_quote_value(value)}") for value in values]
        elif key not in used_keys and "=" not in word:
            description = describe_parameter(field, schema)
            if key in schema.get("required", ()):
                description = f"required, {description}"
            candidates.append(Candidate(f"{key}=", description))
    return candidates


def _complete_path(word: str, workspace: Workspace) -> list[Candidate]:
    word = word.replace('"', "")
    directory, name_prefix = os.path.split(word)
    names = []
    with os.scandir(workspace.resolve_path(directory)) as entries:
        for entry in entries:
            is_hidden = entry.name.startswith(".") and not name_prefix
            if is_hidden or not entry.name.startswith(name_prefix):
                continue
            if entry.is_dir():
                names.append(f"{entry.name}/")
            else:
                names.append(entry.name)
    directory_prefix = word.removesuffix(name_prefix)
    return [Candidate(_quote_value(directory_prefix + name)) for name in sorted(names)]
