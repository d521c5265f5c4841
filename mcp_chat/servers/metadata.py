"""Types that describe a server: its state, metadata and call statistics."""

from dataclasses import dataclass, field
from typing import Literal

from mcp_chat.base.json_codec import JsonObject

type ServerState = Literal["stopped", "starting", "ready", "failed", "disabled"]
type Transport = Literal["stdio", "http", "sse"]
type ListKind = Literal["tools", "resources", "templates", "prompts"]
LIST_KINDS_BY_CAPABILITY: dict[str, tuple[ListKind, ...]] = {
    "tools": ("tools",),
    "resources": ("resources", "templates"),
    "prompts": ("prompts",),
}
MAX_PAGES = 1000  # per paginated list


def is_stateless(protocol_version: str) -> bool:
    """Return whether `protocol_version` is stateless (2026 or later). Legacy versions begin with a handshake."""
    return protocol_version >= "2026"


@dataclass(frozen=True)
class ServerMetadata:
    """The information that a server reported about itself when it was connected."""

    protocol_version: str
    transport: Transport
    info: JsonObject
    capabilities: JsonObject
    instructions: str
    skills: list[JsonObject] = field(default_factory=list)  # each with a name, a description and a uri


@dataclass
class CallStatistics:
    count: int = 0
    errors: int = 0
    seconds: float = 0
    slowest: float = 0

    def record_call(self, seconds: float, failed: bool) -> None:
        self.count += 1
        self.seconds += seconds
        self.slowest = max(self.slowest, seconds)
        if failed:
            self.errors += 1
