"""Writes docs/commands.md from the commands' definitions. With --check, only fails if the file is out of date."""

import sys
from pathlib import Path

from mcp_chat.cli import build_option_parser
from mcp_chat.commands import get_commands
from mcp_chat.commands.chat import KEY_HELP

PAGE_TEMPLATE = """# Commands

<!-- Made by docs/make_reference.py; edit that or the commands. -->

```
{options}```

Options work before or after a command. Results go to stdout and all else to stderr. Off a terminal there are no colour
or cursor codes. `NO_COLOR` turns them off too, except for the cursor movement of the chat's editor; `TERM=dumb`, or
piped input without `-p`, gives a chat of plain lines.

## In the shell and the chat

A tool may be named without its server when that is unambiguous. `key=value` is typed by the tool's schema: `userId=001`
stays a string, `a=1` is a number, and `tags='["x"]'` is a list.

{both}

## Only in the shell

{shell}

## Only in the chat

`/SERVER.PROMPT` runs a server's prompt. `@path`, `@"a path"` or `@SERVER:URI` in a message attaches a file or a
resource; that also works in the text of `-p`, though not in piped input.

{chat}

| Key | Does |
|---|---|
{keys}

## Exit codes

| Code | Meaning |
|---|---|
| 0 | Done. |
| 1 | The model, a server or the called tool failed, or the answer was cut short. A listing still prints what it got. |
| 2 | Wrong usage or configuration. |
| 3 | Answered, but a call was refused because nobody could be asked. |
| 130 | Interrupted. Other signals, and a closed pipe, give 128 plus their number. |

## `--json`

| For | It prints |
|---|---|
| `tools`, `resources`, `prompts` | A list of MCP objects in wire form, each with an added `server`. |
| `call`, `read`, `prompt` | The MCP result in wire form. |
| `-p` | One [event](../mcp_chat/events.py) a line, each with a `type`. |

The last event is `answer`, with `text`, `usage`, `status`, `refused`, `session` and `error`. After a `retry`, the
`text` events of that reply begin again.
"""


def format_command_table(scope, prefix=""):
    """Return a Markdown table of the commands whose scope is `scope` ("shell", "chat" or "both")."""
    commands = {**get_commands("chat"), **get_commands("shell")}.values()
    rows = [
        f"| `{prefix}{command.usage}` | {' '.join(command.help.split())} |"
        for command in commands
        if command.where == scope
    ]
    return "\n".join(["| Command | Does |", "|---|---|", *rows])


def render_page():
    return PAGE_TEMPLATE.format(
        options=build_option_parser().format_help().removesuffix("\nSee: mcp-chat --help\n"),
        both=format_command_table("both"),
        shell=format_command_table("shell"),
        chat=format_command_table("chat", prefix="/"),
        keys="\n".join(f"| {key} | {description} |" for key, description in KEY_HELP),
    )


def main():
    page = render_page()
    output_path = Path(__file__).with_name("commands.md")
    if "--check" not in sys.argv:
        output_path.write_text(page, encoding="utf-8")
    elif output_path.read_text(encoding="utf-8") != page:
        sys.exit("docs/commands.md is out of date. Run: python docs/make_reference.py")


if __name__ == "__main__":
    main()
