"""Commands for the chat itself."""

from collections import defaultdict
from typing import Annotated

from mcp_chat.commands.output import CommandOutput, DetailsView, QuitRequested
from mcp_chat.commands.registry import Context, command, get_commands
from mcp_chat.errors import UsageError, format_suggestion

_GROUPS = {  # the /help heading for each command module
    "tools": "Tools",
    "resources": "Content",
    "skills": "Content",
    "servers": "Servers",
    "authoring": "Servers",
    "conversation": "Conversation",
    "results": "Results",
    "model": "Model",
    "config": "Settings",
    "doctor": "Settings",
    "chat": "Chat",
}
KEY_HELP = [
    ("Enter", "Send; during a turn, queue for the next step."),
    ("Alt-Enter", "Insert a newline; also Ctrl-J, or \\ then Enter."),
    ("Esc, Ctrl-C", "Stop the turn. Ctrl-C also clears the input."),
    ("Tab", "Complete a command, tool, argument or @file."),
    ("Up, Ctrl-R", "Browse and search the input history."),
    ("Ctrl-G", "Edit the input in $EDITOR."),
    ("Ctrl-O", "Show a result, or a folded call, in full."),
    ("Ctrl-T", "Move the focus to a pending question."),
    ("q, Ctrl-D", "Quit; so does Ctrl-C twice."),
]


@command("chat", needs_settings=False, runs_during_turn=True, verbatim=True, example="call")
async def help_(context: Context, name: Annotated[str, "command"] = "") -> CommandOutput:
    """List the commands and keys, or explain one command."""
    commands = get_commands("chat")
    if not name:
        groups = defaultdict(list)
        for definition in commands.values():
            module_name = definition.handler.__module__.rpartition(".")[2]
            groups[_GROUPS[module_name]].append(f"/{definition.name}")
        rows = [(group, " ".join(names)) for group, names in groups.items()]
        return CommandOutput(
            views=[DetailsView("Commands (/help NAME explains one)", rows), DetailsView("Keys", KEY_HELP)]
        )
    match = commands.get(name.lstrip("/"))
    if not match:
        raise UsageError(f"There is no command {name}", format_suggestion(name, commands))
    help_text = f"{match.help}\n\nExample: /{match.name} {match.example}"
    return CommandOutput(views=[DetailsView(f"/{match.usage}", [], help_text)])


@command("chat", needs_settings=False, runs_during_turn=True)
async def quit_(context: Context) -> CommandOutput:
    """End the chat."""
    raise QuitRequested
