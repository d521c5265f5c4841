"""The retry policy: how many times a failed request is resent unchanged, and after what delay."""

import random
from collections import Counter

from mcp_chat.model.errors import ModelErrorKind, ModelRequestError

MAX_RETRY_AFTER_SECONDS = 120
_MAX_BACKOFF_SECONDS = 30
_MAX_RETRIES: dict[ModelErrorKind, int] = {
    "transient": 4,
    "throttled": 8,  # about 90 s in total, because rate limits are per minute
    "unreachable": 1,
    "unparsed_tool_call": 1,
}


class RetryPolicy:
    """Tracks the retries of a single request."""

    def __init__(self) -> None:
        self._error_counts = Counter[ModelErrorKind]()

    def get_retry_delay(self, error: ModelRequestError) -> float | None:
        """Record `error` and return the delay in seconds before the next attempt, or None to stop retrying."""
        self._error_counts[error.kind] += 1
        is_exhausted = self._error_counts[error.kind] > _MAX_RETRIES.get(error.kind, 0)
        if is_exhausted or error.retry_after > MAX_RETRY_AFTER_SECONDS:
            return None
        if error.retry_after > 0:
            return error.retry_after
        backoff = 0.5 * 2.0 ** (self._error_counts.total() - 1)
        return min(backoff, _MAX_BACKOFF_SECONDS) * random.uniform(0.8, 1.2)
