"""Keyword search over the tool catalog: BM25 in SQLite, after tokenizing identifiers and CJK text."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from mcp_chat.servers.tool import Tool

MAX_QUERY_WORDS = 64
_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_CJK}]+|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_{_CJK}]+")
_IDEOGRAPH = re.compile(f"[{_CJK}]")
_STOP_WORD = re.compile(
    "a|an|and|any|are|as|at|be|by|can|do|for|from|how|i|in|into|is|it|its|me|my|of|on|or|please"
    "|that|the|their|then|this|to|use|using|want|what|when|which|will|with|you|your"
)
_MAX_CANDIDATES = 100
_SECONDARY_SCORE_WEIGHT = 0.6  # weight of the name-only score and of the server score


def tokenize_text(text: str) -> list[str]:
    tokens: list[str] = []
    for word in _WORD.findall(text):
        if not word.isascii() and _IDEOGRAPH.match(word):  # CJK has no spaces: use bigrams and single characters
            tokens += [first + second for first, second in pairwise(word)]
            tokens += word
        elif not _STOP_WORD.fullmatch(word.lower()):
            tokens.append(word.lower())
    return tokens


class _ToolRow(NamedTuple):
    """A tool's searchable fields, each as space-separated tokens."""

    server: str
    name: str
    summary: str
    details: str
    parameters: str


def _build_row(tool: Tool) -> _ToolRow:
    summary, *details = re.split(r"(?<=[.。])\s|\n\s*\n", tool.description.strip()[:4000], maxsplit=1)
    parameters = " ".join(f"{name} {schema.get('description', '')}" for name, schema in tool.parameters.items())
    texts = [tool.server, tool.name, summary, "".join(details), parameters[:2000]]
    return _ToolRow(*(" ".join(tokenize_text(text)) for text in texts))


class _FullTextTable:
    """A full-text table that ranks rows by BM25, with a weight for each column."""

    def __init__(self, weights: dict[str, float], rows: Sequence[Sequence[str]]) -> None:
        self._weights = ", ".join(map(str, weights.values()))
        self._db = sqlite3.connect(":memory:")
        columns = ", ".join(weights)
        placeholders = ", ".join("?" for _ in weights)
        self._db.execute(f"CREATE VIRTUAL TABLE t USING fts5({columns}, content='', tokenize='porter unicode61')")
        self._db.executemany(f"INSERT INTO t VALUES ({placeholders})", rows)

    def compute_scores(self, terms: Sequence[str]) -> dict[int, float]:
        """Return the scores of the rows that best match `terms`, by row index."""
        match_expression = " OR ".join(f'"{term}"' for term in terms) or '""'
        statement = f"SELECT rowid - 1, -bm25(t, {self._weights}) FROM t WHERE t MATCH ? ORDER BY 2 DESC LIMIT ?"
        return dict(self._db.execute(statement, (match_expression, _MAX_CANDIDATES)))


class ToolIndex:
    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = tools
        self._tools_by_name = {name: tool for tool in tools for name in (tool.name, tool.full_name, tool.portable_name)}
        rows = [_build_row(tool) for tool in tools]
        self._tool_table = _FullTextTable(
            {"server": 2, "name": 2, "summary": 1, "details": 0.6, "parameters": 0.3}, rows
        )

        # Names and servers are scored separately, so that a long description does not outweigh the tool's name, and so
        # that a server on the query's subject raises the rank of its tools.
        self._name_table = _FullTextTable({"name": 1}, [[f"{row.server} {row.name}"] for row in rows])
        texts_by_server = defaultdict(list)
        for tool, row in zip(tools, rows, strict=True):
            texts_by_server[tool.server].append(f"{row.name} {row.summary}")
        server_rows = [[" ".join(tokenize_text(name)), " ".join(texts)] for name, texts in texts_by_server.items()]
        self._server_table = _FullTextTable({"name": 3, "tools": 1}, server_rows)
        self._server_indexes = {name: index for index, name in enumerate(texts_by_server)}

    def search(self, query: str, limit: int) -> list[Tool]:
        matches = [*self._find_exact_matches(query), *self._rank_tools(query)]
        return list(dict.fromkeys(matches))[:limit]

    def _find_exact_matches(self, query: str) -> list[Tool]:
        """Return the tools that `query` names exactly, except by an ordinary word within a longer query."""
        candidate_names = [word for word in re.split(r"[\s,]+", query) if word == query.strip() or not word.isalpha()]
        return [self._tools_by_name[word] for word in candidate_names if word in self._tools_by_name]

    def _rank_tools(self, query: str) -> list[Tool]:
        query_tokens = tokenize_text(query)[:MAX_QUERY_WORDS]
        compounds = [
            first + second for first, second in pairwise(query_tokens)
        ]  # "file system" also matches "filesystem"
        terms = list(dict.fromkeys(query_tokens + compounds))
        scores = self._tool_table.compute_scores(terms)
        name_scores = self._name_table.compute_scores(terms)
        server_scores = self._server_table.compute_scores(terms)
        for index in scores:
            server_index = self._server_indexes[self._tools[index].server]
            scores[index] += _SECONDARY_SCORE_WEIGHT * (name_scores.get(index, 0) + server_scores.get(server_index, 0))
        return [self._tools[index] for index in sorted(scores, key=lambda index: -scores[index])]
