"""Conversion of MCP content in wire format to text and images."""

import base64
import mimetypes
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mcp_chat.base.formatting import format_size
from mcp_chat.base.json_codec import JsonObject, from_json, parse_float_or_text, to_json
from mcp_chat.servers.blob_cache import save_cached_blob

_IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}
MAX_IMAGE_BYTES = 10_000_000
type SaveBlob = Callable[[bytes, str], Path]  # takes the data and a file suffix, and returns the saved file's path


class Content(NamedTuple):
    text: str
    images: Sequence[str] = ()  # data URLs
    files: Sequence[str] = ()  # paths of the saved binary parts


def make_text_result(text: str) -> JsonObject:
    return {"content": [{"type": "text", "text": text}]}


def make_data_url(mime_type: str, data: bytes) -> str:
    return f"data:{mime_type};base64,{base64.b64encode(data).decode()}"


def make_image_block(data_url: str) -> JsonObject:
    mime_type, _, encoded = data_url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "mimeType": mime_type, "data": encoded}


def parse_content_blocks(blocks: Iterable[JsonObject], save_blob: SaveBlob = save_cached_blob) -> Content:
    """Parse content blocks or resource contents. Binary data is saved and replaced by its path in the text."""
    parts = [part for block in blocks if (part := _parse_block(block.get("resource", block), save_blob))]
    return Content(
        text="\n".join(part.text for part in parts),
        images=tuple(image for part in parts for image in part.images),
        files=tuple(file for part in parts for file in part.files),
    )


def _parse_block(block: JsonObject, save_blob: SaveBlob) -> Content | None:
    if "text" in block:
        return Content(block["text"])
    encoded = block.get("data") or block.get("blob")
    if encoded:
        return _parse_binary(encoded, block.get("mimeType", "application/octet-stream"), save_blob)
    if "uri" in block:
        return Content(f"[resource {block['uri']}] {block.get('description') or block.get('name', '')}".strip())
    return None


def detect_image_type(data: bytes) -> str:
    """Return the MIME type of `data` if it is an image format that models accept, else "".

    The type is detected from the signature because a provider rejects the entire request if it is wrong.
    """
    for mime_type, signature in _IMAGE_SIGNATURES.items():
        if re.match(signature, data, re.S):
            return mime_type
    return ""


def _parse_binary(encoded: str, declared_mime_type: str, save_blob: SaveBlob) -> Content:
    images = []
    mime_type = declared_mime_type
    try:
        data = base64.b64decode(encoded.rpartition(",")[2])  # some servers send a data URL
        if detect_image_type(data):
            mime_type = detect_image_type(data)
            if len(data) <= MAX_IMAGE_BYTES:
                images.append(make_data_url(mime_type, data))
        elif _is_text(data):
            return Content(data.decode("utf-8-sig"))
        path = save_blob(data, mimetypes.guess_extension(mime_type) or ".bin")
    except (ValueError, OSError) as error:
        return Content(f"[{mime_type} that could not be saved: {error}]", images)
    return Content(f"[{mime_type}, {format_size(len(data))}, saved as {path}]", images, [str(path)])


def _is_text(data: bytes) -> bool:
    if b"\0" in data or data.startswith((b"%PDF", b"<svg")):  # PDF and SVG are more useful as files than as text
        return False
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def filter_model_content(result: JsonObject) -> JsonObject:
    """Return `result` without the blocks whose audience is only the user, or `result` itself if there are none."""
    blocks = result.get("content", [])
    model_blocks = [block for block in blocks if block.get("annotations", {}).get("audience") != ["user"]]
    if len(model_blocks) == len(blocks):
        return result
    placeholder = make_text_result("(The result was shown to the user alone.)")["content"]
    filtered_result = {**result, "content": model_blocks or placeholder}
    if _is_duplicate_of_blocks(result.get("structuredContent"), blocks):
        filtered_result.pop("structuredContent", None)
    return filtered_result


def parse_tool_result(result: JsonObject, save_blob: SaveBlob = save_cached_blob) -> Content:
    """Parse a tool result. Structured content is appended to the text unless it duplicates the content blocks."""
    content, structured_text = split_tool_result(result, save_blob)
    return content._replace(text=f"{content.text}\n{structured_text}") if structured_text else content


def split_tool_result(result: JsonObject, save_blob: SaveBlob = save_cached_blob) -> tuple[Content, str]:
    """Return the content of `result`, and its structured content as JSON if that adds anything.

    If the content blocks are empty, the structured content is the content.
    """
    blocks = result.get("content", [])
    content = parse_content_blocks(blocks, save_blob)
    structured = result.get("structuredContent")
    if structured is None or _is_duplicate_of_blocks(structured, blocks):
        return content, ""
    text = to_json(structured)
    for block in blocks:
        encoded = block.get("data") or block.get("resource", {}).get("blob")
        if encoded:
            text = text.replace(encoded, "(attached)")
    return (content, text) if content.text else (content._replace(text=text), "")


def extract_result_value(structured: Any, text: str) -> Any:
    """Return `structured` if present, else `text` parsed as JSON, else `text` itself."""
    return _parse_json_or_text(text) if structured is None else structured


def _is_duplicate_of_blocks(structured: object, blocks: list[JsonObject]) -> bool:
    if not blocks:
        return False
    texts = [block["text"] for block in blocks if "text" in block]
    values = [_parse_json_or_text(text) for text in texts]
    # SDKs serialize a list as one block per item, and wrap a non-object value as {"result": value}.
    representations = [*texts, *values, texts, values, blocks]
    if isinstance(structured, dict) and len(structured) == 1 and next(iter(structured.values())) in representations:
        return True
    return structured in representations


def _parse_json_or_text(text: str) -> Any:
    try:
        return from_json(text, parse_float_or_text)
    except ValueError:
        return text
