"""Scenarios for the commands that list, call, check and import."""

import statistics

from harness import Harness, measure_ms
from inputs import generate_tools

from mcp_chat.servers.tool import Tool
from mcp_chat.tools.search_index import ToolIndex
from scaling_scenarios.common import LARGE_PAYLOAD_SIZES, create_bulk_harness, register_scenario


@register_scenario("`-p` with one call, by servers, ms", 3, 30)
def measure_one_shot(server_count):
    with Harness(server_count=server_count) as harness:
        harness.script_model(1)
        return harness.run_command("-p", "go")


@register_scenario("`tools`, by tools, ms", 500, 5000)
def measure_tool_listing(tool_count):
    with Harness(tools=generate_tools(tool_count)) as harness:
        return harness.run_command("tools")


@register_scenario("`check`, by tools, ms", 500, 5000)
def measure_check(tool_count):
    with Harness(tools=generate_tools(tool_count)) as harness:
        return harness.run_command("check")


@register_scenario("`test`, by cases, ms", 100, 1000)
def measure_test_command(case_count):
    with Harness() as harness:
        (harness.home / "cases.toml").write_text('[[case]]\ncall = "probe"\ncontains = "ran"\n' * case_count)
        return harness.run_command("test", "cases.toml")


@register_scenario("`-p` in search mode, by tools, ms", 500, 5000)
def measure_search_mode(tool_count):
    with Harness(tools=generate_tools(tool_count)) as harness:
        return harness.run_command("-p", "go")


@register_scenario("Building the search index, by tools, ms", 500, 5000)
def measure_index_build(tool_count):
    tools = [Tool("s", tool) for tool in generate_tools(tool_count)]
    return measure_ms(lambda: ToolIndex(tools))


@register_scenario("A search of ten words, by tools, ms", 500, 5000)
def measure_search(tool_count):
    tools = [Tool(f"s{index % 20}", tool) for index, tool in enumerate(generate_tools(tool_count))]
    search_index = ToolIndex(tools)
    return statistics.median(
        measure_ms(lambda tool=tool: search_index.search(tool.description[:69], 5)) for tool in tools[:50]
    )


def register_bulk_scenario(label, sizes, *args):
    def measure_command(size):
        with create_bulk_harness(size) as harness:
            return harness.run_command(*args)

    register_scenario(label, *sizes)(measure_command)


register_bulk_scenario("`call`, by bytes of text, ms", LARGE_PAYLOAD_SIZES, "call", "lines")
register_bulk_scenario("`call`, by bytes of image, ms", LARGE_PAYLOAD_SIZES, "call", "image")
register_bulk_scenario("`call`, by bytes of structured result, ms", LARGE_PAYLOAD_SIZES, "call", "table")
register_bulk_scenario("`call --trace`, by bytes of text, ms", LARGE_PAYLOAD_SIZES, "call", "lines", "--trace", "trace")
register_bulk_scenario("`call`, by progress notifications, ms", (1000, 10_000), "call", "progress")
register_bulk_scenario("`resources`, by resources, ms", (5000, 50_000), "resources")


@register_scenario("`call` through the daemon, by bytes of text, ms", *LARGE_PAYLOAD_SIZES)
def measure_daemon_call(length):
    with create_bulk_harness(length) as harness:
        harness.run_command("up")
        harness.callback(harness.run_command, "down")
        return harness.run_command("call", "lines")


@register_scenario("`check --snapshot`, by tools, ms", 500, 5000)
def measure_snapshot_check(tool_count):
    with Harness(tools=generate_tools(tool_count)) as harness:
        harness.run_command("check", "--snapshot", "snapshot.json", "--update")
        return harness.run_command("check", "--snapshot", "snapshot.json")


@register_scenario("`import`, by servers, ms", 30, 300)
def measure_import(server_count):
    with Harness() as harness:
        server = {"command": "npx", "args": ["-y", "some-server"]}
        harness.write_server_config(
            **{f"s{n}": server | {"env": {"API_KEY": f"sk-secret-{n:020}"}} for n in range(server_count)}
        )
        return harness.run_command("import", "s.json", argv=harness.host_config.chat_argv[:1])
