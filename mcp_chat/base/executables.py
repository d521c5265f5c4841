"""Finds a command's executable, and builds a command line that passes every argument unchanged."""

import errno
import os
import re
import sys
from collections.abc import Mapping, Sequence

_COMMAND_LINE_VARIABLE = "MCP_CHAT_COMMAND_LINE"
_SHELL_OPERATORS = {"&", "&&", "|", "||", "<", ">", ">>"}


def build_module_command(module: str) -> list[str]:
    """Return the command that runs this package's `module`. -P prevents the working directory from shadowing it."""
    return [sys.executable, "-P", "-m", module]


def find_executable(name: str, env: Mapping[str, str], cwd: str) -> str | None:
    """Return the path of the executable `name`, or None if it is not found.

    On Windows npx is npx.cmd, and the standard search would start in the working directory, which may be untrusted.
    """
    directories = [directory for directory in os.get_exec_path(env) if os.path.isabs(directory)]
    if os.path.dirname(name):
        directories = [cwd]
    extensions = [extension for extension in env.get("PATHEXT", "").lower().split(";") if extension]
    for directory in directories:
        for extension in [*extensions, ""]:
            path = os.path.join(directory, name + extension)
            if os.path.isfile(path) and (os.path.dirname(name) or os.access(path, os.X_OK)):
                return path
    return None


def build_launch_command(argv: Sequence[str], env: dict[str, str], cwd: str) -> tuple[list[str], dict[str, str]]:
    """Return the arguments and the environment with which to launch `argv` on this platform."""
    if sys.platform == "win32":
        env = {name.upper(): value for name, value in env.items()}
        env["NODEFAULTCURRENTDIRECTORYINEXEPATH"] = "1"  # the child must not search the working directory either
        if _has_redundant_cmd_prefix(argv, env, cwd):
            argv = argv[2:]
    executable = find_executable(argv[0], env, cwd)
    if not executable:
        raise FileNotFoundError(errno.ENOENT, "Not found", argv[0])
    if sys.platform == "win32" and executable.lower().endswith((".cmd", ".bat")):
        return _build_batch_command([os.path.normpath(executable), *argv[1:]], env)
    return [executable, *argv[1:]], env


def _has_redundant_cmd_prefix(argv: Sequence[str], env: Mapping[str, str], cwd: str) -> bool:
    """Return whether `argv` starts with a `cmd /c` that can be removed.

    Other hosts need `cmd /c npx ...`, but cmd.exe would interpret an & within an argument as a command separator.
    """
    if len(argv) < 3 or not re.fullmatch(r"cmd(\.exe)? /c", f"{argv[0]} {argv[1]}", re.I):
        return False
    return _SHELL_OPERATORS.isdisjoint(argv) and bool(find_executable(argv[2], env, cwd))


def _build_batch_command(argv: Sequence[str], env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """Return the arguments and the environment that run the batch file `argv[0]` with cmd.exe.

    Quotes escape every metacharacter except %. The command line is passed in a variable, where % is not expanded.
    """
    if any("\n" in arg or "\r" in arg for arg in argv):
        raise ValueError("a .cmd file cannot take an argument with a line break")
    cmd_path = os.path.join(env["SYSTEMROOT"], "System32", "cmd.exe")
    command_line = " ".join(_quote_cmd_argument(arg) for arg in argv)
    cmd_argv = [cmd_path, "/d", "/v:off", "/c", f"%{_COMMAND_LINE_VARIABLE}%"]
    return cmd_argv, {**env, _COMMAND_LINE_VARIABLE: command_line}


def _quote_cmd_argument(arg: str) -> str:
    if re.fullmatch(r"[\w@.:/+-]+", arg):
        return arg
    arg = re.sub(r'(\\+)(?="|$)', r"\1\1", arg)  # the program's argument parser halves backslashes before a quote
    return '"' + arg.replace('"', '""') + '"'
