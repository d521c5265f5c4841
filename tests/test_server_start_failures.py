"""A server that cannot start is reported to the model, and fails a non-interactive turn that needs it."""

import json
import shlex

import pytest
from support.config import make_raw_server_config, write_user_config
from support.processes import run_cli

from mcp_chat import open_host

pytestmark = pytest.mark.slow

BROKEN = make_raw_server_config("die=broken")


def test_one_shot_exits_1_if_only_server_cannot_start(model):
    write_user_config(broken=BROKEN)
    result = run_cli("-p", "hi")
    assert (result.returncode, result.stdout) == (1, "Done.\n")


def test_each_fails_if_server_from_command_line_cannot_start(model):
    write_user_config(s=make_raw_server_config())
    result = run_cli("-p", "hi", "--each", "--server", shlex.join([BROKEN["command"], *BROKEN["args"]]), input="a\n")
    assert (result.returncode, json.loads(result.stdout)["status"]) == (1, "failed")


@pytest.mark.parametrize(
    ("required", "use", "status"), [(False, None, "done"), (True, None, "failed"), (False, ["s", "broken"], "failed")]
)
async def test_only_required_or_named_server_fails_turn(model, required, use, status):
    write_user_config(s=make_raw_server_config(), broken=BROKEN | {"required": required})
    async with open_host(use=use) as host:
        assert (await host.run("hi")).status == status
    assert "unavailable: broken" in model.requests[0]["messages"][0]["content"]


async def test_required_server_with_cached_tools_fails_turn(model, home):
    dependency = home / "dependency"
    dependency.touch()
    write_user_config(s=make_raw_server_config(f"needs={dependency}", required=True, lazy=True))
    async with open_host() as host:
        assert (await host.run("hi")).status == "done"
    dependency.unlink()
    async with open_host() as host:
        assert (await host.run("hi")).error == "A required server could not start: s"
