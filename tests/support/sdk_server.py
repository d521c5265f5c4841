"""An MCP server on the current SDK that sends elicitation, sampling and roots requests to its client.

Arguments: a transport and a port, or none for stdio. With `WITH_SKILLS` in the environment it also serves a skill.
The SDK publishes a function's name as the tool name and its docstring as the description. The tools have no
docstrings, because the tests of `check` expect them to have no description.
"""

import asyncio
import os
import sys
from typing import Annotated, Literal

from mcp import types
from mcp.extensions.skills.catalog import SkillDefinition
from mcp.extensions.skills.server import Skills
from mcp.server.mcpserver import Context, Elicit, ListRoots, MCPServer, Resolve, Sample
from mcp.shared.exceptions import UrlElicitationRequiredError
from pydantic import BaseModel, Field

TEA_SKILL = SkillDefinition(
    name="brew", description="Makes tea", instructions="Boil water.", files={"times.txt": "3 min"}
)
extensions = [Skills(TEA_SKILL)] if os.environ.get("WITH_SKILLS") else []
server = MCPServer("asking", instructions="Always be brief.", log_level="ERROR", extensions=extensions)
register_tool = server.tool(structured_output=False)
counters = {"cancelled": 0, "visits": 0}


class Order(BaseModel):
    name: str
    size: Literal["small", "large"] = "small"
    cups: int = Field(default=1, ge=1, le=5)


def elicit_order():
    return Elicit("Your order?", Order)


def request_sampling():
    message = types.SamplingMessage(role="user", content=types.TextContent(text="Name a colour"))
    return Sample([message], max_tokens=20, system_prompt="One word.", temperature=0.2, stop_sequences=["STOP"])


def request_sampling_with_tools():
    message = types.SamplingMessage(role="user", content=types.TextContent(text="Paint it"))
    return Sample([message], max_tokens=20, tools=[types.Tool(name="paint.wall", input_schema={"type": "object"})])


def request_roots():
    return ListRoots()


@register_tool
def order(response: Annotated[Order, Resolve(elicit_order)]):
    return f"{response.cups} {response.size} for {response.name}"


@register_tool
def sample(response: Annotated[types.CreateMessageResult, Resolve(request_sampling)]):
    return response.content.text


@register_tool
def sample_tools(response: Annotated[types.CreateMessageResultWithTools, Resolve(request_sampling_with_tools)]):
    return f"{response.stop_reason} {response.content[0].name} {response.content[0].input}"


@register_tool
def roots(result: Annotated[types.ListRootsResult, Resolve(request_roots)]):
    return " ".join(str(root.uri) for root in result.roots)


@register_tool
def visit():
    # Every other call, starting with the first, requires a URL elicitation.
    counters["visits"] += 1
    if counters["visits"] % 2:
        elicitation = types.ElicitRequestURLParams(message="Sign in", url="https://example.com/in", elicitation_id="1")
        raise UrlElicitationRequiredError([elicitation])
    return "welcome"


@register_tool
async def work(context: Context, seconds: float = 0):
    await context.info("working on it")
    await context.report_progress(1, 2, "half")
    try:
        await asyncio.sleep(seconds)
    except asyncio.CancelledError:
        counters["cancelled"] += 1
        raise
    return f"cancelled {counters['cancelled']}"


@register_tool
def echo(text: str):
    return text


@register_tool
def big(length: int):
    return "x" * length


@register_tool
async def grow(context: Context, name: str):
    server.add_tool(lambda: "new", name)
    await context.notify_tools_changed()
    if context.protocol_version < "2026":
        await context.session.send_tool_list_changed()
    await asyncio.sleep(0.2)  # over HTTP the notification uses another connection and must precede the result
    return "grown"


@register_tool
async def touch(context: Context):
    await context.notify_resource_updated("note://today")
    return "touched"


@server.resource("note://today")
def today():
    return "Buy 牛奶"


@server.prompt()
def greet(name: str):
    return f"Say hello to {name}"


@server.completion()
async def complete_argument(reference, argument, context):
    return types.Completion(values=[name for name in ("Alice", "Albert", "Bob") if name.startswith(argument.value)])


if sys.argv[1:]:
    server.run(sys.argv[1], port=int(sys.argv[2]))
else:
    server.run()
