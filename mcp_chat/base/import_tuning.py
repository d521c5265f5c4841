"""Speeds up the SDK imports when imported before them. It affects the entire process, so only the CLI imports it.

Both SDKs define hundreds of pydantic models, of which a run uses a few. Their setup is deferred, never skipped.
This relies on the internal structure of pydantic and openai. If that structure changes, it must be a no-op.
"""

import os
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec

import pydantic


def defer_models() -> None:
    """Make every pydantic model build its validator on first use, through a setting that all models inherit."""
    with suppress(AttributeError, TypeError):
        pydantic.BaseModel.model_config["defer_build"] = True


def defer_package(package: str) -> None:
    """Defer the `__init__` of the subpackage `package` until first attribute access. Its modules remain importable."""
    try:
        parent = find_spec(package.rpartition(".")[0])
    except ImportError:
        return
    if package in sys.modules or not parent or not parent.submodule_search_locations:
        return
    spec = PathFinder.find_spec(package, parent.submodule_search_locations)
    if not spec or not spec.loader or not spec.submodule_search_locations:
        return
    loader = spec.loader
    module = module_from_spec(spec)

    def load_attribute(name: str) -> object:
        del vars(module)["__getattr__"]
        loader.exec_module(module)
        return getattr(module, name)

    vars(module)["__getattr__"] = load_attribute
    sys.modules[package] = module


os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"  # plugin discovery reads every installed package's metadata
defer_models()
defer_package("openai.types")
defer_package("openai.types.responses")
defer_package("openai.types.shared")
