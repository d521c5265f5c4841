"""Renders inline Markdown: emphasis, code spans and links."""

import re

from markdown_it import MarkdownIt
from rich.text import Text

from mcp_chat.base.control_characters import strip_control_characters
from mcp_chat.ui.latex import FORMULA_PLACEHOLDER, extract_formulas
from mcp_chat.ui.markdown_emphasis import parse_emphasis

_URL_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*://|mailto:", re.I)  # without one, [a-z](\d+) would be a link
_MARKUP_CHARACTER = re.compile(r"[*_`~\[<&\\$]")
_PARSER = MarkdownIt("commonmark", {"html": False}).disable("escape")  # with HTML on, List<int> loses its <int>
_PARSER.inline.ruler.at("emphasis", parse_emphasis)
_PARSER.normalizeLink = lambda url: url  # type: ignore[method-assign]
_PARSER.validateLink = lambda url: bool(_URL_SCHEME.match(url))  # type: ignore[method-assign]


def render_inline(source: str) -> Text:
    if not _MARKUP_CHARACTER.search(source):
        return Text(source)
    source, formulas = extract_formulas(source)
    line = Text()
    open_spans: list[tuple[int, str]] = []  # (start offset, URL if the span is a link)
    (inline_token,) = _PARSER.parseInline(source)
    for token in inline_token.children or ():
        url = strip_control_characters(str(token.attrs.get("href") or token.attrs.get("src") or ""))
        if token.nesting > 0:
            open_spans.append((len(line), url))
        elif token.nesting < 0:
            start, url = open_spans.pop()
            line.stylize("underline" if token.type == "link_close" else token.info, start)
            if url != line.plain[start:]:
                _append_url(line, url)
        else:
            text = strip_control_characters(token.content)  # an HTML entity can encode a control character
            text = text.replace("\n", " ")
            while formulas and FORMULA_PLACEHOLDER in text:
                text = text.replace(FORMULA_PLACEHOLDER, strip_control_characters(formulas.pop(0)), 1)
            line.append(text, "cyan" if token.type == "code_inline" else None)
            _append_url(line, url)  # set only for an image
    return line


def _append_url(line: Text, url: str) -> None:
    if url:
        line.append(f" ({url})", "dim")
