"""Renders progress bars and `Waiting` events."""

from rich.text import Text

from mcp_chat.base.text import truncate_to_line
from mcp_chat.events import Waiting
from mcp_chat.ui.styled_text import make_styled_text, truncate_line

_BAR_WIDTH = 10


def format_progress_bar(fraction: float | None) -> str:
    if fraction is None:
        return ""
    filled = "█" * round(fraction * _BAR_WIDTH)
    return f"{filled.ljust(_BAR_WIDTH, '░')} {fraction:.0%}"


def render_waiting_line(event: Waiting, width: int) -> Text:
    progress_bar = format_progress_bar(event.fraction)
    text = make_styled_text(f"… {truncate_to_line(event.text, 200)}", "dim")
    return truncate_line(text, width - len(progress_bar) - 2) + f" {progress_bar}"
