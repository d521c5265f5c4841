"""Converts LaTeX math to Unicode. A formula that pylatexenc does not support is left unchanged."""

import logging
import re
from functools import cache
from typing import Any

lazy from pylatexenc import latex2text, latexwalker, macrospec

FORMULA_PLACEHOLDER = "\ue001"  # replaces a formula while the rest of the line is parsed as Markdown

# To avoid matching prices, $...$ must contain a macro or a ^, and the closing $ must end a word.
_FORMULA = re.compile(
    r"(?P<code>`+[^`]*`+)"
    r"|(?<![A-Za-z0-9\\^+*])\\\((?P<inline>.+?)\\\)"
    r"|(?<![A-Za-z0-9\\^+*])\\\[(?=[^\]]*(?:\\[A-Za-z]|[\^=]))(?P<display>.+?)\\\]"
    r"|\$\$(?P<double>[^$]+?)\$\$"
    r"|(?<![A-Za-z0-9_\\$])\$(?=[^$]*(\\[A-Za-z]{2}|\^))(?P<single>[^\s$][^$]*?)(?<=[^\s\\])\$(?![A-Za-z0-9{])"
)
# A character class or a quantified wildcard: the delimiters around it belong to a regex.
_REGEX_SYNTAX = re.compile(r"(?<!\\)\\[dwsDWS](?![A-Za-z])|\.[*+?]|\[\^|\[\w-\w[^\]]*\][*+?{]|\\\.")
_SUPERSCRIPTS = dict(zip("0123456789+-=()nixk∘", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ⁿⁱˣᵏ°", strict=True))
_SUBSCRIPTS = dict(zip("0123456789+-=()aeoxijkmnt", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐₑₒₓᵢⱼₖₘₙₜ", strict=True))
_SUB_OR_SUPERSCRIPT = re.compile(r"(?<!\\)([\^_])\s*(?:\{([^{}]*)\}|(\\[A-Za-z]+|[^\s{\\]))")
_LAYOUT_MACRO = re.compile(
    r"\\(left|right|[bB]igg?[lr]?|displaystyle|limits)(?![A-Za-z])\.?|\\(begin|end)\{align\w*\*?\}"
)
# pylatexenc would drop a root's index, an overline or a matrix's shape, which changes the meaning.
_UNSUPPORTED_MACRO = re.compile(r"\\sqrt\s*\[|\\overline|\\begin")
_WRAPPER_MACROS = ("boxed", "operatorname", "mathrm", "text", "textbf", "mathbf")


def extract_formulas(line: str) -> tuple[str, list[str]]:
    """Return `line` with each formula replaced by a placeholder, and the converted formulas.

    The placeholders keep the Markdown parser from interpreting the formulas.
    """
    formulas = []

    def replace_formula(match: re.Match[str]) -> str:
        if match["code"] or _REGEX_SYNTAX.search(match[0]):
            return match[0]
        formulas.append(convert_formula(match["inline"] or match["display"] or match["double"] or match["single"]))
        return FORMULA_PLACEHOLDER

    return _FORMULA.sub(replace_formula, line.replace(FORMULA_PLACEHOLDER, "")), formulas


def convert_formula(latex: str) -> str:
    source = _normalize_latex(latex)
    converter = _get_converter()
    macros = re.findall(r"\\([A-Za-z]+)", source)
    if _UNSUPPORTED_MACRO.search(source) or not all(converter.latex_context.get_macro_spec(name) for name in macros):
        return latex.strip()
    try:
        text = converter.latex_to_text(
            _SUB_OR_SUPERSCRIPT.sub(_convert_sub_or_superscript, source), latex_context=_get_parser_context()
        )
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        return latex.strip()
    return " ".join(text.split()).replace("( ", "(").replace(" )", ")")


def _normalize_latex(latex: str) -> str:
    source = _LAYOUT_MACRO.sub("", latex)
    source = source.replace("\\\\", " ")  # line breaks
    source = re.sub(r"(?<!\\)&", "", source)  # alignment markers
    source = re.sub(r"(?<!\\)%", r"\\%", source)  # models use % for percent, not for comments
    source = source.replace("--", "- -").replace("''", "″")  # prevent conversion to a dash or a quotation mark
    return re.sub(r"\\[dt]frac", r"\\frac", source)


def _convert_sub_or_superscript(match: re.Match[str]) -> str:
    operator = match[1]
    text = convert_formula(match[2] or match[3] or "")
    replacements = _SUPERSCRIPTS if operator == "^" else _SUBSCRIPTS
    if all(character in replacements for character in text):
        return "{" + "".join(replacements[character] for character in text) + "}"
    return operator + _add_parentheses(text)


def _add_parentheses(text: str) -> str:
    """Parenthesize `text` unless it is a number or a single word character."""
    return text if re.fullmatch(r"[\d.,]+|\w", text) else f"({text})"


def _format_fraction(node: Any, l2tobj: Any) -> str:
    """Format a fraction with a space on each side. Otherwise the mixed number 2 1/2 would become 21/2."""
    numerator, denominator = (l2tobj.nodelist_to_text([part]).strip() for part in node.nodeargd.argnlist)
    return f" {_add_parentheses(numerator)}/{_add_parentheses(denominator)} "


@cache
def _get_converter() -> Any:
    logging.getLogger("pylatexenc").addHandler(logging.NullHandler())  # keep its warnings out of the displayed response
    macros = [latex2text.MacroTextSpec(name, "%s") for name in _WRAPPER_MACROS]
    macros.append(latex2text.MacroTextSpec("frac", _format_fraction))
    context = latex2text.get_default_latex_context_db()
    context.add_context_category("custom", macros=macros, prepend=True)
    space_options = {"between-macro-and-chars": False, "between-latex-constructs": True}
    return latex2text.LatexNodes2Text(context, strict_latex_spaces=space_options)


@cache
def _get_parser_context() -> Any:
    """Return a parser context in which each of `_WRAPPER_MACROS` takes one argument."""
    context = latexwalker.get_default_latex_context_db()
    macros = [macrospec.MacroSpec(name, "{") for name in _WRAPPER_MACROS]
    context.add_context_category("custom", macros=macros, prepend=True)
    return context
