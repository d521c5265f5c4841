"""Runs each scenario repeatedly on each host, and prints the medians as a Markdown table.

Arguments select scenarios and hosts by name.
"""

import statistics
import sys
import time
from collections import defaultdict

from harness import END_MARKER, Harness, compute_medians, format_measurement
from hosts import HOST_CONFIG_BUILDERS
from inputs import generate_markdown

CHAT_HOSTS = HOST_CONFIG_BUILDERS.keys() - {"mcporter"}
TIMEOUT_SECONDS = 90


def measure_startup(host):
    with Harness(host, server_count=3, startup_seconds=0.8) as harness:
        metrics = {"Time to prompt, ms": harness.open_chat()}
        if host == "mcp-chat":
            metrics["Time to editor ready, ms"] = harness.wait_for_editor()
            metrics["Max key latency during startup, ms"] = harness.measure_max_key_latency(100)
        harness.drain_output(3)
        initial_cpu_seconds = harness.get_cpu_seconds()
        harness.drain_output(2)
        return metrics | {
            "Idle memory, MB": harness.get_memory_mb(),
            "Idle CPU, %": (harness.get_cpu_seconds() - initial_cpu_seconds) * 50,
        }


def measure_rounds(host):
    with Harness(host) as harness:
        harness.script_model(80)
        harness.start_turn()
        harness.wait_for_output(END_MARKER, TIMEOUT_SECONDS)
        return {"Round latency, ms": statistics.median(harness.get_round_latencies())}


def measure_rendering(host):
    with Harness(host) as harness:
        cpu_seconds = harness.measure_render_cpu_seconds(generate_markdown(50_000), timeout=TIMEOUT_SECONDS)
        return {"CPU to render 50 KB, s": cpu_seconds}


def measure_one_shot(host):
    with Harness(host, server_count=3, startup_seconds=0.8) as harness:
        harness.script_model(1)
        argv = harness.host_config.one_shot_argv
        return {"One-shot, ms": harness.run_command("go", argv=argv)} if argv else {}


def measure_daemon_one_shot(host):
    with Harness(host, server_count=3, startup_seconds=0.8) as harness:
        if host == "mcp-chat":
            harness.run_command("up")
            harness.callback(harness.run_command, "down")
        harness.script_model(1)
        return {"One-shot with the daemon, ms": harness.run_command("go", argv=harness.host_config.one_shot_argv)}


def measure_slow_server(host):
    with Harness(host, server_count=2, last_startup_seconds=4) as harness:
        harness.run_command("go", argv=harness.host_config.one_shot_argv)
        harness.script_model(1)
        duration_ms = harness.run_command("go", argv=harness.host_config.one_shot_argv)
        return {"One-shot, second run, with a slow server, ms": duration_ms}


def measure_calls(host):
    with Harness(host) as harness:
        if host == "mcp-chat":
            cold_ms = harness.run_command("call", "s0.probe", "n=1")
            harness.run_command("up")
            harness.callback(harness.run_command, "down")
            warm_args = ["call", "s0.probe", "n=1"]
        else:
            cold_ms = harness.run_command("--config", "cold.json", "call", "s0.probe", "n=1")
            harness.callback(harness.run_command, "--config", "warm.json", "daemon", "stop")
            warm_args = ["--config", "warm.json", "call", "s0.probe", "n=1"]
        fast_path_args = (
            warm_args if host == "mcp-chat" else ["--config", "warm.json", "call", "playwright.probe", "n=1"]
        )
        harness.run_command(*warm_args)
        harness.run_command(*fast_path_args)
        time.sleep(0.5)  # lets the daemon become idle after the warm-up calls
        return {
            "`call`, ms": cold_ms,
            "`call` through the daemon, ms": harness.run_command(*warm_args),
            "`call` through the daemon, mcporter's fast path, ms": harness.run_command(*fast_path_args),
        }


def measure_commands(host):
    with Harness(host) as harness:
        return {
            "`--help`, ms": harness.run_command("--help"),
            "`--version`, ms": harness.run_command("--version"),
            "`python -c pass`, ms": harness.run_command("-c", "pass", argv=[sys.executable]),
            '`python -c "import mcp"`, ms': harness.run_command("-c", "import mcp", argv=[sys.executable]),
        }


# Maps a scenario's name to its function, its run count and the hosts that support it.
SCENARIOS = {
    "start": (measure_startup, 7, CHAT_HOSTS),
    "rounds": (measure_rounds, 3, CHAT_HOSTS),
    "stream": (measure_rendering, 3, CHAT_HOSTS),
    "one_shot": (measure_one_shot, 7, CHAT_HOSTS),
    "daemon": (measure_daemon_one_shot, 7, {"mcp-chat", "crush"}),
    "slow_server": (measure_slow_server, 3, {"mcp-chat", "crush"}),
    "calls": (measure_calls, 7, {"mcp-chat", "mcporter"}),
    "commands": (measure_commands, 9, {"mcp-chat"}),
}


def select_by_arguments(names):
    """Return the `names` that are on the command line, or all of them if none is."""
    return [name for name in names if name in sys.argv] or list(names)


def run_scenario(name, selected_hosts):
    """Return the table rows of the scenario `name`, as a mapping from label to host to cell text."""
    measure_host, run_count, supported_hosts = SCENARIOS[name]
    runs_by_host = defaultdict(list)
    timed_out_hosts = set()
    for _ in range(run_count):
        for host in selected_hosts:  # interleaved, so that changes in machine speed affect all hosts equally
            if host not in supported_hosts or host in timed_out_hosts:
                continue
            try:
                runs_by_host[host].append(measure_host(host))
            except TimeoutError:
                timed_out_hosts.add(host)
            print(name, host, runs_by_host[host][-1:], file=sys.stderr)
    rows = defaultdict(lambda: dict.fromkeys(timed_out_hosts, "timed out"))
    for host, runs in runs_by_host.items():
        if runs:
            for label, median in compute_medians(runs).items():
                rows[label][host] = format_measurement(median)
    return rows


def main():
    hosts = select_by_arguments(HOST_CONFIG_BUILDERS)
    table = {}
    for name in select_by_arguments(SCENARIOS):
        table |= run_scenario(name, hosts)
    print("| |", " | ".join(hosts), "|\n|---|" + "--:|" * len(hosts))
    for label, cells in table.items():
        print(f"| {label} |", " | ".join(cells.get(host, "") for host in hosts), "|")


if __name__ == "__main__":
    main()
