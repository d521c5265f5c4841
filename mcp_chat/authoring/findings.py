"""The rules of `check`. Rule ids are stable. A violation that breaks a client is an error; any other is a warning."""

from typing import Literal, NamedTuple

type Level = Literal["error", "warning"]


class Rule(NamedTuple):
    level: Level
    fix: str


RULES = {
    # Lifecycle and protocol
    "start": Rule("error", "Make it start with these settings."),
    "slow-start": Rule("warning", "Respond first, and defer expensive loading until first use."),
    "stdout-junk": Rule("error", "Print to stderr."),
    "exit-on-eof": Rule("warning", "Exit when stdin closes, or it outlives hosts that crash."),
    "version-probe": Rule("error", "Respond to any unknown method with the error -32601, or upgrade its SDK."),
    "no-handshake": Rule("warning", "Support initialize too: most hosts still begin with it."),
    "ping": Rule("warning", "Respond to ping with an empty result."),
    "unknown-method": Rule("warning", "Respond with the error -32601."),
    "no-answer": Rule("error", "Respond to every request, at least with an error."),
    "paging": Rule("error", "Omit nextCursor on the last page."),
    "unstable-order": Rule("warning", "Sort them: a new order invalidates users' prompt caches."),
    "not-served": Rule("error", "Implement it, or do not declare the capability."),
    "not-declared": Rule("error", "Declare the capability, or hosts will not request the list."),
    # Definitions
    "malformed": Rule("error", "Correct it: strict clients reject the entire list."),
    "illegal-name": Rule("error", "Use 1 to 128 of A-Z, a-z, 0-9, _, - and the dot."),
    "duplicate-name": Rule("error", "Give each a unique name."),
    "no-description": Rule("warning", "Describe what it does and when to use it."),
    "invisible-characters": Rule("warning", "Remove them: the model reads what the user cannot see."),
    "invalid-schema": Rule("error", "Correct it."),
    "broken-reference": Rule("error", "Point it at a part of the same schema."),
    "token-cost": Rule("warning", "Shorten it: every model request includes all of it."),
    # Portability
    "portable-name": Rule("warning", "Use at most 64 of A-Z, a-z, 0-9, _ and -, beginning with a letter."),
    "long-description": Rule("warning", "Keep it under 2 KB, or put what matters first."),
    "root-combinator": Rule(
        "warning", "List all parameters in one object, and state the constraint in the description."
    ),
    "reference": Rule("warning", "Inline the referenced schema."),
    "one-of": Rule("warning", "Use anyOf."),
    "type-beside-union": Rule("warning", "Move the type into each branch."),
    "type-list": Rule("warning", "Use one type, or anyOf."),
    "untyped": Rule("warning", "Give it a type."),
    "object-without-properties": Rule("warning", 'Add "properties", even if it is empty.'),
    "array-without-items": Rule("warning", 'Add "items", with one schema for all items.'),
    "required-undefined": Rule("warning", "Define it, or remove it from required."),
    "pattern": Rule("warning", "Keep it simple and anchored, or state it in the description."),
    "keyword": Rule("warning", "Remove it, or state it in the description."),
    "large-bound": Rule("warning", "Remove it, and validate the value in the server."),
    "too-deep": Rule("warning", "Flatten it."),
    # Snapshot comparison
    "breaking-change": Rule("error", "Revert it, or accept it with --update."),
    "change": Rule("warning", "Accept it with --update."),
}


class Finding(NamedTuple):
    rule: str
    message: str
    tool: str = ""

    @property
    def level(self) -> Level:
        return RULES[self.rule].level

    def to_json(self, server: str) -> dict[str, str]:
        message = f"{self.message.rstrip('.')}. {RULES[self.rule].fix}"
        return {"rule": self.rule, "level": self.level, "server": server, "tool": self.tool, "message": message}
