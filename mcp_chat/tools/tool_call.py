"""A tool call, its caller, and the errors that prevent it from running."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from mcp_chat.asking import Ask
from mcp_chat.base.json_codec import JsonObject
from mcp_chat.config.agent_config import PermissionRules
from mcp_chat.errors import ChatError, UsageError, make_command_hint
from mcp_chat.events import CallFinished, Emit
from mcp_chat.servers.context import Sampler
from mcp_chat.servers.tool import Tool
from mcp_chat.tools.permission_grants import Grants
from mcp_chat.tools.read_write_lock import ReadWriteLock


class InvalidArgumentsError(UsageError):
    def __init__(self, tool: Tool, validation_errors: list[str]) -> None:
        super().__init__(
            f"Wrong arguments for {tool.full_name}",
            *validation_errors,
            make_command_hint("Its parameters:", f"tools {tool.full_name}"),
        )
        self.validation_errors = validation_errors


class PermissionDeniedError(ChatError):
    """The call was not approved. The message is written for the model."""


@dataclass(eq=False)
class Caller:
    """The user, a model or a gateway client. The writes of one caller to one server run in order."""

    rules: PermissionRules
    is_model: bool = False  # if true, calls need approval, and quoted lists and numbers in arguments are parsed
    checks_arguments: bool = True
    emit: Emit = lambda event: None  # receives the start and progress events of this caller's calls
    ask: Ask | None = None  # receives approval questions, and servers' questions during this caller's calls
    sample: Sampler | None = None  # handles servers' sampling requests during this caller's calls
    approval_lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # one approval question at a time
    grants: Grants = field(default_factory=dict)  # for this conversation
    unapproved_tools: list[str] = field(default_factory=list)  # tools that needed approval while `ask` was None
    server_locks: defaultdict[str, ReadWriteLock] = field(default_factory=lambda: defaultdict(ReadWriteLock))


@dataclass(eq=False)
class ToolCall:
    tool: Tool
    arguments: JsonObject
    caller: Caller
    id: str = ""
    start_time: float | None = None  # set by the runner once the call has passed every check
    parent: ToolCall | None = None  # the `run_script` call that made this call
    loaded_skill: str = ""  # the name of the skill whose instructions are the result

    # Used only by a `run_script` call:
    children: list[CallFinished] = field(default_factory=list)
    log_child: Callable[[str], None] = lambda line: None  # saves a line when one of its calls starts or ends
    grants: Grants = field(default_factory=dict)
    declined_tools: set[str] = field(default_factory=set)  # the user is not asked about these again

    @property
    def seconds(self) -> float:
        """The time since the call started. It is 0 only if the call has not started."""
        return time.perf_counter() - self.start_time if self.start_time else 0
