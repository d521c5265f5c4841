"""User-facing errors and hints. An error message is a few lines: what failed, why, and the next step."""

import shlex
import sys
from collections.abc import Iterable
from typing import Literal, NamedTuple
lazy from difflib import get_close_matches
lazy from subprocess import list2cmdline

lazy from mcp_chat.base.masking import mask_registered_secrets, mask_text

type Interface = Literal["chat", "shell"]
MAX_SUGGESTIONS = 30

# This process's --config and --server options, quoted. A suggested command repeats them to select the same servers.
server_option_arguments: list[str] = []


class ErrorHint(NamedTuple):
    """A suggested next step, with one wording for the chat and another for the shell."""

    chat: str
    shell: str
    command: str = ""  # a command that both interfaces have, appended to the wording

    def format_message(self, interface: Interface) -> str:
        if not self.command:
            return self.chat if interface == "chat" else self.shell
        if interface == "chat":
            return f"{self.chat} /{self.command}"
        return f"{self.shell} {format_shell_command(self.command)}"


def quote_shell_argument(text: str) -> str:
    if sys.platform == "win32":  # cmd.exe does not support single quotes
        return list2cmdline([text])
    return shlex.quote(text)


def format_shell_command(command: str) -> str:
    return " ".join(["mcp-chat", *server_option_arguments, command])


def make_command_hint(prefix: str, command: str) -> ErrorHint:
    return ErrorHint(prefix, prefix, command)


class ChatError(Exception):
    """A user-facing error. Each argument is a line: a string or an `ErrorHint`. Empty ones are omitted."""

    exit_code = 1
    was_reported = False
    is_in_output = False  # already included in an `Answer`, which must be the last line of --json output

    def __str__(self) -> str:
        return self.format_for_caller("chat")

    def format_message(self, interface: Interface) -> str:
        """Return the message as worded for `interface`, for display: everything that may be a secret is masked."""
        return mask_text(self._join_lines(interface))

    def format_for_caller(self, interface: Interface) -> str:
        """Return the message for a model or a program, which uses it as data: only configured secrets are masked."""
        return mask_registered_secrets(self._join_lines(interface))

    def _join_lines(self, interface: Interface) -> str:
        lines = [line.format_message(interface) if isinstance(line, ErrorHint) else line for line in self.args]
        return "\n".join(line for line in lines if line)


class UsageError(ChatError):
    """Invalid usage or configuration."""

    exit_code = 2


class ServerError(ChatError):
    """An MCP server was unreachable, exited or rejected a request."""


class ModelError(ChatError):
    """The model's endpoint failed."""


def find_closest_match(name: str, candidates: Iterable[str]) -> str:
    """Return the candidate that is most similar to the misspelled `name`, or "" if none is similar."""
    matches = get_close_matches(name[:200], list(candidates), n=1)
    return matches[0] if matches else ""


def find_intended_command(name: str, commands: Iterable[str]) -> str:
    """Return the command that `name` is probably a misspelling of, or "".

    This is stricter than `find_closest_match`, because command names are short and many are similar.
    """
    candidates = list(commands)
    anagrams = [candidate for candidate in candidates if sorted(candidate) == sorted(name)]
    matches = anagrams or get_close_matches(name[:200], candidates, n=1, cutoff=0.8)
    return matches[0] if matches else ""


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return the hint for an unknown `name`: the closest of the `candidates`, or else a list of them."""
    names = list(candidates)
    if not names:
        return ""
    suggestion = find_closest_match(name, names)
    if suggestion:
        return f"Did you mean {suggestion}?"
    if len(names) > MAX_SUGGESTIONS:
        names = [*names[:MAX_SUGGESTIONS], "…"]
    return f"Choose from: {', '.join(names)}"


def unwrap_exception_group(error: BaseException) -> BaseException:
    """Return the first leaf exception of `error`, which task groups may have wrapped in exception groups."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def to_chat_error(error: BaseException) -> ChatError:
    """Convert any exception to a user-facing `ChatError`."""
    error = unwrap_exception_group(error)
    match error:
        case ChatError():
            return error
        case OSError(filename=path) if path:
            hint = "Check the path, its permissions and the free space."
            return ChatError(f"Cannot use {path}: {error.strerror}", hint)
        case FileNotFoundError():
            return ChatError("The working directory no longer exists", "Change to another directory.")
        case OSError():
            return ChatError(f"Operating system error: {error.strerror or error}")
    hint = "This is a bug in mcp-chat; please report it. MCP_CHAT_DEBUG=1 shows the traceback."
    return ChatError(f"Unexpected {type(error).__name__}: {error}", hint)
