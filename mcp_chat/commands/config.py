"""Commands that change the settings."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
lazy import asyncio

from mcp_chat.base.formatting import format_count
from mcp_chat.base.json_codec import JsonObject, to_json
from mcp_chat.commands.output import CommandOutput, MessageView, make_message_output
from mcp_chat.commands.registry import Context, FileName, ServerName, ServerTargetArgument, command
from mcp_chat.errors import UsageError
lazy from mcp_chat.asking import ask_user
lazy from mcp_chat.base.storage import APP_DIRECTORIES, lock_config_files
lazy from mcp_chat.base.urls import validate_http_url
lazy from mcp_chat.config.editing import add_servers, remove_server
lazy from mcp_chat.config.loader import parse_config, read_config
lazy from mcp_chat.config.settings import ConfigLayer, Settings, read_layers
lazy from mcp_chat.config.targets import build_server_table
lazy from mcp_chat.config.trust import build_trust_question, read_trust_actions
lazy from mcp_chat.config.trust_actions import describe_action
lazy from mcp_chat.config.trust_store import USE_DIRECTORY, grant_trust, revoke_trust
lazy from mcp_chat.config.validation import ConfigFile
lazy from mcp_chat.config.variables import VARIABLE_REFERENCE
lazy from mcp_chat.config.workspace import Workspace
lazy from mcp_chat.events import Notice
lazy from mcp_chat.servers.daemon.client import stop_servers_in_directory
lazy from mcp_chat.servers.daemon.paths import has_any_up_marker


@command(needs_settings=False, example="time -- uvx mcp-server-time")
async def add(
    context: Context,
    name: str,
    *target: ServerTargetArgument,
    env: Sequence[str] = (),
    header: Sequence[str] = (),
    here: bool = False,
) -> CommandOutput:
    """Add a server: add NAME URL, or add NAME -- COMMAND [ARG ...].

    --env KEY=VALUE and --header 'Name: value' can be repeated; secrets among them go into .env.
    It edits your user servers.toml, or with --here this directory's.
    """
    workspace = context.host.workspace
    server = build_server_table(target, workspace)
    program = server.get("command", "")
    if program.startswith("-"):
        raise UsageError(f"{program} is not a command", "Write: add NAME [--env KEY=VALUE] -- COMMAND [ARG ...]")
    if "url" in server:
        validate_http_url(server["url"], name)
    elif not here and _infer_working_directory(server, workspace.directory):
        server["cwd"] = str(workspace.directory)  # so that its relative paths resolve from any directory
    if env:
        server["env"] = _parse_key_value_pairs(env, "=", "env")
    if header:
        server["headers"] = _parse_key_value_pairs(header, ":=", "header")

    views = [MessageView(await _add_servers(context, {name: server}, here))]
    if "cwd" in server:
        views.append(MessageView(f"It refers to files in {server['cwd']}, so its cwd is set to that directory."))
    if program and not workspace.has_program(program):
        views.append(MessageView(f"{program} is not installed here"))
    elif context.host.interface == "shell":
        views.append(MessageView(f"To try it: mcp-chat tools {name}"))
    return CommandOutput([name], views)


def _infer_working_directory(server: JsonObject, directory: Path) -> Path | None:
    """Return `directory` if the command or an argument of `server` is a relative path that exists in it.

    `.` does not count, because it stands for the user's working directory at run time.
    """
    for argument in [server.get("command", ""), *server.get("args", ())]:
        is_relative = not os.path.isabs(argument) and os.path.normpath(argument) != "."
        if is_relative and os.path.exists(os.path.join(directory, argument)):
            return directory
    return None


def _parse_key_value_pairs(arguments: Sequence[str], separators: str, option_name: str) -> dict[str, str]:
    """Split each of `arguments` at the first of the characters in `separators`."""
    pairs = {}
    for argument in arguments:
        name, *value = re.split(f"[{separators}]", argument, maxsplit=1)
        if not (name and value):  # the message omits the argument, which may be a secret
            raise UsageError(f"Invalid value for --{option_name}", f"Write it as NAME{separators[0]}VALUE.")
        pairs[name.strip()] = value[0].strip()
    return pairs


@command(needs_settings=False, example=".mcp.json")
async def import_(context: Context, file: FileName, *, here: bool = False) -> CommandOutput:
    """Copy the servers from another host's file, from pasted JSON, or with - from stdin."""
    workspace = context.host.workspace
    source = await _read_import_source(context, file)
    source_servers = source.get_table("servers")
    config_directory = _get_config_directory(context, here)
    existing_servers = ConfigLayer.read(config_directory).config.get_table("servers")
    new_servers = {name: server for name, server in source_servers.items() if name not in existing_servers}
    for name, server in new_servers.items():
        working_directory = source.project_directories.get(name) or _infer_working_directory(
            server, workspace.resolve_path(source.path).parent
        )
        if working_directory and not (here and working_directory == workspace.directory):
            server.setdefault("cwd", str(working_directory))

    messages = [await _add_servers(context, new_servers, here), *source.import_messages]
    messages += [f"{name} already exists, and is unchanged" for name in source_servers if name in existing_servers]
    messages += _describe_unset_variables(new_servers, config_directory, workspace)
    for message in messages:  # unlike views, notices are also displayed with --json
        context.host.events.emit(Notice(message, "info"))
    return CommandOutput(list(new_servers))


def _describe_unset_variables(
    servers: dict[str, JsonObject], config_directory: Path, workspace: Workspace
) -> list[str]:
    """Return a message for each variable that `servers` reference but that has neither a value nor a default."""
    variables = Settings(workspace, {}, *read_layers(workspace, {})).variables
    messages = []
    for name, server in servers.items():
        required_names = {
            match["name"] for match in VARIABLE_REFERENCE.finditer(to_json(server)) if match["default"] is None
        }
        defined_in_env = {key for key, value in server.get("env", {}).items() if key not in value}
        for variable in sorted(required_names - variables.keys() - defined_in_env):
            messages.append(f"{name} needs {variable}=... in {config_directory / '.env'}")
    return messages


async def _read_import_source(context: Context, file: str) -> ConfigFile:
    """Parse the config that `file` specifies: `-` for stdin, inline JSON, or a path."""
    workspace = context.host.workspace
    if file == "-":
        if context.host.interface == "chat":
            raise UsageError("/import cannot read stdin in the chat", "Paste the JSON itself after /import.")
        return parse_config(await asyncio.to_thread(sys.stdin.read), Path("pasted"), workspace)
    if file.lstrip().startswith(("{", '"')):
        return parse_config(file, Path("pasted"), workspace)
    return read_config(workspace.resolve_path(file), workspace)


def _get_config_directory(context: Context, is_local: bool) -> Path:
    """Return the directory whose servers.toml is edited: the workspace's if `is_local`, else the user's."""
    if "config" in context.host.options:
        raise UsageError("A file given with --config is not edited", "Edit it manually, or omit --config.")
    return context.host.workspace.directory if is_local else APP_DIRECTORIES.user_config_path


async def _add_servers(context: Context, servers: dict[str, JsonObject], is_local: bool) -> str:
    """Write `servers` to servers.toml, apply the change, and return a message for the user."""
    if not servers:
        return "Nothing was added"
    host = context.host
    directory = _get_config_directory(context, is_local)
    if is_local:
        with lock_config_files():
            previous_actions = read_trust_actions(host.workspace, host.options)
            variables = add_servers(directory, servers)
            current_actions = read_trust_actions(host.workspace, host.options)
            # Trust only the new actions: the user requested these servers, but not the rest of the file.
            grant_trust(directory, [action for action in current_actions if action not in previous_actions])
    else:
        variables = add_servers(directory, servers)
    await _reload_if_loaded(context)
    message = f"Added {', '.join(servers)} to {directory / 'servers.toml'}"
    if variables:
        message += f"\nSaved {', '.join(variables)} in {directory / '.env'}. Keep that file out of version control."
    return message


async def _reload_if_loaded(context: Context) -> None:
    """Reload the settings if the host has loaded them, so that a change takes effect immediately in the chat."""
    if context.host.is_loaded:
        await context.reload_settings()
        context.host.servers.start()


@command(needs_settings=False, example="time")
async def remove(context: Context, name: ServerName, *, here: bool = False) -> CommandOutput:
    """Remove a server from your user servers.toml, or with --here from this directory's.

    Its secrets stay in .env, since that may be their only copy.
    """
    directory = _get_config_directory(context, here)
    remove_server(directory, name)
    await _reload_if_loaded(context)
    message = f"Removed {name} from {directory / 'servers.toml'}"
    if has_any_up_marker(name):
        message += f"\nIt is still running in the daemon. To stop it: mcp-chat down {name}"
    return make_message_output(message)


@command("chat", needs_settings=False)
async def reload(context: Context) -> CommandOutput:
    """Reload the settings. Only the servers that changed or failed are restarted."""
    host = context.host
    await context.reload_settings()
    host.servers.start()
    for server in host.servers:
        if server.state == "failed":
            server.start()
    return make_message_output(f"Reloaded: {format_count(len(host.settings.servers), 'server')}")


# Verbatim, because masking could hide part of an action that the user approved.
@command(needs_settings=False, verbatim=True, example="--revoke")
async def trust(context: Context, *, revoke: bool = False) -> CommandOutput:
    """Trust this directory, or revoke that trust.

    Your servers then start in it, the model reads its AGENTS.md, and its servers.toml and .env apply.
    """
    host = context.host
    directory = host.workspace.directory
    if revoke:
        revoke_trust(directory)
        await stop_servers_in_directory(directory)
        await _reload_if_loaded(context)
        return make_message_output(f"{directory} is no longer trusted")
    actions = read_trust_actions(host.workspace, host.options)
    if host.ask and not await ask_user(host.ask, build_trust_question(directory, actions)):
        return make_message_output("Nothing changed", [])
    grant_trust(directory, [*actions, USE_DIRECTORY])
    await _reload_if_loaded(context)
    message = f"{directory} is trusted: your servers start in it, and the model reads its AGENTS.md"
    descriptions = [describe_action(action) for action in actions]
    if descriptions:
        message = "\n  ".join([f"{message}\nIts files may now:", *descriptions])
    return make_message_output(message, descriptions)


@command("shell", needs_settings=False, example="zsh")
async def completion(context: Context, shell: str) -> CommandOutput:
    """Print a completion script for bash, zsh or fish.

    In .bashrc: eval "$(mcp-chat completion bash)". In .zshrc: eval "$(mcp-chat completion zsh)".
    For fish: mcp-chat completion fish | source
    """
    # `mcp_chat.cli` handles this command before dispatch, because the script needs the global options.
    raise UsageError("completion must be the first argument")
