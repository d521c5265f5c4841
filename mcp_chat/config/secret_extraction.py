"""Replaces secrets with references to variables in `.env`, because `servers.toml` is often shared."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from mcp_chat.base.json_codec import JsonObject, hash_json
from mcp_chat.base.masking import is_secret_name, mask_text
from mcp_chat.config.secret_values import find_argument_secrets, find_setting_secrets
from mcp_chat.config.variables import VARIABLE_REFERENCE

type SecretFinder = Callable[[str, str], list[str]]


def is_possible_credential_name(name: str) -> bool:
    """Return whether `name` may name a credential.

    This is broader than `is_secret_name`, for callers to which a false positive is harmless.
    """
    return is_secret_name(name) or bool(re.search(r"[-_]key(?![a-z])", name, re.I))


class SecretExtractor:
    def __init__(self, existing_variables: Mapping[str, str]) -> None:
        self._existing_variables = existing_variables
        self.variables: dict[str, str] = {}  # the extracted secrets, to be added to .env

    def extract_secrets(self, server_name: str, table: JsonObject) -> JsonObject:
        """Return a copy of `table` with each secret replaced by a reference, and add the secrets to `variables`."""
        table = dict(table)
        for group in table.keys() & {"env", "headers", "oauth"}:
            table[group] = dict(table[group])
            find_secrets = find_argument_secrets if group == "oauth" else find_setting_secrets
            for key, value in table[group].items():
                if isinstance(value, str):
                    table[group][key] = self._extract_value(server_name, key, value, find_secrets)
        if "url" in table:
            table["url"] = self._extract_value(server_name, "url", table["url"], find_argument_secrets)
        if "command" in table:  # may be a full command line, with arguments
            table["command"] = self._extract_value(server_name, "command", table["command"], find_argument_secrets)
        if "args" in table:
            table["args"] = self._extract_arguments(server_name, table["args"])
        return table

    def _extract_arguments(self, server_name: str, args: Sequence[str]) -> list[str]:
        sanitized_args = []
        for previous, argument in pairwise(["", *args]):
            is_option_value = re.fullmatch(r"--?[\w-]+", previous) and not argument.startswith("-")
            key = previous if is_option_value else "arg"  # so that the argument after --api-key is detected
            sanitized_args.append(self._extract_value(server_name, key, argument, find_argument_secrets))
        return sanitized_args

    def _extract_value(self, server_name: str, key: str, value: str, find_secrets: SecretFinder) -> str:
        """Return `value` with its secrets moved to `variables`. Its own references stay in place."""

        def contains_secret(text: str, name: str = key) -> bool:
            return bool(is_possible_credential_name(name) or mask_text(text) != text or find_secrets(name, text))

        if not VARIABLE_REFERENCE.search(value):
            return self._store_secret(server_name, key, value) if contains_secret(value) else value

        # A URL's password is recognized only in the whole URL, so the references are replaced with a separator.
        url_secrets = find_argument_secrets("", VARIABLE_REFERENCE.sub("\0", value)) if "://" in value else []
        fragments = [part for secret in url_secrets for part in secret.split("\0") if re.search(r"\w", part)]

        def extract_literal(text: str) -> str:
            is_secret = any(fragment in text for fragment in fragments)
            if "://" not in value:
                is_secret = contains_secret(text.strip(" /:;,=@"), "")
            return self._store_secret(server_name, key, text) if is_secret else text

        parts = []
        offset = 0
        for reference in VARIABLE_REFERENCE.finditer(value):
            parts.append(extract_literal(value[offset : reference.start()]))
            default = "" if reference["escape"] else reference["default"]
            if default and (contains_secret(default) or contains_secret(default, reference["name"])):
                parts.append(self._store_secret(server_name, key, default, reference["name"]))
            else:
                parts.append(reference[0])
            offset = reference.end()
        return "".join([*parts, extract_literal(value[offset:])])

    def _store_secret(self, server_name: str, key: str, text: str, variable: str = "") -> str:
        """Add `text` to `variables`, as `variable` if that is free, and return the text that refers to it."""
        secret = text.strip()  # `.env` does not preserve surrounding whitespace
        if not secret:
            return text
        if not variable or self.variables.get(variable, secret) != secret:
            variable = self._make_variable_name(server_name, key, secret)
        if variable not in self._existing_variables:
            self.variables[variable] = secret
        return text.replace(secret, "${" + variable + "}")

    def _make_variable_name(self, server_name: str, key: str, value: str) -> str:
        variable = re.sub(r"[^A-Z0-9]+", "_", f"MCP_{server_name}_{key}".upper())
        defined_variables = {**self._existing_variables, **self.variables}
        has_conflict = defined_variables.get(variable, value) != value or variable == "MCP_SERVER_URL"
        # Without the hash, all non-ASCII (such as Chinese) server names would map to the same variable, and a
        # directory's .env would then override the user's.
        if has_conflict or not server_name.isascii():
            return f"{variable}_{hash_json([server_name, key, value])[:6].upper()}"
        return variable
