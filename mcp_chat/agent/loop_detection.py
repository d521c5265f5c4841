"""Detects a turn that makes no progress: repeated calls, repeated failures, or too many rounds."""

from collections import Counter

from mcp_chat.base.json_codec import to_json
from mcp_chat.events import CallFinished

MAX_REPEATS = 5
MAX_FAILURES = 6


class LoopDetector:
    def __init__(self, max_rounds: int) -> None:
        self._max_rounds = max_rounds
        self._round_count = 0
        self._last_round_hash = 0
        self._repeat_count = 0
        self._failure_counts = Counter[str]()

    def get_stop_reason(self, calls: list[CallFinished]) -> str:
        """Record one round's `calls`. Return the reason to stop the turn, or an empty string to continue."""
        self._record_round(calls)
        for tool, failure_count in self._failure_counts.items():
            if failure_count >= MAX_FAILURES:
                return f"{tool} has failed {MAX_FAILURES} times in a row"
        if self._repeat_count >= MAX_REPEATS:
            return f"{calls[0].tool} returned the same result for the same call {MAX_REPEATS} times in a row"
        if self._round_count >= self._max_rounds:
            return f"The model has not answered after {self._round_count} rounds (--max-rounds)"
        return ""

    def _record_round(self, calls: list[CallFinished]) -> None:
        self._round_count += 1
        round_hash = hash(tuple((call.tool, to_json(call.arguments), call.text) for call in calls))
        if round_hash != self._last_round_hash:
            self._last_round_hash = round_hash
            self._repeat_count = 0
        self._repeat_count += 1

        self._failure_counts.update({call.tool for call in calls})
        for call in calls:
            if not call.is_error:
                del self._failure_counts[call.tool]
