"""Builds the command that upgrades this installation, or adds an extra to it.

The command always names the source that was installed. A bare name would be looked up on PyPI, where it is not ours.
"""

import json
import sys
from importlib.metadata import Distribution, distributions
from importlib.util import find_spec
from pathlib import Path
from urllib.request import url2pathname

from mcp_chat.errors import quote_shell_argument

DISTRIBUTION_NAME = "mcp-chat-host"
_MODULES_BY_EXTRA = {"local": "xllamacpp", "langchain": "langchain_core"}


def format_install_hint(*extras: str) -> str:
    """Return the instruction to reinstall from the original source, with `extras` and those already installed."""
    installed_extras = [extra for extra, module in _MODULES_BY_EXTRA.items() if find_spec(module)]
    return build_install_hint(_find_distribution(), Path(sys.prefix), sorted({*extras, *installed_extras}))


def _find_distribution() -> Distribution | None:
    """Return the distribution whose command runs this package. Before 0.3.0 it had another name."""
    for distribution in distributions():
        if any(entry_point.value == "mcp_chat.cli:main" for entry_point in distribution.entry_points):
            return distribution
    return None


def build_install_hint(distribution: Distribution | None, prefix: Path, extras: list[str]) -> str:
    """Return the instruction to reinstall `distribution` with `extras` into the environment at `prefix`."""
    origin = json.loads((distribution and distribution.read_text("direct_url.json")) or "{}")
    installer = ((distribution and distribution.read_text("INSTALLER")) or "").strip()
    if (prefix / "uv-receipt.toml").exists():
        command = ["uv", "tool", "install", "--force", "--reinstall"]
    elif (prefix / "pipx_metadata.json").exists():
        command = ["pipx", "install", "--force"]
    elif installer == "uv":  # its environments have no pip
        command = ["uv", "pip", "install", "--python", sys.executable, "--upgrade"]
    else:
        command = [sys.executable, "-m", "pip", "install", "--upgrade"]
    if origin.get("dir_info", {}).get("editable"):
        command.append("--editable")

    url = origin.get("url", "")
    suffix = f"[{','.join(extras)}]" if extras else ""
    if vcs := origin.get("vcs_info"):
        revision = f"@{vcs['requested_revision']}" if "requested_revision" in vcs else ""
        source = f"{DISTRIBUTION_NAME}{suffix} @ {vcs['vcs']}+{url}{revision}"
    elif url.startswith("file:"):
        source = url2pathname(url.removeprefix("file:")) + suffix
    elif url:
        source = f"{DISTRIBUTION_NAME}{suffix} @ {url}"
    else:
        source = f".{suffix}"
    command_line = " ".join(map(quote_shell_argument, [*command, source]))
    return f"run: {command_line}" if url else f"run in the project directory: {command_line}"
