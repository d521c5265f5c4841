"""Finds the model's GGUF file: at a local path, in the cache, on the hub, or by converting the published weights."""

import re
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec
from pathlib import Path

from filelock import AsyncFileLock

from mcp_chat.base.storage import APP_DIRECTORIES
from mcp_chat.config.endpoint import Endpoint
from mcp_chat.config.settings import Settings
from mcp_chat.config.workspace import Workspace
from mcp_chat.errors import ModelError, UsageError
from mcp_chat.events import Emit, Notice, report_waiting
from mcp_chat.model.local.hub import Hub, RepositoryUnavailableError
from mcp_chat.model.local.launch import run_module
lazy from mcp_chat.base.installation import format_install_hint

GGUF_REPOSITORY = "ggml-org/SmolLM3-3B-GGUF"  # published by the llama.cpp maintainers
WEIGHTS_REPOSITORY = "HuggingFaceTB/SmolLM3-3B"  # the original weights
_REPOSITORY_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.gguf)(:[\w.-]+)?")
_PREFERRED_QUANTIZATIONS = ("q4_k_m", "q4_0", "q4", "q5", "q8", "")


async def find_model_file(endpoint: Endpoint, settings: Settings, emit: Emit) -> Path:
    if not (find_spec("xllamacpp") and find_spec("gguf")):
        raise UsageError("The built-in model is not installed", f"To install it, {format_install_hint('local')}")
    path = settings.workspace.resolve_path(endpoint.name)
    if path.is_file():
        return path

    default_name = endpoint.preset.default_model
    name = default_name if endpoint.name == WEIGHTS_REPOSITORY else endpoint.name
    if name != default_name and not _REPOSITORY_PATTERN.fullmatch(name):
        hint = "Specify a GGUF file, or a hub repository as OWNER/NAME[:QUANT]."
        raise UsageError(f"There is no model file {name}", hint)
    directory = APP_DIRECTORIES.user_cache_path / "models" / re.sub("[/:]", "--", name)
    cached_path = _find_cached_model(directory)
    if cached_path:
        return cached_path
    async with _lock_download(directory, emit):
        cached_path = _find_cached_model(directory)  # the previous lock holder may have downloaded it
        if cached_path:
            return cached_path
        hub = Hub(settings, emit)
        if name != default_name:
            return await _download_gguf(hub, name, directory, emit)
        try:
            return await _download_gguf(hub, GGUF_REPOSITORY, directory, emit)
        except RepositoryUnavailableError:
            return await _download_and_convert(hub, directory, settings.workspace, emit)


def _find_cached_model(directory: Path) -> Path | None:
    return next(directory.glob("*.gguf"), None)


@asynccontextmanager
async def _lock_download(directory: Path, emit: Emit) -> AsyncIterator[None]:
    directory.mkdir(parents=True, exist_ok=True)
    lock = AsyncFileLock(directory / "download.lock", run_in_executor=False)
    with report_waiting(emit, "Another mcp-chat is downloading the model"):
        await lock.acquire(poll_interval=0.5)
    try:
        yield
    finally:
        await lock.release()


async def _download_gguf(hub: Hub, name: str, directory: Path, emit: Emit) -> Path:
    repository, _, requested_quantization = name.partition(":")
    files = [file for file in await hub.list_files(repository) if _is_single_file_model(file.name)]
    quantizations = [requested_quantization.lower()] if requested_quantization else _PREFERRED_QUANTIZATIONS
    for quantization in quantizations:
        for file in files:
            if quantization in file.name.lower():
                emit(Notice(f"Downloading {file.name} from {repository}, once, into {directory}", "info"))
                return await hub.download(file, directory)
    names = ", ".join(file.name for file in files)
    raise RepositoryUnavailableError(
        f"{repository} has no matching single-file GGUF model", f"Available files: {names or 'none'}"
    )


def _is_single_file_model(file_name: str) -> bool:
    """Return whether `file_name` is a GGUF model, and not an image projector or one shard of a split model."""
    return file_name.endswith(".gguf") and not re.search(r"mmproj|-of-\d", file_name)


async def _download_and_convert(hub: Hub, directory: Path, workspace: Workspace, emit: Emit) -> Path:
    message = f"Downloading {WEIGHTS_REPOSITORY} (6.2 GB), once, to convert it into a 1.9 GB file in {directory}"
    emit(Notice(message, "info"))
    weights_directory = directory / "weights"
    output_path = directory / "SmolLM3-3B-Q4_0.gguf"
    for file in await hub.list_files(WEIGHTS_REPOSITORY):
        if file.name.endswith(".safetensors") or file.name in ("config.json", "tokenizer.json"):
            await hub.download(file, weights_directory)
    job = {"weights_directory": str(weights_directory), "output_path": str(output_path)}
    with report_waiting(emit, "Converting the model") as progress:
        async with run_module("convert", job, workspace, lambda line: progress.update(float(line))) as exit_report:
            exit_message = await exit_report
    if not output_path.exists():
        hint = f"Free some space, or delete {weights_directory} and retry."
        raise ModelError("The model could not be converted", exit_message, hint)
    shutil.rmtree(weights_directory)
    return output_path
