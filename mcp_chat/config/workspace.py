"""The directory and the environment that a host works in. No lower layer reads them from the process."""

import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from mcp_chat.base.storage import APP_DIRECTORIES


@dataclass(frozen=True)
class Workspace:
    directory: Path
    environment: Mapping[str, str] = field(repr=False)

    # Known once the settings have been loaded:
    certificate_file: str = ""  # SSL_CERT_FILE from the user's .env
    is_trusted: bool = False

    @classmethod
    def from_directory(cls, directory: str | Path = ".") -> Self:
        """Return an untrusted workspace with a copy of the process's environment.

        `directory` is normalized as `os.getcwd` would return it, because trust and conversations are keyed by it.
        """
        path = os.path.expanduser(directory)
        absolute_path = os.path.abspath(path) if sys.platform == "win32" else os.path.realpath(path)
        return cls(Path(absolute_path), dict(os.environ))

    @property
    def is_home_directory(self) -> bool:
        return self.directory == Path.home().resolve()

    @property
    def is_config_directory(self) -> bool:
        return self.directory == APP_DIRECTORIES.user_config_path.resolve()

    @property
    def network_environment(self) -> Mapping[str, str]:
        """The environment for HTTP clients, which read proxies and `SSL_CERT_FILE` from it."""
        if self.certificate_file:
            return {**self.environment, "SSL_CERT_FILE": self.certificate_file}
        return self.environment

    def resolve_path(self, path: str | Path) -> Path:
        """Return `path` with `~` expanded, and relative to the workspace's directory unless it is absolute."""
        return self.directory / os.path.expanduser(path)  # Path.expanduser raises for a name such as ~cases.toml

    def has_program(self, command: str) -> bool:
        if os.path.dirname(command):
            command = str(self.resolve_path(command))
        return bool(shutil.which(command, path=self.environment.get("PATH")))
