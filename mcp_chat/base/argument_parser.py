"""An argument parser that raises `UsageError` instead of exiting."""

import argparse
from typing import NoReturn

from mcp_chat.errors import UsageError


class ArgumentParser(argparse.ArgumentParser):
    """Raises a parse error as a `UsageError`, with `epilog` as the hint."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(message[0].upper() + message[1:], self.epilog)
