"""Scenarios for `run_script`, `--schema`, `--each` and the daemon."""

import json
import subprocess
import time
from contextlib import suppress

import psutil
from harness import Harness
from support.endpoint import make_call, make_tool_call_response

from scaling_scenarios.common import measure_median_call_ms, register_scenario, run_with_host


def measure_request_bytes(harness, script):
    async def measure_host(host):
        harness.endpoint.script = [*script, "Done."]
        await host.run("Sum the field n over all records")

    run_with_host(harness, measure_host)
    return sum(len(json.dumps(request)) for request in harness.endpoint.requests)


def make_script_response(call_count):
    code = f'sum([len(await call("s0.probe", {{"n": n}})) for n in range({call_count})])'
    return make_tool_call_response(make_call("run_script", code=code))


@register_scenario("Request bytes, ratio of direct calls in one response to a script, by calls", 200, 2000)
def measure_script_savings(call_count):
    with Harness(result_length=1500) as direct_harness, Harness(result_length=1500) as script_harness:
        direct_response = make_tool_call_response(*[make_call("s0__probe", n=n) for n in range(call_count)])
        direct_bytes = measure_request_bytes(direct_harness, [direct_response])
        return direct_bytes / measure_request_bytes(script_harness, [make_script_response(call_count)])


@register_scenario("Request bytes, ratio of direct calls in ten responses to a script, by calls", 200, 2000)
def measure_script_savings_over_rounds(call_count):
    with Harness() as direct_harness, Harness() as script_harness:
        rounds = [
            make_tool_call_response(*[make_call("s0__probe", n=n) for n in range(offset, call_count, 10)])
            for offset in range(10)
        ]
        direct_bytes = measure_request_bytes(direct_harness, rounds)
        return direct_bytes / measure_request_bytes(script_harness, [make_script_response(call_count)])


@register_scenario("Script overhead per call, by calls, ms", 500, 5000)
def measure_script_overhead(call_count):
    async def measure_host(host):
        direct_ms = await measure_median_call_ms(lambda: host.call("probe", {"n": 1}))
        harness.endpoint.script = [make_script_response(1), "Done.", make_script_response(call_count), "Done."]
        await host.run("go")
        start_time = time.perf_counter()
        await host.run("go")
        return (time.perf_counter() - start_time) * 1000 / call_count - direct_ms

    with Harness() as harness:
        return run_with_host(harness, measure_host)


@register_scenario("`-p --schema`, by bytes of answer, ms", 50_000, 500_000)
def measure_structured_output(length):
    with Harness() as harness:
        row = {"type": "object", "properties": {"id": {"type": "integer"}, "name": {"type": "string"}}}
        (harness.home / "schema.json").write_text(json.dumps({"type": "array", "items": row}))
        harness.script_model(
            0, json.dumps([{"id": index, "name": "a name of usual length"} for index in range(length // 50)])
        )
        return harness.run_command("-p", "go", "--schema", "schema.json")


@register_scenario("`-p --each`, by lines, ms", 1000, 10_000)
def measure_batch(line_count):
    with Harness() as harness:
        return harness.run_command("-p", "Classify:", "--each", input=b"a line of input\n" * line_count)


@register_scenario("Peak memory of `-p --each`, by lines, MB", 1000, 10_000)
def measure_batch_memory(line_count):
    with Harness() as harness:
        (harness.home / "lines").write_text("a line of input\n" * line_count)
        with open(harness.home / "lines") as file:
            argv = [*harness.host_config.chat_argv, "-p", "Classify:", "--each"]
            process = psutil.Popen(argv, stdin=file, stdout=subprocess.DEVNULL, **harness.popen_options)
        peak_rss = 0
        while process.poll() is None:
            with suppress(psutil.Error):
                peak_rss = max(peak_rss, process.memory_info().rss)
            time.sleep(0.1)
        return peak_rss / 1e6


@register_scenario("Idle memory of the daemon, by servers, MB", 1, 10)
def measure_daemon_memory(server_count):
    with Harness(server_count=server_count) as harness:
        harness.run_command("up")
        harness.callback(harness.run_command, "down")
        time.sleep(1)  # lets the daemon finish starting
        processes = psutil.process_iter(["cmdline", "environ"])
        daemons = [process for process in processes if "mcp_chat.servers.daemon" in (process.info["cmdline"] or ())]
        (process,) = [process for process in daemons if process.info["environ"]["HOME"] == str(harness.home)]
        context_switches = process.num_ctx_switches()
        time.sleep(3)
        assert process.num_ctx_switches() == context_switches, (
            "The daemon had context switches within 3 s, so it is not idle"
        )
        return process.memory_info().rss / 1e6
