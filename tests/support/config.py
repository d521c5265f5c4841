"""Builds server settings and writes the user's `servers.toml`."""

import json
import sys
from pathlib import Path

import tomlkit

from mcp_chat.base.storage import APP_DIRECTORIES
from mcp_chat.config.settings import Settings, read_layers
from mcp_chat.config.trust_store import USE_DIRECTORY, grant_trust
from mcp_chat.config.workspace import Workspace
from support.paths import ROOT


def make_raw_server_config(*flags, **settings):
    """Return the config of `raw_server.py` with the command-line `flags` and the additional `settings`."""
    return {"command": sys.executable, "args": ["-S", str(ROOT / "tests/support/raw_server.py"), *flags], **settings}


def make_stdio_config(argv, **settings):
    return {"command": argv[0], "args": argv[1:], **settings}


def write_user_config(chat=None, model=None, trusted=True, **servers):
    """Write the user's `servers.toml` and return its path. If `trusted`, also trust the working directory."""
    if trusted:
        grant_trust(Path.cwd(), [USE_DIRECTORY])
    path = APP_DIRECTORIES.user_config_path / "servers.toml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(tomlkit.dumps({"chat": chat or {}, "model": model or {}, "servers": servers}), encoding="utf-8")
    return path


def read_settings(**options):
    workspace = Workspace.from_directory()
    return Settings(workspace, options, *read_layers(workspace, options))


def make_catalog_server_config(tools, *flags, **settings):
    """Return the config of a `raw_server.py` whose `tools/list` returns the definitions in `tools`."""
    catalog_count = len(list(Path.home().glob("catalog*")))
    path = Path.home() / f"catalog{catalog_count}.json"
    path.write_text(json.dumps(tools))
    return make_raw_server_config(f"catalog={path}", *flags, **settings)
