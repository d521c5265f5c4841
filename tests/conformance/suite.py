"""Runs each client scenario of the conformance suite and counts its checks. Arguments select scenarios by name."""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SCRIPT_DIRECTORY = Path(__file__).parent
EXTRAS = SCRIPT_DIRECTORY.parent.parent / ".extras"
SUITE_DIRECTORY = EXTRAS / "node_modules/@modelcontextprotocol/conformance"


def list_scenarios():
    """Yield `(version, name, is_required)` for each client scenario."""
    for version in ("2025-11-25", "2026-07-28"):
        text = (SUITE_DIRECTORY / f"requirements/{version}.yaml").read_text()
        required_section = re.search(r"^client:\n(.*?)^\w", text, re.M | re.S)[1]
        yield from ((version, name, True) for name in re.findall(r"^ +- (\S+)", required_section, re.M))
        yield from ((version, name, False) for name in re.findall(r"scenario: (\S+)\s+leg: client", text))
    list_output = subprocess.check_output(["node", SUITE_DIRECTORY / "dist/index.js", "list"], text=True)
    yield from (("extension", name, False) for name in re.findall(r"sep-2640-client-[\w-]+", list_output))


def run_scenario(scenario):
    """Run `scenario`, print its result, and return `(is_required, passed)`."""
    version, name, is_required = scenario
    with tempfile.TemporaryDirectory() as output_directory:
        argv = ["node", "--require", SCRIPT_DIRECTORY / "loopback.cjs", SUITE_DIRECTORY / "dist/index.js", "client"]
        argv += [
            "--command",
            shlex.join([sys.executable, str(SCRIPT_DIRECTORY / "client.py")]),
            "--scenario",
            name,
            "-o",
            output_directory,
        ]
        argv += ["--spec-version", version] if is_required else []
        process = subprocess.run(argv, capture_output=True, text=True)
        checks = [
            check for path in Path(output_directory).rglob("checks.json") for check in json.loads(path.read_text())
        ]
    statuses = [check["status"] for check in checks]
    passed = process.returncode == 0 and "SUCCESS" in statuses and "FAILURE" not in statuses
    label = "" if is_required else " (optional)"
    print(f"{'pass' if passed else 'FAIL'} {version} {name}{label}: {statuses.count('SUCCESS')} checks", flush=True)
    if not passed and (is_required or sys.argv[1:]):
        print((process.stdout + process.stderr)[-3000:])
    return is_required, passed


def main():
    selected_names = sys.argv[1:]
    scenarios = [scenario for scenario in list_scenarios() if not selected_names or scenario[1] in selected_names]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run_scenario, scenarios))
    required = [passed for is_required, passed in results if is_required]
    optional = [passed for is_required, passed in results if not is_required]
    print(f"{sum(required)}/{len(required)} required scenarios pass; {sum(optional)}/{len(optional)} optional ones")
    return 0 if required and all(required) else 1


if __name__ == "__main__":
    sys.exit(main())
