"""A cache of the servers that hang or crash on the stateless protocol probe, so that the probe can be skipped.

A failed start can have other causes. A server that might support the stateless protocol is therefore first marked as
"suspect". It skips the probe only after a second failure, and only for a week. Cache errors are ignored, since they
only cost time.
"""

import time
from contextlib import suppress

from mcp_chat.base.storage import JsonStore
from mcp_chat.config.server import ServerConfig
from mcp_chat.errors import ChatError
from mcp_chat.servers.metadata import is_stateless

_LAST_HANDSHAKE_VERSION = "2025-11-25"  # the version that a stateless-capable server negotiates in a handshake
_SKIP_PROBE_SECONDS = 7 * 24 * 3600

# "legacy" for an older server, "suspect" after one failure, or the timestamp until which the probe is skipped.
type CacheEntry = str | float | None


def should_skip_probe(config: ServerConfig) -> bool:
    return _should_skip_for_entry(_read_entry(config))


def store_probe_result(config: ServerConfig, protocol_version: str, probe_failed: bool) -> None:
    old_entry = _read_entry(config)
    new_entry = _compute_next_entry(old_entry, protocol_version, probe_failed)
    with suppress(ChatError, OSError):
        if new_entry is None and old_entry is not None:
            JsonStore("eras").remove(config.fingerprint)
        elif new_entry != old_entry:
            JsonStore("eras").put(config.fingerprint, new_entry)


def _compute_next_entry(old_entry: CacheEntry, protocol_version: str, probe_failed: bool) -> CacheEntry:
    if is_stateless(protocol_version):
        return None
    is_old_version = protocol_version < _LAST_HANDSHAKE_VERSION
    if not probe_failed:
        may_have_been_upgraded = old_entry == "legacy" and not is_old_version
        if _should_skip_for_entry(old_entry) and not may_have_been_upgraded:
            return old_entry
        return None
    if is_old_version:
        return "legacy"
    if old_entry is None:
        return "suspect"
    return time.time() + _SKIP_PROBE_SECONDS


def _should_skip_for_entry(entry: CacheEntry) -> bool:
    if isinstance(entry, float):
        return time.time() < entry
    return entry == "legacy"


def _read_entry(config: ServerConfig) -> CacheEntry:
    try:
        entry: CacheEntry = JsonStore("eras").read().get(config.fingerprint)
    except ChatError, OSError:
        return None
    return entry
