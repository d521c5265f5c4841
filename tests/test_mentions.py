"""An `@` mention attaches its file, or is reported."""

import re
from pathlib import Path

import pytest

from mcp_chat import open_host


async def compose(text):
    """Return the names of the files that `text` attaches, and the notices."""
    for name in ("a.csv", "b.csv", "my file.csv", "a(1).csv", ".env"):
        Path(name).write_text("text")
    events = []
    async with open_host(listener=events.append) as host:
        message = await host.default_agent.compose_message(text)
    notices = [event.text for event in events if event.type == "notice"]
    return re.findall("<attachment from='(.*)'>", message.text), notices


@pytest.mark.parametrize(
    ("text", "expected_names"),
    [
        *[(text, ["my file.csv"]) for text in ("@'my file.csv'", "@“my file.csv”", "@`my file.csv`", r"@my\ file.csv")],
        *[(text, ["a.csv"]) for text in ("(@a.csv)", "[@a.csv].", '"@a.csv"', "**@a.csv**", "@a.csv's", "see:@a.csv")],
        ("@a.csv,@b.csv", ["a.csv", "b.csv"]),
        ("(@a(1).csv)", ["a(1).csv"]),
        ("li@a.csv", []),
    ],
)
async def test_mention_attaches_file(text, expected_names):
    names, _ = await compose(text)
    assert names == expected_names


@pytest.mark.parametrize("text", ["@Makefile", "@'no file'", "@src/main", "(@A.XLSX)", "@.env.example"])
async def test_unresolved_mention_is_reported(text):
    names, notices = await compose(text)
    assert not names
    assert any("There is no file" in notice for notice in notices)
