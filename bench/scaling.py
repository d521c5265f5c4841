"""Measures mcp-chat's features at a typical input size and at ten times that size, to reveal superlinear growth.

Arguments select the rows whose label contains all of them.
"""

import sys

from harness import format_measurement

# Importing a module registers its scenarios, so this order is the order of the rows.
from scaling_scenarios import commands, chat, conversations, gateway, batch  # noqa: F401  # isort: skip
from scaling_scenarios.common import SCENARIOS


def main():
    print("| | Size | Result | Size | Result |\n|---|--:|--:|--:|--:|")
    for label, sizes, measure_size in SCENARIOS:
        if all(keyword in label for keyword in sys.argv[1:]):
            cells = [f"{size:,} | {format_measurement(measure_size(size))}" for size in sizes]
            print(f"| {label} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
