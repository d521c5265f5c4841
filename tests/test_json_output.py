"""`--json` still prints every key that 0.2.0 printed, with a value of the same type."""

import json
import shutil

import pytest
from support.config import make_raw_server_config, write_user_config
from support.endpoint import HttpResponse, make_call, make_tool_call_response
from support.paths import ROOT
from support.processes import run_cli

from mcp_chat.base.storage import APP_DIRECTORIES

SAMPLES = ROOT / "tests/stored/0.2.0"
EXPECTED = json.loads((SAMPLES / "json-output.json").read_bytes())

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def sample_files(model):
    shutil.copytree(SAMPLES / "data", APP_DIRECTORIES.user_data_path)
    for name in ("bundled.toml", "cases.toml", "schema.json"):
        shutil.copy(SAMPLES / name, name)


def list_typed_paths(value, path=""):
    """Return the path and the JSON type of each scalar in `value`. The items of a list share one path."""
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in list_typed_paths(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {found for item in value for found in list_typed_paths(item, f"{path}[]")}
    return {(path, "number" if type(value) in (int, float) else type(value).__name__)}


def find_missing_paths(expected, actual):
    return list_typed_paths(expected) - list_typed_paths(actual)


@pytest.mark.parametrize("command_line", EXPECTED["commands"])
def test_command_output_keeps_keys(command_line):
    output = json.loads(run_cli("--json", *command_line.split()).stdout)
    assert find_missing_paths(EXPECTED["commands"][command_line], output) == set()


def test_events_keep_keys(model):
    write_user_config(s=make_raw_server_config(), t=make_raw_server_config())
    calls = [make_call("s__write", steps=1, seconds=0.01), make_call("t__write")]
    busy_response = HttpResponse(503, "busy", {"Retry-After": "0.01"})
    model.script = [busy_response, make_tool_call_response(*calls, reasoning="hm"), "[1]"]
    result = run_cli("--json", "--allow", "s.*", "--allow", "absent", "--schema", "schema.json", "-p", "go")
    events = [json.loads(line) for line in result.stdout.splitlines()]
    for event_type, expected_event in EXPECTED["events"].items():
        events_of_type = [event for event in events if event["type"] == event_type]
        assert find_missing_paths([expected_event], events_of_type) == set(), event_type


def test_batch_row_keeps_keys(model):
    write_user_config(t=make_raw_server_config())
    model.script = [make_tool_call_response(make_call("t__write")), "[1]"]
    row = json.loads(run_cli("--each", "--schema", "schema.json", "-p", "go", input="one\n").stdout)
    assert find_missing_paths(EXPECTED["each"], row) == set()
