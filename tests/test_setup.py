"""Model setup in the interactive chat."""

from pathlib import Path

import pytest
from support.chat import ESC, answer_menu, run_turn, start_chat
from support.config import make_raw_server_config, write_user_config
from support.processes import run_cli

from mcp_chat.base.storage import APP_DIRECTORIES

SETUP_MENU = "How do you want to chat?"
URL_PROMPT = "The endpoint's URL"
KEY_PROMPT = "Its key"
MODEL_MENU = "Which model?"


def read_env_file():
    """Return the content of the user's `.env`, or `""` if it does not exist."""
    path = APP_DIRECTORIES.user_config_path / ".env"
    return path.read_text(encoding="utf-8") if path.exists() else ""


@pytest.fixture
def first_run(terminal):
    """A chat without a configured model, at the setup menu."""
    return terminal(ready=SETUP_MENU)


def test_first_run_asks_for_trust_and_saves_endpoint(endpoints, terminal, home):
    endpoint = endpoints()
    user_config = write_user_config(s=make_raw_server_config())
    Path("servers.toml").write_bytes(user_config.read_bytes())
    chat = terminal(ready="Trust this directory?")

    answer_menu(chat, "raw_server.py", "1")
    chat.wait(SETUP_MENU)
    chat.send("2", URL_PROMPT)
    chat.send(endpoint.url, KEY_PROMPT)
    chat.send("pasted-key", MODEL_MENU)
    chat.send("2", "Saved OPENAI_BASE_URL")
    chat.send("hi", "Done.")

    assert endpoint.headers[0]["authorization"] == "Bearer pasted-key"
    assert b"pasted-key" not in chat.output
    assert "OPENAI_MODEL='scripted'" in (home / "config/mcp-chat/.env").read_text(encoding="utf-8")
    assert not (APP_DIRECTORIES.user_cache_path / "models").exists()


def test_digit_selects_option_and_enter_answers_only_current_question(first_run):
    first_run.type("2")
    first_run.wait("› 2.")
    assert URL_PROMPT not in first_run.text

    first_run.send("", URL_PROMPT)
    first_run.type("http")
    first_run.wait("› http")
    assert KEY_PROMPT not in first_run.text


@pytest.mark.slow
def test_invalid_url_and_url_as_key_are_requested_again(endpoints, first_run):
    endpoint = endpoints()
    first_run.send("2", URL_PROMPT)
    first_run.send("not a url", "That is not a URL")
    first_run.send(endpoint.url, KEY_PROMPT)
    first_run.send(endpoint.url, "That is a URL, not a key")
    first_run.send("right-key", MODEL_MENU)
    assert not read_env_file()


@pytest.fixture
def protected_endpoint(endpoints):
    endpoint = endpoints()
    endpoint.key = "right-key"
    return endpoint


@pytest.fixture
def chat_after_rejected_key(protected_endpoint, first_run):
    """A first run after the entry of a URL without `/v1` and a key that the endpoint rejects."""
    first_run.send("2", URL_PROMPT)
    first_run.send(protected_endpoint.url.removesuffix("/v1"), KEY_PROMPT)
    first_run.send("wrong-key", "Nothing is saved yet")
    return first_run


@pytest.mark.slow
def test_rejected_key_is_reported_and_not_saved(chat_after_rejected_key):
    assert "refused the key" in chat_after_rejected_key.text
    assert not read_env_file()


@pytest.mark.slow
def test_corrected_key_and_normalized_url_are_saved(protected_endpoint, chat_after_rejected_key):
    chat = chat_after_rejected_key
    chat.send("1", KEY_PROMPT)
    chat.send("right-key", MODEL_MENU)
    chat.send("2", "Try: What is 17 times 23?")

    assert f"OPENAI_BASE_URL='{protected_endpoint.url}'" in read_env_file()
    assert "wrong-key" not in read_env_file()
    assert f"scripted · {Path('~/work')}\nServers: calculator" in chat.text
    assert run_cli("-p", "hi").stdout == "Done.\n"
    assert protected_endpoint.headers[0]["authorization"] == "Bearer right-key"


@pytest.fixture
def old_endpoint(endpoints):
    """An endpoint that the user's `.env` configures, with an API key."""
    endpoint = endpoints()
    config_directory = write_user_config(s=make_raw_server_config()).parent
    (config_directory / ".env").write_text(f"OPENAI_BASE_URL={endpoint.url}\nOPENAI_MODEL=m\nOPENAI_API_KEY=old-key\n")
    return endpoint


@pytest.mark.slow
def test_canceled_setup_changes_nothing(old_endpoint, terminal):
    original_env_file = read_env_file()
    chat = terminal()
    chat.send("/setup", SETUP_MENU)
    chat.type(ESC)
    chat.wait("Nothing changed")
    assert read_env_file() == original_env_file
    chat.send("/setup", SETUP_MENU)


def test_setup_replaces_endpoint_without_reusing_old_key(old_endpoint, endpoints, terminal):
    new_endpoint = endpoints()
    chat = terminal()
    chat.send("/setup", SETUP_MENU)
    chat.send("2", URL_PROMPT)
    chat.send(new_endpoint.url, KEY_PROMPT)
    chat.send("", MODEL_MENU)
    chat.send("1", "The model is other-model")
    run_turn(chat, "hi")
    assert not old_endpoint.requests
    assert "authorization" not in new_endpoint.headers[0]


def test_canceled_key_prompt_keeps_current_provider(model, terminal):
    chat = start_chat(terminal)
    chat.send("/model --provider kimi", "Paste your MOONSHOT_API_KEY")
    chat.type(ESC)
    chat.wait("kimi needs a key")
    chat.send("hi", "Done.")


def test_setup_without_terminal_exits_with_env_file_hint():
    process = run_cli("setup")
    assert process.returncode == 2
    assert ".env" in process.stderr
