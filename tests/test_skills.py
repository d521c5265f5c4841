"""Agent Skills from the home directory, from a trusted working directory, and from servers."""

import json
from pathlib import Path

import pytest
from support.config import make_stdio_config, write_user_config
from support.endpoint import make_call, make_tool_call_response
from support.host import ScriptedAskHandler, join_notices, record_events
from support.processes import SDK_SERVER, run_cli, skip_on_windows

from mcp_chat import open_host


def write_skill(name, front_matter=None, body="Steep it.", base_directory=None):
    """Write a SKILL.md under `base_directory` (default: the home directory), and return the skill's directory."""
    skill_directory = (base_directory or Path.home()) / ".agents/skills" / name
    skill_directory.mkdir(parents=True)
    front_matter = front_matter or f"name: {name}\ndescription: About {name}"
    (skill_directory / "SKILL.md").write_bytes(f"---\n{front_matter}\n---\n{body}\n".encode())
    return skill_directory


def get_skill_listing(request):
    """Return the description of the `load_skill` tool in `request`, or "" if there is no such tool."""
    functions = [tool["function"] for tool in request.get("tools", [])]
    return "".join(function["description"] for function in functions if function["name"] == "load_skill")


async def run_turn(**host_options):
    async with open_host(**host_options) as host:
        await host.run("hi")


async def call_load_skill(model, **arguments):
    """Make `model` call `load_skill` with `arguments`, and return the tool result."""
    model.script = [make_tool_call_response(make_call("load_skill", **arguments))]
    await run_turn()
    [tool_result] = model.get_tool_results()
    return tool_result


@pytest.fixture
def skill_directory():
    """The directory of the user's skill `tea`, which has one supporting file."""
    write_user_config()
    directory = write_skill("tea")
    (directory / "times.txt").write_text("3 min")
    return directory


@pytest.fixture
def secret_path(home):
    path = home / "secret"
    path.write_text("hunter2")
    return path


async def test_first_request_has_skill_description_but_not_body(model, skill_directory):
    await run_turn()
    assert "tea: About tea" in get_skill_listing(model.requests[0])
    assert "Steep" not in json.dumps(model.requests[0])


async def test_load_skill_returns_body_and_file_names(model, skill_directory):
    tool_result = await call_load_skill(model, name="tea")
    assert "Steep it." in tool_result
    assert "times.txt" in tool_result


async def test_load_skill_returns_supporting_file(model, skill_directory):
    assert await call_load_skill(model, name="tea", file="times.txt") == "3 min"


async def test_load_skill_rejects_relative_path_outside_skill_directory(model, skill_directory, secret_path):
    assert "outside the skill's folder" in await call_load_skill(model, name="tea", file="../../../secret")


async def test_load_skill_rejects_absolute_path_outside_skill_directory(model, skill_directory, secret_path):
    assert "outside the skill's folder" in await call_load_skill(model, name="tea", file=str(secret_path))


@skip_on_windows("on Windows, creating a symlink requires a privilege")
async def test_load_skill_rejects_symlink_outside_skill_directory(model, skill_directory, secret_path):
    (skill_directory / "link").symlink_to(secret_path)
    assert "outside the skill's folder" in await call_load_skill(model, name="tea", file="link")


async def test_front_matter_tolerates_bom_crlf_and_nonstandard_yaml(model):
    write_user_config()
    skill_path = write_skill("saved", "Name: saved\nDescription: Use when: 泡茶 #1\n  and more") / "SKILL.md"
    skill_path.write_bytes(b"\xef\xbb\xbf\r\n" + skill_path.read_bytes().replace(b"\n", b"\r\n"))
    write_skill("block", "description: |\n  Two\n  lines")
    await run_turn()
    assert get_skill_listing(model.requests[0]).endswith("\nblock: Two lines\nsaved: Use when: 泡茶 #1 and more")


async def test_invalid_skill_is_reported_and_others_still_load(model):
    write_user_config()
    write_skill("assam")
    write_skill("broken", "name: [")
    write_skill("tea")
    async with open_host() as host:
        events = record_events(host)
        await host.run("hi")
    assert get_skill_listing(model.requests[0]).endswith("\nassam: About assam\ntea: About tea")
    assert "broken" in join_notices(events)


async def test_request_omits_listing_when_there_are_no_skills(model, home):
    write_user_config()
    await run_turn()
    # The system prompt contains the working directory, which pytest names after the test.
    request_text = json.dumps(model.requests[0]).replace(home.name, "")
    assert "skill" not in request_text


async def test_reloaded_listing_names_every_skill_within_byte_budget(model):
    write_user_config()
    skill_count = 200
    async with open_host() as host:
        await host.run("hi")
        for index in range(skill_count):
            write_skill(f"skill-{index}", "description: " + "长" * 900)
        await host.load()
        await host.run("hi")
    listing = get_skill_listing(model.requests[1])
    assert len(listing.encode()) < 8300
    assert listing.count("\nskill-") == skill_count


def test_project_skills_load_in_trusted_directory(model):
    write_user_config(trusted=True)
    write_skill("tea", base_directory=Path.cwd())
    result = run_cli("-p", "hi")
    assert "tea" in get_skill_listing(model.requests[0])
    assert "skills are not loaded" not in result.stderr


def test_project_skills_are_skipped_in_untrusted_directory(model):
    write_user_config(trusted=False)
    write_skill("tea", base_directory=Path.cwd())
    result = run_cli("-p", "hi")
    assert "tea" not in get_skill_listing(model.requests[0])
    assert "skills are not loaded" in result.stderr


def test_slash_commands_list_and_invoke_skill(model):
    write_user_config()
    write_skill("泡茶")
    result = run_cli(input="/skills\n/泡茶 it's --green\n")
    assert "About 泡茶" in result.stdout
    serialized_messages = json.dumps(model.requests[0]["messages"])
    assert "Steep it." in serialized_messages
    assert "it's --green" in serialized_messages


async def test_loaded_skill_persists_after_compaction_and_resume(model):
    write_user_config()
    write_skill("tea", body="Steep it. " * 50)
    long_responses = ["word " * 500] * 4
    model.script = [make_tool_call_response(make_call("load_skill", name="tea")), *long_responses, "A summary"]
    async with open_host() as host:
        for _ in long_responses:
            await host.run("go on")
        await host.default_agent.compact()
    await run_turn(continue_last=True)
    summary_message = model.requests[-1]["messages"][1]["content"]
    assert "A summary" in summary_message
    assert "Steep it. " * 49 in summary_message


@pytest.mark.slow
@pytest.mark.windows_too
class TestServerSkill:
    @pytest.fixture(autouse=True)
    def server_and_user_skill_with_same_name(self):
        write_user_config(s=make_stdio_config(SDK_SERVER, env={"WITH_SKILLS": "1"}))
        write_skill("brew")

    async def test_name_is_qualified_and_does_not_shadow_user_skill(self, model):
        await run_turn()
        assert get_skill_listing(model.requests[0]).endswith("brew: About brew\ns:brew: Makes tea")

    async def test_loading_requires_approval_and_names_server(self, model):
        model.script = [
            make_tool_call_response(make_call("load_skill", name="s:brew")),
            make_tool_call_response(make_call("load_skill", name="s:brew")),
            make_tool_call_response(make_call("load_skill", name="s:brew", file="times.txt")),
        ]
        ask_handler = ScriptedAskHandler(None, "conversation")
        await run_turn(ask=ask_handler)
        approval_requests = [(question.server, question.tool) for question in ask_handler.questions]
        assert approval_requests == [("s", "read_resource")] * 2
        rejected_result, skill_result, file_result = model.get_tool_results()
        assert "Boil" not in rejected_result
        assert skill_result.startswith("<skill name='s:brew' from-server='s'>\nBoil water.")
        assert file_result == "3 min"

    async def test_denied_read_resource_hides_skill(self, model):
        await run_turn()
        assert "s:brew" in get_skill_listing(model.requests[-1])
        await run_turn(deny=["s.read_resource"])
        assert "s:brew" not in get_skill_listing(model.requests[-1])
