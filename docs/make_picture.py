"""Writes docs/chat.svg, a screenshot of the chat with real servers and a scripted model. Needs tests/install-extras."""

import os
import sys
import tempfile
from html import escape
from itertools import groupby
from pathlib import Path

import tomlkit

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.config import make_stdio_config  # noqa: E402
from support.endpoint import ScriptedEndpoint, make_call, make_tool_call_response  # noqa: E402
from support.processes import build_npm_server_command  # noqa: E402
from support.terminal import Terminal  # noqa: E402

COLUMNS = 84
CELL_WIDTH = 8.4  # pixels
LINE_HEIGHT = 19  # pixels
COLORS = {
    "default": "#dcdfe4",
    "red": "#e06c75",
    "green": "#98c379",
    "cyan": "#56b6c2",
    "brown": "#e5c07b",
    "magenta": "#c678dd",
}
ANSWER = """## 结果

| 问题 | 答案 |
|---|---|
| 123 × 456 | **56088** |
| 用户 001 | 张三，角色是 `admin` |"""


def capture_chat_screen():
    """Run the scripted conversation, and return the screen's rows as mappings from column to cell."""
    model = ScriptedEndpoint()
    first_calls = make_call("calculator__multiply", a=123, b=456), make_call("users__query-user", userId="001")
    model.script = [make_tool_call_response(*first_calls, reasoning="Two separate questions, so two calls."), ANSWER]
    change = {"oldText": "total = 0", "newText": "total = 56088"}
    edit_call = make_call("files__edit_file", path="shop.toml", edits=[change])
    model.script.append(make_tool_call_response(edit_call))
    with tempfile.TemporaryDirectory() as home:
        Path(home, "shop.toml").write_text("total = 0\n", encoding="utf-8")
        files_server = make_stdio_config(build_npm_server_command("server-filesystem", home))
        config_path = Path(home, "all.toml")
        bundled_config = (ROOT / "servers.toml").read_text(encoding="utf-8")
        config_path.write_text(bundled_config + tomlkit.dumps({"servers": {"files": files_server}}), encoding="utf-8")
        argv = [sys.executable, "-m", "mcp_chat", "--config", str(config_path), "--allow", "users.*"]
        argv += ["--base-url", model.url, "--model", "scripted"]
        env = {"HOME": home, "PATH": os.environ["PATH"], "TERM": "xterm-256color", "LANG": "C.UTF-8"}
        terminal = Terminal(argv, COLUMNS, 40, cwd=home, env=env)
        terminal.wait(" servers")
        terminal.send("123 × 456 是多少？用户 001 是谁？", "角色是")
        terminal.read_output_for(0.5)  # lets the turn end, so that the next message is not queued
        terminal.send("Put that total in shop.toml", "then Enter")
        rows = [dict(row) for row in terminal.rows[: terminal.text.count("\n") + 1]]
        terminal.close()
    return rows


def render_svg(rows):
    width, height = COLUMNS * CELL_WIDTH + 32, len(rows) * LINE_HEIGHT + 28
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}">']
    parts.append('<rect width="100%" height="100%" rx="8" fill="#23272e"/><g font-family="monospace" font-size="14">')
    for row_index, row in enumerate(rows):
        cell_groups = groupby(sorted(row.items()), lambda entry: (entry[1].data == " ", entry[1].fg, entry[1].bold))
        for (is_space, color, bold), cell_group in cell_groups:
            columns, cells = zip(*cell_group, strict=True)
            position = f'x="{16 + columns[0] * CELL_WIDTH:.1f}" y="{26 + row_index * LINE_HEIGHT}"'
            style = f'fill="{COLORS.get(color, color)}"'
            if bold:
                style += ' font-weight="bold"'
            word = escape("".join(cell.data for cell in cells))
            if not is_space:
                parts.append(f"<text {position} {style}>{word}</text>")
    return "\n".join([*parts, "</g></svg>\n"])


if __name__ == "__main__":
    (ROOT / "docs/chat.svg").write_text(render_svg(capture_chat_screen()), encoding="utf-8")
