"""Scenarios for turns, saved conversations and skills."""

import gc
import statistics
import time

import tomlkit
from harness import END_MARKER, Harness, measure_ms
from inputs import generate_markdown
from support.config import make_raw_server_config
from support.endpoint import ScriptedResponse, make_call, make_tool_call_response
from support.paths import MODELS

from mcp_chat.agent.conversation import Conversation
from mcp_chat.agent.session_store import SessionFile
from mcp_chat.model.messages import Message
from scaling_scenarios.common import enter_harness_home, register_scenario, run_with_host


@register_scenario("`-p`, by bytes of stdin, ms", 4_000_000, 40_000_000)
def measure_piped_input(length):
    with Harness() as harness:
        return harness.run_command("-p", "go", input=b"some words in a log\n" * (length // 20))


@register_scenario("CPU to parse a response stream in the library, by chunks, ms", 2000, 20_000)
def measure_stream_parsing(chunk_count):
    async def measure_host(host):
        initial_cpu_seconds = time.thread_time()  # excludes the endpoint's threads
        await host.run("go")
        return (time.thread_time() - initial_cpu_seconds) * 1000

    with Harness() as harness:
        harness.script_model(0, ScriptedResponse("word" * chunk_count, chunk=4))
        return run_with_host(harness, measure_host)


@register_scenario("Round latency in a 32k context window, by round number, ms", 10, 1000)
def measure_long_turn(round_number):
    with Harness() as harness:
        config = {"model": {"context_window": 32_000}, "servers": harness.host_config.files["s.json"]["mcpServers"]}
        (harness.home / "s.toml").write_text(tomlkit.dumps(config))
        harness.script_model(round_number + 40)
        harness.run_command("--config", "s.toml", "-p", "go")
        return statistics.median(harness.get_round_latencies()[-50:])


@register_scenario("A turn of one-second read-only calls in one response, by calls, ms", 8, 80)
def measure_parallel_calls(call_count):
    async def measure_host(host):
        start_time = time.perf_counter()
        await host.run("go")
        return (time.perf_counter() - start_time) * 1000

    with Harness() as harness:
        harness.write_server_config(s=make_raw_server_config())
        harness.endpoint.script = [make_tool_call_response(*[make_call("s__nap", seconds=1)] * call_count), "Done."]
        return run_with_host(harness, measure_host)


def save_conversation(message_count):
    conversation = Conversation(print, save=True)
    conversation.initialize(Message("user", "A title"), {})
    for index in range(message_count):
        conversation.add_message(
            Message("assistant" if index % 2 else "user", f"Message {index}. " + "Some more words. " * 30)
        )
    return conversation.id


@register_scenario("Resuming, by messages, ms", 1000, 10_000)
def measure_resume(message_count):
    with Harness() as harness:
        enter_harness_home(harness)
        file = SessionFile(save_conversation(message_count))
        gc.collect()  # keeps the garbage of earlier scenarios out of the measurement
        return measure_ms(lambda: Conversation.load(file, print, save=True))


@register_scenario("`sessions --search`, by conversations, ms", 500, 5000)
def measure_session_search(conversation_count):
    with Harness() as harness:
        enter_harness_home(harness)
        for _ in range(conversation_count):
            save_conversation(20)
        return harness.run_command("sessions", "--search", "message 19")


def write_skills(harness, skill_count):
    for index in range(skill_count):
        skill_directory = harness.home / f".agents/skills/skill-{index}"
        skill_directory.mkdir(parents=True)
        front_matter = f"name: skill-{index}\ndescription: {'Does a job, and says when to use it. ' * 8}"
        (skill_directory / "SKILL.md").write_text(
            f"---\n{front_matter}\n---\n{generate_markdown(8000)}", encoding="utf-8"
        )
    harness.endpoint.script = [make_tool_call_response(make_call("load_skill", name="skill-1"))]


@register_scenario("`-p` that loads one skill, by skills, ms", 50, 500)
def measure_one_shot_with_skills(skill_count):
    with Harness() as harness:
        write_skills(harness, skill_count)
        return harness.run_command("-p", "go")


@register_scenario("The chat's first turn, which loads one skill, by skills, ms", 50, 500)
def measure_chat_with_skills(skill_count):
    with Harness() as harness:
        write_skills(harness, skill_count)
        harness.start_turn()
        return measure_ms(lambda: harness.wait_for_output(END_MARKER))


@register_scenario("`-p` on the built-in model with the calculator, by run, ms", 1, 2)
def measure_local_model(run_count):
    assert MODELS.exists(), f"{MODELS} does not exist. Run tests/install-extras --model first."
    with Harness() as harness:
        (cache := harness.home / ".cache/mcp-chat").mkdir(parents=True)
        (cache / "models").symlink_to(MODELS)
        args = "--provider", "local", "-p", "What is 123 × 456?"
        return [harness.run_command(*args, argv=harness.host_config.chat_argv[:1]) for _ in range(run_count)][-1]
