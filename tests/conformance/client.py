"""The client that the conformance suite runs. It only simulates the user; mcp-chat sends all protocol messages."""

import asyncio
import json
import os
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx2
import tomlkit

from mcp_chat import asking, open_host
from mcp_chat.errors import ChatError
from mcp_chat.schema.validation import find_validation_errors
from mcp_chat.tools.tool_call import Caller, ToolCall

CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
SAMPLE_VALUE_BY_TYPE = {"string": "test", "number": 5, "integer": 5, "boolean": True, "object": {}, "array": []}
OAUTH_KEY_BY_CONTEXT_KEY = {
    "client_id": "client_id",
    "client_secret": "client_secret",
    "private_key_pem": "private_key",
    "signing_algorithm": "algorithm",
    "valid_jwt": "identity_token",
    "idp_id_token": "identity_token",
    "idp_token_endpoint": "exchange_url",
    "idp_client_id": "exchange_client_id",
}


async def accept_question(question):
    match question:
        case asking.LogIn(_, url):  # the mock authorization server approves immediately and redirects
            async with httpx2.AsyncClient(trust_env=False) as browser:
                return (await browser.get(url)).headers["location"]
        case asking.FillForm(_, _, schema):
            fields = schema["properties"].items()
            return {name: SAMPLE_VALUE_BY_TYPE[field["type"]] for name, field in fields if "default" not in field}
    return True


async def run_scenario(config_path):
    async with open_host(config=config_path, ask=accept_question, save=False) as host:
        host.subscribe(lambda event: print(event, file=sys.stderr))
        tools = await host.tools()
        calls = CONTEXT.get("toolCalls") or [
            {
                "name": tool.name,
                "arguments": {
                    key: SAMPLE_VALUE_BY_TYPE.get(tool.parameters[key].get("type"), "")
                    for key in tool.required_parameters
                },
            }
            for tool in tools
        ]
        if host.servers["s"].error:
            raise host.servers["s"].error
        if SCENARIO.startswith("sep-2640"):
            skills = host.skills.list_available(host.servers, host.rules).values()
            for skill in [] if "prefetch" in SCENARIO else skills:
                with suppress(ChatError):  # most of these scenarios expect the client to reject the skill
                    for file in re.findall(
                        r"Its other files: ([^,\n]+)", await host.skills.load_skill(skill, Caller(host.rules))
                    ):
                        await host.skills.load_skill(skill, Caller(host.rules), file)
            return
        tools_by_name = {tool.name: tool for tool in tools}
        if SCENARIO == "json-schema-ref-no-deref":
            # This server accepts no calls. Argument validation is the step that could fetch a remote $ref.
            for tool in tools:
                find_validation_errors(dict.fromkeys(tool.parameters, ""), tool.schema)
            return
        if SCENARIO == "json-schema-2020-12-preservation":
            tool_under_test = next(tool for tool in tools if tool.name != "json_schema_echo")
            calls = [{"name": "json_schema_echo", "arguments": {"schema": tool_under_test.schema}}]
        # Skip argument validation, because some scenarios deliberately send invalid arguments.
        caller = Caller(host.rules, checks_arguments=False)
        tool_calls = [ToolCall(tools_by_name[call["name"]], call["arguments"], caller) for call in calls]
        await asyncio.gather(*(host.runner.run(tool_call) for tool_call in tool_calls))
        if SCENARIO == "http-standard-headers":
            for resource in await host.servers["s"].get_items("resources"):
                await host.read("s", resource["uri"])
            for prompt in await host.servers["s"].get_items("prompts"):
                await host.prompt(prompt["name"])


def build_oauth_config():
    oauth = {oauth_key: CONTEXT[key] for key, oauth_key in OAUTH_KEY_BY_CONTEXT_KEY.items() if key in CONTEXT}
    if "client-credentials" in SCENARIO:
        oauth["grant"] = "client_credentials"
    if "cimd" in SCENARIO:
        oauth["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    return oauth


def main():
    server = {"url": sys.argv[-1], "oauth": build_oauth_config()}
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HOME=home, XDG_CONFIG_HOME=home, XDG_DATA_HOME=home)
        os.chdir(home)
        Path("server.toml").write_text(tomlkit.dumps({"servers": {"s": server}}), encoding="utf-8")
        asyncio.run(run_scenario("server.toml"))


if __name__ == "__main__":
    main()
