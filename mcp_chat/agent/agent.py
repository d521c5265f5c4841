"""The agent loop: request a model response, run its tool calls, and repeat until a response has none."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from mcp_chat.agent.attachments import compose_message
from mcp_chat.agent.context import AgentContext
from mcp_chat.agent.context_window import ContextWindowManager
from mcp_chat.agent.conversation import Conversation
from mcp_chat.agent.loop_detection import LoopDetector
from mcp_chat.agent.result_truncation import MIN_BUDGET_BYTES, ResultReader, compute_total_budget, truncate_message
from mcp_chat.agent.sampling import handle_sampling_request
from mcp_chat.agent.saved_config import build_saved_config
from mcp_chat.agent.server_failures import find_startup_error
from mcp_chat.agent.structured_output import MAX_CORRECTIONS, AnswerSchema, OutputValidationError
from mcp_chat.agent.system_prompt import collect_context_entries, find_changed_entries
from mcp_chat.agent.tool_call_batch import ToolCallBatch
from mcp_chat.agent.tool_selection import MIN_CONTEXT_WINDOW_TOKENS, ToolSelector
from mcp_chat.agent.undone_calls import describe_undone_calls
from mcp_chat.asking import Confirm, ask_user
from mcp_chat.base import background_imports
from mcp_chat.base.json_codec import JsonObject
from mcp_chat.config.agent_config import AgentConfig
from mcp_chat.errors import ChatError, ModelError
from mcp_chat.events import Answer, CallFinished, Notice, ReplyFinished, Status, Usage
from mcp_chat.model.client import Model
from mcp_chat.model.messages import AnswerFormat, Message, ModelResponse
from mcp_chat.servers.context import ServerContext
from mcp_chat.tools.tool_call import Caller

# Returns the next message that the user queued during the turn, or None if the queue is empty.
type QueuedInputProvider = Callable[[], Awaitable[Message | None]]

_RESPONSE_TRUNCATED_NOTICE = (
    "The response reached the output limit and was truncated; no unfinished call was run\n"
    "Ask the model to continue, or raise max_tokens under [model]."
)
_MESSAGE_TRUNCATED_NOTICE = (
    "The message is too long for the context window; the model gets its head and tail and can read the rest"
)


class Agent:
    """One conversation with its own configuration. Several agents can run at once on one host."""

    def __init__(self, context: AgentContext, conversation: Conversation) -> None:
        self._context = context
        self._host = context.host
        self.id = context.id
        self.emit = context.emit
        self.conversation = conversation
        self.caller = Caller(
            context.config.rules,
            is_model=True,
            emit=self.emit,
            ask=context.ask if context.ask_handler else None,
            sample=self.sample,
            grants=self.conversation.grants,
        )
        self._result_reader = ResultReader(self.conversation)
        self._tool_selector = ToolSelector(context, self._result_reader)
        self.context_window = ContextWindowManager(context, self.conversation, self._tool_selector, self.record_usage)
        self.last_answer: Answer | None = None
        self._turn_usage = Usage()
        self._turn_lock = asyncio.Lock()

    @property
    def config(self) -> AgentConfig:
        """The agent's configuration. A new value takes effect with the next model request."""
        return self._context.config

    @config.setter
    def config(self, config: AgentConfig) -> None:
        self._context.config = config
        self.caller.rules = config.rules
        self._save_config()

    def _save_config(self) -> None:
        if self.conversation.is_initialized:
            self.conversation.save_config(build_saved_config(self.config, self.conversation.saved_config))

    @property
    def model(self) -> Model:
        return self._context.model

    async def run(
        self,
        *messages: str | Message,
        get_queued_input: QueuedInputProvider | None = None,
        schema: JsonObject | AnswerSchema | None = None,
    ) -> Answer:
        """Add `messages` and run one turn. Without `messages`, continue from where the previous turn stopped.

        The last event of a turn is always an `Answer`, even if the turn fails or is cancelled.
        If a required server or every server could not start, the answer keeps its text and has the status "failed".
        That does not apply to an interactive turn, which is one with `get_queued_input`.
        """
        if schema is not None and not isinstance(schema, AnswerSchema):
            schema = AnswerSchema(schema)
        async with self._turn_lock:
            open_future = self.model.start_connecting()
            self._host.servers.start()
            open_future.add_done_callback(lambda _: self._preload_validator())
            self._turn_usage = Usage()
            self.caller.unapproved_tools.clear()
            self._save_config()
            try:
                for message in _build_input_messages(messages, schema):
                    await self.add_message(message)
                value = None
                if schema:
                    text, status, value = await self._request_structured_answer(schema)
                else:
                    text, status = await self._run_tool_loop(get_queued_input)
                startup_error = "" if get_queued_input else await find_startup_error(self._context)
            except asyncio.CancelledError:
                if self.conversation.is_initialized:
                    self.conversation.mark_stopped()
                self._emit_answer("", "interrupted")
                raise
            except Exception as error:
                if isinstance(error, ChatError):
                    error.is_in_output = True
                self._emit_answer("", "failed", str(error) if isinstance(error, ChatError) else repr(error))
                raise
            if startup_error:
                self.emit(Notice(f"{startup_error}\nThe answer may be incomplete. For the cause, run: mcp-chat doctor"))
                status = "failed"
            return self._emit_answer(text, status, startup_error, value)

    def _preload_validator(self) -> None:
        """Import the argument validator in the background while the model generates its response.

        The import is skipped if all servers are persistent, because the daemon validates their arguments.
        """
        if not all(server.is_persistent for server in self._host.servers):
            background_imports.start_import("jsonschema")

    async def _request_structured_answer(self, schema: AnswerSchema) -> tuple[str, Status, object]:
        """Run the tool loop until the answer matches `schema`, requesting at most `MAX_CORRECTIONS` corrections."""
        error_message = ""
        try:
            for attempt in range(1 + MAX_CORRECTIONS):
                if attempt:
                    self.emit(Notice(f"The answer does not match the schema; requesting a correction\n{error_message}"))
                    await self.add_message(
                        Message("user", f"That does not fit the schema.\n{error_message}\nGive only the JSON.")
                    )
                self.context_window.answer_format = AnswerFormat(schema.schema, is_final_answer=bool(attempt))
                text, status = await self._run_tool_loop(None)
                if status != "done":
                    return text, status, None
                try:
                    return text, status, schema.parse_answer(text)
                except OutputValidationError as error:
                    error_message = str(error)
        finally:
            self.context_window.answer_format = None
        raise ModelError(f"The answer did not match the schema in {1 + MAX_CORRECTIONS} attempts", error_message)

    async def _run_tool_loop(self, get_queued_input: QueuedInputProvider | None) -> tuple[str, Status]:
        loop_detector = LoopDetector(self.config.max_rounds)
        while True:
            response = await self._request_response()
            if not response.message.calls:
                if response.is_truncated:
                    self.emit(Notice(_RESPONSE_TRUNCATED_NOTICE))
                    return response.message.text, "cut_short"
                return response.message.text, "done"

            stop_reason = loop_detector.get_stop_reason(await self._run_tool_calls(response))
            if stop_reason:
                if not await ask_user(self._context.ask, Confirm("continue", f"{stop_reason}. Continue?")):
                    self.emit(Notice(f"Stopped. {stop_reason}\nThe conversation can continue from here."))
                    return "", "cut_short"
                loop_detector = LoopDetector(self.config.max_rounds)
            while get_queued_input and (queued_message := await get_queued_input()):
                await self.add_message(queued_message)

    async def _request_response(self) -> ModelResponse:
        if not self.conversation.is_initialized:
            self._initialize_conversation(Message("user"))
        response = await self.context_window.request_response(self.model)
        message = response.message
        if message.text.strip() or message.calls:
            self.conversation.add_message(message)
        self.record_usage(response.usage)
        self.emit(ReplyFinished(message.text, len(message.calls)))
        return response

    async def _run_tool_calls(self, response: ModelResponse) -> list[CallFinished]:
        model = self.model
        byte_budget = compute_total_budget(self.config.result_budget, model.context_window)
        self._result_reader.byte_budget = max(byte_budget // len(response.message.calls), MIN_BUDGET_BYTES)
        batch = ToolCallBatch(
            self._host.runner, self.caller, self._tool_selector.toolset, self.conversation, byte_budget
        )
        return await batch.run(response)

    def _emit_answer(self, text: str, status: Status, error: str = "", value: object = None) -> Answer:
        input_loss = self.context_window.pop_input_loss()
        if input_loss and status == "done":
            status, error = "cut_short", input_loss
        refused = tuple(dict.fromkeys(self.caller.unapproved_tools))
        self.last_answer = Answer(text, self._turn_usage, status, refused, self.conversation.id, error, value, self.id)
        self.emit(self.last_answer)
        return self.last_answer

    async def add_message(self, message: Message) -> None:
        """Add a message other than a new model response, truncating it if it is too long for the context window.

        A user message also carries the context entries that have changed since the previous one.
        """
        if not self.conversation.is_initialized:
            self._initialize_conversation(message)
        elif message.role == "user":
            current_entries = self._collect_context_entries()
            changed_entries = find_changed_entries(self.conversation.context_entries, current_entries)
            message = replace(message, context_entries=changed_entries)
        if message.role == "user":
            message = replace(message, follows_interruption=self.conversation.was_stopped)
        if message.token_count <= MIN_CONTEXT_WINDOW_TOKENS or not self.config.endpoint:
            self.conversation.add_message(message)
            return
        try:
            await self.model.discover_context_window()
        finally:  # add the message even if the turn is cancelled during discovery
            byte_budget = self.model.context_window * 4 * 3 // 5  # 60% of the context window, at 4 bytes per token
            truncated_message = truncate_message(self.conversation, message, byte_budget)
            if truncated_message is not message:
                self.context_window.report_input_loss(_MESSAGE_TRUNCATED_NOTICE)
            self.conversation.add_message(truncated_message)

    def _initialize_conversation(self, first_message: Message) -> None:
        context_entries = self._collect_context_entries()
        self.conversation.initialize(
            first_message, context_entries, self._host.workspace.directory, is_one_shot=self._host.interface == "shell"
        )
        self._save_config()

    def _collect_context_entries(self) -> dict[str, str]:
        return collect_context_entries(self._context) | describe_undone_calls(self.conversation.undone_calls)

    def record_usage(self, usage: Usage) -> None:
        self._turn_usage += usage
        self.conversation.record_usage(usage)

    async def sample(self, server: ServerContext, params: JsonObject) -> JsonObject:
        """Handle a sampling request from `server` with this agent's model, and add its usage to this agent's."""
        result, usage = await handle_sampling_request(
            server, params, self.model, approved=self.config.rules.approves_all
        )
        self.record_usage(usage)
        return result

    async def compose_message(self, text: str) -> Message:
        """Build a message from `text`, attaching the files and resources that it mentions with `@`.

        Call this only on text that the user entered.
        """
        return await compose_message(text, self._context, self.conversation)

    def undo(self) -> str | None:
        """Remove the last user message and everything after it. Return its input text, or None if there is none."""
        messages = self.conversation.undo()
        if not messages:
            return None
        self.last_answer = None
        return " ".join(message.user_input or self.conversation.read_full_text(message) for message in messages)

    async def compact(self) -> None:
        await self.context_window.compact_on_demand(self.model)

    async def warm_up(self) -> None:
        """Prepare the model while the user types. A model with slow prefill starts processing the tool definitions."""
        model = self.model
        await asyncio.shield(model.start_connecting())
        await background_imports.import_in_background("jsonschema")
        if not model.endpoint.is_hosted:
            await model.discover_context_window()
        if model.endpoint.preset.has_slow_prefill:
            await model.warm_up(await self.context_window.build_request(model))

    def close(self) -> None:
        self.conversation.close()


def _build_input_messages(inputs: Sequence[str | Message], schema: AnswerSchema | None) -> list[Message]:
    """Convert `inputs` to messages, and append the instruction of `schema` to the last one."""
    messages = [Message("user", item) if isinstance(item, str) else item for item in inputs]
    if schema:
        last_message = messages.pop() if messages else Message("user")
        messages.append(
            replace(
                last_message,
                text=f"{last_message.text}\n\n{schema.instruction}",
                user_input=last_message.user_input or last_message.text,
            )
        )
    return messages
