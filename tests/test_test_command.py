"""Tests of `mcp-chat test` and the other features for server authors: `/record`, `--unchecked` and `--watch`."""

import json
import os
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.config import make_raw_server_config, write_user_config
from support.endpoint import make_call, make_tool_call_response
from support.host import join_notices
from support.paths import ROOT
from support.processes import run_cli
from support.waiting import wait_until_async

from mcp_chat import open_host
from mcp_chat.authoring.cases import build_case_from_call

MIXED_CASES = """
[[case]]
name = "passes"
call = "s.echo"
arguments = { text = '{"id": 1, "tags": [true]}' }
data = { tags = [true] }
Matches = 'id": \\d'
within = 30
[[case]]
call = "s.echo"
arguments = { text = '{"id": 1}' }
data = { id = 2 }
[[case]]
name = "arguments are not validated"
call = "echo"
arguments = { text = 5, count = "x" }
contains = '"text": 5'
[[case]]
call = "s.fail"
arguments = { n = "STACK_TRACE" }
[[case]]
name = "a crash does not count as the expected error"
call = "s.crash"
error = true
""".replace("STACK_TRACE", "0" + "\\nat a frame" * 100)


@pytest.fixture(autouse=True)
def raw_server_config():
    write_user_config(s=make_raw_server_config())


def run_cases(case_file_text, *args):
    """Run `mcp-chat test` on `case_file_text`, saved with a BOM and CRLF line endings as by a Windows editor."""
    Path("cases.toml").write_bytes(("\ufeff" + case_file_text.replace("\n", "\r\n")).encode())
    return run_cli("test", "cases.toml", *args)


@pytest.mark.xdist_group("mixed-cases")
class TestMixedCases:
    @pytest.fixture(scope="class")
    @staticmethod
    def process(class_home):
        write_user_config(s=make_raw_server_config())
        return run_cases(MIXED_CASES, "--json", "--junit", class_home / "report.xml")

    @pytest.fixture
    def results(self, process):
        return json.loads(process.stdout)

    def test_each_case_reports_pass_or_failure(self, results):
        assert [result["passed"] for result in results] == [True, False, True, False, False]

    def test_mismatch_shows_expected_and_actual_values(self, results):
        assert results[1]["message"] == "expected: data.id = 2\nactual:   1"

    def test_failure_includes_server_stderr(self, results):
        assert "s wrote:\n  the cause of failure 0" in results[3]["message"]

    def test_failure_exits_with_code_1(self, process):
        assert process.returncode == 1

    def test_junit_report_lists_failures(self, process, class_home):
        report = ElementTree.parse(class_home / "report.xml")
        assert len(report.findall(".//failure")) == 3


@pytest.mark.parametrize(("pass_rate", "expected_exit_code"), [(0.5, 0), (0.8, 1)])
def test_prompt_case_compares_trials_with_pass_rate(model, pass_rate, expected_exit_code):
    # The model calls the tool in the first of the two trials only.
    model.script = [make_tool_call_response(make_call("s__write")), "Written.", "I will not."]
    case = f'[[case]]\nask = "Write"\ncalls = ["s.write"]\nnever = "s.crash"\ntrials = 2\npass_rate = {pass_rate}'
    process = run_cases(case, "--allow", "s.write")
    assert process.returncode == expected_exit_code
    reports_missing_call = "expected: a call to s.write" in process.stdout
    assert reports_missing_call == (expected_exit_code != 0)


@pytest.mark.parametrize(
    ("case_file_text", "expected_error"),
    [
        ("", "has no case"),
        ('[[cases]]\ncall = "x"', "Did you mean case?"),
        ('[case]\ncall = "x"', "two brackets"),
        (
            '[[case]]\ncall = "x"\n[[case.arguments.rows]]\ntrials = 1\n[[case]]\ncall = "x"\ntrials = 2',
            "line 7: unknown key case.trials",
        ),
        ('[[case]]\ncall = "x"\ncontians = "a"', "unknown key case.contians"),
        ('[[case]]\nname = "x"', "exactly one of call and ask"),
        ('[[case]]\ncall = "x"\nmatches = "("', "not a regex"),
    ],
)
def test_invalid_case_file_is_usage_error(case_file_text, expected_error):
    process = run_cases(case_file_text)
    assert process.returncode == 2
    assert expected_error in process.stderr


@pytest.mark.slow
@pytest.mark.windows_too
@pytest.mark.xdist_group("record")
class TestRecord:
    @pytest.fixture(scope="class")
    @staticmethod
    def process(class_home):
        write_user_config(s=make_raw_server_config())
        commands = [
            '/call echo text="中 文" tags=["a"]',
            '/call echo {"text": "a\\u0000b"}',
            '/call echo {"text": "t", "tags": [null]}',
            "/call fail n=3",
            "/call picture",
            "/record cases.toml",
        ]
        return run_cli(input="\n".join(commands))

    @pytest.fixture
    def case_file(self, process, class_home):
        return class_home / "work/cases.toml"

    def test_call_with_null_argument_is_omitted(self, process):
        assert "Left out 1 with a null" in process.stderr

    def test_json_result_is_recorded_as_expected_data(self, case_file):
        cases = tomllib.loads(case_file.read_text(encoding="utf-8"))["case"]
        assert cases[0]["data"] == {"text": "中 文", "tags": ["a"]}

    def test_recorded_cases_pass(self, case_file):
        assert "4 passed" in run_cli("test", case_file).stderr


def test_recorded_list_includes_every_item_without_secrets():
    secret = "sk-fake9876543210fedcba"
    items = json.dumps([{"id": 1, secret: 1, "note": None}, {"id": 2, "note": f"bad {secret}"}])
    case = build_case_from_call("s.list", {}, {"content": [{"type": "text", "text": items}]}, items)
    assert case["data"] == [{"id": 1}, {"id": 2}]


def test_server_stderr_of_failed_call_is_printed_and_traced():
    process = run_cli("call", "fail", "--trace", "trace")
    assert "Meanwhile s wrote:\nthe cause of failure 0" in process.stderr
    assert '"type":"log"' in Path("trace").read_text(encoding="utf-8")


def test_unchecked_option_skips_argument_validation():
    process = run_cli("call", "--unchecked", "echo", "count=many", "other=1")
    assert json.loads(process.stdout) == {"count": "many", "other": 1}


@pytest.mark.slow
def test_read_expands_template_variables_from_arguments():
    write_user_config()
    assert run_cli("read", "calculator:greeting://{name}", "name=A B").stdout == "Hello, A B!\n"


@pytest.mark.slow
def test_read_prompts_for_missing_template_variables(model, terminal):
    write_user_config()
    screen = terminal(ready="1 server,")
    screen.send("/read calculator greeting://{name}", "name*")
    screen.send("小明", "Hello, 小明!")


@pytest.fixture
def server_source(raw_server_config):
    """Configure an editable copy of the raw server, with an old modification time, and return its path."""
    path = Path("server.py")
    path.write_bytes((ROOT / "tests/support/raw_server.py").read_bytes())
    os.utime(path, (1, 1))
    write_user_config(s={"command": sys.executable, "args": ["./server.py"]})
    return path


def replace_in_file(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new))


async def test_watch_recovers_from_syntax_error_and_reports_tool_changes(server_source):
    events = []
    async with open_host(watch=True, listener=events.append) as host:
        await host.tools()
        replace_in_file(server_source, b"def nap(", b"def (")
        await wait_until_async(lambda: "SyntaxError" in join_notices(events))
        replace_in_file(server_source, b"def (", b"def renamed(")
        await wait_until_async(lambda: "Added: renamed. Removed: nap." in join_notices(events))


def test_stale_source_warning_appears_once_without_watch(model, terminal, server_source):
    screen = terminal(ready="1 server,")
    replace_in_file(server_source, b"def nap(", b"def renamed(")
    screen.send("/call write label=first", "older than")
    screen.send("/call write label=second", "\nsecond")
    assert screen.text.count("older than") == 1
