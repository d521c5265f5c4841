"""Plans compaction: old messages are replaced with a summary. None is removed before the summarizer has read it."""

from collections.abc import Sequence
from dataclasses import dataclass

from mcp_chat.agent.history import History
from mcp_chat.agent.session_format import Compaction
from mcp_chat.agent.summarizer import Summarizer
from mcp_chat.base.text import encode_utf8, estimate_tokens
from mcp_chat.events import Emit, Notice, report_waiting
from mcp_chat.model.messages import Message


def count_tokens(messages: Sequence[Message]) -> int:
    return sum(message.token_count for message in messages)


@dataclass
class CompactionPlan:
    """A proposed compaction. It has no effect until `compaction` is applied to the conversation."""

    compaction: Compaction
    messages: list[Message]  # the messages that the model would receive after the compaction
    notice: Notice


@dataclass
class Compactor:
    history: History
    summarizer: Summarizer
    token_budget: int  # for the messages only
    emit: Emit

    async def plan_compaction(self) -> CompactionPlan | None:
        """Return a plan that shortens the history, or None if no tokens can be saved.

        The target is well below `token_budget`, so that the prompt cache is not invalidated again soon.
        """
        transcript = self.history.transcript
        previous = self.history.compaction
        tokens_before = count_tokens(self.history.messages)
        recent_start = self._find_recent_start(min(self.token_budget, tokens_before) // 4)
        if count_tokens(transcript[recent_start:]) > self.token_budget * 2 // 3 and transcript[-1].role == "tool":
            recent_start = len(transcript)  # the latest results would not fit beside a summary
        if recent_start <= previous.start:
            return None

        with report_waiting(self.emit, "Summarizing earlier messages"):
            summary = await self.summarizer.summarize_messages(
                transcript[previous.start : recent_start],
                previous.summary,
                _quote_user_inputs(transcript, self.summarizer.request_tokens // 4),
            )
        quoted_inputs = _quote_user_inputs(transcript[:recent_start], self.token_budget // 8)
        compaction = previous._replace(
            summary=f"[Earlier messages were replaced by this summary.]\n{summary}\n\n"
            f"[The user wrote, the latest last:]\n{quoted_inputs}",
            start=recent_start,
            skill_token_budget=self.token_budget // 3,
        )
        messages = self.history.build_visible_messages(compaction)
        tokens_after = count_tokens(messages)
        if tokens_after >= tokens_before:
            return None
        notice_text = f"Summarized earlier messages: about {tokens_before:,} tokens are now {tokens_after:,}"
        return CompactionPlan(compaction, messages, Notice(notice_text, "info"))

    def _find_recent_start(self, remaining_tokens: int) -> int:
        """Return the transcript index of the first recent message, which compaction leaves unchanged.

        The recent messages take about `remaining_tokens`, and never start between a tool call and its result.
        """
        transcript = self.history.transcript
        start = len(transcript)
        for index in reversed(range(self.history.compaction.start, len(transcript))):
            remaining_tokens -= transcript[index].token_count
            if remaining_tokens < 0 and start < len(transcript):
                break
            if transcript[index].role != "tool":
                start = index
        return start


def _truncate_middle(text: str, max_tokens: int) -> str:
    """Return `text`, or only its head and tail if it exceeds about `max_tokens` tokens."""
    data = encode_utf8(text)
    half_bytes = max_tokens * 2
    if len(data) <= 2 * half_bytes:
        return text
    return (data[:half_bytes] + b" [...] " + data[len(data) - half_bytes :]).decode(errors="ignore")


def _quote_user_inputs(messages: Sequence[Message], remaining_tokens: int) -> str:
    """Return a list of as many of the latest user inputs in `messages` as `remaining_tokens` allows.

    Attachments are omitted, because they may be out of date.
    """
    quotes: list[str] = []
    for message in reversed(messages):
        if message.role == "user" and not message.skill and remaining_tokens > 20:
            user_input = message.user_input or message.text
            quotes.insert(0, f"- {_truncate_middle(user_input, remaining_tokens)}")
            remaining_tokens -= estimate_tokens(user_input)
    return "\n".join(quotes)
