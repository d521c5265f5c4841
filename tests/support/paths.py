"""Locations of the checkout and of test data."""

import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EXTRAS = ROOT / ".extras"
MODELS = EXTRAS / "mcp-chat/models"


def get_external_data(name):
    """Return the path of the third-party data file `name`, which cannot be redistributed. Skip if it is missing."""
    if not (path := ROOT.parent / "shared" / name).exists():
        pytest.skip(f"The external data file {name} does not exist")
    return path


def is_private(path):
    """Return whether only the owner can access `path`. Always true on Windows, where the directory's ACL applies."""
    return sys.platform == "win32" or path.stat().st_mode & 0o077 == 0
