"""Subcommands and slash commands: argument parsing, output, exit codes, imports and shell completion."""

import json
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.config import make_catalog_server_config, make_raw_server_config, write_user_config
from support.endpoint import ScriptedResponse
from support.host import inspect_server_process
from support.processes import MCP_CHAT, run_cli, skip_on_windows, skip_without_lazy_imports

from mcp_chat import open_host
from mcp_chat.commands import get_commands
from mcp_chat.commands.arguments import parse_arguments
from mcp_chat.commands.context import CommandContext
from mcp_chat.commands.tokenizer import split_command_arguments
from mcp_chat.errors import UsageError
from mcp_chat.schema.describe import describe_parameter

INPUT_SCHEMA = {
    "properties": {
        "userId": {"type": "string"},
        "a": {"type": "number"},
        "on": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        "tags": {"type": "array", "items": {"type": "string"}},
        "level": {"$ref": "#/$defs/Level"},
    },
    "$defs": {"Level": {"enum": ["1", "2"]}},
}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("userId=001 a=1 on=True level=1", {"userId": "001", "a": 1, "on": True, "level": "1"}),
        ("""tags='["x"]' userId="two words" """, {"tags": ["x"], "userId": "two words"}),
        ('tags=["x", "y z"] userId=it\'s', {"tags": ["x", "y z"], "userId": "it's"}),
        ("tags=7 userId=C:\\new\\a=b", {"tags": ["7"], "userId": "C:\\new\\a=b"}),
        ('userId="C:\\My Files\\" a=2', {"userId": "C:\\My Files\\", "a": 2}),
        ("userId＝“小 明”", {"userId": "小 明"}),
        ('{"a": 1, "userId": "x  y"}', {"a": 1, "userId": "x  y"}),
        ("userId= a=NaN", {"userId": "", "a": "NaN"}),
    ],
)
def test_arguments_are_coerced_to_schema_types(line, expected):
    assert parse_arguments(split_command_arguments(line), INPUT_SCHEMA) == expected


@given(line=st.text(st.sampled_from("a=\"'\\ {}[]:,1“”\n") | st.characters()))
def test_arbitrary_line_parses_or_raises_usage_error(line):
    with suppress(UsageError):
        assert isinstance(parse_arguments(split_command_arguments(line), {}), dict)


@given(arguments=st.dictionaries(st.text("abc", min_size=1), st.lists(st.text() | st.integers())))
def test_json_values_round_trip_through_tokenizer(arguments):
    line = " ".join(f"{key}={json.dumps(value)}" for key, value in arguments.items())
    assert parse_arguments(split_command_arguments(line), {}) == arguments


def test_nested_parameter_description_lists_fields():
    entity_schema = {
        "type": "object",
        "properties": {"name": {"type": "string"}, "tags": {"type": "array", "items": {"type": "string"}}},
        "required": ["name"],
    }
    root_schema = {"$defs": {"Entity": entity_schema}}
    parameter_schema = {"type": "array", "items": {"$ref": "#/$defs/Entity"}}
    assert describe_parameter(parameter_schema, root_schema) == "list of {name*: string, tags: list of string}"


def test_tools_prints_partial_result_when_one_server_fails():
    write_user_config(s=make_raw_server_config(), broken=make_raw_server_config("die=no"))
    result = run_cli("--json", "tools", "--search", "echo")
    assert result.returncode == 1
    assert "broken exited" in result.stderr
    best_match = json.loads(result.stdout)[0]
    assert (best_match["server"], best_match["name"]) == ("s", "echo")


def test_tools_of_named_server_ignores_other_failed_server():
    write_user_config(s=make_raw_server_config(), broken=make_raw_server_config("die=no"))
    result = run_cli("tools", "s")
    assert result.returncode == 0
    assert "text*, count" in result.stdout
    assert "read-only" in result.stdout


def test_tools_json_preserves_server_definitions():
    tool = {"name": "t", "inputSchema": {"required": ["x"]}, "outputSchema": {"type": "array"}, "extra": 1}
    write_user_config(s=make_catalog_server_config([tool]))
    result = run_cli("tools", "--json")
    assert json.loads(result.stdout) == [{**tool, "server": "s"}]


@pytest.mark.parametrize(
    ("args", "exit_code", "expected"),
    [
        (["call", "s.echo", "text=[red]x\x1b[2J中"], 0, "[red]x中\n"),
        (["call", "echo", '{"text": "a"}', "--json"], 0, '{"content":[{"type":"text","text":"a"}],"isError":false'),
        (["call", "fail"], 1, "failure 0"),
    ],
)
def test_call_prints_result_and_sets_exit_code(args, exit_code, expected):
    write_user_config(s=make_raw_server_config())
    result = run_cli(*args)
    assert result.returncode == exit_code
    assert expected in result.stdout


def test_call_reads_json_arguments_from_stdin():
    write_user_config(s=make_raw_server_config())
    assert run_cli("call", "echo", "-", input='\ufeff{"text": "中"}').stdout == "中\n"


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["call", "echo"], "text=…  string"),
        (["call", "echo", "txet=a"], "Did you mean text?"),
        (["call", "echo", "text=a", "mode=quick"], "mode: 'quick' is not one of"),
        (["tols"], "Did you mean tools?"),
        (["add", "npx", "-y", "package"], "-y is not a command"),
        (["--modle", "x", "-p", "hi"], "Did you mean --model?"),
        (["call"], "Usage: mcp-chat call TOOL"),
        (["--max-rounds", "0"], "positive integer"),
    ],
)
def test_usage_error_exits_2_with_hint(args, expected):
    write_user_config(s=make_raw_server_config())
    result = run_cli(*args)
    assert result.returncode == 2
    assert expected in result.stderr


@pytest.mark.parametrize("args", [["call", "ecko"], ["tols"], ["-p", "hi"], ["--max-rounds", "0"]])
def test_json_mode_prints_usage_error_as_json(args):
    write_user_config(s=make_raw_server_config())
    result = run_cli("--json", *args)
    assert result.returncode == 2
    last_object = json.loads(result.stdout.splitlines()[-1])
    assert list(last_object) == ["error"]


@pytest.mark.parametrize(("args", "stdin"), [(["hello"], ""), ([], "/cost\n")], ids=["subcommand", "slash_command"])
def test_unknown_command_without_close_match_has_no_suggestion(args, stdin):
    result = run_cli(*args, input=stdin)
    assert "There is no command" in result.stderr
    assert "Did you mean" not in result.stderr


@pytest.mark.parametrize(
    ("args", "forbidden_prefixes"),
    [
        (["--version"], ("mcp_chat.commands", "mcp_chat.host", "asyncio")),
        (["--help"], ("mcp.", "asyncio", "rich", "mcp_chat.host", "mcp_chat.model", "mcp_chat.config.settings")),
        (["tools", "--help"], ("mcp.", "asyncio", "rich", "mcp_chat.host", "mcp_chat.model")),
        (["sessions"], ("mcp.", "pydantic")),
        (["call", "s.write"], ("openai", "rich")),
        (["-p", "hi"], ("openai.types.batch", "openai.types.responses.response_error", "prompt_toolkit")),
    ],
)
@skip_without_lazy_imports
def test_command_does_not_import_unused_modules(model, args, forbidden_prefixes):
    model.script = ["Hello"]
    write_user_config(s=make_raw_server_config(), trusted=False)  # An untrusted directory causes a notice to print.
    command = [sys.executable, "-X", "importtime", "-m", "mcp_chat", *args]
    result = subprocess.run(command, input="", capture_output=True, text=True)
    imported_modules = [line.split("|")[-1].strip() for line in result.stderr.splitlines()]
    assert result.returncode == 0
    assert "argparse" in imported_modules
    assert [name for name in imported_modules if name.startswith(forbidden_prefixes)] == []


@pytest.mark.slow
@pytest.mark.windows_too
def test_doctor_prints_fix_for_each_problem(model, monkeypatch):
    monkeypatch.setenv("OPENAI_MODEL", "scriptd")
    write_user_config(s=make_raw_server_config(), unset=make_raw_server_config(env={"A": "${MISSING}"}))
    Path(".mcp.json").write_text("{}", encoding="utf-8")
    result = run_cli("doctor")
    assert result.returncode == 1
    assert "✓ s " in result.stdout
    assert "✗ unset" in result.stdout
    assert "Add MISSING=" in result.stdout
    assert "Did you mean scripted?" in result.stdout
    assert "mcp-chat import" in result.stdout


def test_piped_chat_dispatches_each_line_until_quit(model):
    write_user_config(s=make_raw_server_config())
    result = run_cli(input="/call echo text=manual-call\n/share\n/etc/hosts is a file\n/nwe\nq\nnever sent\n")
    assert (result.returncode, result.stdout) == (0, "manual-call\nDone.\n")
    assert "Did you mean /new?" in result.stderr
    _, shared_call, user_message = model.requests[-1]["messages"]
    assert "manual-call" in shared_call["content"]
    assert user_message["content"] == "/etc/hosts is a file"


@pytest.mark.slow
@pytest.mark.windows_too
@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["resources"], "calculator:greeting://{name}"),
        (["read", "calculator", "greeting://小明"], "Hello, 小明!"),
        (["read", "calculator:help://calculator"], "Each tool takes"),
        (["prompts"], "calculator.solve  problem*"),
        (["prompt", "solve", "problem=2+2"], "user: Solve this"),
    ],
)
def test_resource_and_prompt_commands_print_server_content(args, expected):
    result = run_cli(*args)
    assert result.returncode == 0
    assert expected in result.stdout


@pytest.mark.slow
@pytest.mark.windows_too
def test_help_prints_command_list_and_usage(model):
    write_user_config()
    result = run_cli(input="/help\n/help call\n")
    assert "/compact" in result.stdout
    assert "/call TOOL [KEY=VALUE ...]" in result.stdout


@pytest.mark.slow
@pytest.mark.windows_too
def test_thinking_prints_reasoning_of_last_response(model):
    write_user_config(s=make_raw_server_config())
    model.script = [ScriptedResponse("One.", reasoning="Let me ponder.")]
    result = run_cli(input="/thinking\nhi\n/thinking\n")
    assert "The model has returned no reasoning" in result.stderr
    assert "Let me ponder." in result.stdout


def test_compact_summarizes_earlier_messages(model):
    write_user_config(s=make_raw_server_config())
    model.script = [ScriptedResponse("word " * 3000, reasoning="Let me ponder.", chunk=1000), "Two.", "A summary."]
    result = run_cli(input="hi\nmore\n/compact\n")
    assert "Summarized earlier messages" in result.stderr


async def get_server_pid(host, server_name):
    process_info = await inspect_server_process(host, server_name)
    return process_info["pid"]


async def test_reload_restarts_only_changed_servers():
    write_user_config(unchanged=make_raw_server_config(), changed=make_raw_server_config())
    async with open_host() as host:
        unchanged_pid = await get_server_pid(host, "unchanged")
        changed_pid = await get_server_pid(host, "changed")
        write_user_config(
            unchanged=make_raw_server_config(),
            changed=make_raw_server_config("new-argument"),
            added=make_raw_server_config(),
        )
        run_reload = get_commands("chat")["reload"].bind([], "/")
        output = await run_reload(CommandContext(host))
        assert output.data == {"message": "Reloaded: 3 servers"}
        assert await get_server_pid(host, "unchanged") == unchanged_pid
        assert await get_server_pid(host, "changed") != changed_pid


def test_background_task_exception_is_reported_as_internal_error():
    write_user_config(s=make_raw_server_config())
    patched_main = (
        "from mcp_chat.servers import context\n"
        "context.ServerContext.log = None\n"  # Logging the server's stderr now raises a TypeError.
        "from mcp_chat import __main__"
    )
    command = [sys.executable, "-c", patched_main, "call", "crash"]
    result = subprocess.run(command, input="", capture_output=True, encoding="utf-8")
    assert "This is a bug in mcp-chat" in result.stderr


def test_import_optimizations_tolerate_changed_sdk_layout(model):
    """An import optimization that no longer matches an SDK may slow startup, but must not break it."""
    patched_main = (
        "from mcp_chat.base import import_tuning\n"
        "for name in ('openai.missing', 'missing.types', 'openai.version'): import_tuning.defer_package(name)\n"
        "real_pydantic, import_tuning.pydantic = import_tuning.pydantic, object()\n"
        "import_tuning.defer_models()\n"
        "real_pydantic.BaseModel.model_config.pop('defer_build')\n"
        "from mcp_chat import __main__"
    )
    write_user_config(s=make_raw_server_config())
    stdout = subprocess.check_output([sys.executable, "-c", patched_main, "-p", "hi"], input=b"")
    assert stdout == b"Done.\n"


@pytest.fixture
def working_failing_and_disabled_servers():
    write_user_config(
        a=make_raw_server_config(), b=make_raw_server_config("die=never"), c=make_raw_server_config(enabled=False)
    )


@pytest.mark.slow
@pytest.mark.windows_too
@pytest.mark.usefixtures("working_failing_and_disabled_servers")
class TestUseOption:
    def test_selects_only_named_servers(self):
        result = run_cli("servers", "--json", "--use", "a", "--use", "c")
        assert [server["name"] for server in json.loads(result.stdout)] == ["a", "c"]

    def test_none_starts_no_servers(self, model):
        result = run_cli("-p", "hi", "--use", "none")
        assert result.stderr == ""
        assert "tools" not in model.requests[0]

    def test_unknown_server_is_rejected(self):
        assert "there is no server d" in run_cli("tools", "--use", "d").stderr


def test_help_examples_match_command_signatures():
    commands = {**get_commands("chat"), **get_commands("shell")}
    for command in commands.values():
        if command.parameters:
            assert command.example, f"{command.name} has parameters but no example"
        assert callable(command.bind(command.example.split(), "/"))


@skip_on_windows("requires bash")
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ch", "check"),
        ("--prov", "--provider"),
        ("--provider deep", "deepseek"),
        ("check --sn", "--snapshot"),
        ("up to", "todo"),
    ],
)
def test_bash_completion_expands_prefix(line, expected):
    write_user_config(todo=make_raw_server_config())
    script = f"""
        mcp-chat() {{ {shlex.join(MCP_CHAT)} "$@"; }}
        eval "$(mcp-chat completion bash)"
        COMP_WORDS=(mcp-chat {line})
        COMP_CWORD={len(line.split())}
        _mcp_chat
        echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash", "-c", script], text=True) == f"{expected}\n"


@pytest.mark.slow
def test_suggested_logs_command_repeats_server_option():
    Path("broken.py").write_text("raise SystemExit('no license')")
    stderr = run_cli("--server", f"'{sys.executable}' broken.py", "tools").stderr
    suggested_command = stderr.partition("Full output: ")[2].splitlines()[0]
    _, *suggested_args = shlex.split(suggested_command)
    assert "no license" in run_cli(*suggested_args).stdout


@skip_on_windows("requires a POSIX shell to close stdin")
def test_closed_stdin_is_treated_as_empty():
    result = subprocess.run(["sh", "-c", '"$@" <&-', "sh", *MCP_CHAT, "sessions"])
    assert result.returncode == 0
