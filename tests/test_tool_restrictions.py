"""Deny rules, read-only grants, user-only skills and answer schemas take effect."""

import json

import pytest
from support.config import make_catalog_server_config, make_raw_server_config, write_user_config
from support.endpoint import make_call, make_tool_call_response
from support.processes import run_cli

from mcp_chat import open_host
from mcp_chat.agent.structured_output import AnswerSchema, OutputValidationError
from mcp_chat.errors import UsageError

INTEGER_SCHEMA = {"type": "integer"}


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["Echo", "S.ECHO", "s__echo", "s"])
def test_deny_rule_matches_any_spelling(rule):
    write_user_config(s=make_raw_server_config(deny=[rule]))
    assert run_cli("call", "s.echo", "text=a").returncode == 2


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["tools"], ["-p", "go"]])
def test_unmatched_server_rules_are_reported(model, arguments):
    write_user_config(s=make_raw_server_config(deny=["ecko"], only=["echo", "Fail"], allow=["ech"]))
    stderr = run_cli(*arguments).stderr
    for rule in ('deny = ["ecko"]', 'only = ["Fail"]', 'allow = ["ech"]'):
        assert f"{rule} matches no tool" in stderr


@pytest.mark.slow
async def test_read_only_grant_excludes_open_world_tool(model):
    tools = [
        {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True, "openWorldHint": hint}}
        for name, hint in [("first", False), ("second", False), ("fetch", True)]
    ]
    write_user_config(s=make_catalog_server_config(tools))
    model.script += [make_tool_call_response(make_call(f"s__{tool['name']}")) for tool in tools]
    questions = []

    async def answer_question(question):
        questions.append((question.tool, question.read_only))
        return "read_only" if question.read_only else "once"

    async with open_host(ask=answer_question) as host:
        await host.run("go")
    assert questions == [("first", True), ("fetch", False)]


@pytest.mark.slow
async def test_model_cannot_load_user_only_skill(model, home):
    for name, value in [("deploy", "true # manual"), ("review", "false")]:
        directory = home / ".agents/skills" / name
        directory.mkdir(parents=True)
        text = f"---\ndescription: about {name}\ndisable-model-invocation: {value}\n---\nsteps of {name}"
        (directory / "SKILL.md").write_text(text)
    for name in ("deploy", "review"):
        model.script.append(make_tool_call_response(make_call("load_skill", name=name)))
    async with open_host() as host:
        await host.run("go")
    assert ["steps of" in result for result in model.get_tool_results()[-2:]] == [False, True]


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"name": "n", "strict": True, "schema": INTEGER_SCHEMA}, 1, "a"),
        ({"type": "json_schema", "json_schema": {"name": "n", "schema": INTEGER_SCHEMA}}, 1, "a"),
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"format": "date"}, "2026-02-28", "tomorrow"),
        ({"format": "date-time"}, "2026-02-28T10:00:00Z", "2026-02-30T10:00:00Z"),
        ({"format": "uri"}, "https://example.com/a?b=%20", "example com"),
        ({"format": "duration"}, "P1DT2H", "PT"),
    ],
)
def test_answer_schema_is_enforced(schema, valid, invalid):
    answer_schema = AnswerSchema(schema)
    assert answer_schema.parse_answer(json.dumps(valid)) == valid
    with pytest.raises(OutputValidationError):
        answer_schema.parse_answer(json.dumps(invalid))


@pytest.mark.parametrize("schema", [{}, {"name": "string"}, {"title": "t", "$defs": {}}, {"schema": {}}])
def test_schema_without_validation_keyword_is_rejected(schema):
    with pytest.raises(UsageError, match="no validation keyword"):
        AnswerSchema(schema)
