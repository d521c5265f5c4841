"""Secrets are masked in displayed and traced text, and other data is unchanged."""

import json
from pathlib import Path

import pytest
from support.config import make_raw_server_config, read_settings, write_user_config
from support.processes import run_cli

from mcp_chat.base.masking import mask_json, mask_text, register_secrets


@pytest.mark.parametrize(
    "text",
    [
        '{"password": "s3cret-value"}',
        "{'api_key': 's3cret-value'}",
        'PASSWORD="s3cret-value and more"',
        "https://h/mcp?a=1&token=s3cret-value",
        "postgres://me:s3cret-value@host/db",
        "X-API-Key: s3cret-value",
        "Partition_Key=1;Password=s3cret-value",
        "Authorization: Basic s3cret-value",
        "server --api-key s3cret-value --verbose",
    ],
)
def test_secret_in_text_is_masked(text):
    masked_text = mask_text(text)
    assert "s3cret" not in masked_text
    assert "***" in masked_text


@pytest.mark.parametrize(
    "key",
    [
        *("Password", "pwd", "PAT", "secret", "credential", "Authorization", "cookie", "密码", "口令", "密钥"),
        *("token", "apikey", "x-key", "x_key", "?key", "&key"),
    ],
)
def test_value_of_secret_key_is_masked(key):
    assert mask_text(f"{key}=s3cret-value") == f"{key}=***"


def test_non_secret_values_are_not_masked():
    register_secrets("Bearer ")  # An empty token must not match every string.
    non_secrets = {
        "max_tokens": 100,
        "progressToken": 7,
        "log": "GITHUB_TOKEN is not set. Invalid token: expired",
        "properties": {"password": {"type": "string"}},
    }
    assert mask_json({**non_secrets, "credentials": {"value": "x"}}) == {**non_secrets, "credentials": {"value": "***"}}


def test_pwd_variable_is_not_masked_as_password(monkeypatch):
    monkeypatch.setenv("PWD", str(Path.cwd()))
    write_user_config(s=make_raw_server_config("${PWD}"))
    assert str(Path.cwd()) in read_settings().servers["s"].target


def test_share_sends_arguments_unchanged(model):
    write_user_config(s=make_raw_server_config())
    result = run_cli(input='/call echo text="issue_key=PROJ-1234" password=hunter22\n/share\nWhat about PROJ-1234?\n')
    _, shared_call, user_message = model.requests[-1]["messages"]
    assert '{"text":"issue_key=PROJ-1234","password":"hunter22"}' in shared_call["content"]
    assert user_message["content"] == "What about PROJ-1234?"
    assert "issue_key=PROJ-1234" in result.stdout


@pytest.fixture
def settings_with_secrets(model, monkeypatch):
    """Put "hunter22" in the endpoint's URL and in the invalid URL of the server `bad`."""
    monkeypatch.setenv("OPENAI_BASE_URL", model.url.replace("://", "://me:hunter22@"))
    config_path = write_user_config(bad={"url": "htp:/host/${KEY}"})
    (config_path.parent / ".env").write_text("KEY=hunter22Zk3q9Xw2Lm8R")


@pytest.mark.usefixtures("settings_with_secrets")
@pytest.mark.parametrize(
    ("chat_input", "expected"),
    [
        ("/doctor\n", "://me:***@"),
        ("hi\n/trace request\n", "://me:***@"),
        ("/servers bad\n", "htp:/host/${KEY}"),
        ("/servers\n", "htp:/host/${KEY}"),
        ("/logs bad\n", "bad has logged nothing"),
    ],
)
def test_slash_command_masks_secrets_from_settings(chat_input, expected):
    result = run_cli(input=chat_input)
    output = result.stdout + result.stderr
    assert expected in output
    assert "hunter22" not in output


@pytest.mark.usefixtures("settings_with_secrets")
def test_servers_json_masks_secrets_from_settings():
    stdout = run_cli("servers", "--json").stdout
    assert "htp:/host/***" in stdout
    assert "hunter22" not in stdout


def test_trace_truncates_images(model):
    write_user_config(s=make_raw_server_config())
    Path("a.png").write_bytes(b"\x89PNG" + bytes(50_000))
    trace_path = Path("trace")
    run_cli("-p", "@a.png", "--trace", trace_path)
    assert len(json.dumps(model.requests[0])) > 50_000
    assert "characters)" in trace_path.read_text(encoding="utf-8")
    assert trace_path.stat().st_size < 20_000
