"""Rejects the requests that model providers are documented or reported to reject.

A profile names a provider, and includes the rules that all providers share. mcp-chat chooses a fallback from the text
of an error, so rewording a message here can change what a test exercises.
"""

import json
import re

REASONING_FIELDS = {"reasoning_content", "reasoning", "reasoning_details"}
# The fields besides role, content and tool_calls that each profile accepts in an assistant message.
# A profile that is not listed accepts all of REASONING_FIELDS.
MESSAGE_FIELDS = {
    **dict.fromkeys(("groq", "mistral", "azure", "anthropic", "gemini"), frozenset()),
    **dict.fromkeys(("deepseek", "kimi", "zhipu", "qwen", "siliconflow"), frozenset({"reasoning_content"})),
    **dict.fromkeys(("ollama", "vllm"), frozenset({"reasoning"})),
    "openrouter": {"reasoning", "reasoning_details"},
}


class RequestRejectedError(Exception):
    status = 400


def require(condition, message):
    if not condition:
        raise RequestRejectedError(message)


def validate_request(path, body, profile):
    """Raise `RequestRejectedError` if the provider `profile` would reject `body` at the URL path `path`."""
    require(body.get("model"), "a model is expected")
    require(body.get("tools") != [], "tools must not be empty")
    functions = [tool.get("function", tool) for tool in body.get("tools", ())]
    require(len(functions) <= 128, "Invalid 'tools': array too long. Expected an array with maximum length 128")
    require(len({function["name"] for function in functions}) == len(functions), "Tool names must be unique")
    for function in functions:
        name = function["name"]
        require(re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name) and name != "search", f"illegal name {name}")
        check_schema(function["parameters"], profile, name)
    if path.endswith("/responses"):
        return _check_responses_request(body)
    require(profile != "openai", "Function tools with reasoning_effort are not supported")
    forbidden_fields = body.keys() & {"store", "max_completion_tokens", "stream_options"}
    require(profile != "mistral" or not forbidden_fields, f"extra_forbidden: {forbidden_fields}")
    require(profile != "azure" or "max_tokens" not in body, "Unsupported parameter. Use 'max_completion_tokens'")
    return _check_messages(body["messages"], profile, bool(functions))


def _check_messages(messages, profile, has_tools):
    pending_call_ids = []
    seen_call_ids = set()
    previous_role = None
    for index, message in enumerate(messages):
        role, content = message["role"], message.get("content")
        if content is None and message.get("tool_calls") and profile != "qwen":
            content = ""
        require(role in ("user", "assistant", "tool") or (role, index) == ("system", 0), f"unexpected role {role}")
        require(isinstance(content, str) or (role == "user" and isinstance(content, list)), "content must be a string")
        if role == "tool":
            require(
                pending_call_ids and pending_call_ids.pop(0) == message["tool_call_id"],
                "a tool message must answer the next call",
            )
        else:
            require(not pending_call_ids, "an assistant message with tool_calls must be followed by their results")
        require(
            (profile, previous_role, role) != ("mistral", "tool", "user"), "Unexpected role 'user' after role 'tool'"
        )
        previous_role = role
        if role != "assistant":
            continue
        calls = message.get("tool_calls", [])
        require(content.strip() or calls, "an assistant message must not be empty")
        for name in message.keys() - {"role", "content", "tool_calls"} - MESSAGE_FIELDS.get(profile, REASONING_FIELDS):
            raise RequestRejectedError(f"property '{name}' is unsupported")
        if has_tools and (profile == "deepseek" or (profile == "kimi" and calls)):
            require(isinstance(message.get("reasoning_content"), str), "The reasoning_content must be passed back")
        for call in calls:
            require(call["id"] and call["id"] not in seen_call_ids, "call ids must be unique")
            require(
                profile != "mistral" or re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]),
                "Tool call id must have a length of 9",
            )
            require("extra_content" not in call or profile in ("gemini", "generic"), "extra_content is foreign")
            require(re.fullmatch(r"[\w-]{1,64}", call["function"]["name"], re.A), "illegal name in the history")
            _check_arguments(call["function"]["arguments"])
            seen_call_ids.add(call["id"])
            pending_call_ids.append(call["id"])
        require(not (profile == "gemini" and calls) or "extra_content" in calls[0], "missing a thought_signature")
    require(not pending_call_ids and previous_role != "assistant", "the last message must be the user's or a tool's")


def _check_arguments(text):
    try:
        require(isinstance(json.loads(text), dict), "arguments must be in JSON format")
    except ValueError:
        raise RequestRejectedError("arguments must be in JSON format") from None


def _check_responses_request(body):
    require(body.get("store") is False, "this test expects nothing to be stored")
    pending_call_ids = set()
    items = body["input"]
    for item, next_item in zip(items, [*items[1:], {}], strict=True):
        require(not item.keys() & {*REASONING_FIELDS, "tool_calls", "extra_content"}, "Unknown parameter in input")
        if item.get("type") == "reasoning":
            require(
                item.get("encrypted_content") and next_item.get("id"), "reasoning without its required following item"
            )
        elif item.get("type") == "function_call":
            _check_arguments(item["arguments"])
            pending_call_ids.add(item["call_id"])
        elif item.get("type") == "function_call_output":
            require(item["call_id"] in pending_call_ids, "No tool call found for function call output")
            pending_call_ids.remove(item["call_id"])
    require(not pending_call_ids, "No tool output found for function call")


def check_schema(root, profile, name="tool"):
    """Raise `RequestRejectedError` if the provider `profile` would reject `root` as the schema of the tool `name`."""

    def require_in_schema(condition, problem):
        require(condition, f"Invalid schema for function '{name}': {problem}")

    def check_subschema(node):
        require_in_schema(isinstance(node, dict), "a schema must be an object")
        schema_type = node.get("type")
        require_in_schema(
            schema_type in (None, "object", "array", "string", "number", "integer", "boolean", "null"),
            f"type {schema_type}",
        )
        require_in_schema(schema_type != "object" or "properties" in node, "object without properties")
        require_in_schema(schema_type != "array" or "items" in node, "array without items")
        require_in_schema(not node.keys() & {"$ref", "oneOf", "allOf", "pattern"}, "unsupported keyword")
        require_in_schema(
            set(node.get("required", ())) <= set(node.get("properties", ())), "required names an absent property"
        )
        require_in_schema(
            profile not in ("kimi", "gemini") or ("type" in node) != ("anyOf" in node), "either type or anyOf"
        )
        require_in_schema(
            profile != "gemini"
            or not node.keys() & {"$schema", "additionalProperties", "exclusiveMinimum", "const", "format"},
            "unknown name",
        )
        require(profile not in ("llama.cpp", "lmstudio") or node.get("maxLength", 0) < 2000, "failed to parse grammar")
        for child in [
            *node.get("properties", {}).values(),
            *node.get("anyOf", ()),
            *([node["items"]] if "items" in node else ()),
        ]:
            check_subschema(child)

    require_in_schema(root.get("type") == "object" and "anyOf" not in root, "the root must be a plain object")
    check_subschema(root)
