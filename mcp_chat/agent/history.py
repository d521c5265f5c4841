"""The messages of one conversation, valid by construction: every tool call has a result, in call order."""

from bisect import bisect
from dataclasses import replace

from mcp_chat.agent.session_format import Compaction
from mcp_chat.model.messages import Message

_MISSING_RESULT_TEXT = "No result: mcp-chat ended during this call. It may have run."
_MIN_TOKENS_TO_CLEAR = 60


class History:
    def __init__(self) -> None:
        self.transcript: list[Message] = []  # every message, regardless of compaction
        self.messages: list[Message] = []  # the messages that are sent to the model
        self.call_ids: set[str] = set()
        self.compactions = [Compaction()]
        self._open_calls: dict[str, int] = {}  # call ID -> index in the last response, for calls without a result
        self._completed_indexes: list[int] = []  # sorted indexes of the calls that have a result

    @property
    def compaction(self) -> Compaction:
        return self.compactions[-1]

    def add_message(self, message: Message) -> None:
        if message.role == "tool":
            self._add_result(message)
            return
        self.close_open_calls()
        self._open_calls = {call.id: call_index for call_index, call in enumerate(message.calls)}
        self._completed_indexes = []
        self._insert_message(message, offset_from_end=0)

    def _add_result(self, result: Message) -> None:
        """Insert `result` at the position of its call. Results arrive in completion order."""
        if result.call_id not in self._open_calls:
            self._replace_result(result)
            return
        call_index = self._open_calls.pop(result.call_id)
        preceding_count = bisect(self._completed_indexes, call_index)
        self._insert_message(result, offset_from_end=len(self._completed_indexes) - preceding_count)
        self._completed_indexes.insert(preceding_count, call_index)

    def _replace_result(self, result: Message) -> None:
        """Replace a result of the last response. It is added again when its share of the budget increases."""
        for offset_from_end in range(1, min(len(self._completed_indexes), len(self.messages)) + 1):
            if self.transcript[-offset_from_end].call_id == result.call_id:
                self.transcript[-offset_from_end] = self.messages[-offset_from_end] = result
                return

    def _insert_message(self, message: Message, offset_from_end: int) -> None:
        self.call_ids.add(message.call_id)
        self.transcript.insert(len(self.transcript) - offset_from_end, message)
        self.messages.insert(len(self.messages) - offset_from_end, message)

    def close_open_calls(self) -> None:
        for call_id in list(self._open_calls):
            self._add_result(Message("tool", _MISSING_RESULT_TEXT, call_id=call_id, is_error=True))

    def finish_loading(self) -> None:
        """Make the history consistent after its records have been loaded.

        A crash leaves calls without results, and a forked session file has its compactions before its messages.
        """
        self.close_open_calls()
        self.messages = self.build_visible_messages(self.compaction)

    def compact(self, compaction: Compaction) -> None:
        self.close_open_calls()
        self.compactions.append(compaction)
        self.messages = self.build_visible_messages(compaction)

    def truncate(self, length: int) -> None:
        self.close_open_calls()
        del self.transcript[length:]
        self._completed_indexes = []
        self.compactions = [compaction for compaction in self.compactions if compaction.transcript_length <= length]
        self.messages = self.build_visible_messages(self.compaction)

    def build_visible_messages(self, compaction: Compaction) -> list[Message]:
        skills = self._select_retained_skills(compaction)
        visible_messages = []
        if compaction.summary:
            earlier_skills = [message.text for message in self.transcript[: compaction.start] if message in skills]
            text = "\n\n".join([compaction.summary, *earlier_skills])
            visible_messages.append(
                Message("user", text, context_entries=self.collect_context_entries(before=compaction.start))
            )
        for message in self.transcript[compaction.start : compaction.cleared_before]:
            visible_messages.append(message if message in skills else _clear_tool_result(message))
        return visible_messages + self.transcript[max(compaction.start, compaction.cleared_before) :]

    def _select_retained_skills(self, compaction: Compaction) -> list[Message]:
        """Return the latest message of each compacted skill, newest first, within `skill_token_budget`."""
        remaining_tokens = compaction.skill_token_budget
        messages_by_skill: dict[str, Message] = {}
        for message in reversed(self.transcript[: max(compaction.start, compaction.cleared_before)]):
            if message.skill and message.skill not in messages_by_skill and message.token_count <= remaining_tokens:
                messages_by_skill[message.skill] = message
                remaining_tokens -= message.token_count
        return list(messages_by_skill.values())

    def collect_context_entries(self, before: int | None = None) -> dict[str, str]:
        """Return the latest version of each context entry in the messages before the index `before`."""
        context_entries: dict[str, str] = {}
        for message in self.transcript[:before]:
            context_entries.update(message.context_entries)
        return context_entries


def _clear_tool_result(message: Message) -> Message:
    """Replace the content of a long tool result with a placeholder. Return any other `message` unchanged.

    Only compactions that were stored by versions before 0.3.0 clear results.
    """
    if message.role != "tool" or message.token_count < _MIN_TOKENS_TO_CLEAR:
        return message
    text = f'[Cleared to save room. read_result has it under the id "{message.call_id}".]'
    return replace(message, text=text, images=())
