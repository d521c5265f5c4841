"""Runs and measures one host in an empty home directory, with a scripted endpoint and raw servers."""

import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import partial
from itertools import pairwise
from pathlib import Path

import psutil
from hosts import HOST_CONFIG_BUILDERS, write_host_files
from support.config import make_raw_server_config
from support.endpoint import ScriptedEndpoint, ScriptedResponse, make_call, make_tool_call_response
from support.terminal import Terminal

PROBE_TOOL = {
    "name": "probe",
    "description": "Measures.",
    "inputSchema": {"type": "object", "properties": {"n": {"type": "integer"}}},
}
END_MARKER = "ENDOFANSWER"
_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*)")
_TERMINAL_QUERY_RESPONSES = {
    b"\x1b[6n": b"\x1b[1;1R",  # cursor position
    b"\x1b[c": b"\x1b[?62c",  # device attributes
    b"\x1b]11;?": b"\x1b]11;rgb:0000/0000/0000\x07",  # background color
}


def measure_ms(action):
    """Call `action` and return its duration in milliseconds."""
    start_time = time.perf_counter()
    action()
    return (time.perf_counter() - start_time) * 1000


class Harness(ExitStack):
    """The environment of one measurement.

    It configures `server_count` raw servers that list `tools`, start in `startup_seconds` and return results of
    `result_length` characters. `last_startup_seconds` overrides the startup time of the last server.
    """

    def __init__(
        self,
        host="mcp-chat",
        server_count=1,
        startup_seconds=0,
        tools=(PROBE_TOOL,),
        result_length=600,
        last_startup_seconds=None,
    ):
        super().__init__()
        self.home = Path(self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self.endpoint = ScriptedEndpoint(profile=None)
        self.callback(self.endpoint.close)
        servers = {}
        for index in range(server_count):
            catalog_path = self.home / f"tools{index}.json"
            catalog_path.write_text(json.dumps([tool | {"name": tool["name"] + "x" * index} for tool in tools]))
            if last_startup_seconds and index == server_count - 1:
                startup_seconds = last_startup_seconds
            flags = f"catalog={catalog_path}", f"boot={startup_seconds}", f"pad={result_length}"
            servers[f"s{index}"] = make_raw_server_config(*flags)
        self.host_config = HOST_CONFIG_BUILDERS[host](self.endpoint.url, servers)
        self.popen_options = write_host_files(self.host_config, self.home)
        self.round_request_indexes = []  # excludes requests for a title or a summary
        self.script_model(0)

    def script_model(self, call_count, final_response=None):
        """Make the model call `probe` in `call_count` rounds, and then send `final_response` or `END_MARKER`."""
        self.round_request_indexes.clear()

        def build_response(request):
            tool_names = [tool["function"]["name"] for tool in request.get("tools") or ()]
            if not tool_names:
                return "A title or a summary"
            self.round_request_indexes.append(len(self.endpoint.requests) - 1)
            round_count = len(self.round_request_indexes)
            if round_count > call_count:
                return final_response or ScriptedResponse(END_MARKER)
            probe_name = next(name for name in tool_names if name.endswith("probe"))
            return make_tool_call_response(make_call(probe_name, n=round_count))

        self.endpoint.default_response = build_response

    def get_round_latencies(self):
        """Return the milliseconds from the end of each response to the arrival of the next request."""
        spans = [self.endpoint.times[index] for index in self.round_request_indexes if index in self.endpoint.times]
        return [(next_arrival - response_end) * 1000 for (_, response_end), (next_arrival, _) in pairwise(spans)]

    def run_command(self, *args, argv=None, input=b""):
        """Run `argv` (by default the host's chat command) with `args`, and return its duration in milliseconds."""
        argv = [*(argv or self.host_config.chat_argv), *args]
        options = self.popen_options | ({"input": input} if input else {"stdin": subprocess.DEVNULL})
        return measure_ms(lambda: subprocess.run(argv, capture_output=True, check=True, timeout=120, **options))

    def open_chat(self, *args):
        """Start the chat in a pseudo-terminal, and return the milliseconds until its prompt appears."""
        self.start_time = time.perf_counter()
        self.terminal = Terminal([*self.host_config.chat_argv, *args], 100, 40, **self.popen_options)
        self.process = psutil.Process(self.terminal.process.pid)
        self.callback(self._kill_process_tree)
        self.wait_for_output(self.host_config.prompt_pattern)
        return self.get_elapsed_ms()

    def wait_for_editor(self):
        """Return the milliseconds from launch until the line editor enables bracketed paste."""
        self.wait_for_output(r"\x1b\[\?2004h", strip_escapes=False)
        return self.get_elapsed_ms()

    def start_turn(self):
        """Open the chat, allow it 3 s to finish loading, and submit a message that every host accepts."""
        self.open_chat()
        self.drain_output(3)
        self.submit_line("please answer")

    def get_elapsed_ms(self):
        return (time.perf_counter() - self.start_time) * 1000

    def _kill_process_tree(self):
        if self.terminal.process.poll() is None:
            for process in [*self.process.children(recursive=True), self.process]:
                with suppress(psutil.Error):
                    process.kill()
        self.terminal.process.wait()

    def read_output(self, timeout):
        """Return the host's next output, and respond to the queries in it as a real terminal would."""
        data = self.terminal.read(timeout)
        for query, response in _TERMINAL_QUERY_RESPONSES.items():
            if query in data:
                self.write_input(response)
        return data

    def write_input(self, data):
        return os.write(self.terminal.fd, data)

    def drain_output(self, seconds):
        deadline = time.perf_counter() + seconds
        while (remaining_seconds := deadline - time.perf_counter()) > 0:
            self.read_output(remaining_seconds)

    def wait_for_output(self, pattern, timeout=60, strip_escapes=True):
        deadline = time.perf_counter() + timeout
        recent_output = b""
        while time.perf_counter() < deadline:
            recent_output = recent_output[-500:] + self.read_output(0.1)
            text = recent_output.decode(errors="ignore")
            if re.search(pattern, _ESCAPE_SEQUENCE.sub("", text) if strip_escapes else text):
                return
        raise TimeoutError(f"No output matched {pattern!r} within {timeout} s")

    def submit_line(self, text):
        self.write_input(text.encode())
        self.drain_output(0.3)  # an immediate Enter would be treated as part of a paste
        self.write_input(b"\r")

    def _list_host_processes(self):
        """Return the host's process tree, without the MCP servers."""
        processes = [self.process, *self.process.children(recursive=True)]
        return [process for process in processes if "raw_server" not in " ".join(process.cmdline()[:3])]

    def get_cpu_seconds(self):
        return sum(sum(process.cpu_times()[:2]) for process in self._list_host_processes())

    def get_memory_mb(self):
        return sum(process.memory_info().rss for process in self._list_host_processes()) / 1e6

    def measure_key_latencies(self, keys, interval=0.02):
        """Type `keys`, `interval` seconds apart, and return the milliseconds until each one is echoed."""

        def type_key(key):
            self.write_input(key.encode())
            self.wait_for_output(re.escape(key))

        latencies = []
        for key in keys:
            self.drain_output(interval)
            latencies.append(measure_ms(partial(type_key, key)))
        return latencies

    def measure_max_key_latency(self, key_count):
        distinct_keys = [chr(0x4E00 + index) for index in range(key_count)]
        return max(self.measure_key_latencies(distinct_keys))

    def paste_text(self, text):
        """Write `text` in chunks, and read between them because the host renders during the paste."""
        data = memoryview(text.encode())
        while data:
            data = data[self.write_input(data[:1024]) :]
            self.read_output(0)

    def write_server_config(self, **servers):
        (self.home / "s.json").write_text(json.dumps({"mcpServers": servers}))

    def measure_render_cpu_seconds(self, text, chunk_interval=0.002, timeout=60):
        """Stream `text` to the chat, and return the CPU time that the host uses until it has rendered the end."""
        self.script_model(0, ScriptedResponse(f"{text}\n\n{END_MARKER}", pause=chunk_interval))
        self.start_turn()
        initial_cpu_seconds = self.get_cpu_seconds()
        self.wait_for_output(END_MARKER, timeout)
        return self.get_cpu_seconds() - initial_cpu_seconds


def compute_medians(runs):
    """Return the median of each metric. Each item of `runs` maps metric labels to values."""
    return {label: statistics.median(run[label] for run in runs) for label in runs[0]}


def format_measurement(value):
    if value >= 100:
        return f"{value:,.0f}"
    return f"{value:.3g}" if value >= 1 else f"{value:.2f}"
