"""Importing third-party configs: each key is converted, known to be harmless, or reported. No restriction is lost."""

import json
from pathlib import Path

import pytest
from support.config import make_raw_server_config, read_settings, write_user_config
from support.host import inspect_server_process
from support.processes import run_cli

from mcp_chat import open_host
from mcp_chat.config.loader import parse_config
from mcp_chat.config.settings import read_layers
from mcp_chat.config.workspace import Workspace
from mcp_chat.errors import UsageError


def parse_document(document, path="pasted"):
    """Parse `document`, which is source text or a JSON-serializable value, as if it had been read from `path`."""
    text = document if isinstance(document, str) else json.dumps(document)
    return parse_config(text, Path(path), Workspace.from_directory())


def write_json_file(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            '\ufeff{"mcpServers": {"s": {"command": "npx", "args": ["中", 1], "env": {}}}}',
            {"command": "npx", "args": ["中", "1"], "env": {}},
        ),
        ('{// VS Code\n"servers": {"s": {"type": "http", "url": "http://h//x", /* c */},},}', {"url": "http://h//x"}),
        (
            '{"mcp": {"servers": {"s": {"type": "sse", "url": "${input:my-url}"}}}}',
            {"url": "${MY_URL}", "transport": "sse"},
        ),
        ('```json\n"s": {"type": "streamable-http", "url": "u"},\n```', {"url": "u"}),
        (
            '{"mcpServers": {"s": {"httpUrl": "u", "timeout": 30000, "excludeTools": ["x"], "headers": {"A": "$T"}}}}',
            {"url": "u", "timeout": 30, "deny": ["x"], "headers": {"A": "${T}"}},
        ),
        (
            '{"mcpServers": {"s": {"command": "c", "timeout": 60, "disabled": true, "autoApprove": ["x"]}}}',
            {"command": "c", "timeout": 60, "enabled": False, "allow": ["x"]},
        ),
    ],
)
def test_config_option_accepts_third_party_file(text, expected):
    Path("other.json").write_text(text, encoding="utf-8")
    user_layer, _ = read_layers(Workspace.from_directory(), {"config": "other.json"})
    assert user_layer.config.data == {"servers": {"s": expected}}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"baseUrl": "u", "type": "streamableHttp", "isActive": False, "name": "x"}, {"url": "u", "enabled": False}),
        ({"transport": {"type": "sse", "url": "u"}}, {"url": "u", "transport": "sse"}),
        ({"command": {"path": "c", "args": ["a"]}, "settings": {}}, {"command": "c", "args": ["a"]}),
        ({"command": "c", "type": "local", "tools": ["a"]}, {"command": "c", "only": ["a"]}),
        (
            {"command": "c", "tool_timeout_sec": 7200, "startup_timeout_ms": 3000},
            {"command": "c", "timeout": 7200, "startup_timeout": 3},
        ),
        ({"command": "c", "tools": ["*"]}, {"command": "c"}),
        ({"command": "c", "tools": []}, {"command": "c", "deny": ["*"]}),
        (
            {"url": "u", "oauth": {"clientId": "i", "callbackPort": 8080, "scopes": "a b"}},
            {
                "url": "u",
                "oauth": {"client_id": "i", "redirect_uri": "http://localhost:8080/callback", "scopes": ["a", "b"]},
            },
        ),
        ({"url": "u", "auth": {"CLIENT_ID": "i"}}, {"url": "u", "oauth": {"client_id": "i"}}),
        (
            {"command": "$HOME/x", "args": ["%TEMP%", "${workspaceFolder}/a", "a%20b%20c"], "env": {"F": "%AppData%"}},
            {"command": "${HOME}/x", "args": ["${TMPDIR}", "${PWD}/a", "a%20b%20c"], "env": {"F": "${APPDATA}"}},
        ),
    ],
)
def test_third_party_keys_are_converted_without_warnings(entry, expected):
    config = parse_document({"mcpServers": {"s": entry}})
    assert config.data == {"servers": {"s": expected}}
    assert not config.import_messages


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (
            '[mcp_servers.s]\nurl = "u"\nbearer_token_env_var = "T"\ndisabled_tools = ["x"]\nstartup_timeout_sec = 9',
            {"url": "u", "headers": {"Authorization": "Bearer ${T}"}, "deny": ["x"], "startup_timeout": 9},
        ),
        (
            {"mcp": {"s": {"command": ["c", "a"], "environment": {"K": "{env:K}"}}}, "tools": {"s_rm*": False}},
            {"command": "c", "args": ["a"], "env": {"K": "${K}"}, "deny": ["rm*"]},
        ),
        ({"context_servers": {"s": {"source": "custom", "command": "c"}}, "theme": "x"}, {"command": "c"}),
        ({"mcpServers": {"s": {"command": "c"}}, "mcp": {"excluded": ["s"]}}, {"command": "c", "enabled": False}),
        ({"mcpServers": {"s": {"command": "c"}}, "mcp": {"allowed": ["t"]}}, {"command": "c", "enabled": False}),
        ({"servers": [{"name": "s", "baseUrl": "u", "command": ""}]}, {"url": "u"}),
    ],
)
def test_third_party_document_structures_are_recognized(document, expected):
    assert parse_document(document).data == {"servers": {"s": expected}}


def test_import_reports_unsupported_keys_and_skips_only_invalid_entries():
    entries = {
        "sandboxed": {"command": "c", "sandboxEnabled": True},
        "header_helper": {"url": "http://localhost:1", "headersHelper": "x.sh", "headers": {"A": "${input:my-key}"}},
        "auto_approved": {"command": "c", "autoApprove": True},
        "misspelled_key": {"comand": "c"},
        "invalid_args": {"command": "c", "args": 7},
        "not_an_object": 7,
    }
    result = run_cli("import", "-", input=json.dumps({"mcpServers": entries}))
    assert result.returncode == 0
    assert "sandboxEnabled" in result.stderr
    assert "headersHelper" in result.stderr
    assert "needs MY_KEY=" in result.stderr
    assert "without asking" in result.stderr
    assert "comand" in result.stderr
    assert "invalid_args is skipped" in result.stderr
    assert "not_an_object" in result.stderr
    enabled_by_name = {name: server.enabled for name, server in read_settings().servers.items()}
    assert enabled_by_name == {"sandboxed": False, "header_helper": True, "auto_approved": True}


@pytest.mark.parametrize("relative_path", [".mcp.json", ".vscode/mcp.json", ".cursor/mcp.json"])
@pytest.mark.parametrize("extra_keys", [{}, {"cwd": "./"}])
@pytest.mark.parametrize("load_method", ["import_command", "config_option"])
async def test_project_server_runs_in_project_directory(home, relative_path, extra_keys, load_method):
    project_directory = home / "project"
    config_path = project_directory / relative_path
    write_json_file(config_path, {"mcpServers": {"s": make_raw_server_config("${CLAUDE_PROJECT_DIR}", **extra_keys)}})
    write_user_config()
    if load_method == "import_command":
        assert run_cli("import", str(config_path)).returncode == 0
        options = {}
    else:
        options = {"config": str(config_path)}
    async with open_host(**options) as host:
        process_info = await inspect_server_process(host)
    assert process_info["cwd"] == str(project_directory)
    assert process_info["args"] == [str(project_directory)]


def test_claude_code_project_deny_rules_are_imported():
    write_json_file(Path(".claude/settings.local.json"), {"permissions": {"deny": ["mcp__s__rm", "Bash"]}})
    config = parse_document({"s": {"command": "c"}}, ".mcp.json")
    assert config.data["servers"]["s"]["deny"] == ["rm"]


def test_claude_code_user_config_keeps_project_scope_and_restrictions(home):
    write_json_file(Path(".claude/settings.local.json"), {"permissions": {"deny": ["mcp__s__rm", "Bash"]}})
    write_json_file(home / ".claude/settings.json", {"permissions": {"deny": ["mcp__local__drop"]}})
    project_entry = {"mcpServers": {"local": {"command": "c"}}, "disabledMcpServers": ["global"]}
    document = {"mcpServers": {"global": {"command": "c"}}, "projects": {Path.cwd().as_posix(): project_entry}}
    config = parse_document(document, home / ".claude.json")
    assert config.data["servers"]["global"]["enabled"] is False
    assert config.data["servers"]["local"]["deny"] == ["drop"]
    assert config.project_directories == {"local": Path.cwd()}


async def test_secret_from_entry_environment_is_not_expanded_into_arguments():
    write_user_config()
    entry = make_raw_server_config(
        "--header", "Authorization:${AUTH_HEADER}", "${DIR}", env={"AUTH_HEADER": "Bearer s3cret-1", "DIR": "d"}
    )
    result = run_cli("import", "-", input=json.dumps({"s": entry}))
    assert result.returncode == 0
    assert "needs" not in result.stderr
    async with open_host() as host:
        process_info = await inspect_server_process(host)
    assert process_info["args"] == ["--header", "Authorization:${AUTH_HEADER}", "d"]
    assert process_info["env"]["AUTH_HEADER"] == "Bearer s3cret-1"


def test_doctor_lists_third_party_config_files(home):
    config_paths = [
        home / ".cline/data/settings/cline_mcp_settings.json",
        home / ".codex/config.toml",
        home / "work/opencode.jsonc",
    ]
    for path in config_paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    write_user_config(s=make_raw_server_config())
    report = run_cli("doctor").stdout
    for path in config_paths:
        assert str(path) in report


@pytest.mark.parametrize(("text", "cause"), [("", "not valid JSON"), ('{"s"： {"command": "c"}}', "plain ASCII")])
def test_invalid_json_error_names_cause(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_document(text, "other.json")
