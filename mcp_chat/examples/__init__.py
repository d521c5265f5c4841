"""The bundled servers. Each module is standalone: `build` creates the server, and its parameters are the options."""

import inspect
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from mcp.server.mcpserver import MCPServer

from mcp_chat.base.argument_parser import ArgumentParser
from mcp_chat.errors import UsageError, format_suggestion


def build_example(name: str, arguments: Sequence[str]) -> MCPServer:
    """Build the bundled server `name`, parsing the command-line `arguments` into the parameters of its `build`."""
    example_names = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))
    if name not in example_names:
        raise UsageError(f"There is no bundled server {name}", format_suggestion(name, example_names))
    build = import_module(f"{__name__}.{name}").build
    parser = ArgumentParser(add_help=False, epilog="See: mcp-chat example --help")
    for parameter in inspect.signature(build).parameters.values():
        is_required = parameter.default is parameter.empty
        parser.add_argument(f"--{parameter.name.replace('_', '-')}", default=parameter.default, required=is_required)
    try:
        server: MCPServer = build(**vars(parser.parse_args(arguments)))
    except ValueError as error:
        raise UsageError(str(error)) from None
    return server
