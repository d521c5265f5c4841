"""Fingerprinting of what a server's config launches.

Cached tools and daemon-hosted servers stay valid while their settings and source are unchanged.
"""

import glob
import os
from collections.abc import Mapping
from contextlib import suppress

from mcp_chat import __version__
from mcp_chat.base.executables import find_executable
from mcp_chat.base.json_codec import hash_json
from mcp_chat.base.storage import APP_DIRECTORIES
from mcp_chat.config.server import ServerConfig
from mcp_chat.servers.source_discovery import find_scripts, find_source_directories, list_code_files
from mcp_chat.servers.tool import make_portable_name


def get_working_directory(config: ServerConfig) -> str:
    if config.url:
        return ""
    if config.uses_isolated_directory:
        return str(APP_DIRECTORIES.user_data_path / "servers" / make_portable_name(config.name, ""))
    return config.cwd or config.workspace_directory


def find_program(config: ServerConfig, environment: Mapping[str, str]) -> str:
    """Return the path of the server's executable, or an empty string if it has none."""
    if not config.command:
        return ""
    return find_executable(config.command, {**environment, **config.env}, get_working_directory(config)) or ""


def find_source_files(config: ServerConfig, environment: Mapping[str, str]) -> list[str]:
    """Return the files that match `config.watch`, or by default the server's executable and its code files.

    The default excludes data and settings files, because a server may write those itself.
    """
    directory = get_working_directory(config)
    if config.watch is not None:
        patterns = [os.path.join(glob.escape(directory), os.path.expanduser(pattern)) for pattern in config.watch]
        return [path for pattern in patterns for path in glob.glob(pattern, recursive=True) if os.path.isfile(path)]
    program = find_program(config, environment)
    if not program:
        return []
    directories = find_source_directories(config, program, directory, {**environment, **config.env})
    code_files = [path for source_directory in sorted(directories) for path in list_code_files(source_directory)]
    return [program, *find_scripts(config, program, directory), *code_files]


def get_modification_times(files: list[str]) -> dict[str, int]:
    times = {}
    for path in files:
        with suppress(OSError):
            times[path] = os.stat(path).st_mtime_ns
    return times


def compute_launch_fingerprint(config: ServerConfig, environment: Mapping[str, str]) -> str:
    """Return the tool cache's key. It covers only the entry points, so that startup scans no directory."""
    program = find_program(config, environment)
    entry_points = [program, *find_scripts(config, program, get_working_directory(config))]
    return hash_json([compute_settings_fingerprint(config, environment), get_modification_times(entry_points)])


def compute_settings_fingerprint(config: ServerConfig, environment: Mapping[str, str]) -> str:
    """Return a hash of the launch settings. Hashing avoids storing secrets."""
    program = find_program(config, environment)
    process_settings = [
        config.command,
        program,
        config.example,
        list(config.args),
        dict(config.env),
        get_working_directory(config),
    ]
    remote_settings = [config.url, dict(config.headers), config.oauth, config.transport]
    return hash_json(
        [
            __version__,
            process_settings,
            remote_settings,
            list(config.roots),
            config.protocol,
            config.environment_fingerprint,
        ]
    )
