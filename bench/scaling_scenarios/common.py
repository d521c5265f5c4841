"""The scenario registry, and helpers that several scenario modules use."""

import asyncio
import os
import statistics
import sys
import time
from contextlib import chdir
from pathlib import Path

from harness import Harness
from support.config import make_stdio_config

from mcp_chat import open_host

SCENARIOS = []
LARGE_PAYLOAD_SIZES = 5_000_000, 50_000_000


def register_scenario(label, *sizes):
    """Return a decorator that adds the row `label`. Its function is called with each of `sizes`."""
    return lambda function: SCENARIOS.append((label, sizes, function))


def enter_harness_home(harness):
    """Use the home directory of `harness` as the home and working directory of this process."""
    os.environ.update(
        {
            "HOME": str(harness.home),
            "XDG_DATA_HOME": str(harness.home / ".local/share"),
            "XDG_CONFIG_HOME": str(harness.home / ".config"),
        }
    )
    harness.enter_context(chdir(harness.home))


def run_with_host(harness, measure_host):
    """Open a host in this process, wait until it is ready, and return the result of `measure_host(host)`."""

    async def main():
        async with open_host(
            config="s.json", base_url=harness.endpoint.url, model="m", yes=True, max_rounds=5000
        ) as host:
            await host.tools()
            await host.default_agent.model.start_connecting()
            return await measure_host(host)

    enter_harness_home(harness)
    return asyncio.run(main())


def create_bulk_harness(size):
    """Return a harness whose only server, `s`, is `bulk_server.py` with the argument `size`."""
    harness = Harness()
    harness.write_server_config(
        s=make_stdio_config([sys.executable, "-S", str(Path(__file__).parents[1] / "bulk_server.py"), str(size)])
    )
    return harness


async def measure_median_call_ms(send_call):
    durations = []
    for _ in range(500):
        start_time = time.perf_counter()
        await send_call()
        durations.append((time.perf_counter() - start_time) * 1000)
    return statistics.median(durations)
