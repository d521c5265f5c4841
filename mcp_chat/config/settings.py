"""Merges the sources of settings in order of precedence."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mcp_chat.base.json_codec import JsonObject, hash_json
from mcp_chat.base.masking import is_secret_setting, register_secrets
from mcp_chat.base.storage import APP_DIRECTORIES
from mcp_chat.base.urls import add_default_scheme
from mcp_chat.config.agent_config import AgentConfig, PermissionRules
from mcp_chat.config.endpoint import Endpoint, EndpointSource, build_source_from_variables, resolve_endpoint
from mcp_chat.config.instructions import Instructions, read_instructions
from mcp_chat.config.loader import read_config, read_native_config
from mcp_chat.config.options import Options
from mcp_chat.config.server import ServerConfig, resolve_server
from mcp_chat.config.targets import build_server_table, derive_server_name
from mcp_chat.config.user_servers import resolve_user_server_paths
from mcp_chat.config.validation import ConfigFile
from mcp_chat.config.variables import (
    UnresolvedValue,
    escape_references,
    expand_dotenv,
    expand_variables,
    find_references,
    read_dotenv,
    require_resolved,
)
from mcp_chat.config.workspace import Workspace
from mcp_chat.errors import UsageError, format_suggestion


@dataclass
class ConfigLayer:
    """The `servers.toml` and `.env` of one directory."""

    config: ConfigFile
    dotenv: dict[str, str] = field(default_factory=dict)
    dotenv_path: Path = Path(".env")
    warnings: list[str] = field(default_factory=list)
    adjacent_layer: ConfigLayer | None = None  # the `.env` beside `config`, if that was given with --config

    @classmethod
    def read(cls, directory: Path, *, with_config: bool = True) -> ConfigLayer:
        config = ConfigFile(directory / "servers.toml")
        if with_config and config.path.exists():
            config = read_native_config(config.path)
        warnings: list[str] = []
        return cls(config, read_dotenv(directory / ".env", warnings), directory / ".env", warnings)


def read_layers(workspace: Workspace, options: Options, *, with_config: bool = True) -> tuple[ConfigLayer, ConfigLayer]:
    """Return the user's layer and the working directory's layer. `--config` replaces both `servers.toml` files."""
    config_option = options.get("config")
    user_layer = ConfigLayer.read(APP_DIRECTORIES.user_config_path, with_config=with_config and not config_option)
    is_directory_loaded = workspace.is_config_directory
    if config_option:
        path = workspace.resolve_path(config_option)
        user_layer.config = read_config(path, workspace)
        user_layer.warnings += [f"{config_option}: {message}" for message in user_layer.config.import_messages]
        if path.parent != APP_DIRECTORIES.user_config_path:
            user_layer.adjacent_layer = ConfigLayer.read(path.parent, with_config=False)
            user_layer.warnings += user_layer.adjacent_layer.warnings
        is_directory_loaded |= path.parent.resolve() == workspace.directory
    if is_directory_loaded:
        return user_layer, ConfigLayer(ConfigFile(Path("servers.toml")))
    return user_layer, ConfigLayer.read(workspace.directory, with_config=with_config and not config_option)


class Settings:
    def __init__(self, workspace: Workspace, options: Options, *layers: ConfigLayer) -> None:
        """Merge `options` and `layers`, which are ordered from the lowest precedence to the highest."""
        self.workspace = workspace
        self.options = options
        self.warnings: list[str] = []
        self._layers = layers
        self._dotenv_layers = [*layers, *(layer.adjacent_layer for layer in layers if layer.adjacent_layer)]
        self._dotenv_sources: list[EndpointSource] = []
        self.variables = self._read_variables()

        # Never read from the directory's .env: the holder of that certificate's key could intercept every connection.
        certificate_file = expand_variables(layers[0].dotenv.get("SSL_CERT_FILE", ""), self.variables)
        if certificate_file:
            self.workspace = replace(workspace, certificate_file=str(workspace.resolve_path(certificate_file)))

        self.providers: dict[str, EndpointSource] = {}
        for layer in layers:
            for name, table in layer.config.get_table("providers").items():
                self.providers[name] = EndpointSource(layer.config.locate_key("providers", name), table)
        self.save = options.get("save", self._is_enabled_in_every_layer("save"))
        self.directory_system_prompt = _get_system_prompt(layers[1]) if len(layers) > 1 else ""
        self.named_servers = set(options.get("use", ())) - {"none"}  # those given with --use or --server
        self.servers = self._resolve_servers()
        self.agent_config = self.resolve_agent_config(options)
        if not self.agent_config.system:
            self.read_instructions(self.warnings)  # only to collect the warnings

    def resolve_agent_config(self, options: Options) -> AgentConfig:
        """Return the configuration of an agent with these `options`, which take precedence over the files."""
        chat: JsonObject = {}
        for layer in self._layers:
            chat.update(layer.config.get_table("chat"))
        chat.update(options)
        endpoint = None
        # Commands that use no model need no API key. Those that do get the error from `resolve_endpoint` later.
        with suppress(UsageError):
            endpoint = self.resolve_endpoint(options)
        server_names = None
        if options.get("use") != self.options.get("use"):  # otherwise `servers` has been filtered already
            server_names = frozenset(_select_servers(dict(self.servers), options.get("use", ())))
        return AgentConfig(
            options=options,
            endpoint=endpoint,
            system=options.get("system") or self._resolve_system_prompt(),
            append_system=options.get("append_system", ""),
            server_names=server_names,
            rules=PermissionRules.from_options(options),
            tool_mode=chat.get("tool_mode", AgentConfig.tool_mode),
            max_rounds=chat.get("max_rounds", AgentConfig.max_rounds),
            result_budget=chat.get("result_budget", AgentConfig.result_budget),
            scripts=self._is_enabled_in_every_layer("scripts"),
        )

    def _is_enabled_in_every_layer(self, key: str) -> bool:
        return all(layer.config.get_table("chat").get(key, True) for layer in self._layers)

    @property
    def files(self) -> list[Path]:
        paths = [layer.config.path for layer in self._layers if layer.config.text]
        paths += [layer.dotenv_path for layer in self._dotenv_layers if layer.dotenv_path.is_absolute()]
        return [path for path in paths if path.is_file()]

    def _read_variables(self) -> dict[str, str]:
        """Merge the `.env` files with the environment, which takes precedence, and register secrets for masking."""
        environment = {name: value for name, value in self.workspace.environment.items() if value}
        dotenv_variables: dict[str, str] = {}
        defaults = _get_default_directory_variables(environment) | {"PWD": str(self.workspace.directory)}
        for layer in self._dotenv_layers:
            values = expand_dotenv(layer.dotenv, layer.dotenv_path, defaults | dotenv_variables, environment)
            self._dotenv_sources.append(build_source_from_variables(str(layer.dotenv_path), values))
            dotenv_variables.update(values)
        variables = defaults | dotenv_variables | environment
        for name in [*dotenv_variables, *find_references([layer.config.data for layer in self._layers])]:
            value = variables.get(name, "")
            if isinstance(value, UnresolvedValue):  # masking it would hide the reference in its error message
                continue
            if name != "PWD" and is_secret_setting(name, value):  # PWD is the working directory, not a password
                register_secrets(value)
        return variables | {"PWD": str(self.workspace.directory)}

    def _resolve_system_prompt(self) -> str:
        """Return the custom system prompt, or "". The working directory's prompt requires trust, like its AGENTS.md."""
        if self.directory_system_prompt and self.workspace.is_trusted:
            return self.directory_system_prompt
        return _get_system_prompt(self._layers[0])

    def read_instructions(self, warnings: list[str]) -> dict[str, Instructions]:
        """Read each `AGENTS.md` from disk, keyed by scope: "user", or "folder" for the working directory.

        The keys become part of context entry names, which are stored and sent to the model, so they must not change.
        """
        by_scope = {"user": read_instructions(APP_DIRECTORIES.user_config_path, warnings)}
        if self.workspace.is_trusted and not self.workspace.is_config_directory:
            by_scope["folder"] = read_instructions(self.workspace.directory, warnings)
        return {scope: instructions for scope, instructions in by_scope.items() if instructions}

    def _resolve_servers(self) -> Mapping[str, ServerConfig]:
        default_servers = {
            "calculator": ServerConfig(
                "calculator", example="calculator", workspace_directory=str(self.workspace.directory)
            )
        }
        servers: dict[str, ServerConfig] = {}
        for layer in self._layers:
            for name, table in layer.config.get_table("servers").items():
                server = self._resolve_configured_server(layer.config, name, table)
                if name in servers:  # the directory's layer can replace a server, but cannot lift its restrictions
                    deny = list(dict.fromkeys([*servers[name].deny, *server.deny]))
                    server = replace(server, deny=deny, inherited_only=servers[name].only)
                servers[name] = server

        if "use" in self.options:
            servers = _select_servers(servers or default_servers, self.options["use"])

        for target in self.options.get("servers", ()):
            server = self._resolve_ad_hoc_server(build_server_table([target], self.workspace), "--server", servers)
            servers[server.name] = replace(server, enabled=True)
            self.named_servers.add(server.name)
        if "use" in self.options:
            return servers

        url = add_default_scheme(require_resolved(self.variables.get("MCP_SERVER_URL", "")))
        if url:
            server = self._resolve_ad_hoc_server({"url": escape_references(url)}, "MCP_SERVER_URL", servers)
            servers[server.name] = server
        return servers or default_servers

    def _resolve_ad_hoc_server(
        self, table: JsonObject, location: str, existing_servers: Mapping[str, ServerConfig]
    ) -> ServerConfig:
        """Resolve a server that is given for this run only.

        If one of `existing_servers` has the same target, return that server, so that its name and rules apply.
        """
        name = _make_unique_name(derive_server_name(table), existing_servers)
        server = resolve_server(name, table, self.variables, location, self.workspace.directory, self.workspace)
        for existing_server in existing_servers.values():
            if existing_server.has_same_target(server):
                return existing_server
        return replace(server, origin=hash_json(table))

    def _resolve_configured_server(self, file: ConfigFile, name: str, table: JsonObject) -> ServerConfig:
        path = self.workspace.resolve_path(file.path)
        directory = path.parent
        is_user_file = directory == APP_DIRECTORIES.user_config_path
        if not is_user_file and "command" in table and directory.resolve() != self.workspace.directory:
            table = {"cwd": ".", **table}  # a command in a --config file runs the same from any working directory
        server = resolve_server(name, table, self.variables, str(file.path), directory, self.workspace)
        if server.config_error:  # finding the line number scans the file, so it is done only for an error message
            location = file.locate_key("servers", name)
            server = resolve_server(name, table, self.variables, location, directory, self.workspace)
        if is_user_file:
            server = resolve_user_server_paths(server, self.workspace)
        return replace(server, origin=str(path))

    def resolve_endpoint(self, options: Options) -> Endpoint:
        """Return the endpoint that `options` and the settings select, or raise a `UsageError` on what is missing."""
        files = [layer.config for layer in reversed(self._layers) if layer.config.get_table("model")]
        file_sources = [EndpointSource(file.locate_key("model"), file.get_table("model")) for file in files]
        variable_sources = [
            build_source_from_variables("In the environment", self.workspace.environment),
            *reversed(self._dotenv_sources),
        ]
        if self.options.get("config"):
            sources = [_build_source_from_options(options), *file_sources, *variable_sources]
        else:
            sources = [_build_source_from_options(options), *variable_sources, *file_sources]
        return resolve_endpoint(sources, self.providers, self.variables)


def _get_system_prompt(layer: ConfigLayer) -> str:
    return str(layer.config.get_table("model").get("system", ""))


def _select_servers(servers: dict[str, ServerConfig], names: Sequence[str]) -> dict[str, ServerConfig]:
    """Return the `servers` that are listed in `names`, enabling any that are disabled."""
    for name in names:
        if name not in servers and name != "none":
            raise UsageError(f"--use: there is no server {name}", format_suggestion(name, servers))
    return {name: replace(server, enabled=True) for name, server in servers.items() if name in names}


def _get_default_directory_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return defaults for `HOME` and `TMPDIR`, so that settings can reference them on every platform."""
    temp_directory = environment.get("TMPDIR") or environment.get("TEMP") or "/tmp"
    return {"HOME": str(Path.home()), "TMPDIR": temp_directory}


def _build_source_from_options(options: Options) -> EndpointSource:
    values = {"provider": options.get("provider"), "base_url": options.get("base_url"), "name": options.get("model")}
    if options.get("api_key_env"):
        values["api_key"] = "${" + options["api_key_env"] + "}"
    return EndpointSource("On the command line", {key: value for key, value in values.items() if value})


def _make_unique_name(base_name: str, servers: Mapping[str, ServerConfig]) -> str:
    name = base_name
    suffix = 1
    while name in servers:
        suffix += 1
        name = f"{base_name}{suffix}"
    return name
