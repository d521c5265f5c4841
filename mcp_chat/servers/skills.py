"""Skills provided by a server. The SDK verifies each file against the digest that the server declared."""

from mcp import Client
from mcp.extensions.skills.client import SkillsClient

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.errors import ServerError


async def list_skills(client: Client) -> list[JsonObject]:
    listing = await SkillsClient(client).list_skills()
    skills = sorted(listing.skills, key=lambda skill: skill.uri)
    return [{"name": skill.name, "description": skill.description, "uri": skill.uri} for skill in skills]


async def read_skill(client: Client, uri: str, file: str) -> JsonObject:
    skills = SkillsClient(client)
    try:
        listing = await skills.list_skills()  # list again, since the skill's files may have changed
        skill = next((skill for skill in listing.skills if skill.uri == uri), None)
        if not skill:
            raise ServerError(f"The server no longer has {uri}")
        text = (await skills.read_file(skill, file, allow_dynamic=True)).text
    except ValueError as error:
        raise ServerError(f"{file} of {uri} cannot be used: {error}") from None
    if isinstance(skill.resources, str):  # the skill's files are not known in advance
        return {"text": text, "other_files": []}
    directory = uri.removesuffix("SKILL.md")
    return {
        "text": text,
        "other_files": [item.uri.removeprefix(directory) for item in skill.resources if item.uri != uri],
    }
