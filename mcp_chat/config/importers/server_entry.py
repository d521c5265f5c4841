"""Converts one server entry of a third-party config file to a `servers.toml` table."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any

from mcp_chat.base.json_codec import JsonObject, as_dict, as_list, to_json
from mcp_chat.config.importers.placeholders import UNKNOWN_PLACEHOLDER
from mcp_chat.config.targets import split_command
from mcp_chat.config.validation import normalize_key
from mcp_chat.config.variables import expand_variables, read_dotenv
from mcp_chat.config.workspace import Workspace
from mcp_chat.errors import UsageError

# Third-party keys are listed in the form that `normalize_key` returns.
URL_KEYS = ("url", "httpurl", "serverurl", "baseurl", "uri")
_NESTED_TABLE_KEYS = ("transport", "command", "requestinit", "requestoptions")  # flattened into the entry
_IGNORED_KEYS = {
    *("name", "id", "description", "displayname", "title", "version", "comment", "$schema", "icon", "logourl", "tags"),
    *("provider", "providerurl", "source", "installsource", "gallery", "reference", "installedat", "trustedat"),
    *("istrusted", "shouldconfig", "required", "dev", "watchpaths", "longrunning", "debug"),
    "disabledautoapprovetools",  # in mcp-chat, every tool needs approval by default
}
_UNSUPPORTED_RESTRICTION_KEYS = ("sandboxenabled", "sandbox")
_OAUTH_KEYS = {
    "clientid": "client_id",
    "clientsecret": "client_secret",
    "scopes": "scopes",
    "scope": "scopes",
    "redirecturi": "redirect_uri",
    "issuer": "issuer",
}
_TIMEOUT_KEYS = {
    "timeout": "timeout",
    "tooltimeoutsec": "timeout",
    "startuptimeout": "startup_timeout",
    "startuptimeoutms": "startup_timeout",
    "startuptimeoutsec": "startup_timeout",
}
# A larger timeout is in milliseconds, as in most hosts. Cline uses seconds, up to an hour.
_MAX_TIMEOUT_SECONDS = 3600


class ImportedServerEntry:
    """Converts a third-party entry to the table `server`, and collects `messages` for the user.

    Each key is removed as it is converted, so that the remaining keys can be reported.
    """

    def __init__(self, raw_entry: JsonObject, base_directory: Path, workspace: Workspace) -> None:
        """Convert `raw_entry`, whose file paths are relative to `base_directory`."""
        self.server: JsonObject = {}
        self.messages: list[str] = []
        self._base_directory = base_directory
        self._workspace = workspace
        self._remaining: dict[str, tuple[str, Any]] = {}  # normalized key -> (raw key, value)
        self._add_keys(raw_entry)

        self._read_target()
        self._read_environment()
        self._read_headers()
        self._read_oauth()
        self._read_timeouts()
        self._read_permissions()
        self._read_enabled_state()
        self._report_remaining_keys()

    def _add_keys(self, table: JsonObject) -> None:
        for key, value in table.items():
            if normalize_key(key) in _NESTED_TABLE_KEYS and isinstance(value, dict):
                self._add_keys({"command" if name == "path" else name: item for name, item in value.items()})
            elif value not in (None, ""):
                self._remaining[normalize_key(key)] = (key, value)

    def _pop_value(self, *keys: str) -> Any:
        """Remove all `keys`, and return the value of the first that was present, or None."""
        values = [self._remaining.pop(key)[1] for key in keys if key in self._remaining]
        return values[0] if values else None

    def _peek_value(self, key: str) -> Any:
        return self._remaining[key][1] if key in self._remaining else None

    def _move_value(self, target_key: str, *source_keys: str) -> None:
        value = self._pop_value(*source_keys)
        if value is not None:
            self.server[target_key] = value

    def _read_target(self) -> None:
        self._move_value("command", "command", "cmd")
        self._move_value("args", "args")
        self._move_value("cwd", "cwd", "workingdirectory")
        self._move_value("url", *URL_KEYS)
        server = self.server
        if isinstance(server.get("args"), str):
            server["args"] = split_command(server["args"])
        if as_list(server.get("command")):
            server["command"], *args = server["command"]
            server["args"] = args + as_list(server.get("args"))

        transport = str(self._pop_value("type", "transport", "transporttype")).lower()
        if transport in ("ws", "websocket", "inmemory", "sdk"):
            raise UsageError(f"its type is {transport}, which works only in the original host")
        if transport == "sse" and "url" in server:
            server["transport"] = "sse"
        if "command" in server and "url" in server:  # both were entered in the host's form; the type selects one
            del server["url" if transport in ("stdio", "local") else "command"]

    def _read_environment(self) -> None:
        self._move_value("env", "env", "environment", "envs")
        extra_env: JsonObject = {}
        env_file = self._pop_value("envfile")
        if env_file:
            directories = {"HOME": str(Path.home()), "PWD": str(self._workspace.directory)}
            variables = {**directories, **self._workspace.environment}
            path = self._base_directory / expand_variables(str(env_file), variables)
            if not path.is_file():
                self.messages.append(f"its envFile {path} does not exist")
            extra_env.update(read_dotenv(path, self.messages))
        for name in as_list(self._pop_value("envvars")):  # Codex forwards these variables if they are set
            extra_env[str(name)] = "${" + str(name) + ":-}"
        if extra_env:
            self.server["env"] = extra_env | as_dict(self.server.get("env"))
        registry_url = self._pop_value("registryurl")
        if registry_url:
            variable = "UV_DEFAULT_INDEX" if "uv" in str(self.server.get("command")) else "NPM_CONFIG_REGISTRY"
            self.server["env"] = {variable: registry_url} | as_dict(self.server.get("env"))

    def _read_headers(self) -> None:
        self._move_value("headers", "headers", "httpheaders")
        header_variables = as_dict(self._pop_value("envhttpheaders"))
        extra_headers = {name: "${" + str(variable) + "}" for name, variable in header_variables.items()}
        token_variable = self._pop_value("bearertokenenvvar")
        token = self._pop_value("bearertoken")
        if token_variable:
            token = "${" + str(token_variable) + "}"
        if token:
            extra_headers["Authorization"] = f"Bearer {token}"
        if extra_headers:
            self.server["headers"] = extra_headers | as_dict(self.server.get("headers"))

    def _read_oauth(self) -> None:
        oauth: JsonObject = {}
        raw_oauth = as_dict(self._pop_value("oauth")) | as_dict(self._pop_value("auth"))
        raw_oauth.setdefault("scopes", self._pop_value("scopes"))
        for key, value in raw_oauth.items():
            if normalize_key(key) == "callbackport":
                oauth.setdefault("redirect_uri", f"http://localhost:{value}/callback")
            elif normalize_key(key) in _OAUTH_KEYS and value:
                oauth[_OAUTH_KEYS[normalize_key(key)]] = value
            elif normalize_key(key) != "enabled" and value:
                self.messages.append(f"oauth.{key} is not imported")
        if isinstance(oauth.get("scopes"), str):
            oauth["scopes"] = oauth["scopes"].replace(",", " ").split()
        if oauth:
            self.server["oauth"] = oauth

    def _read_timeouts(self) -> None:
        for source_key, target_key in _TIMEOUT_KEYS.items():
            value = self._pop_value(source_key)
            if isinstance(value, int | float):
                if value > 0:
                    self.server[target_key] = _to_seconds(source_key, value)
            elif value is not None:
                self.server[target_key] = value  # `validate_server` reports the invalid type

    def _read_permissions(self) -> None:
        approvals = [self._pop_value(key) for key in ("autoapprove", "alwaysallow", "trust")]
        allow = [tool for tools in approvals for tool in as_list(tools)]
        if True in approvals:
            allow = ["*"]
        if allow:
            self.server["allow"] = allow
            self.messages.append(f"these tools run without asking, as in the original host: {to_json(allow)}")

        for key in ("excludetools", "disabledtools"):
            self.deny_tools(*_parse_tool_names(self._pop_value(key)))
        if isinstance(self._peek_value("tools"), dict):
            for name, table in self._pop_value("tools").items():  # Codex has a table for each tool
                if table is False or as_dict(table).get("enabled") is False:
                    self.deny_tools(name)
        for key in ("includetools", "enabledtools", "allowedtools", "tools"):
            self._restrict_tools(self._pop_value(key))

    def _restrict_tools(self, tools: Any) -> None:
        """Intersect the server's `only` list with `tools`. An empty intersection denies every tool."""
        if tools is None or _parse_tool_names(tools) == ["*"]:
            return
        only = [name for name in _parse_tool_names(tools) if name in self.server.get("only", [name])]
        if only:
            self.server["only"] = only
        else:
            self.deny_tools("*")

    def deny_tools(self, *tools: str) -> None:
        if tools:
            self.server["deny"] = [*self.server.get("deny", ()), *tools]

    def _read_enabled_state(self) -> None:
        enabled_flags = [str(self._pop_value(key)).lower() for key in ("enabled", "isactive")]
        if "false" in enabled_flags or str(self._pop_value("disabled")).lower() == "true":
            self.server["enabled"] = False
        for key in _UNSUPPORTED_RESTRICTION_KEYS:
            raw_key, is_enabled = self._remaining.pop(key, (key, False))
            if is_enabled:
                self._disable_server(f"{raw_key} is not supported")
        placeholder = UNKNOWN_PLACEHOLDER.search(to_json(self.server))
        if placeholder:
            self._disable_server(f"{placeholder[0]} must be replaced manually")

    def _disable_server(self, reason: str) -> None:
        self.server["enabled"] = False
        self.messages.append(f"it is disabled, since {reason}")

    def _report_remaining_keys(self) -> None:
        """Add a message for each key that was not imported. Raise a `UsageError` for a misspelled essential key."""
        for key, (raw_key, value) in self._remaining.items():
            for suggestion in ("command", "args", "env", "url", "headers"):
                is_typo = sorted(key) == sorted(suggestion) or get_close_matches(key, [suggestion], cutoff=0.8)
                if is_typo and suggestion not in self.server:
                    raise UsageError(f"it has the unknown key {raw_key}", f"Did you mean {suggestion}?")
            if key not in _IGNORED_KEYS and value not in ([], {}, False):
                self.messages.append(f"{raw_key} is not imported")


def _to_seconds(key: str, value: float) -> float:
    """Convert the timeout `value` to seconds. Its unit is inferred from the suffix of `key`, or else from its size."""
    if key.endswith("sec"):
        return value
    if key.endswith("ms") or value > _MAX_TIMEOUT_SECONDS:
        return value / 1000
    return value


def _parse_tool_names(value: Any) -> list[str]:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    if isinstance(value, dict):
        return [name for name, is_enabled in value.items() if is_enabled]
    return [str(name) for name in as_list(value)]
