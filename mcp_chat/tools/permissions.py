"""Decides which tool calls may run, from the rules in options and settings and from the user's grants."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from mcp_chat.asking import ApproveCall, Refusal, ask_user
from mcp_chat.base.storage import JsonStore
from mcp_chat.config.agent_config import PermissionRules
from mcp_chat.config.server import ServerConfig
from mcp_chat.errors import ChatError, format_suggestion, to_chat_error
from mcp_chat.events import Emit, Notice
from mcp_chat.servers.tool import Tool
from mcp_chat.tools.builtin import BuiltInTool
from mcp_chat.tools.permission_grants import (
    ALL_TOOLS,
    READ_ONLY_TOOLS,
    Grants,
    add_grant,
    build_grant_key,
    is_bound,
    needs_binding,
)
from mcp_chat.tools.tool_call import PermissionDeniedError, ToolCall


class Approval(NamedTuple):
    name: str
    scope: Literal["this conversation", "always"]


def match_any_glob(patterns: Iterable[str], *names: str) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns for name in names)


def _match_deny_rules(patterns: Sequence[str], server_name: str, tool_name: str) -> bool:
    """Return whether one of `patterns` matches `server.tool`, the tool or the server, in any spelling."""
    if not patterns:
        return False
    names = [f"{server_name}.{tool_name}", tool_name, server_name]
    return match_any_glob(patterns, *names) or match_any_glob(
        map(_normalize_name, patterns), *map(_normalize_name, names)
    )


def _normalize_name(name: str) -> str:
    return name.strip().casefold().replace("__", ".").replace("-", "_")


def is_denied(rules: PermissionRules, tool: Tool, server: ServerConfig) -> bool:
    """Return whether `tool` is denied. Deny rules are read broadly; `only`, which permits, is read exactly."""
    name = tool.name
    if isinstance(tool, BuiltInTool):
        name = name.rstrip("_")  # the suffix avoids a collision with a server tool of the same name
    return _match_deny_rules([*rules.deny, *server.deny], tool.server, name) or any(
        only is not None and not match_any_glob(only, name) for only in (server.only, server.inherited_only)
    )


def find_unmatched_rules(rules: PermissionRules, tools: Sequence[Tool]) -> list[str]:
    """Return the `rules` that match none of `tools`, formatted as options. They are probably typos."""
    full_names = [tool.full_name for tool in tools]
    allow_options = [f"--allow {glob}" for glob in rules.allow if not match_any_glob([glob], *full_names)]
    return allow_options + [f"--deny {glob}" for glob in _find_unmatched_deny_rules(rules.deny, tools)]


def report_unmatched_server_rules(server: ServerConfig, tools: Sequence[Tool], emit: Emit) -> None:
    """Emit a notice for each `deny`, `only` and `allow` entry of `server` that matches none of its `tools`."""
    names = [tool.name for tool in tools]
    unmatched_by_key = {
        "deny": _find_unmatched_deny_rules(server.deny, tools),
        "only": [glob for glob in server.only or () if not match_any_glob([glob], *names)],
        "allow": [glob for glob in server.allow if not match_any_glob([glob], *names)],
    }
    for key, globs in unmatched_by_key.items():
        for glob in globs:
            emit(Notice(f'{server.name}: {key} = ["{glob}"] matches no tool\n{format_suggestion(glob, names)}'))


def _find_unmatched_deny_rules(globs: Sequence[str], tools: Sequence[Tool]) -> list[str]:
    return [glob for glob in globs if not any(_match_deny_rules([glob], tool.server, tool.name) for tool in tools)]


def _is_closed_read_only(tool: Tool) -> bool:
    """Return whether a read-only grant covers `tool`. An open-world tool can send its arguments elsewhere."""
    return tool.read_only and not tool.has_annotation("openWorldHint")


class PermissionPolicy:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._store = JsonStore("permissions", dict)
        self._has_reported_store_error = False

    async def authorize_call(self, call: ToolCall, server: ServerConfig) -> None:
        """Ask the user for approval if `call` needs it. Raise `PermissionDeniedError` unless it may run."""
        if self._is_authorized(call, server):
            return
        if not call.caller.ask:
            call.caller.unapproved_tools.append(call.tool.full_name)
            raise PermissionDeniedError("Not run: it needs the user's approval, and nobody can be asked.")
        async with call.caller.approval_lock:
            if not self._is_authorized(call, server):  # the answer to the previous question may cover this call too
                await self._ask_for_approval(call, server)

    def _is_authorized(self, call: ToolCall, server: ServerConfig) -> bool:
        if call.parent and call.tool.full_name in call.parent.declined_tools:
            raise PermissionDeniedError("Not run: the user has declined this tool for this script.")
        script_grants = call.parent.grants if call.parent else {}
        return self.is_allowed(call.caller.rules, call.tool, server, call.caller.grants | script_grants)

    async def _ask_for_approval(self, call: ToolCall, server: ServerConfig) -> None:
        tool = call.tool
        question = ApproveCall(
            tool.server,
            tool.name,
            call.arguments,
            _is_closed_read_only(tool),
            in_script=bool(call.parent),
            call_id=call.id,
        )
        match await ask_user(call.caller.ask, question):
            case "once":
                pass
            case "script":
                add_grant((call.parent or call).grants, server, tool.name, tool.fingerprint)
            case "conversation":
                add_grant(call.caller.grants, server, tool.name, tool.fingerprint)
            case "server":
                add_grant(call.caller.grants, server, ALL_TOOLS, "")
            case "always":
                self._save_grant(call, server, tool.name, tool.fingerprint)
            case "read_only":
                self._save_grant(call, server, READ_ONLY_TOOLS, "")
            case refusal:
                if call.parent:
                    call.parent.declined_tools.add(tool.full_name)
                if isinstance(refusal, Refusal) and refusal.message:
                    raise PermissionDeniedError(f"Not run: the user declined, and said: {refusal.message}")
                raise PermissionDeniedError("Not run: the user declined.")

    def _save_grant(self, call: ToolCall, server: ServerConfig, tool_name: str, tool_fingerprint: str) -> None:
        try:
            with self._store.edit() as grants:
                add_grant(grants, server, tool_name, tool_fingerprint)
        except (ChatError, OSError) as error:
            add_grant(call.caller.grants, server, tool_name, tool_fingerprint)
            self._emit(
                Notice(
                    f"The approval could not be saved, so it applies to this conversation only\n{to_chat_error(error)}"
                )
            )
        else:
            self._emit(Notice("Saved. The command `permissions` lists and revokes such approvals.", "info"))

    def is_allowed(self, rules: PermissionRules, tool: Tool, server: ServerConfig, conversation_grants: Grants) -> bool:
        is_bundled_calculator = server.example == "calculator" and not server.env
        if rules.approves_all or is_bundled_calculator:
            return True
        if match_any_glob(rules.allow, tool.full_name) or match_any_glob(server.allow, tool.name):
            return True
        return self._is_covered(conversation_grants, server, tool) or self._is_covered(
            self._load_stored_grants(), server, tool
        )

    def _is_covered(self, grants: Grants, server: ServerConfig, tool: Tool) -> bool:
        return (
            self._is_granted(grants, server, tool.name, tool.fingerprint)
            or self._is_granted(grants, server, ALL_TOOLS, "")
            or (_is_closed_read_only(tool) and self._is_granted(grants, server, READ_ONLY_TOOLS, ""))
        )

    def _is_granted(self, grants: Grants, server: ServerConfig, tool_name: str, tool_fingerprint: str) -> bool:
        grant = grants.get(build_grant_key(server, tool_name))
        if not grant or grant.get("definition", "") != tool_fingerprint:
            return False
        if needs_binding(grant, server):  # bind a grant from before 0.3.0 to the credentials of its first use
            key = build_grant_key(server, tool_name)
            with suppress(ChatError, OSError), self._store.edit() as stored_grants:
                if stored_grants.get(key) == grant:  # otherwise it is a conversation's grant
                    add_grant(stored_grants, server, tool_name, tool_fingerprint)
            bound_grants = {key: grant}
            add_grant(bound_grants, server, tool_name, tool_fingerprint)
            grant.update(bound_grants[key])
        return is_bound(grant, server)

    def _load_stored_grants(self) -> Grants:
        """Return the saved grants, or no grants if their file cannot be read."""
        try:
            return self._store.read()
        except (ChatError, OSError) as error:
            if not self._has_reported_store_error:
                self._has_reported_store_error = True
                self._emit(Notice(f"Saved approvals are ignored\n{to_chat_error(error)}"))
            return {}

    def list_approvals(self, conversation_grants: Grants) -> list[Approval]:
        conversation_approvals = [
            Approval(grant["name"], "this conversation") for grant in conversation_grants.values()
        ]
        saved_approvals = [Approval(grant.get("name", key), "always") for key, grant in self._store.read().items()]
        return list(
            dict.fromkeys(conversation_approvals + saved_approvals)
        )  # one name may be approved for several targets

    def revoke_grants(self, pattern: str, conversation_grants: Grants) -> list[str]:
        """Remove the saved and conversation grants that match `pattern`, and return their names."""
        with self._store.edit() as stored_grants:
            names = _remove_matching_grants(stored_grants, pattern) + _remove_matching_grants(
                conversation_grants, pattern
            )
        return list(dict.fromkeys(names))


def _remove_matching_grants(grants: Grants, pattern: str) -> list[str]:
    keys = [key for key, grant in grants.items() if match_any_glob([pattern, f"{pattern}.*"], grant.get("name", key))]
    return [grants.pop(key).get("name", key) for key in keys]
