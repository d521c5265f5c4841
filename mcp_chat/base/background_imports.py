"""Imports the heavy SDKs on another thread, so that servers can start and input stays responsive meanwhile."""

import asyncio
import gc
import threading
from concurrent.futures import Executor, ThreadPoolExecutor
from importlib import import_module

_import_lock = threading.Lock()  # serializes imports, because the SDKs share modules with circular imports
_imported_modules: set[str] = set()
_import_executor: Executor | None = None  # None selects the event loop's default executor, which ends with the loop


def enable_import_thread() -> None:
    """Enable a dedicated import thread and import tuning. This affects the entire process, so only the CLI calls it."""
    global _import_executor
    _import_executor = ThreadPoolExecutor(1, "import")


def start_import(module: str) -> asyncio.Future[None]:
    """Start importing `module` without waiting for the import to finish."""
    return asyncio.get_running_loop().run_in_executor(_import_executor, _import_once, module)


async def import_in_background(module: str) -> None:
    """Import `module` on another thread, so that a later import statement for it does not block."""
    if module not in _imported_modules:
        await asyncio.shield(start_import(module))


async def import_sdk_in_background(module: str) -> None:
    """Import a `module` that depends on mcp or openai, after applying import tuning if that is enabled."""
    if _import_executor and module not in _imported_modules:
        start_import("mcp_chat.base.import_tuning")
    await import_in_background(module)


def _import_once(module: str) -> None:
    with _import_lock:
        if module in _imported_modules:
            return
        if _import_executor:
            _import_without_gc(module)
        else:
            import_module(module)
        _imported_modules.add(module)


def _import_without_gc(module: str) -> None:
    """Import `module` with garbage collection disabled.

    An import creates little garbage, and each full collection would delay a key press by 80 ms.
    """
    gc.disable()
    try:
        import_module(module)
    finally:
        gc.freeze()
        gc.enable()
