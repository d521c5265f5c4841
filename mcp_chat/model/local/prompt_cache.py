"""Caches the engine state for the tools prefix between runs. On a CPU, processing that prefix is the slowest step."""

import asyncio
import os
from contextlib import suppress
from hashlib import file_digest
from importlib.metadata import version
from pathlib import Path

import httpx2

from mcp_chat.base.json_codec import hash_json
from mcp_chat.base.storage import APP_DIRECTORIES
from mcp_chat.model.local.engine import Engine


class PromptCache:
    """One cache file per model. The engine reuses the matching prefix. Errors are ignored: they only cost time."""

    def __init__(self, model_path: Path) -> None:
        self.directory = APP_DIRECTORIES.user_cache_path / "prompts"
        self._model_hash = hash_json([str(model_path.resolve()), model_path.stat().st_mtime_ns, version("xllamacpp")])[
            :16
        ]
        with suppress(OSError):
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)

    async def restore(self, engine: Engine) -> None:
        with suppress(httpx2.HTTPError, OSError):
            for file in self.directory.glob(f"{self._model_hash}-*"):
                # Verify the checksum, because a corrupt file would crash the engine.
                if file.name == await asyncio.to_thread(self._compute_file_name, file):
                    await engine.restore_state(file.name)

    async def save(self, engine: Engine) -> None:
        temp_path = self.directory / f"{self._model_hash}-draft-{os.getpid()}"
        with suppress(httpx2.HTTPError, OSError):
            for old_file in self.directory.glob(
                f"{self._model_hash}-*"
            ):  # includes temporary files of interrupted runs
                old_file.unlink()
            await engine.save_state(temp_path.name)
            temp_path.chmod(0o600)
            temp_path.replace(self.directory / await asyncio.to_thread(self._compute_file_name, temp_path))

    def _compute_file_name(self, file: Path) -> str:
        with file.open("rb") as stream:
            return f"{self._model_hash}-{file_digest(stream, 'sha256').hexdigest()[:16]}"
