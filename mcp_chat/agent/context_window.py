"""Builds model requests, keeps them within the context window, and recovers from requests that are too large."""

from collections.abc import Callable
from dataclasses import replace

from mcp_chat.agent.compaction import CompactionPlan, Compactor, count_tokens
from mcp_chat.agent.context import AgentContext
from mcp_chat.agent.conversation import Conversation
from mcp_chat.agent.server_failures import describe_failed_servers
from mcp_chat.agent.summarizer import Summarizer
from mcp_chat.agent.system_prompt import build_system_prompt, collect_context_entries
from mcp_chat.agent.tool_selection import MIN_CONTEXT_WINDOW_TOKENS, ToolSelector
from mcp_chat.base.text import estimate_tokens
from mcp_chat.events import CallStreaming, Event, Notice, ReasoningDelta, Retrying, TextDelta, Usage
from mcp_chat.model.client import Model
from mcp_chat.model.dropped_input import describe_dropped_input, get_reported_tokens
from mcp_chat.model.errors import ModelRequestError
from mcp_chat.model.limits import TrialLimits
from mcp_chat.model.messages import AnswerFormat, ModelRequest, ModelResponse

MAX_OVERFLOWS = 3
_MAX_SUMMARY_TOKENS = 3000
_SAFE_TOOL_COUNT = 16  # every endpoint accepts at least this many tools


class _StaleToolsError(Exception):
    """A response that is not yet displayed was generated with cached tool definitions that are out of date."""


class ContextWindowManager:
    def __init__(
        self,
        context: AgentContext,
        conversation: Conversation,
        tool_selector: ToolSelector,
        record_usage: Callable[[Usage], None],
    ) -> None:
        self.used_tokens = 0  # in the latest request and its response
        self.answer_format: AnswerFormat | None = None
        self._input_loss = ""
        self._context = context
        self._conversation = conversation
        self._tool_selector = tool_selector
        self._emit = context.emit
        self._record_usage = record_usage

    async def build_request(self, model: Model, limits: TrialLimits | None = None) -> ModelRequest:
        """Build a request from the current conversation, even if it exceeds the context window."""
        toolset = await self._tool_selector.update_toolset(model, limits or TrialLimits(model.limits))
        header = self._conversation.header
        context_entries = header.context_entries if header else collect_context_entries(self._context)
        context_entries = {**context_entries, **describe_failed_servers(self._context)}
        system = build_system_prompt(self._context.config, context_entries) + toolset.instructions
        history = self._conversation.history
        return ModelRequest(
            system,
            history.messages,
            toolset.definitions,
            answer_format=self.answer_format,
            used_call_ids=history.call_ids,
        )

    async def request_response(self, model: Model) -> ModelResponse:
        try:
            return await self._request_within_window(model, TrialLimits(model.limits))
        except ModelRequestError as error:
            if not (error.is_unclassified or error.kind == "too_many_tools"):
                raise
            # `model` has already tried every other fallback, so the only option is a smaller request.
            response = await self._retry_with_tool_search(model, error) or await self._retry_with_smaller_window(
                model, error
            )
            if not response:
                raise
            return response

    async def _retry_with_tool_search(self, model: Model, rejection: ModelRequestError) -> ModelResponse | None:
        """Retry with tool search instead of the full tool list. Return None if that does not apply or fails."""
        toolset = self._tool_selector.toolset
        is_guess = rejection.kind != "too_many_tools"
        if toolset.is_searching or (is_guess and len(toolset.definitions) <= _SAFE_TOOL_COUNT):
            return None
        limits = TrialLimits(model.limits, assumes_too_many_tools=True)
        try:
            response = await self._request_within_window(model, limits, allows_fallbacks=not is_guess)
        except ModelRequestError:
            return None
        self._emit(Notice(f"The endpoint refused a request ({rejection.short_summary}), so it now gets fewer tools"))
        return response

    async def _retry_with_smaller_window(self, model: Model, rejection: ModelRequestError) -> ModelResponse | None:
        """Retry on the assumption that `rejection` was an overflow. Return None if that does not apply or fails."""
        estimated_tokens = self._estimate_request_tokens(await self.build_request(model))
        if not rejection.is_unclassified or estimated_tokens <= max(
            model.limits.max_accepted_tokens, MIN_CONTEXT_WINDOW_TOKENS
        ):
            return None
        limits = TrialLimits(model.limits)
        try:
            response = await self._request_within_window(
                model, limits, allows_fallbacks=False, suspected_overflow=estimated_tokens
            )
        except ModelRequestError:
            return None
        consequence = f"so its context window is now assumed to be {model.context_window:,} tokens"
        self._emit(Notice(f"The endpoint refused a request ({rejection.short_summary}), {consequence}"))
        return response

    async def _request_within_window(
        self, model: Model, limits: TrialLimits, allows_fallbacks: bool = True, suspected_overflow: int = 0
    ) -> ModelResponse:
        """Request a response, compacting and retrying after an overflow, at most `MAX_OVERFLOWS` times.

        `suspected_overflow` is the estimated token count of a request that was rejected with an unclassified error.
        """
        rejected_estimates: list[int] = []
        if suspected_overflow:
            rejected_estimates.append(suspected_overflow)
            limits.record_overflow(0, suspected_overflow)
        while True:
            request, plan = await self._build_compacted_request(model, limits, allows_fallbacks)
            estimated_tokens = self._estimate_request_tokens(request)
            try:
                response = await self._send_request(model, request, plan)
            except _StaleToolsError:
                self._emit(Retrying("A server's tools have changed since they were cached.", 0))
            except ModelRequestError as error:
                is_overflow = error.kind == "overflow" or (suspected_overflow and error.is_unclassified)
                if (
                    not is_overflow
                    or estimated_tokens in rejected_estimates
                    or len(rejected_estimates) >= MAX_OVERFLOWS
                ):
                    raise
                rejected_estimates.append(estimated_tokens)
                limits.record_overflow(error.stated_context_window, estimated_tokens)
            else:
                limits.commit()
                model.limits.max_accepted_tokens = max(model.limits.max_accepted_tokens, estimated_tokens)
                self._calibrate_token_scale(model, request, response.usage)
                self.used_tokens = int(estimated_tokens * model.limits.token_scale) + response.message.token_count
                return response

    async def compact_on_demand(self, model: Model) -> None:
        request = await self.build_request(model)
        plan = await self._make_compactor(model, model.context_window, request).plan_compaction()
        if plan:
            self._apply_plan(plan)
        else:
            self._emit(Notice("The conversation is already as short as it can be", "info"))
        estimated_tokens = self._estimate_request_tokens(await self.build_request(model))
        self.used_tokens = int(estimated_tokens * model.limits.token_scale)

    async def _build_compacted_request(
        self, model: Model, limits: TrialLimits, allows_fallbacks: bool
    ) -> tuple[ModelRequest, CompactionPlan | None]:
        """Return the next request, with the unapplied compaction plan that it uses if it was over the token budget."""
        request = replace(await self.build_request(model, limits), allows_fallbacks=allows_fallbacks)
        if self._estimate_request_tokens(request) > MIN_CONTEXT_WINDOW_TOKENS:
            await model.discover_context_window()
        compactor = self._make_compactor(model, limits.context_window, request)
        if count_tokens(request.messages) <= compactor.token_budget:
            return request, None
        plan = await compactor.plan_compaction()
        if plan:
            request = replace(request, messages=plan.messages)
        return request, plan

    async def _send_request(self, model: Model, request: ModelRequest, plan: CompactionPlan | None) -> ModelResponse:
        """Send `request`, and apply `plan` only after the endpoint accepts it, so that a failure loses no context."""
        has_displayed_text = False

        def apply_pending_plan() -> None:
            nonlocal plan
            if plan:
                self._apply_plan(plan)
                plan = None

        def on_event(event: Event) -> None:
            nonlocal has_displayed_text
            if isinstance(event, TextDelta | ReasoningDelta):
                apply_pending_plan()
            if isinstance(event, TextDelta) and self._context.host.shows_deltas and not has_displayed_text:
                if self._tool_selector.is_stale:
                    raise _StaleToolsError
                has_displayed_text = True
            if isinstance(event, CallStreaming):
                event = replace(event, tool=self._tool_selector.toolset.get_display_name(event.tool))
            self._emit(event)

        response = await model.request_completion(request, on_event, on_partial=self._conversation.add_message)
        apply_pending_plan()
        if self._tool_selector.is_stale and not (has_displayed_text or response.message.calls):
            self._record_usage(response.usage)
            raise _StaleToolsError
        return response

    def _apply_plan(self, plan: CompactionPlan) -> None:
        self._conversation.compact(plan.compaction)
        self._emit(plan.notice)

    def _make_compactor(self, model: Model, context_window: int, request: ModelRequest) -> Compactor:
        response_tokens = min(max(model.endpoint.max_tokens, context_window // 6), context_window // 2)
        request_tokens = int((context_window - response_tokens) / model.limits.token_scale)
        message_tokens = max(request_tokens - self._count_fixed_tokens(request), 200)
        summary_tokens = min(message_tokens // 6, _MAX_SUMMARY_TOKENS)
        summarizer = Summarizer(model, request_tokens, summary_tokens, self._record_usage, request.allows_fallbacks)
        return Compactor(self._conversation.history, summarizer, message_tokens, self._emit)

    def _count_fixed_tokens(self, request: ModelRequest) -> int:
        return self._tool_selector.toolset.tokens + estimate_tokens(request.system)

    def _estimate_request_tokens(self, request: ModelRequest) -> int:
        return self._count_fixed_tokens(request) + count_tokens(request.messages)

    def _calibrate_token_scale(self, model: Model, request: ModelRequest, usage: Usage) -> None:
        """Update `token_scale` from the token count that the endpoint reported, and report input that it dropped."""
        estimated_tokens = self._estimate_request_tokens(request)
        reported_tokens = get_reported_tokens(usage)
        if estimated_tokens >= 2000 and reported_tokens > estimated_tokens * 0.5:  # less is mostly the chat template
            model.limits.token_scale = min(reported_tokens / estimated_tokens, 4)
        elif description := describe_dropped_input(request, usage, self._tool_selector.toolset.tokens):
            self.report_input_loss(description)

    def report_input_loss(self, description: str) -> None:
        """Record that the model did not receive all of this turn's input, and notify the user once per turn."""
        if not self._input_loss:
            self._input_loss = description
            self._emit(Notice(description))

    def pop_input_loss(self) -> str:
        """Return and reset the description from `report_input_loss`, or "" if the model received all input."""
        description, self._input_loss = self._input_loss, ""
        return description
