"""Asks the user once whether to trust the working directory, and stores the answer.

The directory may come from a third party, so its files must not take effect without approval.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mcp_chat.asking import Ask, Confirm, ask_user
from mcp_chat.config.instructions import find_instructions
from mcp_chat.config.options import Options
from mcp_chat.config.settings import ConfigLayer, Settings, read_layers
from mcp_chat.config.skills import find_skill_files
from mcp_chat.config.trust_actions import describe_action, escape_invisible_characters, list_trust_actions
from mcp_chat.config.trust_store import (
    DECLINE_DIRECTORY,
    USE_DIRECTORY,
    ApprovedActions,
    TrustAction,
    grant_trust,
    read_approved_actions,
)
from mcp_chat.config.workspace import Workspace
from mcp_chat.errors import ChatError, Interface, UsageError, make_command_hint, to_chat_error
from mcp_chat.events import Emit, Notice


class UntrustedDirectoryError(UsageError):
    def format_message(self, interface: Interface) -> str:
        """Return the message unmasked, because masking could hide part of a command that the user must review."""
        return "\n".join([*self.args, "To approve, run: mcp-chat trust"])


async def load_settings(workspace: Workspace, options: Options, ask: Ask | None, emit: Emit) -> Settings:
    """Load the settings for `workspace`, using `ask` to request trust if needed. Warnings go to `emit`."""
    if not os.path.isdir(workspace.directory):
        raise ChatError(f"The working directory {workspace.directory} does not exist", "Change to another.")
    user_layer, directory_layer = read_layers(workspace, options)
    for warning in user_layer.warnings + directory_layer.warnings:
        emit(Notice(warning))
    settings = await _resolve_trust(workspace, options, user_layer, directory_layer, ask, emit)
    for warning in settings.warnings:
        emit(Notice(warning))
    return settings


async def _resolve_trust(
    workspace: Workspace,
    options: Options,
    user_layer: ConfigLayer,
    directory_layer: ConfigLayer,
    ask: Ask | None,
    emit: Emit,
) -> Settings:
    """Return the settings that the stored approvals allow, or that the user approves now."""
    approved_actions = _try_read_approved_actions(workspace.directory, emit)
    workspace = _apply_stored_trust(workspace, approved_actions)
    actions = list_trust_actions(directory_layer, user_layer, workspace, options)
    are_files_trusted = all(action in approved_actions for action in actions)
    if not are_files_trusted and not ask:
        heading = escape_invisible_characters(f"The files in {workspace.directory} would:")
        raise UntrustedDirectoryError(heading, *map(describe_action, actions))

    settings = Settings(workspace, options, user_layer, directory_layer)
    has_answered = workspace.is_trusted or DECLINE_DIRECTORY in approved_actions
    if not ask or (are_files_trusted and (has_answered or not list_trust_restrictions(settings))):
        return settings

    answer = await ask_user(ask, build_trust_question(workspace.directory, actions))
    if answer:
        _try_store_actions(workspace.directory, [*actions, USE_DIRECTORY], emit)
        return Settings(replace(workspace, is_trusted=True), options, user_layer, directory_layer)
    if are_files_trusted:
        if answer is False:  # None means that the user did not answer, which is not stored
            _try_store_actions(workspace.directory, [DECLINE_DIRECTORY], emit)
        return settings
    emit(Notice("Continuing without this directory's servers.toml and .env"))
    return Settings(workspace, options, user_layer)


def _apply_stored_trust(workspace: Workspace, approved_actions: ApprovedActions) -> Workspace:
    is_trusted = workspace.is_home_directory or workspace.is_config_directory or USE_DIRECTORY in approved_actions
    return replace(workspace, is_trusted=is_trusted)


def build_trust_question(directory: Path, actions: Sequence[TrustAction]) -> Confirm:
    lines = [
        escape_invisible_characters(f"In {directory}, mcp-chat would:"),
        "  start your own servers, which may then run code from this directory",
        "  give the model the directory's AGENTS.md, system prompt and skills, if it has any",
    ]
    if actions:
        lines += ["The files there would:", *(f"  {describe_action(action)}" for action in actions)]
    return Confirm("trust", "Trust this directory?", "\n".join(lines))


def list_isolated_servers(settings: Settings) -> list[str]:
    """Return the names of the enabled servers that run in a private directory instead of the untrusted one."""
    return [name for name, server in settings.servers.items() if server.uses_isolated_directory and server.enabled]


def list_trust_restrictions(settings: Settings) -> list[str]:
    """Return a description of each restriction that applies because the working directory is not trusted."""
    if settings.workspace.is_trusted:
        return []
    restrictions = []
    server_names = list_isolated_servers(settings)
    if server_names:
        restrictions.append(f"your servers run in a private directory ({', '.join(server_names)})")
    if not settings.agent_config.system and find_instructions(settings.workspace.directory):
        restrictions.append("its AGENTS.md is not read")
    if settings.directory_system_prompt and not settings.options.get("system"):
        restrictions.append("its system prompt is not used")
    if find_skill_files(settings.workspace.directory):
        restrictions.append("its skills are not loaded")
    return restrictions


def format_untrusted_notice(restrictions: Sequence[str], interface: Interface) -> str:
    hint = make_command_hint("To change that, run:", "trust").format_message(interface)
    return f"This directory is not trusted, so {' and '.join(restrictions)}. {hint}"


def _try_read_approved_actions(directory: Path, emit: Emit) -> ApprovedActions:
    """Return the actions approved for `directory`. If the store is unreadable, warn and treat none as approved."""
    try:
        return read_approved_actions(directory)
    except (UsageError, OSError) as error:
        emit(Notice(f"All directories are treated as untrusted\n{to_chat_error(error)}"))
        return ApprovedActions()


def _try_store_actions(directory: Path, actions: Sequence[TrustAction], emit: Emit) -> None:
    try:
        grant_trust(directory, actions)
    except (ChatError, OSError) as error:
        emit(Notice(f"Your answer could not be saved, so you will be asked again\n{to_chat_error(error)}"))


def read_trust_actions(workspace: Workspace, options: Options) -> list[TrustAction]:
    user_layer, directory_layer = read_layers(workspace, options)
    workspace = _apply_stored_trust(workspace, _try_read_approved_actions(workspace.directory, lambda notice: None))
    return list_trust_actions(directory_layer, user_layer, workspace, options)
