"""Helpers for tests that use `open_host`."""

import json


class ScriptedAskHandler:
    """An `ask` handler that returns `answers` in order and records `questions`. A callable answer is awaited."""

    def __init__(self, *answers):
        self.answers = list(answers)
        self.questions = []

    async def __call__(self, question):
        self.questions.append(question)
        answer = self.answers.pop(0)
        return await answer(question) if callable(answer) else answer


def record_events(host):
    """Return a list to which every later event of `host` is appended."""
    events = []
    host.subscribe(events.append)
    return events


def join_notices(events):
    return "\n".join(event.text for event in events if event.type == "notice")


def get_result_text(result):
    return result["content"][0]["text"]


async def inspect_server_process(host, name="s"):
    """Return the process state that the `inspect` tool of the raw server `name` reports."""
    return json.loads(get_result_text(await host.call(f"{name}.inspect")))
