"""Scenarios for the overhead of the library and of the gateway."""

import asyncio
import statistics
import time

from harness import Harness
from inputs import generate_tools
from mcp import Client, StdioServerParameters, stdio_client, types
from support.config import make_stdio_config
from support.processes import SDK_SERVER, find_free_port, run_server_process

from scaling_scenarios.common import (
    LARGE_PAYLOAD_SIZES,
    create_bulk_harness,
    measure_median_call_ms,
    register_scenario,
    run_with_host,
)


@register_scenario("A call through the library, by bytes of result, ms", 600, 6000)
def measure_library_call(length):
    with Harness(result_length=length) as harness:
        return run_with_host(harness, lambda host: measure_median_call_ms(lambda: host.call("probe", {"n": 1})))


@register_scenario("Gateway overhead per call over stdio, by bytes of result, ms", 600, 6000)
def measure_gateway_overhead(length):
    async def main():
        server = harness.host_config.files["s.json"]["mcpServers"]["s0"]
        async with (
            Client(StdioServerParameters(**server)) as direct_client,
            create_gateway_client(harness) as gateway_client,
        ):
            overheads = []
            for _ in range(9):
                relayed_ms = await measure_median_call_ms(lambda: gateway_client.call_tool("s0__probe", {"n": 1}))
                overheads.append(
                    relayed_ms - await measure_median_call_ms(lambda: direct_client.call_tool("probe", {"n": 1}))
                )
        return statistics.median(overheads)

    with Harness(result_length=length) as harness:
        return asyncio.run(main())


def run_through_gateway(harness, *args):
    port = find_free_port()
    with run_server_process(
        [*harness.host_config.chat_argv, "serve", "--transport", "http", "--port", str(port)],
        port,
        **harness.popen_options,
    ) as url:
        return harness.run_command("--server", f"{url}/mcp", *args, argv=harness.host_config.chat_argv[:1])


@register_scenario("`tools` through the gateway over HTTP, by tools, ms", 500, 5000)
def measure_gateway_listing(tool_count):
    with Harness(tools=generate_tools(tool_count)) as harness:
        return run_through_gateway(harness, "tools")


@register_scenario("`call` through the gateway over HTTP, by bytes of text, ms", *LARGE_PAYLOAD_SIZES)
def measure_gateway_result(length):
    with create_bulk_harness(length) as harness:
        return run_through_gateway(harness, "call", "s__lines")


def create_gateway_client(harness, **options):
    program, *args = harness.host_config.chat_argv
    log = harness.enter_context(open(harness.home / "log", "w", encoding="utf-8"))  # noqa: SIM115
    parameters = StdioServerParameters(command=str(program), args=[*args, "serve"], **harness.popen_options)
    return Client(stdio_client(parameters, errlog=log), **options)


@register_scenario("A call through the gateway, by relayed log messages, ms", 1000, 10_000)
def measure_gateway_logs(message_count):
    async def main():
        log_messages = asyncio.Queue()
        async with create_gateway_client(harness, logging_callback=log_messages.put, log_level="info") as client:
            await client.list_tools()
            start_time = time.perf_counter()
            await client.call_tool("s__logs", {})
            assert log_messages.qsize() == message_count, (
                f"Expected {message_count} log messages, got {log_messages.qsize()}"
            )
            return (time.perf_counter() - start_time) * 1000

    with create_bulk_harness(message_count) as harness:
        return asyncio.run(main())


@register_scenario("Calls through the gateway with one elicitation each, by concurrent calls, ms", 20, 200)
def measure_gateway_elicitations(call_count):
    async def on_elicitation(*_):
        return types.ElicitResult(action="accept", content={"name": "A"})

    async def main():
        async with create_gateway_client(harness, elicitation_callback=on_elicitation) as client:
            await client.call_tool("s__order", {})
            start_time = time.perf_counter()
            results = await asyncio.gather(*(client.call_tool("s__order", {}) for _ in range(call_count)))
            assert not any(result.is_error for result in results)
            return (time.perf_counter() - start_time) * 1000

    with Harness() as harness:
        harness.write_server_config(s=make_stdio_config(SDK_SERVER))
        return asyncio.run(main())
