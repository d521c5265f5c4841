"""A markdown-it rule for emphasis that, unlike CommonMark's, applies only around whole words.

Any other `*`, `_` or `~`, and every backslash, is text: it may belong to arithmetic, a glob, a regex or a path.
"""

import re

from markdown_it.rules_inline import StateInline

_WORD_START = r"""(?<![^\s(\["'“‘（「，。：；、—])"""
_WORD_END = r"""(?=[.,;:!?)\]"']*(?:$|[^\w!-~]))"""
_CODE_SPAN = r"`[^`]*`"
_STYLED_SPANS = {
    # Chinese is written without spaces, so a non-ASCII character on either side of ** or ~~ is a word boundary.
    "bold": re.compile(
        r"""(?:(?<![!-~])|(?<=[(\["'])|(?=\*\*[^ -~]))\*\*(?!\s|/[^\s*]*\*(?!\*)|\*\*)"""
        rf"(?P<text>(?:{_CODE_SPAN}|[^*`]|\*(?!\*(?!\*)))+?)"
        r"(?<![\s\\/])\*\*(?!\*)(?:(?<=[^ -~]\*\*)|(?<=:\*\*)|(?![A-Za-z0-9/\\]|\.[A-Za-z]))"
        rf"|{_WORD_START}__(?![a-z_]+__)(?P<underscored>[^\W_][^_]*)(?<!\s)__{_WORD_END}"  # __init__ is a name
    ),
    "italic": re.compile(
        rf"""{_WORD_START}(?P<delimiter>[*_])(?=[^\W_]|["“`]|\*\*\w)"""
        rf"(?P<text>(?:{_CODE_SPAN}|\*\*|(?!(?P=delimiter))[^`])+?)"
        rf"(?<![\s\\/_\]-])(?P=delimiter){_WORD_END}"
    ),
    "strike": re.compile(r"(?<![!-~])~~(?P<text>[^\s~/][^~]*)(?<!\s)~~(?![A-Za-z0-9/])"),
}


def parse_emphasis(state: StateInline, silent: bool) -> bool:
    """Parse a styled span at `state.pos`. The `info` of its closing token is the name of the style."""
    if silent:
        return False
    for style, pattern in _STYLED_SPANS.items():
        if match := pattern.match(state.src, state.pos, state.posMax):
            state.push("style_open", "", 1)
            state.tokens += state.md.inline.parse(match["text"] or match["underscored"], state.md, state.env, [])
            state.push("style_close", "", -1).info = style
            state.pos = match.end()
            return True
    return False
