"""Writes results as JUnit XML, the report format that CI services display."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from mcp_chat.base.control_characters import strip_control_characters
from mcp_chat.base.masking import mask_text


class CaseResult(NamedTuple):
    name: str
    passed: bool
    message: str = ""
    seconds: float = 0


def write_junit(path: Path, suites: Mapping[str, Sequence[CaseResult]]) -> None:
    root = ElementTree.Element("testsuites")
    for name, outcomes in suites.items():
        failure_count = sum(not outcome.passed for outcome in outcomes)
        suite = ElementTree.SubElement(
            root, "testsuite", name=_sanitize_text(name), tests=str(len(outcomes)), failures=str(failure_count)
        )
        for outcome in outcomes:
            case = ElementTree.SubElement(
                suite, "testcase", classname=_sanitize_text(name), name=_sanitize_text(outcome.name)
            )
            case.set("time", f"{outcome.seconds:.3f}")
            message = _sanitize_text(outcome.message)
            if not outcome.passed:
                ElementTree.SubElement(case, "failure", message=message.partition("\n")[0]).text = message
            elif message:
                ElementTree.SubElement(case, "system-out").text = message
    ElementTree.indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _sanitize_text(text: str) -> str:
    """Mask the secrets in `text`, and remove control characters and noncharacters, which XML cannot represent."""
    return strip_control_characters(mask_text(text)).replace("\ufffe", "").replace("\uffff", "")
