"""Reads an API key or a password in a plain terminal."""

from prompt_toolkit import PromptSession
from prompt_toolkit.output import DummyOutput


async def read_secret() -> str | None:
    """Read a line without echo, or return None on EOF or Ctrl-C. Unlike `getpass`, this can be cancelled."""
    try:
        return await PromptSession[str](output=DummyOutput()).prompt_async(handle_sigint=False)
    except EOFError, KeyboardInterrupt:
        return None
