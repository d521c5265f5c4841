"""`add`, `import` and `remove` edit only the affected entries of servers.toml and .env."""

import json
import stat
import subprocess
from pathlib import Path

import pytest
from support.config import read_settings, write_user_config
from support.paths import is_private
from support.processes import MCP_CHAT, run_cli, skip_on_windows

from mcp_chat.config.editing import add_servers, remove_server
from mcp_chat.config.trust_store import USE_DIRECTORY, read_approved_actions

URL_SECRET = "Zk3q9Xw2Lm8Rt5Vb7Nc1"
CONFIG_WITH_COMMENTS = """\
# header
[servers.old]
command = "x" # inline

# about next
[servers.next]
command = "y"
# footer
"""


def start_cli(*args, cwd=None):
    return subprocess.Popen([*MCP_CHAT, *args], stdin=subprocess.DEVNULL, cwd=cwd)


def test_concurrent_edits_lose_no_updates(home):
    write_user_config(**{f"old{index}": {"command": "x"} for index in range(4)})
    directories = [home / f"project{index}" for index in range(4)]
    for directory in directories:
        directory.mkdir()
    expected_tokens = {f"s{index}": f"secret{index}" for index in range(8)}

    processes = [
        *(start_cli("add", name, "--env", f"TOKEN={token}", "--", "x") for name, token in expected_tokens.items()),
        *(start_cli("remove", f"old{index}") for index in range(4)),
        *(start_cli("trust", cwd=directory) for directory in directories),
    ]

    assert {process.wait() for process in processes} == {0}
    servers = read_settings().servers
    assert {name: server.env["TOKEN"] for name, server in servers.items()} == expected_tokens
    assert all(USE_DIRECTORY in read_approved_actions(directory) for directory in directories)


def test_add_preserves_line_endings_and_special_characters():
    original_dotenv = "\ufeff# comment\x0c\r\nA='x\u2028y'\r\n".encode()
    original_toml = b"# comment\r\n[chat]\r\nsave = true\r\n"
    Path(".env").write_bytes(original_dotenv)
    Path("servers.toml").write_bytes(original_toml)
    assert run_cli("add", "--here", "s", "--env", "TOKEN=secret", "--", "x").returncode == 0
    assert Path(".env").read_bytes() == original_dotenv + b"MCP_S_TOKEN='secret'\r\n"
    edited_toml = Path("servers.toml").read_bytes()
    assert edited_toml.startswith(original_toml)
    assert b"\n" not in edited_toml.replace(b"\r\n", b"")


@skip_on_windows("file modes are POSIX")
def test_add_preserves_group_writable_file_mode():
    config_path = Path("servers.toml")
    config_path.touch()
    config_path.chmod(0o664)
    assert run_cli("add", "--here", "s", "x").returncode == 0
    assert stat.S_IMODE(config_path.stat().st_mode) == 0o664


@pytest.mark.parametrize(
    "option", [["--model", "x"], ["--json"], ["--env", "A=b"], ["--version"], ["--help"], ["-p", "80"]]
)
def test_add_rejects_ambiguous_option_after_server_command(option):
    config_path = write_user_config()
    result = run_cli("add", "llm", "uvx", "some-server", *option)
    assert result.returncode == 2
    assert "-- before the command" in result.stderr
    assert "llm" not in config_path.read_text(encoding="utf-8")


def test_add_rejects_duplicate_name():
    write_user_config(gh={"command": "original"})
    assert "already has gh" in run_cli("add", "gh", "x").stderr
    assert read_settings().servers["gh"].command == "original"


def test_import_does_not_overwrite_existing_server():
    write_user_config(gh={"command": "original"})
    result = run_cli("import", "-", input='"pasted": {"command": "z"}, "gh": {"command": "other"}')
    assert result.returncode == 0
    commands = {name: server.command for name, server in read_settings().servers.items()}
    assert commands == {"gh": "original", "pasted": "z"}


def test_add_moves_environment_and_argument_secrets_to_private_dotenv():
    config_path = write_user_config()
    server_args = ["--config", "c", "--api-key", "k123"]
    result = run_cli("add", "gh", "--env", "GH_TOKEN=it's$ecret", "--env", "MODE=x", "--", "npx", *server_args)
    assert result.returncode == 0
    config_text = config_path.read_text(encoding="utf-8")
    assert "$ecret" not in config_text
    assert "k123" not in config_text
    server = read_settings().servers["gh"]
    assert server.env == {"GH_TOKEN": "it's$ecret", "MODE": "x"}
    assert server.args == server_args
    assert is_private(config_path.parent / ".env")


def test_add_moves_header_secret_to_dotenv():
    config_path = write_user_config()
    result = run_cli("add", "远程", "https://h.example/mcp", "--header", "Authorization: Bearer abc")
    assert result.returncode == 0
    assert "abc" not in config_path.read_text(encoding="utf-8")
    assert read_settings().servers["远程"].headers == {"Authorization": "Bearer abc"}


@pytest.mark.parametrize("url", [f"https://h.example/s/{URL_SECRET}/mcp", f"https://h.example/mcp?k={URL_SECRET}"])
class TestSecretInUrl:
    def test_add_moves_secret_to_dotenv(self, url):
        config_path = write_user_config()
        run_cli("add", "added", url)
        assert read_settings().servers["added"].url == url
        assert URL_SECRET[:5] not in config_path.read_text(encoding="utf-8")

    def test_import_moves_secret_to_dotenv(self, url):
        config_path = write_user_config()
        entries = {"direct": {"url": url}, "proxied": {"command": "npx", "args": [url]}}
        run_cli("import", "-", input=json.dumps(entries))
        servers = read_settings().servers
        assert servers["direct"].url == url
        assert servers["proxied"].args == [url]
        assert URL_SECRET[:5] not in config_path.read_text(encoding="utf-8")


def test_secret_variables_do_not_collide_between_servers():
    user_directory = write_user_config().parent
    add_servers(user_directory, {"远程": {"command": "x", "env": {"TOKEN": "user-token"}}})
    add_servers(Path.cwd(), {"本地": {"command": "x", "env": {"TOKEN": "project's token"}}})
    assert read_settings().servers["远程"].env == {"TOKEN": "user-token"}


def test_leftover_url_variable_does_not_restore_removed_server():
    add_servers(Path.cwd(), {"server": {"url": f"https://h.example/{URL_SECRET}"}})
    remove_server(Path.cwd(), "server")
    assert list(read_settings().servers) == ["calculator"]


def test_edits_preserve_comments_and_server_order():
    config_path = write_user_config()
    config_path.write_text(CONFIG_WITH_COMMENTS, encoding="utf-8")
    add_servers(config_path.parent, {"gh": {"command": "npx", "env": {"GH_TOKEN": "gh-token-value"}}})
    add_servers(config_path.parent, {"远程": {"url": "https://h.example/mcp", "headers": {"A": "b"}}})
    add_servers(config_path.parent, {"temporary": {"command": "z"}})
    remove_server(config_path.parent, "old")
    remove_server(config_path.parent, "temporary")
    config_text = config_path.read_text(encoding="utf-8")
    assert "# header" in config_text
    assert "# about next" in config_text
    assert "# footer" in config_text
    assert list(read_settings().servers) == ["next", "gh", "远程"]


def test_remove_preserves_comments_above_following_tables():
    following_tables = '# about chat\n[chat]\nsave = true\n\n# about b\n[servers.b]\ncommand = "x"\n'
    config_path = Path("servers.toml")
    config_path.write_text('[servers.a]\ncommand = "x"\n' + following_tables, encoding="utf-8")
    remove_server(Path.cwd(), "a")
    assert config_path.read_text(encoding="utf-8") == following_tables


def test_remove_handles_out_of_order_subtables():
    config_path = write_user_config()
    config_path.write_text('[servers.a]\ncommand = "x"\n[servers.b]\ncommand = "y"\n[servers.a.env]\nA = "1"\n')
    remove_server(config_path.parent, "a")
    assert list(read_settings().servers) == ["b"]
