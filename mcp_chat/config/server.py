"""The resolved configuration of one server."""

import os
import re
import shlex
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

from mcp_chat.base.child_environment import TARGET_VARIABLES
from mcp_chat.base.json_codec import JsonObject, hash_json
from mcp_chat.base.masking import MASK, find_url_secrets, is_secret_setting, mask_text, register_secrets
from mcp_chat.base.text import encode_utf8
from mcp_chat.base.urls import validate_http_url
from mcp_chat.config.secret_values import find_argument_secrets, find_setting_secrets, find_url_credentials
from mcp_chat.config.targets import split_command
from mcp_chat.config.variables import VARIABLE_REFERENCE, escape_references, expand_variables
from mcp_chat.config.workspace import Workspace
from mcp_chat.errors import UsageError


@dataclass(frozen=True)
class ServerConfig:
    name: str
    command: str = ""
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str = ""
    example: str = ""
    url: str = ""
    transport: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    oauth: JsonObject = field(default_factory=dict)
    protocol: str = ""
    enabled: bool = True
    parallel: bool = False
    keep: bool = False
    lazy: bool = False
    required: bool = False
    watch: Sequence[str] | None = None  # globs on its source files; None for the default
    timeout: float = 120
    startup_timeout: float = 30
    stop_timeout: float = 2
    allow: Sequence[str] = ()
    deny: Sequence[str] = ()
    only: Sequence[str] | None = None  # an empty list denies every tool
    pin: Sequence[str] = ()
    roots: Sequence[str] = ()

    inherited_only: Sequence[str] | None = None  # the `only` of the user's server that this one replaces
    workspace_directory: str = ""
    inherited_targets: Mapping[str, str] = field(default_factory=dict)  # the workspace's `TARGET_VARIABLES`
    origin: str = ""  # the path of the defining file, or a hash of the target of an ad hoc server
    config_error: str = ""  # why the server cannot start; stored instead of raised, so that other servers still start
    is_user_server: bool = False  # defined in the user's file without `cwd`, so it runs in any working directory
    uses_isolated_directory: bool = False  # a user server that runs in a private directory for lack of trust

    @property
    def target(self) -> str:
        """The URL or the command line for display, with secrets masked."""
        if self.url:
            return mask_text(self.url)
        program = ["example", self.example] if self.example else [self.command]
        return mask_text(shlex.join([*program, *self.args]))

    def has_same_target(self, other: ServerConfig) -> bool:
        """Return whether `other` has the same URL, or runs the same command in the same directory."""
        if self.url or other.url:
            return self.url.rstrip("/") == other.url.rstrip("/")
        directory = os.path.normpath(self.cwd or self.workspace_directory)
        other_directory = os.path.normpath(other.cwd or other.workspace_directory)
        return directory == other_directory and self._resolve_argv(directory) == other._resolve_argv(directory)

    def _resolve_argv(self, directory: str) -> list[str]:
        """Return the command and its arguments, with every path that exists in `directory` made absolute."""
        return [_resolve_existing_path(argument, directory) for argument in (self.command, *self.args)]

    @property
    def request_headers(self) -> Mapping[str, str]:
        """`headers`, plus Basic authorization if `url` contains a username and password."""
        parts = urlsplit(self.url)
        if parts.username is None:
            return self.headers
        credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        return {"Authorization": f"Basic {b64encode(encode_utf8(credentials)).decode()}", **self.headers}

    @cached_property
    def fingerprint(self) -> str:
        """A hash that identifies the program or URL.

        Scripts are hashed by absolute path, because `python server.py` is a different program in each directory.
        """
        directory = self.cwd
        if self.is_user_server:  # the same server in every working directory
            directory = os.path.expanduser("~")
        return hash_json([self.url, self.example, directory, self._resolve_argv(directory or self.workspace_directory)])

    @cached_property
    def environment_fingerprint(self) -> str:
        """A hash of `env` and `headers`, which select what the server accesses.

        Credentials are excluded, because stored grants contain this hash. `credential_fingerprint` includes them.
        """
        inherited_variables = self.inherited_targets if self.command else {}
        env = {
            name: _strip_credential(name, value, self.workspace_directory)
            for name, value in {**inherited_variables, **self.env}.items()
        }
        headers = {
            name.lower(): _strip_credential(name, value, self.workspace_directory)
            for name, value in self.headers.items()
        }
        return hash_json([env, headers])

    @cached_property
    def credential_fingerprint(self) -> str:
        """A hash of every value that may be a credential. Another credential may select another account."""
        headers = {name.lower(): value for name, value in self.headers.items()}
        return hash_json([sorted(values.items()) for values in (self.env, headers, self.oauth)])


def _resolve_existing_path(argument: str, directory: str) -> str:
    path = os.path.join(directory, argument)
    if argument and os.path.exists(path):
        return os.path.normpath(path)
    return argument


def _strip_credential(name: str, value: str, directory: str) -> str:
    """Return `value` without its credential.

    An address or a file path identifies a resource, even under a `name` such as TOKEN_URL, so only an embedded
    password is removed from it.
    """
    is_location = "://" in value or ";" in value or os.path.isfile(os.path.join(directory, value))
    if is_secret_setting(name, value) and not is_location:
        return MASK
    value = re.sub(r"(://[^/:@]*):[^/@]*@", r"\1@", value)
    return re.sub(r"(?i)\b(password|pwd|token|api_?key)=[^;&\s]*", r"\1=", value)


def resolve_server(
    name: str,
    table: JsonObject,
    variables: Mapping[str, str],
    location: str,
    base_directory: Path,
    workspace: Workspace,
) -> ServerConfig:
    """Build a `ServerConfig` from `table`, expanding `variables` and resolving paths against `base_directory`.

    An error is not raised but stored in the result, prefixed with `location`, the source of `table`.
    """
    targets = {variable: value for variable, value in workspace.environment.items() if variable in TARGET_VARIABLES}
    server = ServerConfig(name, workspace_directory=str(workspace.directory), inherited_targets=targets)
    try:
        values = expand_variables(substitute_server_env(table), variables, location)
        register_server_secrets(values)
        if table.get("url"):
            validate_http_url(values["url"], location)
        check_headers(values.get("headers", {}), location)
        command = values.get("command", "")
        if " " in command and not values.get("args") and not workspace.has_program(command):
            values["command"], *values["args"] = split_command(command)
    except UsageError as error:
        return replace(server, **table, config_error=str(error))
    if "command" in values:
        values["command"] = os.path.expanduser(values["command"])
    if "cwd" in values:
        values["cwd"] = str(base_directory / os.path.expanduser(values["cwd"]))
    values["args"] = [os.path.expanduser(argument) for argument in values.get("args", ())]
    values["roots"] = [os.path.normpath(base_directory / os.path.expanduser(root)) for root in values.get("roots", ())]
    return replace(server, **values)


def substitute_server_env(table: JsonObject) -> JsonObject:
    """Return `table` with the references in `args` to variables of its `env` substituted."""
    env = table.get("env")
    if not env:
        return table
    args = table.get("args", ())
    server_expands_references = any("mcp-remote" in argument for argument in [table.get("command", ""), *args])

    def substitute_reference(match: re.Match[str], is_header: bool) -> str:
        if match["escape"] or match["name"] not in env:
            return match[0]
        if server_expands_references or is_header:  # pass the reference, so the secret is not on the command line
            return escape_references("${" + match["name"] + "}")
        return str(env[match["name"]])

    substituted_args = []
    for previous, argument in pairwise(["", *args]):
        is_header = previous == "--header"
        substituted_args.append(VARIABLE_REFERENCE.sub(partial(substitute_reference, is_header=is_header), argument))
    return {**table, "args": substituted_args}


def register_server_secrets(values: JsonObject) -> None:
    """Register the secrets in the server table `values` for masking."""
    url = values.get("url", "")
    register_secrets(*find_url_secrets(url), *find_url_credentials(url))  # the former accepts a malformed URL
    for previous, argument in pairwise(["", values.get("command", ""), *values.get("args", ())]):
        register_secrets(*find_argument_secrets(previous, argument))
    for name, value in [*values.get("env", {}).items(), *values.get("headers", {}).items()]:
        register_secrets(*find_setting_secrets(name, str(value)))
    for name, value in values.get("oauth", {}).items():
        if isinstance(value, str) and is_secret_setting(name, value):
            register_secrets(value)


def check_headers(headers: Mapping[str, str], location: str) -> None:
    for name, value in headers.items():
        is_valid_name = re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.A)
        if not (is_valid_name and value.isascii() and value.isprintable()):
            message = f"{location}: the header {name} has a line break or a character outside ASCII"
            raise UsageError(message, "Retype it.")
