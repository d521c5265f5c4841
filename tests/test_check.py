"""Tests of `mcp-chat check`: protocol checks, definition checks and snapshots."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.config import make_catalog_server_config, make_raw_server_config, make_stdio_config, write_user_config
from support.paths import ROOT, get_external_data
from support.processes import build_npm_server_command, run_cli

from mcp_chat.authoring.definition_checks import check_tool
from mcp_chat.authoring.snapshot import compare_snapshots

VALID_TOOL = {"name": "good", "description": "Does good.", "inputSchema": {"type": "object", "properties": {}}}
STRING_SCHEMA = {"type": "string"}
BUNDLED_DIRECTORY = ROOT / "tests/bundled"
SNAPSHOT_OPTION = ("--snapshot", "snapshot.json")
SERVER_FLAG_BY_RULE = {
    "start": "die=no license",
    "stdout-junk": "banner=Starting",
    "exit-on-eof": "stubborn",
    "version-probe": "exit-on-probe",
    "ping": "refuses=ping",
    "unknown-method": "refuses=mcp-chat/no-such-method",
    "not-served": "broken-prompts",
    "not-declared": "undeclared",
    "paging": "endless-pages",
}


def run_check(*args):
    """Run `check --json` and return the findings. Assert that it exits with 1 if one is an error, else with 0."""
    process = run_cli("check", "--json", *args)
    findings = json.loads(process.stdout)
    has_error = any(finding["level"] == "error" for finding in findings)
    assert process.returncode == int(has_error)
    return findings


def select_fields(findings, *keys):
    return [tuple(finding[key] for key in keys) for finding in findings]


def make_tool(parameter_schema, **root_keywords):
    """Return a tool definition whose only parameter, `p`, has the schema `parameter_schema`."""
    return {**VALID_TOOL, "inputSchema": {"type": "object", "properties": {"p": parameter_schema}, **root_keywords}}


@pytest.mark.slow
@pytest.mark.xdist_group("protocol-checks")
class TestProtocolChecks:
    @pytest.fixture(scope="class")
    @staticmethod
    def findings(class_home):
        """Check one valid server, and for each rule one server that is named after the rule and violates it."""
        servers = {
            rule: make_catalog_server_config([VALID_TOOL], flag, stop_timeout=1.9)
            for rule, flag in SERVER_FLAG_BY_RULE.items()
        }
        write_user_config(valid=make_catalog_server_config([VALID_TOOL]), **servers)
        return run_check("--trace", str(class_home / "trace"))

    def test_each_violation_produces_exactly_one_finding(self, findings):
        expected = [(rule, rule) for rule in SERVER_FLAG_BY_RULE]
        assert sorted(select_fields(findings, "server", "rule")) == sorted(expected)

    def test_no_tool_is_called(self, findings, class_home):
        trace = (class_home / "trace").read_text(encoding="utf-8")
        assert "tools/list" in trace
        assert "tools/call" not in trace


def configure_invalid_tool_list():
    """Configure a server that lists a duplicate tool and, on the second page, a tool without an input schema."""
    tools = [VALID_TOOL, VALID_TOOL, {"name": "bare", "description": "No schema."}]
    write_user_config(s=make_catalog_server_config(tools, "page=2"))


@pytest.mark.xdist_group("invalid-tool-list")
class TestInvalidToolList:
    @pytest.fixture(scope="class")
    @staticmethod
    def findings(class_home):
        configure_invalid_tool_list()
        return run_check("s", "--junit", str(class_home / "out/report.xml"))

    def test_raw_definitions_are_checked(self, findings):
        assert select_fields(findings, "rule", "tool")[:2] == [("malformed", "bare"), ("duplicate-name", "good")]

    def test_json_finding_has_documented_keys(self, findings):
        assert list(findings[0]) == ["rule", "level", "server", "tool", "message"]

    def test_junit_report_has_one_failure_per_error(self, findings, class_home):
        report = ElementTree.parse(class_home / "out/report.xml")
        assert len(report.findall(".//failure")) == 2


def test_text_output_includes_fix_hint():
    configure_invalid_tool_list()
    assert "Fix: Give each a unique name." in run_cli("check").stdout


@pytest.mark.parametrize(
    ("tool", "rule", "expected_text"),
    [
        ({**VALID_TOOL, "name": "查 天气"}, "illegal-name", "查 天气"),
        ({**VALID_TOOL, "name": "a.b"}, "portable-name", "model APIs"),
        ({**VALID_TOOL, "description": " "}, "no-description", "no description"),
        ({**VALID_TOOL, "description": "Adds.\U000e0041\x1b\b"}, "invisible-characters", "U+0008, U+001B, U+E0041"),
        ({**VALID_TOOL, "description": "word " * 500}, "long-description", "Claude Code"),
        (make_tool({"type": "date"}), "invalid-schema", "inputSchema.properties.p.type"),
        (make_tool({"type": "string", "required": True}), "invalid-schema", "p.required"),
        (make_tool({"anyOf": {"type": "string"}}), "invalid-schema", "p.anyOf"),
        (make_tool({"type": "date"}, **{"$schema": "http://["}), "invalid-schema", "p.type"),
        (make_tool({"$ref": "#/$defs/Gone"}), "broken-reference", "does not resolve"),
        (make_tool({"type": "array"}), "array-without-items", "openai"),
        (
            make_tool({"type": ["string", "null"]}),
            "type-list",
            "At p it has a list of types, reported to fail on gemini",
        ),
        (make_tool({}), "untyped", "gemini and kimi"),
        (make_tool({"type": "string", "maxLength": 65536}), "large-bound", "llama.cpp"),
        (make_tool({"type": "string"}, anyOf=[{"required": ["p"]}]), "root-combinator", "Claude Code"),
    ],
)
def test_invalid_definition_is_reported_with_details(tool, rule, expected_text):
    message_by_rule = {finding.rule: finding.message for finding in check_tool(tool)}
    assert expected_text in message_by_rule[rule]


@pytest.mark.parametrize(
    ("old_tool", "new_tool", "expected_rule"),
    [
        (make_tool(STRING_SCHEMA), VALID_TOOL, "breaking-change"),
        (make_tool(STRING_SCHEMA), make_tool(STRING_SCHEMA, required=["p"]), "breaking-change"),
        (make_tool({"type": "number"}), make_tool({"type": "integer"}), "breaking-change"),
        (make_tool({"enum": ["a", "b"]}), make_tool({"enum": ["a"]}), "breaking-change"),
        (make_tool(STRING_SCHEMA), make_tool({**STRING_SCHEMA, "maxLength": 9}), "breaking-change"),
        (
            make_tool({"items": {"properties": {"a": STRING_SCHEMA}}}),
            make_tool({"items": {"properties": {}}}),
            "breaking-change",
        ),
        ({**VALID_TOOL, "outputSchema": {"properties": {"id": STRING_SCHEMA}}}, VALID_TOOL, "breaking-change"),
        (make_tool({"multipleOf": 2}), make_tool({"multipleOf": 4}), "breaking-change"),
        (make_tool({"multipleOf": 0.1}), make_tool({"multipleOf": 0.01}), "change"),
        (VALID_TOOL, make_tool(STRING_SCHEMA), "change"),
        (make_tool({"type": "integer"}), make_tool({"type": "number"}), "change"),
        (make_tool({"enum": ["a"]}), make_tool(STRING_SCHEMA), "change"),
        (make_tool(STRING_SCHEMA), make_tool({"$ref": "#/$defs/S"}, **{"$defs": {"S": STRING_SCHEMA}}), "change"),
        (VALID_TOOL, {**VALID_TOOL, "description": "Does better."}, "change"),
    ],
)
def test_tool_change_is_classified_as_breaking_or_compatible(old_tool, new_tool, expected_rule):
    saved_snapshot = {"tools": {"good": old_tool}}
    current_snapshot = {"instructions": "", "tools": {"good": new_tool}, "prompts": {}, "resourceTemplates": {}}
    assert [finding.rule for finding in compare_snapshots(saved_snapshot, current_snapshot)] == [expected_rule]


@pytest.fixture
def snapshot_with_removed_server():
    """Save a snapshot of the servers `s` and `t`, then remove `t` from the config."""
    server = make_catalog_server_config([VALID_TOOL])
    write_user_config(s=server, t=server)
    run_check(*SNAPSHOT_OPTION, "--update")
    write_user_config(s=server)


@pytest.mark.slow
def test_removed_server_is_snapshot_error(snapshot_with_removed_server):
    assert select_fields(run_check(*SNAPSHOT_OPTION), "server", "level") == [("t", "error")]


@pytest.mark.slow
def test_checking_named_server_ignores_removed_server(snapshot_with_removed_server):
    assert run_check("s", *SNAPSHOT_OPTION) == []


@pytest.mark.slow
def test_update_deletes_removed_server_from_snapshot(snapshot_with_removed_server):
    run_check(*SNAPSHOT_OPTION, "--update")
    assert run_check(*SNAPSHOT_OPTION) == []


@pytest.mark.slow
@pytest.mark.windows_too
def test_missing_snapshot_file_is_usage_error():
    write_user_config(s=make_catalog_server_config([VALID_TOOL]))
    assert run_cli("check", *SNAPSHOT_OPTION).returncode == 2


@pytest.mark.slow
@pytest.mark.windows_too
def test_unchanged_server_matches_new_snapshot():
    write_user_config(s=make_catalog_server_config([VALID_TOOL]))
    assert run_check(*SNAPSHOT_OPTION, "--update") == []
    assert run_check(*SNAPSHOT_OPTION) == []


@pytest.mark.slow
@pytest.mark.windows_too
def test_renamed_tool_is_reported_as_addition_and_removal():
    write_user_config(s=make_catalog_server_config([VALID_TOOL]))
    run_check(*SNAPSHOT_OPTION, "--update")
    write_user_config(s=make_catalog_server_config([{**VALID_TOOL, "name": "better"}]))
    findings = run_check(*SNAPSHOT_OPTION)
    assert select_fields(findings, "level", "tool") == [("warning", "better"), ("error", "good")]


@pytest.mark.slow
def test_crash_during_tool_listing_is_reported_with_stderr():
    write_user_config(s=make_raw_server_config("catalog=missing.json"))
    [finding] = run_check()
    assert "It ended when it was sent tools/list" in finding["message"]
    assert "FileNotFoundError" in finding["message"]


@pytest.mark.slow
def test_update_preserves_snapshot_of_crashed_server():
    snapshot = {"version": 1, "servers": {"s": {"tools": {"good": VALID_TOOL}}}}
    Path("snapshot.json").write_text(json.dumps(snapshot))
    write_user_config(s=make_raw_server_config("catalog=missing.json"))
    [finding] = run_check(*SNAPSHOT_OPTION, "--update")
    assert "FileNotFoundError" in finding["message"]
    assert json.loads(Path("snapshot.json").read_text()) == snapshot


@pytest.mark.slow
def test_bundled_servers_have_no_findings():
    config_path = BUNDLED_DIRECTORY / "servers.toml"
    snapshot_path = BUNDLED_DIRECTORY / "snapshot.json"
    assert run_check("--config", config_path, "--snapshot", snapshot_path) == []


@pytest.mark.slow
def test_bundled_servers_pass_test_cases():
    process = run_cli("--config", BUNDLED_DIRECTORY / "servers.toml", "test", BUNDLED_DIRECTORY / "cases.toml")
    assert process.returncode == 0, process.stdout


@pytest.mark.slow
def test_reference_servers_have_no_errors_or_missing_descriptions():
    write_user_config(
        everything=make_stdio_config(build_npm_server_command("server-everything")),
        filesystem=make_stdio_config(build_npm_server_command("server-filesystem", ".")),
    )
    findings = run_check()
    assert [finding for finding in findings if finding["level"] == "error"] == []
    assert [finding for finding in findings if finding["rule"] == "no-description"] == []


@pytest.mark.slow
def test_http_servers_are_checked(web_servers):
    write_user_config(**{name: {"url": url} for name, url in web_servers.items()})
    findings = run_check()
    assert [finding for finding in findings if finding["level"] == "error"] == []
    assert {finding["server"] for finding in findings if finding["rule"] == "no-description"} == set(web_servers)


def test_real_tool_catalog_produces_few_errors():
    tools_by_server = json.loads(get_external_data("tool-search/catalog.json").read_text(encoding="utf-8"))
    findings = [finding for tools in tools_by_server.values() for tool in tools for finding in check_tool(tool)]
    error_count = sum(finding.level == "error" for finding in findings)
    assert error_count < 20
