"""Runs one conversation per input concurrently, and delivers the answers in input order."""

import asyncio
import inspect
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import closing
from dataclasses import replace

from mcp_chat.agent.agent import Agent
from mcp_chat.agent.structured_output import AnswerSchema
from mcp_chat.base.json_codec import JsonObject
from mcp_chat.base.text import is_valid_unicode
from mcp_chat.errors import UsageError, to_chat_error, unwrap_exception_group
from mcp_chat.events import Answer, Usage
from mcp_chat.model.errors import ModelRequestError
from mcp_chat.model.messages import Message

MAX_INPUT_CHARACTERS = 50_000_000
MAX_PENDING_ANSWERS = 1000  # answers buffered behind an earlier input; at this limit no new job starts
_INTERRUPTED_ANSWER = Answer("", Usage(), "interrupted", (), "")

type AnswerCallback = Callable[[str, Answer], object]


async def run_batch(
    create_agent: Callable[[], Agent],
    prompt: str | Message,
    inputs: Iterable[str] | AsyncIterable[str],
    on_answer: AnswerCallback,
    jobs: int,
    schema: JsonObject | None,
) -> None:
    """Run one conversation for each of the `inputs`, appended to `prompt`."""
    if jobs < 1:
        raise UsageError(f"jobs must be at least 1, got {jobs}")
    if isinstance(inputs, str | bytes):
        raise UsageError(f"inputs must be an iterable of strings, got one {type(inputs).__name__}", "Put it in a list.")
    if inspect.iscoroutinefunction(on_answer):
        raise UsageError("on_answer must be a plain function, not an async one")
    answer_schema = None if schema is None else AnswerSchema(schema)
    prompt_message = Message("user", prompt) if isinstance(prompt, str) else prompt
    with closing(create_agent()) as first_agent:
        first_agent.model.start_connecting()  # raises if there is no model, before any conversation starts

    key_error = ""  # once the endpoint has rejected the API key, the remaining inputs fail without a request

    async def run_input(item: str) -> Answer:
        nonlocal key_error
        agent = None
        try:
            _validate_input(item)
            if key_error:
                return _make_failed_answer(key_error)
            message = replace(prompt_message, text=f"{prompt_message.text}\n\n{item}".lstrip("\n"))
            with closing(create_agent()) as agent:
                agent.conversation.caches_blobs = True  # the answer may name a saved image
                return await agent.run(message, schema=answer_schema)
        except asyncio.CancelledError:
            return (agent and agent.last_answer) or _INTERRUPTED_ANSWER  # the agent's answer includes its usage
        except Exception as error:
            answer = (agent and agent.last_answer) or _make_failed_answer(str(to_chat_error(error)))
            if isinstance(error, ModelRequestError) and error.kind == "key":
                key_error = answer.error
            return answer

    await _run_in_order(inputs, run_input, on_answer, jobs)


def _validate_input(item: object) -> None:
    if not isinstance(item, str):
        raise UsageError(f"The input must be a str, got {type(item).__name__}")
    if len(item) > MAX_INPUT_CHARACTERS:
        raise UsageError(f"The input is longer than {MAX_INPUT_CHARACTERS:,} characters", "Split it.")
    if not is_valid_unicode(item):
        raise UsageError("The input is not UTF-8 text", "Convert it to UTF-8.")


def _make_failed_answer(error: str) -> Answer:
    return Answer("", Usage(), "failed", (), "", error)


async def _run_in_order(
    inputs: Iterable[str] | AsyncIterable[str],
    answer_input: Callable[[str], Awaitable[Answer]],
    on_answer: AnswerCallback,
    jobs: int,
) -> None:
    """Call `answer_input` on each of `inputs`, at most `jobs` at a time, and pass the results to `on_answer` in order.

    Every input that was started gets an answer, even on cancellation or if `inputs` raises. If `on_answer` raises,
    the batch is cancelled and `on_answer` is not called again.
    """
    queue: deque[tuple[str, asyncio.Future[Answer]]] = deque()
    job_slots = asyncio.Semaphore(jobs)
    queue_slots = asyncio.Semaphore(jobs + MAX_PENDING_ANSWERS)
    has_callback_failed = False
    input_error: Exception | None = None

    async def run_job(item: str, future: asyncio.Future[Answer]) -> None:
        nonlocal has_callback_failed
        future.set_result(await answer_input(item))
        job_slots.release()
        while queue and queue[0][1].done() and not has_callback_failed:
            next_item, next_future = queue.popleft()
            queue_slots.release()
            try:
                on_answer(next_item, next_future.result())
            except Exception:
                has_callback_failed = True
                raise

    try:
        async with asyncio.TaskGroup() as group:
            try:
                async for item in _to_async_iterator(inputs):
                    await queue_slots.acquire()
                    await job_slots.acquire()
                    future = asyncio.Future[Answer]()
                    queue.append((item, future))
                    group.create_task(run_job(item, future))
            except Exception as error:
                input_error = error  # raised after the running jobs have finished
    except ExceptionGroup as errors:
        raise unwrap_exception_group(errors) from None
    except asyncio.CancelledError:
        for item, future in queue:  # a job that is cancelled before its first step sets no result
            on_answer(item, future.result() if future.done() else _INTERRUPTED_ANSWER)
        raise
    if input_error:
        raise input_error


async def _to_async_iterator(inputs: Iterable[str] | AsyncIterable[str]) -> AsyncIterator[str]:
    if isinstance(inputs, AsyncIterable):
        async for item in inputs:
            yield item
    else:
        for item in inputs:
            yield item
