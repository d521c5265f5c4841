"""A cache for binary content that belongs to no conversation, such as an image from a manual call."""

import os
import time
from contextlib import suppress
from pathlib import Path

from mcp_chat.base.storage import APP_DIRECTORIES, save_blob

MAX_AGE_SECONDS = 7 * 24 * 3600
MAX_CACHE_BYTES = 500_000_000
_MIN_AGE_SECONDS = 3600  # the path of a newer file has just been displayed, so the size limit does not delete it
_PRUNE_INTERVAL_SECONDS = 60

_last_prune_times: dict[Path, float] = {}


def save_cached_blob(data: bytes, suffix: str) -> Path:
    """Save `data` in the cache and return its path. Old files are pruned periodically."""
    directory = APP_DIRECTORIES.user_cache_path / "results"
    if time.time() - _last_prune_times.get(directory, 0) > _PRUNE_INTERVAL_SECONDS:
        _last_prune_times[directory] = time.time()
        with suppress(OSError):  # the directory does not exist yet, or another process is also pruning it
            prune_directory(directory, MAX_AGE_SECONDS)
    return save_blob(directory, data, suffix)


def prune_directory(directory: Path, max_age: float) -> None:
    """Delete the files older than `max_age` seconds, and the oldest files in excess of `MAX_CACHE_BYTES`."""
    with os.scandir(directory) as entries:
        newest_first = sorted(entries, key=lambda file: file.stat().st_mtime, reverse=True)
    total_bytes = 0
    for file in newest_first:
        total_bytes += file.stat().st_size
        age = time.time() - file.stat().st_mtime
        if age > max_age or (total_bytes > MAX_CACHE_BYTES and age > _MIN_AGE_SECONDS):
            os.unlink(file)
