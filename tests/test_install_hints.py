"""An installation hint names the installed source and uses the tool that installed it."""

import json
from importlib.metadata import Distribution

import pytest

from mcp_chat.base.installation import build_install_hint


@pytest.mark.parametrize(
    ("installer", "marker_file", "expected"),
    [
        ("pip", "other", " -m pip install "),
        ("uv", "other", "uv pip install --python "),
        ("uv", "uv-receipt.toml", "uv tool install "),
        ("pip", "pipx_metadata.json", "pipx install "),
    ],
)
def test_hint_uses_installer_and_source(tmp_path, installer, marker_file, expected):
    (tmp_path / marker_file).touch()
    (tmp_path / "INSTALLER").write_text(installer)
    origin = {"url": "https://example.com/a.git", "vcs_info": {"vcs": "git", "requested_revision": "main"}}
    (tmp_path / "direct_url.json").write_text(json.dumps(origin))
    hint = build_install_hint(Distribution.at(tmp_path), tmp_path, ["local"])
    assert expected in hint
    assert "mcp-chat-host[local] @ git+https://example.com/a.git@main" in hint


def test_hint_without_source_names_project_directory(tmp_path):
    assert build_install_hint(None, tmp_path, []).startswith("run in the project directory: ")
