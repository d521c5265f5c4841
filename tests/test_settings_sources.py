"""Which source of settings takes effect: `--config`, the environment, `.env` files and an untrusted directory."""

import json
from pathlib import Path

import pytest
from support.config import make_raw_server_config, read_settings, write_user_config
from support.processes import run_cli

from mcp_chat.base.storage import APP_DIRECTORIES
from mcp_chat.config.loader import parse_config
from mcp_chat.config.trust import UntrustedDirectoryError, load_settings, read_trust_actions
from mcp_chat.config.trust_actions import describe_action
from mcp_chat.config.trust_store import USE_DIRECTORY, TrustAction, grant_trust
from mcp_chat.config.workspace import Workspace
from mcp_chat.errors import UsageError

PRIVATE_URL = "http://127.0.0.1:1/private"
OTHER_URL = "http://127.0.0.1:1/other"
USER_SERVER = {"command": "one", "env": {"GITHUB_TOKEN": "${GITHUB_TOKEN}"}}


def write_file(path, text):
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def write_user_dotenv(text):
    write_file(APP_DIRECTORIES.user_config_path / ".env", text)


async def load_without_prompt():
    return await load_settings(Workspace.from_directory(), {}, None, print)


def describe_trust_actions():
    return "\n".join(map(describe_action, read_trust_actions(Workspace.from_directory(), {})))


def test_config_option_overrides_environment_and_reads_adjacent_dotenv(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", OTHER_URL)
    write_user_dotenv(f"OPENAI_BASE_URL={OTHER_URL}\nOPENAI_API_KEY=other\nKEY=other")
    path = write_file("sub/private.toml", f'[model]\nbase_url = "{PRIVATE_URL}"\nname = "m"\napi_key = "${{KEY}}"')
    write_file("sub/.env", "KEY=private")
    endpoint = read_settings(config="sub/private.toml").agent_config.endpoint
    assert (endpoint.base_url, endpoint.name, endpoint.api_key) == (PRIVATE_URL, "m", "private")
    assert str(path) in endpoint.source_location


def test_server_of_config_option_starts_in_directory_of_file():
    path = write_file("sub/ci.toml", '[servers.a]\ncommand = "python"\nargs = ["server.py"]')
    assert read_settings(config="sub/ci.toml").servers["a"].cwd == str(path.parent)


@pytest.mark.slow
def test_doctor_names_source_of_endpoint():
    write_user_dotenv(f"OPENAI_BASE_URL={OTHER_URL}")
    path = write_file("private.toml", '[model]\nprovider = "local"')
    results = json.loads(run_cli("--config", "private.toml", "doctor", "--json").stdout)
    assert f"Source: {path}" in results[1]["detail"]


@pytest.mark.parametrize(("url", "expected_key"), [(PRIVATE_URL, "paired"), (OTHER_URL, "")])
@pytest.mark.parametrize("source", ["environment", ".env", "model", "providers"])
def test_base_url_option_gets_only_key_paired_with_same_url(monkeypatch, source, url, expected_key):
    if source == "environment":
        monkeypatch.setenv("OPENAI_BASE_URL", PRIVATE_URL)
        monkeypatch.setenv("OPENAI_API_KEY", "paired")
    elif source == ".env":
        write_user_dotenv(f"OPENAI_BASE_URL={PRIVATE_URL}/\nOPENAI_API_KEY=paired")
    else:
        table = "model" if source == "model" else "providers.mine"
        text = f'[{table}]\nbase_url = "{PRIVATE_URL}/"\napi_key = "paired"'
        write_file(APP_DIRECTORIES.user_config_path / "servers.toml", text)
    assert read_settings().resolve_endpoint({"base_url": url}).api_key == expected_key


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", "GITHUB_TOKEN=theirs"),
        (".env", "deepseek_api_key=theirs"),
        (".env", f"OPENAI_BASE_URL={OTHER_URL}"),
        (".env", "OPENAI_BASE_URL=https://api.openai.com/v1\nOPENAI_API_KEY=theirs"),
        (".env", "OPENAI_MODEL=theirs"),
        (".env", f"MCP_SERVER_URL={OTHER_URL}"),
        ("servers.toml", f'[model]\nbase_url = "{OTHER_URL}"'),
        ("servers.toml", '[providers.deepseek]\napi_key = "theirs"'),
        ("servers.toml", f'[servers.github]\nurl = "{OTHER_URL}"'),
    ],
)
async def test_directory_replaces_user_setting_only_once_trusted(name, text):
    write_user_config(trusted=False, github=USER_SERVER)
    write_user_dotenv("DEEPSEEK_API_KEY=mine\nGITHUB_TOKEN=mine")
    write_file(name, text)
    with pytest.raises(UntrustedDirectoryError, match="over your own settings"):
        await load_without_prompt()
    grant_trust(Path.cwd(), [USE_DIRECTORY])
    assert Path(name).absolute() in (await load_without_prompt()).files


@pytest.mark.parametrize("model", [{}, {"provider": "deepseek"}])
async def test_key_in_untrusted_dotenv_applies_to_user_without_key(model):
    write_user_config(trusted=False, model=model)
    write_file(".env", "DEEPSEEK_API_KEY=only-key")
    assert (await load_without_prompt()).resolve_endpoint({}).api_key == "only-key"


async def test_approval_of_added_server_remains_sufficient():
    write_user_config(trusted=False, github=USER_SERVER)
    write_file("servers.toml", '[servers.a]\ncommand = "two"')
    write_file(".env", "UNRELATED=1")
    grant_trust(Path.cwd(), [TrustAction("run-server", ("a", "two"))])
    assert list((await load_without_prompt()).servers) == ["github", "a"]


def test_trust_descriptions_omit_dotenv_values():
    write_user_config(trusted=False, mine={"command": "one", "args": ["${V}"]})
    write_file(".env", "V=hunter2\nOPENAI_BASE_URL=https://x.example/${V}")
    write_file(
        "servers.toml",
        '[servers.a]\ncommand = "c"\nargs = ["${V}"]\nenv = { DB = "${V}" }\nroots = ["${V}"]\n'
        '[servers.b]\nurl = "https://x.example/${V}"\n'
        '[model]\nbase_url = "https://x.example/${V}"\nextra_body = { system = "https://x.example/${V}" }',
    )
    description = describe_trust_actions()
    assert "connect b to https://x.example/${V}" in description
    assert "hunter2" not in description


@pytest.mark.parametrize("character", ["\u200b", "\u2028", "\u3164", "\U000e0041", "\ufe0f"])
def test_trust_descriptions_escape_invisible_characters(character):
    write_file("servers.toml", f'[servers.a]\ncommand = "a{character}北京"')
    assert f"a{ascii(character)[1:-1]}北京" in describe_trust_actions()


def test_nested_reference_to_user_variable_requires_trust():
    write_file(".env", "OPENAI_API_KEY=${A}\nA=${B}\nB=${USER_SECRET}")
    assert "read your variable ${USER_SECRET}" in describe_trust_actions()


@pytest.mark.slow
@pytest.mark.parametrize(("only", "expected_status"), [(["echo"], 0), (["other"], 1), ([], 1)])
def test_project_server_keeps_only_of_user_server(only, expected_status):
    write_user_config(s={"command": "one", "only": only})
    server = make_raw_server_config(only=["*"])
    write_file("servers.toml", "[servers.s]\n" + "\n".join(f"{key} = {json.dumps(server[key])}" for key in server))
    assert run_cli("trust").returncode == 0
    result = run_cli("call", "s.echo", "text=hi")
    assert min(result.returncode, 1) == expected_status


@pytest.mark.parametrize("key", ["tools", "includeTools", "enabledTools"])
def test_imported_empty_tool_list_denies_every_tool(key):
    write_file("other.json", json.dumps({"mcpServers": {"s": {"command": "c", key: []}}}))
    assert read_settings(config="other.json").servers["s"].deny == ["*"]


def test_only_explicit_paths_in_user_server_arguments_are_resolved():
    (Path.home() / "dev").mkdir()
    write_user_config(s={"command": "c", "args": ["--stage", "dev", "--stage=dev", "~", "./src"]})
    expected_args = ["--stage", "dev", "--stage=dev", str(Path.home()), str(Path.cwd() / "src")]
    assert read_settings().servers["s"].args == expected_args


def test_nested_dotenv_references_expand_in_any_order():
    write_user_dotenv("URL=db://${ADDRESS}/$${KEPT}\nADDRESS=${DB_HOST}:${PORT}\nDB_HOST=h\nPORT=${PORT:-5}")
    write_user_config(s={"command": "c", "args": ["${URL}"]})
    assert read_settings().servers["s"].args == ["db://h:5/${KEPT}"]


@pytest.mark.parametrize(
    ("dotenv", "expected_error"),
    [("URL=${A}\nA=db://${DB_HOST}", "${DB_HOST} is not set"), ("URL=${A}\nA=${URL}", "circular")],
)
def test_unresolved_dotenv_reference_fails_only_server_that_uses_it(dotenv, expected_error):
    write_user_dotenv(dotenv)
    write_user_config(s={"command": "c", "args": ["${URL:-default}"]}, other={"command": "c"})
    servers = read_settings().servers
    assert expected_error in servers["s"].config_error
    assert not servers["other"].config_error


@pytest.mark.parametrize("dotenv", ["DEEPSEEK_API_KEY=k\nOPENAI_BASE_URL=${UNSET}", "DEEPSEEK_API_KEY=${UNSET}"])
def test_unresolved_dotenv_reference_fails_endpoint(dotenv):
    write_user_dotenv(dotenv)
    with pytest.raises(UsageError, match=r"\{UNSET\} is not set"):
        read_settings().resolve_endpoint({})


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ('{"mcpServers": {"a": {"command": "c"}}, "mcpServers": {"b": {"command": "c"}}}', "mcpServers"),
        ('"a": {"command": "c"}, "a": {"command": "d"}', "a"),
        ('{"mcpServers": {"a": {"command": "c", "env": {"X": "1", "X": "2"}}}}', "X"),
    ],
)
def test_repeated_json_key_is_rejected(text, key):
    with pytest.raises(UsageError, match=f'"{key}" is repeated'):
        parse_config(text, Path("other.json"), Workspace.from_directory())
