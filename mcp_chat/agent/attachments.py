"""Builds a user message from input text, attaching the files and resources that it mentions with `@`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from mcp_chat.agent.context import AgentContext
from mcp_chat.agent.conversation import Conversation
from mcp_chat.base.formatting import format_size
from mcp_chat.base.text import decode_text, encode_utf8, is_valid_unicode
from mcp_chat.config.variables import MAX_FILE_BYTES
from mcp_chat.config.workspace import Workspace
from mcp_chat.errors import UsageError
from mcp_chat.events import Notice
from mcp_chat.model.messages import Message
from mcp_chat.servers.connection import Connection
from mcp_chat.servers.content import MAX_IMAGE_BYTES, Content, detect_image_type, make_data_url, parse_content_blocks

# A mention starts a word: it follows whitespace, an opening bracket, a quote, a separator or a non-ASCII character,
# since Chinese is written without spaces.
_MENTION = re.compile(
    r"""(?:(?<![!-~])|(?<=[(\[{<"'`*,;:]))[@＠]"""
    r"""(?:(?P<quoted>"[^"\n]{1,1000}"|'[^'\n]{1,1000}'|`[^`\n]{1,1000}`|“[^”\n]{1,1000}”|‘[^’\n]{1,1000}’)"""
    r"|(?P<bare>(?:\\ |[^\s，。；：！？、）]){1,1000}))"
)
_TRAILING_PUNCTUATION = ".,:;!?)]}>\"'`*”’」】》"
_END_OF_NAME = re.compile(r"""(?<=[!-~])(?=[^!-~])|(?=[,:;!?)\]}>"'`*”’])""")


async def compose_message(text: str, context: AgentContext, conversation: Conversation) -> Message:
    """Return a user message with the attachments that `text` mentions. An unresolved mention stays plain text."""
    if not is_valid_unicode(text):
        raise UsageError("Not sent: the message is not UTF-8 text", "Set the terminal and the locale to UTF-8.")
    host = context.host
    attachments: dict[str, Content] = {}
    for mention in dict.fromkeys(_find_mentions(text, host.workspace)):
        server_name, _, uri = mention.partition(":")
        if uri and server_name in host.servers:
            uri = await _trim_resource_uri(host.servers[server_name], uri)
            resource = await host.runner.read_resource(context.config.rules, server_name, uri)
            attachments[f"{server_name}:{uri}"] = parse_content_blocks(resource["contents"], conversation.save_blob)
        elif os.path.isfile(host.workspace.resolve_path(mention)):
            attachments[mention] = _read_file(host.workspace.resolve_path(mention))
        elif os.path.isdir(host.workspace.resolve_path(mention)):
            context.emit(Notice(f"{mention} is a directory, so it is not attached. Specify a file."))
        else:
            context.emit(Notice(f"There is no file {mention}, so nothing is attached for it"))
    if not attachments:
        return Message("user", text)

    parts = [text]
    images: list[str] = []
    for source, content in attachments.items():
        description = "image" if content.images else format_size(len(encode_utf8(content.text)))
        context.emit(Notice(f"Attached {source} ({description})", "info"))
        parts.append(f"<attachment from={source!r}>\n{content.text}\n</attachment>")
        images += content.images
    return Message("user", "\n\n".join(parts), images, user_input=text)


def _find_mentions(text: str, workspace: Workspace) -> Iterator[str]:
    position = 0
    while match := _MENTION.search(text, position):
        if match["quoted"]:
            yield match["quoted"][1:-1]
            position = match.end()
            continue
        mention = _trim_file_mention(match["bare"], workspace)
        position = match.start("bare") + len(mention)  # the stripped text may contain the next mention
        if mention:
            yield _unescape_spaces(mention)


def _unescape_spaces(mention: str) -> str:
    return mention.replace("\\ ", " ")


def _trim_file_mention(word: str, workspace: Workspace) -> str:
    """Return the longest file name that starts `word` and is followed by punctuation or Chinese text.

    If no such file exists, return `word` without its trailing punctuation.
    """
    stripped_word = word.rstrip(_TRAILING_PUNCTUATION)
    for name in [word, stripped_word, *_list_candidates(word)]:
        if os.path.isfile(workspace.resolve_path(_unescape_spaces(name))):
            return name
    return stripped_word


async def _trim_resource_uri(server: Connection, uri: str) -> str:
    """Strip any Chinese text that directly follows a resource that `server` lists.

    Any other `uri` is returned unchanged, because in a URI template that text may be a variable's value.
    """
    if uri.isascii():
        return uri
    listed_uris = {resource["uri"] for resource in await server.get_items("resources")}
    return next((candidate for candidate in _list_candidates(uri) if candidate in listed_uris), uri)


def _list_candidates(mention: str) -> list[str]:
    """Return `mention`, then each prefix that ends before punctuation or non-ASCII text, longest first."""
    prefixes = [mention[: match.end()] for match in _END_OF_NAME.finditer(mention)]
    return [mention, *reversed(prefixes)]


def _read_text_file(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UsageError(f"{path} is larger than {MAX_FILE_BYTES // 10**6} MB", "Check that it is the right file.")
    text = decode_text(path.read_bytes())
    if text is None or "\0" in text:
        raise UsageError(f"{path} is neither text nor an image", "Name it without @, so that a tool can open it.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_file(path: Path) -> Content:
    with path.open("rb") as file:
        first_bytes = file.read(1024)
    mime_type = detect_image_type(first_bytes)
    if not mime_type:
        return Content(_read_text_file(path))
    if path.stat().st_size > MAX_IMAGE_BYTES:
        raise UsageError(f"{path} is larger than {format_size(MAX_IMAGE_BYTES)}", "Attach a smaller image.")
    return Content("(an image)", [make_data_url(mime_type, path.read_bytes())])
