"""A conversation resumes with its saved endpoint and options."""

import json
import shutil
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.config import make_raw_server_config, write_user_config
from support.host import join_notices
from support.paths import ROOT
from support.processes import run_cli

from mcp_chat import open_host
from mcp_chat.agent.session_format import SavedConfig, from_entry, to_entry
from mcp_chat.agent.session_store import SessionFile, find_session, list_saved_sessions
from mcp_chat.base.storage import APP_DIRECTORIES
from mcp_chat.commands.context import CommandContext
from mcp_chat.errors import UsageError

SAMPLES = ROOT / "tests/stored"
SAMPLE_ID = "20270108-config"


@pytest.fixture
def private(endpoints):
    return endpoints()


async def run_turn(text="hi", **options):
    async with open_host(**{"use": ["none"], **options}) as host:
        return (await host.run(text)).session


def get_session_id():
    return next(list_saved_sessions()).id


@pytest.mark.slow
def test_continue_restores_endpoint_and_options(model, private, home):
    write_user_config(s=make_raw_server_config(), other=make_raw_server_config(f"starts={home}/other-started"))
    options = ["--base-url", private.url, "--model", "m", "--use", "s", "--system", "Rhyme.", "--deny", "s.echo"]
    run_cli("-p", "one", "--yes", *options)
    assert run_cli("-c", "-p", "two", "--deny", "s.big").returncode == 0
    assert model.requests == []
    assert private.requests[1]["model"] == "m"
    assert private.requests[1]["messages"][0]["content"].startswith("Rhyme.")
    assert "s__write" in private.get_tool_names()
    assert not {"s__echo", "s__big", "other__write"} & set(private.get_tool_names())
    assert not (home / "other-started").exists()


@pytest.mark.slow
def test_chat_resume_keeps_saved_endpoint_and_new_returns_to_own(model, private):
    run_cli("--base-url", private.url, "--model", "m", "--use", "none", input="one\n/model m2\n")
    lines = f"/resume {get_session_id()}\ntwo\n/new\nthree\n"
    run_cli("--base-url", model.url, "--model", "public", "--use", "none", input=lines)
    assert [request["model"] for request in private.requests] == ["m", "m2"]
    assert [request["messages"][1]["content"] for request in model.requests] == ["three"]


async def test_approvals_are_not_restored(model):
    session_id = await run_turn(yes=True, allow=["*"], deny=["a"])
    async with open_host(resume=session_id, deny=["b"]) as host:
        assert host.default_agent.config.rules == ((), ["b", "a"], False)


async def test_model_option_keeps_saved_endpoint(model, private):
    await run_turn(resume=await run_turn(base_url=private.url, model="m"), model="m2")
    assert [request["model"] for request in private.requests] == ["m", "m2"]


async def test_saved_key_variable_is_not_sent_to_named_endpoint(model, private, monkeypatch):
    monkeypatch.setenv("CORP", "corp-key-value")
    session_id = await run_turn(base_url=private.url, model="m", api_key_env="CORP")
    await run_turn(resume=session_id)
    await run_turn(resume=session_id, base_url=model.url, model="m")
    assert private.headers[1]["authorization"] == "Bearer corp-key-value"
    assert "corp-key-value" not in str(model.headers[0])
    assert "corp-key-value" not in SessionFile(session_id).path.read_text()


@pytest.mark.parametrize("template", ["http://user:hunter2@{}", "http://hunter2@{}", "http://{}?code=hunter2"])
async def test_url_credential_is_not_saved_and_must_be_given_again(model, private, template):
    url = template.format(private.url.removeprefix("http://"))
    async with open_host(base_url=url, model="m", use=["none"]) as host:
        await host.default_agent.add_message(await host.default_agent.compose_message("hi"))
    assert "hunter2" not in SessionFile(get_session_id()).path.read_text()
    with pytest.raises(UsageError, match="--base-url"):
        await run_turn(continue_last=True)
    async with open_host(continue_last=True, base_url=url) as host:
        assert host.default_agent.config.endpoint.name == "m"


async def test_unreadable_config_entry_does_not_select_default_endpoint(model, private):
    path = SessionFile(await run_turn(base_url=private.url, model="m")).path
    path.write_text(path.read_text().replace('"type":"config"', '"type":"config'))
    with pytest.raises(UsageError, match="cannot be read"):
        await run_turn(continue_last=True)


async def test_version_2_conversation_takes_current_settings_and_saves_them(model, private):
    shutil.copytree(SAMPLES / "v2", APP_DIRECTORIES.user_data_path, dirs_exist_ok=True)
    events = []
    await run_turn(resume="20270104-sample", base_url=private.url, model="m", listener=events.append)
    await run_turn(resume="20270104-sample", listener=events.append)
    assert join_notices(events).count("current settings") == 1
    assert len(private.requests) == 2


async def test_version_3_sample_loads_with_every_key():
    shutil.copytree(SAMPLES / "0.3.0/data/sessions", APP_DIRECTORIES.user_data_path / "sessions")
    for line in SessionFile(SAMPLE_ID).path.read_bytes().splitlines():
        entry = json.loads(line)
        assert entry == json.loads(json.dumps(to_entry(from_entry(entry, version=3))))
    async with open_host(resume=SAMPLE_ID, startup_level="settings") as host:
        conversation, config = host.default_agent.conversation, host.default_agent.config
    assert all(value != default for value, default in zip(conversation.saved_config, SavedConfig(), strict=True))
    assert conversation.undone_calls == ['calculator.add {"a":1}: succeeded']
    assert (config.options["base_url"], config.system, config.max_rounds) == ("http://localhost:8000/v1", "Rhyme.", 7)


ENDPOINT_INDEXES = st.integers(0, 2)
OPERATIONS = st.tuples(st.sampled_from(["resume", "new", "model", "library"]), ENDPOINT_INDEXES)
RUNS = st.tuples(ENDPOINT_INDEXES, st.none() | ENDPOINT_INDEXES, st.booleans(), st.lists(OPERATIONS, max_size=3))


@pytest.mark.slow
@settings(max_examples=12, suppress_health_check=list(HealthCheck), deadline=None)
@given(runs=st.lists(RUNS, min_size=2, max_size=4))
async def test_conversation_reaches_only_endpoint_chosen_for_it(endpoints, monkeypatch, runs):
    servers = [endpoints() for _ in range(3)]
    chosen = {}  # session ID -> the index of its endpoint

    async def check_turn(agent, expected_index):
        expected_counts = [len(server.requests) + (server is servers[expected_index]) for server in servers]
        chosen[(await agent.run("hi")).session] = expected_index
        assert [len(server.requests) for server in servers] == expected_counts

    for default_index, named_index, resumes, operations in runs:
        monkeypatch.setenv("OPENAI_BASE_URL", servers[default_index].url)
        session_id = next(reversed(chosen), None) if resumes else None
        base_url = None if named_index is None else servers[named_index].url
        chat_index = default_index if named_index is None else named_index
        async with open_host(resume=session_id, base_url=base_url, model="m", use=["none"]) as host:
            context = CommandContext(host)
            is_resumed = bool(session_id)
            await check_turn(context.agent, chosen[session_id] if is_resumed and not base_url else chat_index)
            for operation, index in operations:
                session_id = list(chosen)[index % len(chosen)]
                if operation == "model":
                    await context.switch_model(base_url=servers[index].url)
                    chat_index = chat_index if is_resumed else index
                    await check_turn(context.agent, index)
                elif operation == "library":
                    with closing(host.new_agent(session_file=find_session(session_id))) as agent:
                        await check_turn(agent, chosen[session_id])
                else:
                    is_resumed = operation == "resume"
                    await context.switch_conversation(find_session(session_id) if is_resumed else None)
                    await check_turn(context.agent, chosen[session_id] if is_resumed else chat_index)
            context.close()
