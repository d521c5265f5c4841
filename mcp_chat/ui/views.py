"""Renders the views that commands return, as well as user input and questions."""

from collections.abc import Sequence
from contextlib import suppress

from rich.cells import cell_len
from rich.text import Text

from mcp_chat.base.control_characters import strip_control_characters
from mcp_chat.base.formatting import format_count
from mcp_chat.base.json_codec import JsonObject, reformat_json
from mcp_chat.commands.output import DetailsView, MessageView, PagedView, RawTextView, ReplayView, TableView, View
from mcp_chat.events import CallFinished
from mcp_chat.model.messages import Message
from mcp_chat.tools.traits import unwrap_call
from mcp_chat.ui.argument_view import render_arguments
from mcp_chat.ui.streams import PROMPT
from mcp_chat.ui.styled_text import make_styled_text, wrap_paragraphs
from mcp_chat.ui.table import render_table
from mcp_chat.ui.tool_call_view import render_finished_call
lazy from mcp_chat.ui.markdown import MarkdownStream
lazy from mcp_chat.ui.syntax_highlighting import Highlighter

MAX_HIGHLIGHTED_CHARACTERS = 100_000
MAX_ECHOED_CHARACTERS = 4000
MAX_ECHOED_LINES = 20
MAX_LABEL_WIDTH = 24
MAX_REPLAYED_MESSAGES = 12


def render_view(view: View, width: int) -> list[Text]:
    match view:
        case TableView():
            return _render_table_view(view, width)
        case DetailsView():
            return _render_details_view(view, width)
        case RawTextView(text):
            return _render_raw_text(text)
        case MessageView(text):
            return wrap_paragraphs(text, width, "dim")
        case PagedView(views):
            return [line for child_view in views for line in render_view(child_view, width)]
        case ReplayView(messages, directory):
            return _render_replay(messages, directory, width)


def render_user_input(text: str, width: int) -> list[Text]:
    lines = text[:MAX_ECHOED_CHARACTERS].split("\n")
    visible_text = "\n".join(lines[:MAX_ECHOED_LINES])
    if len(visible_text) < len(text):
        visible_text += f"\n… {format_count(len(text), 'character')} in total"
    return [Text(), *wrap_paragraphs(visible_text, width, "bold", make_styled_text(PROMPT, "cyan"))]


def render_question(title: str, details: str, width: int) -> list[Text]:
    lines: list[Text] = []
    if title:
        lines += wrap_paragraphs(title, width, "bold", make_styled_text("○ ", "yellow"))
    if not details:
        return lines
    for line in details.split("\n"):
        is_url = line.startswith("http") and " " not in line
        if is_url:
            lines.append(make_styled_text(line))  # the terminal soft-wraps the URL, so that it can be copied
        else:
            lines += wrap_paragraphs(line, width, prefix=Text("  "))
    return lines


def render_values(title: str, values: JsonObject, width: int, max_rows: int = 0) -> list[Text]:
    heading = render_question(title, "", width)
    max_value_rows = max(max_rows - len(heading), 2) if max_rows else 0
    return heading + render_arguments(values, width, max_value_rows, "Ctrl-O shows all.")


def _render_table_view(view: TableView, width: int) -> list[Text]:
    if view.rows:
        return render_table(view.rows, width)
    if view.empty_message:
        return wrap_paragraphs(view.empty_message, width, "dim")
    return []


def _render_details_view(view: DetailsView, width: int) -> list[Text]:
    lines: list[Text] = []
    if view.title:
        lines += wrap_paragraphs(view.title, width, "bold")
    if view.text:
        lines += wrap_paragraphs(view.text.strip(), width)
    longest_label_width = max((cell_len(label) for label, _ in view.fields), default=0)
    label_width = min(longest_label_width, MAX_LABEL_WIDTH)
    for label, value in view.fields:
        padding = " " * (label_width - cell_len(label))
        prefix = make_styled_text(f"  {label}{padding}  ", _get_label_style(label))
        lines += wrap_paragraphs(value, width, prefix=prefix)
    return lines


def _get_label_style(label: str) -> str:
    if label.startswith("✓"):
        return "green"
    if label.startswith("✗"):
        return "red"
    if label.startswith("!"):
        return "yellow"
    return "cyan"


def _render_raw_text(text: str) -> list[Text]:
    """Render `text` without wrapping, so that it can be copied. JSON is indented and highlighted."""
    if text.lstrip().startswith(("{", "[")) and len(text) < MAX_HIGHLIGHTED_CHARACTERS:
        with suppress(ValueError, RecursionError):
            return _highlight_json(text)
    return [make_styled_text(text.removesuffix("\n"))]


def _highlight_json(text: str) -> list[Text]:
    indented = strip_control_characters(reformat_json(text, indent=2))
    highlighter = Highlighter("json")
    return [highlighter.highlight_line(line) for line in indented.split("\n")]


def _render_replay(messages: Sequence[Message], directory: str, width: int) -> list[Text]:
    lines = wrap_paragraphs(f"Resumed a conversation of {format_count(len(messages), 'message')}", width, "dim")
    calls_by_id = {}
    for message in messages[-MAX_REPLAYED_MESSAGES:]:
        if message.role == "user":
            lines += render_user_input(message.user_input or message.text, width)
        elif message.role == "assistant":
            markdown = MarkdownStream()
            lines += markdown.feed(message.text, width)
            lines += markdown.finish(width)
            calls_by_id = {call.id: call for call in message.calls}
        elif message.call_id in calls_by_id:
            call = calls_by_id[message.call_id]
            name = message.tool or call.name
            _, arguments = unwrap_call(call)
            files = tuple(message.saved_files)
            lines += render_finished_call(
                CallFinished(call.id, name, arguments, message.user_text or message.text, message.is_error, 0, files),
                width,
                directory,
            )
    return lines
