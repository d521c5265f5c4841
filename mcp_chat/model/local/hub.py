"""Downloads files from the Hugging Face Hub, with progress and checksums.

huggingface_hub is not used because it restarts an interrupted download, and these files take hours on a slow
connection.
"""

import asyncio
import shutil
from hashlib import file_digest
from pathlib import Path
from typing import NamedTuple

import httpx2

from mcp_chat.base.formatting import format_size
from mcp_chat.base.http import create_http_client, describe_network_error
from mcp_chat.config.settings import Settings
from mcp_chat.errors import ModelError
from mcp_chat.events import Emit, report_waiting

_MIRROR_HINT = "To use a mirror, set HF_ENDPOINT. An interrupted download resumes."
_CHUNK_BYTES = 4 * 1024 * 1024


class RepositoryUnavailableError(ModelError):
    """The repository does not exist, is not accessible, or has no suitable file."""


class HubFile(NamedTuple):
    repository: str
    name: str
    sha256: str = ""  # the hub lists it for large files; a mirror may omit it


class Hub:
    def __init__(self, settings: Settings, emit: Emit) -> None:
        variables = settings.variables
        self._environment = settings.workspace.network_environment
        self._emit = emit
        self._base_url = (variables.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        self._headers = {"Accept-Encoding": "identity"}
        if variables.get("HF_TOKEN"):
            self._headers["Authorization"] = f"Bearer {variables['HF_TOKEN']}"

    def _create_client(self) -> httpx2.AsyncClient:
        return create_http_client(
            self._environment, headers=self._headers, follow_redirects=True, timeout=httpx2.Timeout(300, connect=15)
        )

    async def list_files(self, repository: str) -> list[HubFile]:
        try:
            async with self._create_client() as client:
                response = await client.get(f"{self._base_url}/api/models/{repository}?blobs=true")
            if response.status_code in (401, 403, 404):
                hint = "Check the name; a gated repository needs HF_TOKEN."
                raise RepositoryUnavailableError(f"{self._base_url} does not serve {repository}", hint)
            entries = response.raise_for_status().json()["siblings"]
            return [HubFile(repository, file["rfilename"], file.get("lfs", {}).get("sha256", "")) for file in entries]
        except (httpx2.HTTPError, ValueError, KeyError) as error:
            raise ModelError(
                f"{self._base_url} cannot be reached", describe_network_error(error), _MIRROR_HINT
            ) from None

    async def download(self, file: HubFile, directory: Path) -> Path:
        path = directory / Path(file.name).name
        if path.exists():
            return path
        directory.mkdir(parents=True, exist_ok=True)
        partial_path = path.with_name(f"{path.name}.partial")
        partial_path.touch()
        try:
            await self._resume_download(file, partial_path)
        except httpx2.HTTPError as error:
            raise ModelError(
                f"The download of {file.name} failed", describe_network_error(error), _MIRROR_HINT
            ) from None
        if file.sha256 and file.sha256 != await asyncio.to_thread(_compute_sha256, partial_path):
            partial_path.unlink()
            raise ModelError(
                f"{file.name} failed its checksum and was deleted", "Try again, or use another HF_ENDPOINT."
            )
        return partial_path.replace(path)

    async def _resume_download(self, file: HubFile, partial_path: Path) -> None:
        url = f"{self._base_url}/{file.repository}/resolve/main/{file.name}"
        offset = max(partial_path.stat().st_size - 1, 0)  # refetch one byte, so that the range is never empty
        headers = {"Range": f"bytes={offset}-"} if offset else {}
        async with self._create_client() as client, client.stream("GET", url, headers=headers) as response:
            response.raise_for_status()
            if response.status_code != 206:  # the server ignored Range and sends the full file
                offset = 0
            remaining_bytes = int(response.headers.get("content-length", 0))
            if remaining_bytes > shutil.disk_usage(partial_path).free:
                raise ModelError(
                    f"{file.name} needs {format_size(remaining_bytes)} of free space in {partial_path.parent}",
                    "Free some disk space.",
                )
            total_bytes = offset + remaining_bytes
            with (
                partial_path.open("r+b") as output,
                report_waiting(self._emit, f"Downloading {partial_path.stem} ({format_size(total_bytes)})") as progress,
            ):
                output.truncate(offset)
                output.seek(offset)
                async for chunk in response.aiter_bytes(_CHUNK_BYTES):
                    offset += output.write(chunk)
                    progress.update(offset / max(total_bytes, offset))


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return file_digest(stream, "sha256").hexdigest()
