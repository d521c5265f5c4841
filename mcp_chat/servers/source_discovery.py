"""Discovery of a server's entry points and source directories from its command line."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path

from mcp_chat.config.server import ServerConfig

SOURCE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".jar", ".dll", ".rb", ".php", ".sh", ".ps1", ".go")
_MAX_SCANNED_PATHS = 5000  # for each directory tree
_IGNORED_DIRECTORIES = ("node_modules", "__pycache__", "venv", "site-packages", "target", "dist", "build", "out")
_MANIFESTS_BY_RUNNER = {
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), "package.json"),
    **dict.fromkeys(("uv", "poetry", "pdm"), "pyproject.toml"),
    "go": "go.mod",
}
_PROJECT_OPTIONS = ("--directory", "--project", "--prefix")


def find_scripts(config: ServerConfig, program: str, directory: str) -> list[str]:
    """Return the code files among `program` and `config.args`, which are relative to `directory`."""
    paths = [os.path.join(directory, argument.partition("=")[2] or argument) for argument in config.args]
    scripts = [path for path in paths if os.path.isfile(path) and (_has_source_suffix(path) or _read_script(path))]
    return [program, *scripts] if _has_source_suffix(program) else scripts


def find_source_directories(
    config: ServerConfig, program: str, directory: str, environment: Mapping[str, str]
) -> set[str]:
    """Return the directories of the scripts, the Python module or the project that the server's command runs."""
    options = dict(pairwise(part for argument in config.args for part in argument.split("=", 1)))
    project = os.path.join(directory, next((options[name] for name in _PROJECT_OPTIONS if name in options), ""))
    directories = {os.path.dirname(path) for path in find_scripts(config, program, directory)}

    manifest = _MANIFESTS_BY_RUNNER.get(Path(program).stem.lower())
    if manifest and {"run", "start"} & set(config.args) and os.path.isfile(os.path.join(project, manifest)):
        directories.add(project)

    console_script_import = re.search(r"^from (\w+)[\w.]* import", _read_script(program), re.MULTILINE)
    module = console_script_import[1] if console_script_import else options.get("-m", "").partition(".")[0]
    if module.isidentifier():
        virtual_environment_parent = str(Path(program).parent.parent.parent)
        python_path = environment.get("PYTHONPATH", "").split(os.pathsep)
        for root in (project, virtual_environment_parent, *python_path):
            for parent in (Path(directory, root), Path(directory, root, "src")):
                if os.path.isfile(parent / f"{module}.py") or any((parent / module).glob("__*__.py")):
                    directories.add(str(parent))
    return {os.path.normpath(path) for path in directories}


def list_code_files(directory: str) -> list[str]:
    """Return the code files under `directory`, except for hidden files, dependencies and build output."""
    return [path for path in islice(_walk_tree(directory), _MAX_SCANNED_PATHS) if _has_source_suffix(path)]


def _walk_tree(directory: str) -> Iterator[str]:
    for parent, directories, files in os.walk(directory):
        directories[:] = sorted(name for name in directories if name[0] != "." and name not in _IGNORED_DIRECTORIES)
        yield parent
        yield from (os.path.join(parent, name) for name in sorted(files) if name[0] != ".")


def _has_source_suffix(path: str) -> bool:
    return path.lower().endswith(SOURCE_SUFFIXES)


def _read_script(path: str) -> str:
    """Return the beginning of the file `path` if it has a shebang line, else an empty string."""
    with suppress(OSError), open(path, "rb") as file:
        if file.read(2) == b"#!":
            return file.read(1000).decode(errors="replace")
    return ""
