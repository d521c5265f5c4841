"""Presents each type of question to the user, one question at a time."""

import asyncio
import os
import sys
import threading
from typing import Literal
from urllib.parse import urlsplit
lazy import webbrowser

from mcp_chat import asking
from mcp_chat.ui.terminal import Terminal
lazy from mcp_chat.ui.escaping import escape_invisible_characters
lazy from mcp_chat.ui.forms import fill_form

_ApprovalChoice = asking.Scope | Literal["no", "explain"]


class Dialogs:
    def __init__(self, terminal: Terminal, *, confirm_continue: bool = True) -> None:
        self._terminal = terminal
        self._confirm_continue = confirm_continue  # whether to ask if a runaway turn should continue
        self._lock = asyncio.Lock()

    async def ask_question(self, question: asking.Question) -> object:
        async with self._lock:
            match question:
                case asking.ApproveCall():
                    return await self._request_approval(question)
                case asking.Confirm():
                    return await self._request_confirmation(question)
                case asking.Choose(title, options):
                    index = await self._terminal.prompt_choice(title, options, unsolicited=False)
                    return None if index is None else options[index]
                case asking.Enter(title, details, secret):
                    self._terminal.print_details("", details)
                    return await self._terminal.prompt_text(title, secret=secret)
                case asking.FillForm():
                    return await fill_form(question, self._terminal)
                case asking.OpenUrl():
                    return await self._confirm_and_open_url(question)
                case asking.LogIn():
                    return await self._prompt_login(question)

    async def _request_confirmation(self, question: asking.Confirm) -> bool | None:
        if question.topic == "continue" and not self._confirm_continue:
            return None
        self._terminal.print_details("", escape_invisible_characters(question.details))
        index = await self._terminal.prompt_choice(
            question.title, ["Yes", "No"], unsolicited=question.topic != "prompt"
        )
        return None if index is None else index == 0

    async def _request_approval(self, call: asking.ApproveCall) -> asking.Scope | asking.Refusal | None:
        server = escape_invisible_characters(call.server).replace("\n", "\\n")
        tool = escape_invisible_characters(call.tool).replace("\n", "\\n")
        choices: dict[str, _ApprovalChoice] = {
            "Yes, once": "once",
            "Yes, for this conversation": "conversation",
            "Yes, always": "always",
            "No": "no",
            "No, and tell the model why": "explain",
        }
        choices[f"Yes, all of {server}, for this conversation"] = "server"
        if call.in_script:
            choices["Yes, this tool, for this script"] = "script"
        if call.read_only:
            choices[f"Yes, always, for all of {server}'s read-only tools"] = "read_only"
        with self._terminal.display_values(f"{server}.{tool}", call.arguments):
            index = await self._terminal.prompt_choice(f"Run {tool} on {server}?", list(choices), unsolicited=True)
            choice = "no" if index is None else list(choices.values())[index]
            if choice == "explain":
                return asking.Refusal(await self._terminal.prompt_text("What should it do?", secret=False) or "")
        return None if choice == "no" else choice

    async def _confirm_and_open_url(self, question: asking.OpenUrl) -> bool:
        hostname = urlsplit(question.url).hostname or ""
        details = f"{question.message}\n{question.url}"
        if not hostname.isascii() or "xn--" in hostname:
            details += "\nThe hostname has non-ASCII characters that can imitate another site."
        self._terminal.print_details(f"{question.server} asks you to open a page:", details)
        if await self._terminal.prompt_choice(f"Open {hostname}?", ["Yes", "No"], unsolicited=True) != 0:
            return False
        _open_browser(question.url)
        index = await self._terminal.prompt_choice(
            "Finished there?", ["Yes, continue", "No, cancel"], unsolicited=False
        )
        return index == 0

    async def _prompt_login(self, question: asking.LogIn) -> str | None:
        self._terminal.print_details(f"Log in to {question.server} at:", question.url)
        _open_browser(question.url)
        title = "Waiting for the browser. If it is on another machine, paste the URL that it redirects to"
        return await self._terminal.prompt_text(title, secret=False)


def _open_browser(url: str) -> None:
    # Without a display, webbrowser would start a text browser inside our terminal.
    if sys.platform in ("win32", "darwin") or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}:
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
