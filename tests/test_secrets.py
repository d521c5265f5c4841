"""A configured secret is in no output, export, trace or `servers.toml`, and masking alters nothing that is sent."""

import json
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.config import make_raw_server_config, write_user_config
from support.processes import run_cli

from mcp_chat.base.masking import mask_json, mask_text
from mcp_chat.config.secret_extraction import SecretExtractor
from mcp_chat.config.server import ServerConfig, register_server_secrets
from mcp_chat.config.variables import expand_variables
from mcp_chat.errors import ServerError
from mcp_chat.tools.permission_grants import add_grant, is_bound, needs_binding

SECRET = "ghp_Zk3q9Xw2Lm8RtY5vB7nC"
VARIABLES = {"HOST": "localhost"}


def build_tables(name, secret):
    return [
        {"env": {name: secret}},
        {"headers": {name: f"Token {secret}"}},
        {"args": ["server", secret]},
        {"args": [f"--{name}={secret}"]},
        {"args": ["-e", f"{name}={secret}"]},
        {"url": f"https://{secret}@localhost/mcp"},
        {"url": f"https://localhost/mcp?{name}={secret}"},
        {"url": "https://me:" + secret + "@${HOST}/mcp"},
        {"env": {name: "postgres://${HOST}:" + secret + "@${HOST}/db"}},
        {"env": {name: "${UNSET:-" + secret + "}"}},
    ]


@given(st.text("ABCXYZ", min_size=1, max_size=8), st.text("abcXYZ019", min_size=14, max_size=30), st.integers(0, 9))
def test_secret_is_extracted_and_masked_under_any_name(name, suffix, index):
    secret = f"q7{suffix}"
    table = build_tables(name, secret)[index]
    extractor = SecretExtractor({})
    extracted_table = extractor.extract_secrets("s", table)
    assert secret not in json.dumps(extracted_table)
    values = expand_variables(extracted_table, VARIABLES | extractor.variables)
    assert values == expand_variables(table, VARIABLES)
    register_server_secrets(values)
    assert secret not in mask_text(f"rejected {secret}")
    assert secret not in json.dumps(mask_json({"text": secret}))
    assert secret not in str(ServerError(f"rejected {secret}"))


@given(st.sampled_from(["Unexpected token: ", "password=", "--api-key ", "Bearer "]), st.text("uvw456", min_size=8))
def test_error_for_caller_is_unchanged(prefix, value):
    mask_json({"password": value})  # as displaying a call does
    assert str(ServerError(prefix + value)) == prefix + value


def test_plain_values_stay_in_table():
    table = {
        "args": ["-y", "@scope/server-sqlite3@2025.1.2", "--stage", "dev"],
        "env": {"LOG_LEVEL": "debug", "REGION": "us-east-1", "DATA": "~/data", "API": "http://localhost:8000/v1"},
        "headers": {"Authorization": "Bearer ${TOKEN}", "Accept": "application/json"},
    }
    assert SecretExtractor({}).extract_secrets("s", table) == table


@pytest.mark.parametrize("group", ["env", "headers", "oauth"])
def test_grant_is_bound_to_credential(group):
    test_server, live_server = (ServerConfig("s", **{group: {"API_KEY": key}}) for key in ("sk_test_1", "sk_live_1"))
    grants = {}
    add_grant(grants, test_server, "charge", "")
    [grant] = grants.values()
    assert is_bound(grant, test_server)
    assert not is_bound(grant, live_server)
    assert not needs_binding(grant, live_server)
    del grant["credentials"]  # as 0.2.0 stored it
    assert needs_binding(grant, live_server)


@pytest.mark.slow
def test_add_here_reports_dotenv():
    result = run_cli("add", "--here", "n", "--env", "NOTION_AUTH=swordfish", "--", "server", SECRET)
    assert str(Path.cwd() / ".env") in result.stdout + result.stderr
    server = tomllib.loads(Path("servers.toml").read_text(encoding="utf-8"))["servers"]["n"]
    assert server["args"] == ["${MCP_N_ARG}"]
    assert server["env"] == {"NOTION_AUTH": "${MCP_N_NOTION_AUTH}"}


@pytest.mark.slow
def test_files_omit_configured_secret_and_record_keeps_arguments(model):
    write_user_config(s=make_raw_server_config(env={"ANYTHING": SECRET}))
    lines = ["/call echo text=token=abc123def", f"/call echo text={SECRET}", f"Is {SECRET} valid?"]
    run_cli("--trace", "trace", input="\n".join([*lines, "/export chat.md", "/record cases.toml\n"]))
    assert model.requests[-1]["messages"][-1]["content"].endswith(f"Is {SECRET} valid?")
    for name in ("trace", "chat.md", "cases.toml"):
        assert SECRET not in Path(name).read_text(encoding="utf-8")
    [case] = tomllib.loads(Path("cases.toml").read_text(encoding="utf-8"))["case"]
    assert case["arguments"] == {"text": "token=abc123def"}
