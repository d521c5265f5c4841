"""Scenarios for typing, pasting and rendering in the chat."""

from harness import END_MARKER, Harness, measure_ms
from inputs import generate_markdown, generate_tools
from support.config import make_raw_server_config
from support.endpoint import make_call, make_tool_call_response

from scaling_scenarios.common import LARGE_PAYLOAD_SIZES, create_bulk_harness, register_scenario


def measure_chat_turn(harness, *script):
    harness.endpoint.script = [*script]
    harness.start_turn()
    return measure_ms(lambda: harness.wait_for_output(END_MARKER))


def measure_startup_key_latency(**harness_options):
    with Harness(**harness_options) as harness:
        harness.open_chat()
        harness.wait_for_editor()
        return harness.measure_max_key_latency(150)


@register_scenario("Max key latency with completion open, by tools, ms", 500, 5000)
def measure_completion_latency(tool_count):
    with Harness(tools=generate_tools(tool_count)) as harness:
        harness.open_chat()
        harness.drain_output(4)
        harness.write_input(b"/call ")
        return max(harness.measure_key_latencies("s0.ab中文", interval=0.01))


@register_scenario("Max key latency while servers start, by servers, ms", 3, 30)
def measure_server_start_latency(server_count):
    return measure_startup_key_latency(server_count=server_count, startup_seconds=0.8)


@register_scenario("Max key latency while one tool list loads, by tools, ms", 500, 5000)
def measure_tool_list_latency(tool_count):
    return measure_startup_key_latency(tools=generate_tools(tool_count))


@register_scenario("A turn in the chat, by bytes of text, ms", *LARGE_PAYLOAD_SIZES)
def measure_large_result(length):
    with create_bulk_harness(length) as harness:
        return measure_chat_turn(harness, make_tool_call_response(make_call("s__lines")))


@register_scenario("A turn in the chat, by bytes of arguments, ms", 50_000, 500_000)
def measure_large_arguments(length):
    with Harness() as harness:
        return measure_chat_turn(
            harness, make_tool_call_response(make_call("s0__probe", content=generate_markdown(length)))
        )


@register_scenario("A turn in the chat, by bytes of an edit that is shown as a diff, ms", 50_000, 500_000)
def measure_large_diff(length):
    with Harness() as harness:
        old = generate_markdown(length)
        return measure_chat_turn(
            harness,
            make_tool_call_response(make_call("s0__probe", old_text=old, new_text=old.replace("items[3]", "rows[3]"))),
        )


def paste_and_submit(harness, text):
    harness.paste_text(text)
    harness.wait_for_output(r"characters\]")  # the placeholder for a long paste
    harness.write_input(b"\r")
    harness.wait_for_output(END_MARKER)


def register_paste_scenario(label, encode_paste):
    def measure_paste(length):
        with Harness() as harness:
            text = encode_paste(generate_markdown(length))
            harness.open_chat()
            harness.drain_output(3)
            return measure_ms(lambda: paste_and_submit(harness, text))

    register_scenario(label, 100_000, 1_000_000)(measure_paste)


register_paste_scenario("Bracketed paste to end of response, by bytes, ms", lambda text: f"\x1b[200~{text}\x1b[201~")
register_paste_scenario("Unbracketed paste to end of response, by bytes, ms", lambda text: text.replace("\n", "\r"))


def register_render_scenario(content_name, generate_text, chunk_interval=0):
    def measure_render_cpu(length):
        with Harness() as harness:
            return harness.measure_render_cpu_seconds(generate_text(length), chunk_interval, timeout=300) * 1000

    register_scenario(f"CPU to render {content_name}, by bytes, ms", 50_000, 500_000)(measure_render_cpu)


register_render_scenario("mixed Markdown in chunks 2 ms apart", generate_markdown, 0.002)
register_render_scenario(
    "one code block",
    lambda length: "```python\n" + "total = compute(items[3], 'key') + 0.125  # step\n" * (length // 50) + "```",
)
register_render_scenario(
    "one table",
    lambda length: (
        "| a | b | c |\n|---|---|---|\n" + "| some words here | 12345 | 然后继续 **bold** |\n" * (length // 50)
    ),
)
register_render_scenario("one paragraph", lambda length: "Some **words** here, 然后模型继续回答。" * (length // 50))


register_render_scenario(
    "LaTeX", lambda length: "So $\\frac{a_1^2}{\\sqrt{n}} \\le \\alpha$ holds here.\n\n" * (length // 50)
)


@register_scenario("Idle CPU with `--watch`, by source files, %", 500, 5000)
def measure_watch_cpu(file_count):
    with Harness() as harness:
        for index in range(file_count):
            (harness.home / f"module{index}.py").touch()
        harness.write_server_config(s=make_raw_server_config(str(harness.home / "module0.py")))
        harness.open_chat("--watch")
        harness.drain_output(3)
        initial_cpu_seconds = harness.get_cpu_seconds()
        harness.drain_output(5)
        return (harness.get_cpu_seconds() - initial_cpu_seconds) * 20


@register_scenario("Shutdown, by servers that ignore EOF and SIGTERM, ms", 3, 30)
def measure_shutdown(server_count):
    with Harness() as harness:
        harness.write_server_config(**{f"s{n}": make_raw_server_config("stubborn") for n in range(server_count)})
        harness.open_chat()
        harness.drain_output(5)
        harness.submit_line("q")
        return measure_ms(harness.terminal.process.wait)
