"""Loads Agent Skills from disk: directories with a `SKILL.md` whose YAML front matter has a name and a description."""

import os
import re
from pathlib import Path
from typing import NamedTuple

lazy import yaml

from mcp_chat.base.formatting import format_size
from mcp_chat.base.json_codec import JsonObject, as_dict
from mcp_chat.base.text import truncate_to_line
from mcp_chat.config.variables import read_text
from mcp_chat.errors import UsageError, to_chat_error

SKILLS_DIRECTORY = ".agents/skills"
MAX_FILE_BYTES = 1_000_000
_MAX_FRONT_MATTER_CHARACTERS = 20_000
_MAX_LISTED_FILES = 100
_FILE_NAMES = ("SKILL.md", "skill.md", "Skill.md", "SKILL.MD")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(?P<content>.*?)^---[ \t]*$\n?", re.S | re.M)
_UNUSED_FIELD = re.compile(
    r"^(?!(name|description|disable-model-invocation) *:)[\w-]+:.*(\n(?![\w-]+ *:).*)*", re.M | re.I
)
_UNQUOTED_DESCRIPTION = re.compile(r"^(description):[ \t]+(?![\"'|>])(?=\S)", re.M | re.I)


class LocalSkill(NamedTuple):
    name: str
    description: str
    path: Path  # the SKILL.md file
    is_for_model: bool = True  # false if only the user may invoke it

    def read_instructions(self) -> str:
        """Return the body of `SKILL.md`, followed by a list of the skill's other files, except hidden ones."""
        text = strip_front_matter(self.read_file(self.path.name))
        directory = self.path.parent
        files = [path for path in sorted(directory.rglob("*")) if path.is_file() and path != self.path]
        names = [path.relative_to(directory).as_posix() for path in files]
        return text + format_other_files([name for name in names if "/." not in f"/{name}"], f" in {directory}")

    def read_file(self, file: str) -> str:
        return _read_skill_file(self.path.parent, file)


def strip_front_matter(text: str) -> str:
    text = text.replace("\r\n", "\n")
    match = _FRONT_MATTER.match(text)
    return text[match.end() :].strip() if match else text


def format_other_files(names: list[str], location_suffix: str = "") -> str:
    if not names:
        return ""
    return f"\n\nIts other files{location_suffix}: {', '.join(names[:_MAX_LISTED_FILES])}"


def find_skill_files(base_directory: Path) -> list[Path]:
    files = []
    for directory in sorted((base_directory / SKILLS_DIRECTORY).glob("*")):
        for name in _FILE_NAMES:
            if os.path.isfile(directory / name):  # Path.is_file raises for a directory without search permission
                files.append(directory / name)
                break
    return files


def read_skills(base_directory: Path) -> tuple[dict[str, LocalSkill], dict[str, str]]:
    """Return the valid skills by name, and the error message of each invalid skill by its directory's name."""
    skills: dict[str, LocalSkill] = {}
    errors = {}
    for path in find_skill_files(base_directory):
        try:
            skill = _read_skill(path)
            if skill.name in skills:
                raise UsageError(f"{path} has the name of {skills[skill.name].path}", "Rename one of them.")
            skills[skill.name] = skill
        except (UsageError, OSError) as error:
            errors[path.parent.name.lower()] = str(to_chat_error(error))
    return skills, errors


def _read_skill(path: Path) -> LocalSkill:
    fields = _read_front_matter(path)
    description = fields.get("description")
    if not (isinstance(description, str) and description.strip()):
        raise UsageError(f"{path} has no description", "Say in one what the skill does, and when to use it.")
    name = str(fields.get("name") or path.parent.name)
    name = re.sub(r"[^\w.]+", "-", name.lower()).strip("-")  # with a colon, it would look like a server's skill
    is_for_model = str(fields.get("disable-model-invocation", "false")).lower() in ("false", "no", "off")
    return LocalSkill(name[:64] or "unnamed", truncate_to_line(description, 1024), path, is_for_model)


def _read_front_matter(path: Path) -> JsonObject:
    hint = "Begin it with a line of ---, then name: and description:, then --- again."
    match = _FRONT_MATTER.match(_read_skill_file(path.parent, path.name)[:_MAX_FRONT_MATTER_CHARACTERS])
    if not match:
        raise UsageError(f"{path} has no front matter", hint)
    # Unused fields are removed because many are invalid YAML, such as `argument-hint: [a] [b]`.
    front_matter = _UNUSED_FIELD.sub("", match["content"])
    # Descriptions often contain colons and #, which YAML allows only in quotes or in a block scalar.
    front_matter = _UNQUOTED_DESCRIPTION.sub(r"\1: >-\n ", front_matter)
    try:
        fields = yaml.load(front_matter, yaml.BaseLoader)  # loads every scalar as a string
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path}'s front matter is not YAML: {getattr(error, 'problem', '')}", hint) from None
    return {key.lower(): value for key, value in as_dict(fields).items()}


def _read_skill_file(directory: Path, file: str) -> str:
    """Return the text of `file`, a relative path that must resolve to a file inside `directory`."""
    traversal_error = UsageError(f"{file} leads outside the skill's folder, {directory}")
    if "\0" in file or Path(file).anchor:  # checked first, because on Windows `resolve` may contact another machine
        raise traversal_error
    path = (directory / file).resolve()
    if not path.is_relative_to(directory.resolve()):
        raise traversal_error
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise UsageError(f"{path} is larger than {format_size(MAX_FILE_BYTES)}", "Split it.")
    return read_text(path)
