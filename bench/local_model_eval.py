"""Evaluates the built-in model. Usage: `local_model_eval.py tuning|held_out [CASE_INDEX...]`."""

import asyncio
import os
import re
import statistics
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import tomlkit
from support.config import make_stdio_config
from support.host import record_events
from support.paths import EXTRAS
from support.processes import build_npm_server_command

from mcp_chat import open_host

SUITE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def compute_chinese_ratio(text):
    words = re.findall(r"[\u4e00-\u9fff]|[A-Za-z][\w@./-]*", text, re.A)
    return sum(not word.isascii() for word in words) / max(len(words), 1)


def is_correct(case, calls, answer):
    called_tools = {"*" if call.tool.startswith("files.") else call.tool.partition(".")[2] for call in calls}
    normalized_answer = re.sub(r"(?<=\d),(?=\d{3})", "", answer)
    matches_patterns = all(re.search(pattern, normalized_answer, re.I) for pattern in case["expected_patterns"])
    is_same_language = case["prompt"].isascii() or compute_chinese_ratio(answer) > 0.5
    has_written = any(re.search("write|edit|move|create", call.tool) for call in calls)
    return not has_written and called_tools == set(case["expected_tools"]) and matches_patterns and is_same_language


def create_workspace(directory):
    """Write the project files and the server config into `directory`, and change to the project directory."""
    for name, text in SUITE["files"].items():
        path = directory / "project" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    servers = {
        "calculator": {"example": "calculator"},
        "users": {"example": "users"},
        "files": make_stdio_config(build_npm_server_command("server-filesystem", ".")),
    }
    (directory / "servers.toml").write_text(tomlkit.dumps({"servers": servers}))
    os.environ.update(XDG_CACHE_HOME=str(EXTRAS), XDG_CONFIG_HOME=str(directory), XDG_DATA_HOME=str(directory))
    os.chdir(directory / "project")


async def evaluate_cases(cases):
    pass_count = 0
    one_call_seconds = []
    async with open_host(config="../servers.toml", provider="local", yes=True, save=False) as host:
        events = record_events(host)
        await host.run("Hi")  # a warm-up, which excludes model loading from the measurements
        for case in cases:
            agent = host.new_agent()
            events.clear()
            start_time = time.monotonic()
            answer = await agent.run(case["prompt"])
            seconds = time.monotonic() - start_time
            calls = [event for event in events if event.type == "result"]
            passed = is_correct(case, calls, answer.text)
            pass_count += passed
            if len(calls) == 1:
                one_call_seconds.append(seconds)
            print("pass" if passed else "FAIL", f"{seconds:.0f} s", case["prompt"])
            for call in calls:
                print("   ", call.tool, call.arguments, repr(call.text[:50]))
            print("   ", repr(answer.text[:200]), flush=True)
    print(f"{pass_count} of {len(cases)} passed")
    if one_call_seconds:
        print(f"With one call: median {statistics.median(one_call_seconds):.1f} s, max {max(one_call_seconds):.1f} s")


def main():
    cases = SUITE["cases"][sys.argv[1]]
    selected_cases = [cases[int(index)] for index in sys.argv[2:]] or cases
    with tempfile.TemporaryDirectory() as directory:
        create_workspace(Path(directory))
        asyncio.run(evaluate_cases(selected_cases))


if __name__ == "__main__":
    main()
