"""Locates the config files of third-party MCP hosts, and the project that a file belongs to."""

from pathlib import Path

import platformdirs

_APP_CONFIG_PATTERNS = [  # relative to the platform's config directory
    "Claude/claude_desktop_config.json",
    "Code/User/mcp.json",
    "Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
    "Zed/settings.json",
]
_APP_DATA_PATTERNS = ["Packages/Claude_*/LocalCache/Roaming/Claude/claude_desktop_config.json"]  # Microsoft Store
_HOME_PATTERNS = [
    ".claude.json",
    ".cline/data/settings/cline_mcp_settings.json",
    ".copilot/mcp-config.json",
    ".codeium/windsurf/mcp_config.json",
    ".config/opencode/opencode.json*",
    ".config/zed/settings.json",
]
_HOME_OR_PROJECT_PATTERNS = [".cursor/mcp.json", ".gemini/settings.json", ".codex/config.toml", ".qwen/settings.json"]
_PROJECT_PATTERNS = [".mcp.json", "opencode.json*", ".vscode/mcp.json", ".zed/settings.json", ".roo/mcp.json"]


def find_third_party_config_files(working_directory: Path) -> list[Path]:
    locations = [
        (platformdirs.user_config_path(roaming=True), _APP_CONFIG_PATTERNS),
        (platformdirs.user_data_path(), _APP_DATA_PATTERNS),
        (Path.home(), _HOME_PATTERNS + _HOME_OR_PROJECT_PATTERNS),
        (working_directory, _HOME_OR_PROJECT_PATTERNS + _PROJECT_PATTERNS),
    ]
    matches = [path for directory, patterns in locations for pattern in patterns for path in directory.glob(pattern)]
    return [path for path in dict.fromkeys(matches) if path.is_file()]


def find_project_directory(file: Path) -> Path | None:
    """Return the project directory that `file` configures, or None if `file` applies in every directory."""
    if any(file.match(pattern) for pattern in _HOME_PATTERNS):
        return None
    for pattern in _HOME_OR_PROJECT_PATTERNS + _PROJECT_PATTERNS:
        if file.match(pattern):
            directory = file.parents[pattern.count("/")].resolve()
            return None if directory == Path.home().resolve() else directory
    return None
