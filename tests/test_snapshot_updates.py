"""Updating a snapshot file loses nothing that it contained."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.config import make_raw_server_config, write_user_config
from support.processes import run_cli, skip_on_windows

from mcp_chat.authoring.snapshot import read_snapshots, update_snapshots


@pytest.mark.slow
def test_concurrent_updates_keep_every_server(tmp_path):
    path = tmp_path / "snapshot.json"
    write_user_config(a=make_raw_server_config(), b=make_raw_server_config())
    with ThreadPoolExecutor() as executor:
        list(executor.map(lambda name: run_cli("check", name, "--snapshot", path, "--update"), "ab"))
    assert list(read_snapshots(path)) == ["a", "b"]


@skip_on_windows("it has no file size limit")
def test_failed_write_keeps_snapshot(tmp_path):
    import resource

    path = tmp_path / "snapshot.json"
    update_snapshots(path, {"a": {}}, [])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            update_snapshots(path, {"b": {"instructions": "x" * 2000}}, [])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_snapshots(path) == {"a": {}}
