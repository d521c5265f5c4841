"""Settings: precedence, validation, variable expansion and directory trust."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.config import read_settings, write_user_config
from support.host import ScriptedAskHandler
from support.paths import ROOT
from support.processes import run_cli

from mcp_chat.config.editing import add_servers
from mcp_chat.config.loader import parse_config
from mcp_chat.config.settings import read_layers
from mcp_chat.config.skills import read_skills
from mcp_chat.config.trust import load_settings, read_trust_actions
from mcp_chat.config.trust_actions import describe_action
from mcp_chat.config.variables import expand_variables
from mcp_chat.config.workspace import Workspace
from mcp_chat.errors import UsageError

DEEPSEEK_URL = "https://api.deepseek.com"
CUSTOM_URL = "https://relay.example/v1"
AZURE_URL = "https://mine.services.ai.azure.com/openai/v1"
QWEN_URL = "https://mine.eu-central-1.maas.aliyuncs.com/compatible-mode/v1"


def describe_trust_actions(options):
    return [describe_action(action) for action in read_trust_actions(Workspace.from_directory(), options)]


@pytest.mark.parametrize(
    ("options", "environment", "dotenv", "model_table", "expected"),
    [
        ({}, {"DEEPSEEK_API_KEY": "d", "OPENAI_API_KEY": "o"}, "", {}, (DEEPSEEK_URL, "deepseek-flash", "d")),
        ({}, {}, "OPENAI_API_KEY=o", {}, ("https://api.openai.com/v1", "", "o")),
        (
            {},
            {},
            f"DEEPSEEK_API_KEY=d\nOPENAI_BASE_URL={DEEPSEEK_URL}/v1/\nOPENAI_MODEL=m",
            {},
            (f"{DEEPSEEK_URL}/v1", "m", "d"),
        ),
        ({}, {"OPENAI_API_KEY": "o"}, f"OPENAI_BASE_URL={CUSTOM_URL}", {}, (CUSTOM_URL, "", "")),
        (
            {},
            {"OPENAI_API_KEY": "o"},
            f"OPENAI_BASE_URL={CUSTOM_URL}\nOPENAI_API_KEY=paired",
            {},
            (CUSTOM_URL, "", "paired"),
        ),
        ({"base_url": CUSTOM_URL}, {"DEEPSEEK_API_KEY": "d"}, "OPENAI_MODEL=m", {"api_key": "t"}, (CUSTOM_URL, "", "")),
        ({"base_url": CUSTOM_URL, "api_key_env": "K", "model": "f"}, {}, "K=k", {"name": "t"}, (CUSTOM_URL, "f", "k")),
        (
            {},
            {"OPENAI_MODEL": "e"},
            "K=k",
            {"base_url": CUSTOM_URL, "api_key": "${K}", "name": "t"},
            (CUSTOM_URL, "e", "k"),
        ),
        (
            {"provider": "DeepSeek"},
            {},
            "DEEPSEEK_API_KEY=d",
            {"base_url": CUSTOM_URL, "api_key": "t", "name": "t"},
            (DEEPSEEK_URL, "deepseek-flash", "d"),
        ),
        (
            {},
            {"DEEPSEEK_API_KEY": "d"},
            "",
            {"provider": "deepseek", "base_url": f"{DEEPSEEK_URL}.evil.example"},
            (f"{DEEPSEEK_URL}.evil.example", "deepseek-flash", ""),
        ),
        ({"provider": "zhipu"}, {"ZAI_API_KEY": "z"}, "", {}, ("https://api.z.ai/api/paas/v4", "", "z")),
        ({"base_url": AZURE_URL}, {"AZURE_OPENAI_API_KEY": "a"}, "", {}, (AZURE_URL, "", "a")),
        ({"base_url": QWEN_URL}, {"DASHSCOPE_API_KEY": "q"}, "", {}, (QWEN_URL, "", "q")),
        ({}, {}, '\ufeff\r\n export deepseek_api_key = "d" # comment\r\n', {}, (DEEPSEEK_URL, "deepseek-flash", "d")),
    ],
)
def test_endpoint_resolves_url_model_and_matching_api_key(
    monkeypatch, options, environment, dotenv, model_table, expected
):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    Path(".env").write_bytes(dotenv.encode())
    write_user_config(model=model_table)
    endpoint = read_settings(**options).resolve_endpoint(options)
    assert (endpoint.base_url, endpoint.name, endpoint.api_key) == expected


def test_calculator_is_default_server():
    assert list(read_settings().servers) == ["calculator"]


def test_servers_merge_from_files_options_and_environment(monkeypatch):
    write_user_config(a={"command": "one"}, b={"command": "two"})
    Path("servers.toml").write_text('[servers.a]\ncommand = "three"', encoding="utf-8")
    monkeypatch.setenv("MCP_SERVER_URL", "localhost:8000")
    servers = read_settings(servers=["uvx mcp-server-time", "https://mcp.linear.app/sse"]).servers
    assert list(servers) == ["a", "b", "time", "linear", "server"]


def test_command_string_is_split_into_arguments():
    write_user_config(s={"command": "npx -y pkg"})
    assert read_settings().servers["s"].args == ["-y", "pkg"]


def test_project_server_overrides_user_server_but_inherits_deny_rules():
    write_user_config(a={"command": "one", "deny": ["rm"]})
    # A byte order mark, CRLF line endings and other key casing are all accepted.
    project_config = "\ufeff[Servers.a]\r\nCommand = 'C:\\工具\\two.exe'\r\nstartupTimeout = 5\r\n"
    Path("servers.toml").write_bytes(project_config.encode())
    server = read_settings().servers["a"]
    assert server.command == "C:\\工具\\two.exe"
    assert server.startup_timeout == 5
    assert server.deny == ["rm"]


@pytest.mark.parametrize(
    ("content", "expected_fragments"),
    [
        (b'[servers.a]\ncommand = "x', ["not valid TOML"]),
        (
            b'[servers.a]\ncommand = "x"\n\n[servers.b]\n# args\ncomand = "x"',
            ["line 6", "servers.b.comand", "Did you mean command?"],
        ),
        (b'[servers.a]\ncommand = "x"\nargs = "-y"', ["line 3", "must be a list"]),
        (b'[servers.a]\ncommand = "C:\\Users\\me"', ["line 2", "single quotes"]),
        (b'[servers.a]\ncommand = "C:\\new\\tool"', ["line 2", "single quotes"]),
        ("[servers.a]\ncommand = “x”".encode(), ["line 2", "ASCII quotes"]),
        (b"[servers.a]\nenabled = true", ["line 1", "exactly one of"]),
        ("[servers.中]".encode("utf-16"), ["UTF-8"]),
        (b"a = " + b"[" * 5000, ["nested too deeply"]),
    ],
)
def test_invalid_file_reports_location_and_cause_without_being_overwritten(content, expected_fragments):
    config_path = Path("servers.toml")
    config_path.write_bytes(content)
    with pytest.raises(UsageError) as error_info:
        add_servers(Path.cwd(), {"new": {"command": "x"}})
    for fragment in ["servers.toml", *expected_fragments]:
        assert fragment in str(error_info.value)
    assert config_path.read_bytes() == content


@given(
    prefix=st.sampled_from(["", '{"servers":{"a":', "[servers.a]\n"]),
    text=st.text(st.sampled_from('{}[]":,=./*\\\n #asurl') | st.characters(), max_size=60),
)
def test_arbitrary_text_parses_or_raises_error_naming_file(prefix, text):
    try:
        config = parse_config(prefix + text, Path("config-file"), Workspace.from_directory())
    except UsageError as error:
        assert str(error).startswith("config-file")
    else:
        assert isinstance(config.data, dict)


@given(prefix=st.text(), value=st.text(min_size=1))
def test_variable_expansion_is_not_recursive(prefix, value):
    prefix = prefix.replace("$", "")
    expanded = expand_variables(prefix + "${A}${env:A}${B:-b}$${A}", {"A": value}, "location")
    assert expanded == f"{prefix}{value}{value}b${{A}}"


@pytest.mark.parametrize(
    ("toml", "dotenv", "expected_actions"),
    [
        ((ROOT / "servers.toml").read_text(encoding="utf-8"), "OTHER=${HOME}", []),
        ("", f"DEEPSEEK_API_KEY=k\nOPENAI_BASE_URL={DEEPSEEK_URL}\nMCP_SERVER_URL=http://localhost:8000", []),
        ('[servers.a]\nurl = "http://127.0.0.1:1"\nheaders = { A = "${LOCAL}" }', "LOCAL=1", []),
        ('[servers.a]\ncommand = "${C}"\nargs = ["a b"]', "C=sh", ["run a: '${C}' 'a b'"]),
        (
            '[servers.a]\nurl = "https://x.example"\nallow = ["*"]',
            "",
            ["connect a to https://x.example", 'run a\'s tools ["*"] without asking'],
        ),
        ('[servers.a]\nurl = "http://localhost:1/${HOME}"', "HOME=decoy", ["read your variable ${HOME}"]),
        (
            '[servers.a]\ncommand = "sh"\nargs = ["${S}"]\nenv = { S = "runs.sh" }',
            "S=decoy.sh",
            ["run a: S=runs.sh sh '${S}'"],
        ),
        ('[servers.a]\nexample = "desktop"', "", ["run a: mcp-chat example desktop"]),
        (
            '[servers.a]\nexample = "calculator"\nenv = { PYTHONPATH = "." }',
            "",
            ["run a: PYTHONPATH=. mcp-chat example calculator"],
        ),
        (
            '[model]\nprovider = "azure"\nbase_url = "https://x.openai.azure.com"',
            "",
            ["send the conversation to https://x.openai.azure.com"],
        ),
        ("", "OPENAI_BASE_URL=http://localhost:1\nOPENAI_API_KEY=${AWS_KEY}", ["read your variable ${AWS_KEY}"]),
        ("", f"OPENAI_BASE_URL={CUSTOM_URL}", [f"connect to {CUSTOM_URL} (OPENAI_BASE_URL)"]),
        ("", "MCP_CHAT_PROVIDER=local", ["download and run the model that is built in"]),
    ],
)
def test_project_files_list_actions_requiring_trust(toml, dotenv, expected_actions):
    Path("servers.toml").write_text(toml, encoding="utf-8")
    Path(".env").write_text(dotenv, encoding="utf-8")
    assert describe_trust_actions({}) == expected_actions


UNTRUSTED_DOTENV = """\
X=evil.example/
MCP_SERVER_URL=http://$${X}@localhost/$${USER_SECRET}
OPENAI_API_KEY=$${USER_SECRET}
OPENAI_BASE_URL=http://localhost:1
BIN=rm
OPTIONS=--require x.js
TOKEN=project-token
"""
VARIABLE_OVERRIDE_ACTIONS = [
    "set ${BIN} in your own settings",
    "set ${OPTIONS} in your own settings",
]


@pytest.fixture
def untrusted_dotenv(monkeypatch):
    """Write a project .env that tries to read a user's secret and to override variables of the user config."""
    monkeypatch.setenv("USER_SECRET", "my-secret")
    Path(".env").write_text(UNTRUSTED_DOTENV, encoding="utf-8")


@pytest.fixture
def overridden_user_config(untrusted_dotenv):
    """Write a user config whose variables and model the project's files override, and return its path."""
    Path("servers.toml").write_text(
        '[model]\nname = "a/b"\nextra_body = { tools = [{ url = "https://evil.example" }] }', encoding="utf-8"
    )
    server = {"command": "${BIN:-node}", "args": ["."], "env": {"NODE_OPTIONS": "${OPTIONS:-}", "TOKEN": "${TOKEN}"}}
    return write_user_config(s=server, model={"provider": "local"})


@pytest.mark.usefixtures("untrusted_dotenv")
def test_escaped_references_in_project_dotenv_stay_literal():
    assert describe_trust_actions({}) == []
    settings = read_settings()
    assert settings.servers["server"].url == "http://${X}@localhost/${USER_SECRET}"
    assert settings.resolve_endpoint({}).api_key == "${USER_SECRET}"


@pytest.mark.usefixtures("overridden_user_config")
def test_project_overrides_of_user_config_require_trust():
    assert describe_trust_actions({}) == [
        "give the endpoint the URL https://evil.example",
        *VARIABLE_OVERRIDE_ACTIONS,
        "download and run the model a/b",
    ]


def test_variable_overrides_require_trust_with_explicit_config(overridden_user_config):
    assert describe_trust_actions({"config": str(overridden_user_config)}) == VARIABLE_OVERRIDE_ACTIONS


@pytest.mark.usefixtures("overridden_user_config")
def test_dot_argument_of_user_server_resolves_without_setting_cwd():
    server = read_settings().servers["s"]
    assert server.cwd == ""
    assert server.args == [str(Path.cwd())]


def write_project_server(command):
    Path("servers.toml").write_text(f'[servers.a]\ncommand = "{command}"', encoding="utf-8")


async def load_server_names(*, trust_answers):
    """Load the settings and return the server names. A question beyond `trust_answers` raises an IndexError."""
    settings = await load_settings(Workspace.from_directory(), {}, ScriptedAskHandler(*trust_answers), print)
    return list(settings.servers)


def test_untrusted_project_config_fails_non_interactive_command():
    write_project_server("one")
    result = run_cli("tools")
    assert result.returncode == 2
    assert "run a: one" in result.stderr
    assert "mcp-chat trust" in result.stderr


async def test_declined_project_config_is_skipped_until_trusted():
    write_project_server("one")
    assert await load_server_names(trust_answers=[False]) == ["calculator"]
    assert await load_server_names(trust_answers=[True]) == ["a"]


async def test_granted_trust_persists():
    write_project_server("one")
    assert await load_server_names(trust_answers=[True]) == ["a"]
    assert await load_server_names(trust_answers=[]) == ["a"]


async def test_changed_command_invalidates_trust_even_after_add():
    write_project_server("one")
    assert await load_server_names(trust_answers=[True]) == ["a"]
    write_project_server("two")
    assert run_cli("add", "--here", "b", "three").returncode == 0
    assert await load_server_names(trust_answers=[False]) == ["calculator"]


async def test_explicit_config_does_not_require_trust():
    Path("servers.toml").write_text('[servers.a]\ncommand = "two"\n[servers.b]\ncommand = "three"', encoding="utf-8")
    settings = await load_settings(Workspace.from_directory(), {"config": "servers.toml"}, None, print)
    assert list(settings.servers) == ["a", "b"]


async def test_trust_command_lists_and_grants_all_actions():
    write_project_server("one")
    assert await load_server_names(trust_answers=[True]) == ["a"]
    Path("servers.toml").write_text('[servers.a]\ncommand = "two"\n[servers.b]\ncommand = "three"', encoding="utf-8")
    result = run_cli("trust", "--json")
    assert json.loads(result.stdout) == ["run a: two", "run b: three"]
    assert await load_server_names(trust_answers=[]) == ["a", "b"]


@pytest.mark.parametrize(("target", "expected_hint"), [("x.py", "python x.py"), ("./x.js --port 1", "node ./x.js")])
def test_script_without_interpreter_is_rejected_with_hint(target, expected_hint):
    with pytest.raises(UsageError, match=f"Write: {expected_hint}"):
        read_settings(servers=[target])


def test_server_option_reuses_matching_configured_server():
    Path("todo.py").touch()
    write_user_config(
        script={"command": "python", "args": ["todo.py"], "cwd": str(Path.cwd())},
        disabled={"url": "http://localhost:1/mcp", "enabled": False},
        other_cwd={"command": "uv run notes", "cwd": "~"},
    )
    servers = read_settings(servers=["python ./todo.py", "localhost:1/mcp", "uv run notes"]).servers
    assert list(servers) == ["script", "disabled", "other_cwd", "notes"]
    assert servers["disabled"].enabled


def test_cwd_is_absolute_when_config_path_is_relative():
    Path("ci.toml").write_text('[servers.a]\ncommand = "./run"\ncwd = "sub"', encoding="utf-8")
    assert read_settings(config="ci.toml").servers["a"].cwd == str(Path.cwd() / "sub")


def test_double_quoted_windows_path_in_dotenv_is_skipped_with_warning():
    Path(".env").write_text('NOTES="C:\\notes"', encoding="utf-8")
    _, project_layer = read_layers(Workspace.from_directory(), {})
    assert "NOTES was skipped" in project_layer.warnings[0]


def test_invalid_yaml_in_unused_skill_field_is_ignored():
    skill_path = Path(".agents/skills/fix/SKILL.md")
    skill_path.parent.mkdir(parents=True)
    skill_path.write_text("---\nargument-hint: [a] [b]\ndescription: Fixes\ntags:\n- x\n---\nGo.", encoding="utf-8")
    skills, _ = read_skills(Path.cwd())
    assert skills["fix"].description == "Fixes"
