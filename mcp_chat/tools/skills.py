"""The built-in `load_skill` tool. The model receives each skill's name and description, and loads it on demand."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.base.text import compute_fair_share, encode_utf8, truncate_to_line
from mcp_chat.config.agent_config import PermissionRules
from mcp_chat.config.settings import Settings
from mcp_chat.config.skills import LocalSkill, format_other_files, read_skills, strip_front_matter
from mcp_chat.errors import ErrorHint, UsageError, format_suggestion
from mcp_chat.events import Emit, Notice
from mcp_chat.servers.connection import Connection
from mcp_chat.servers.content import make_text_result
from mcp_chat.tools.builtin import BuiltInTool, make_tool_definition
from mcp_chat.tools.permissions import is_denied
from mcp_chat.tools.resource_reader import make_resource_tool
from mcp_chat.tools.runner import ToolRunner
from mcp_chat.tools.tool_call import Caller, ToolCall

MAX_LISTING_BYTES = 8000
_MIN_DESCRIPTION_BYTES = 20  # a shorter description is not informative


class ServerSkill(NamedTuple):
    name: str  # `server:name`, so that it cannot shadow a local skill
    description: str
    server: Connection
    uri: str
    is_for_model: bool = True


type Skill = LocalSkill | ServerSkill


class SkillRegistry:
    def __init__(self, settings: Settings, runner: ToolRunner, emit: Emit) -> None:
        self._settings = settings
        self._runner = runner
        self._emit = emit

    @property
    def local_skills(self) -> dict[str, LocalSkill]:
        return self._local_skills_and_errors[0]

    @property
    def load_errors(self) -> dict[str, str]:
        """The error message of each local skill that failed to load, by skill name."""
        return self._local_skills_and_errors[1]

    @cached_property
    def _local_skills_and_errors(self) -> tuple[dict[str, LocalSkill], dict[str, str]]:
        """The local skills and their load errors. A trusted workspace's skill overrides the user's of the same name."""
        skills, errors = read_skills(Path.home())
        workspace = self._settings.workspace
        if workspace.is_trusted and not workspace.is_home_directory:
            workspace_skills, workspace_errors = read_skills(workspace.directory)
            skills |= workspace_skills
            errors |= workspace_errors
        for message in errors.values():
            self._emit(Notice(f"{message}\nThe skill is skipped until this is fixed."))
        return skills, errors

    def find_skill(self, name: str, skills: Mapping[str, Skill]) -> Skill:
        if name in skills:
            return skills[name]
        if name in self.load_errors:
            raise UsageError(self.load_errors[name], ErrorHint("Once it is corrected, use /reload.", ""))
        raise UsageError(f"There is no skill {name}", format_suggestion(name, skills))

    def list_available(self, servers: Iterable[Connection], rules: PermissionRules) -> dict[str, Skill]:
        skills: dict[str, Skill] = dict(self.local_skills)
        for server in servers:
            if not (server.metadata and server.metadata.skills):
                continue
            if is_denied(rules, make_resource_tool(server), server.config):
                continue
            for entry in server.metadata.skills:
                name = f"{server.name}:{entry['name']}"
                if name in skills:  # only the URI is required to be unique
                    name = f"{server.name}:{entry['uri']}"
                skills[name] = ServerSkill(name, truncate_to_line(entry["description"], 1024), server, entry["uri"])
        return skills

    def make_tool(self, skills: Mapping[str, Skill], context_window: int) -> BuiltInTool:
        async def handle_call(call: ToolCall) -> JsonObject:
            skill = self.find_skill(call.arguments["name"], skills)
            file = call.arguments.get("file", "")
            text = await self.load_skill(skill, call.caller, file)
            if not file:
                call.loaded_skill = skill.name
            return make_text_result(text)

        description = (
            "Gives a skill's instructions, or with file one of its other files. "
            "When a task matches a skill, load it first and follow it. "
            f"A name with a colon is that of a server's skill. The skills:\n"
            f"{_format_skill_list(skills, min(MAX_LISTING_BYTES, context_window // 2))}"
        )
        parameters = {"name": {"type": "string"}, "file": {"type": "string"}}
        return BuiltInTool(
            "", make_tool_definition("load_skill", description, parameters, required=["name"]), handler=handle_call
        )

    async def load_skill(self, skill: Skill, caller: Caller, file: str = "") -> str:
        if isinstance(skill, LocalSkill):
            text = skill.read_file(file) if file else skill.read_instructions()
            source = ""
        else:
            text = await self._load_from_server(skill, caller, file)
            source = f" from-server={skill.server.name!r}"
        if file:
            return text
        text = text.replace("</skill", "</ skill")  # so that the text cannot close the enclosing tag
        return f"<skill name={skill.name!r}{source}>\n{text}\n</skill>"

    async def _load_from_server(self, skill: ServerSkill, caller: Caller, file: str) -> str:
        """Read `skill` through the runner, so that the approvals and deny rules of `read_resource` apply."""

        async def read_skill(_: ToolCall) -> JsonObject:
            return await skill.server.send_request(lambda session, _: session.read_skill(skill.uri, file or "SKILL.md"))

        reader = replace(make_resource_tool(skill.server), handler=read_skill)
        arguments = {"uri": skill.uri.removesuffix("SKILL.md") + (file or "SKILL.md")}
        result = await self._runner.run(ToolCall(reader, arguments, replace(caller, emit=lambda event: None)))
        if file:
            return str(result["text"])
        return strip_front_matter(result["text"]) + format_other_files(result["other_files"])


def _format_skill_list(skills: Mapping[str, Skill], remaining_bytes: int) -> str:
    """List `skills` within `remaining_bytes`.

    Descriptions are truncated first. If the names alone exceed the limit, the last skills are omitted.
    """
    description_budget = remaining_bytes - sum(len(encode_utf8(name)) + 3 for name in skills)
    share_bytes = compute_fair_share(
        description_budget, [len(encode_utf8(skill.description)) for skill in skills.values()]
    )
    lines = []
    for name, skill in skills.items():
        encoded_description = encode_utf8(skill.description)
        line = name
        if share_bytes >= min(len(encoded_description), _MIN_DESCRIPTION_BYTES):
            line = f"{name}: {encoded_description[:share_bytes].decode(errors='ignore')}"
        remaining_bytes -= len(encode_utf8(line)) + 1
        if remaining_bytes >= 0:
            lines.append(line)
    return "\n".join(lines)
