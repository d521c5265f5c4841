"""A stateless stdio MCP server, without an SDK, that responds to every tool call with a task.

The task of `asks` requires input, that of `fails` fails, and that of `hangs` never completes.
"""

import json
import sys

ELICITATION_REQUEST = {
    "method": "elicitation/create",
    "params": {"message": "Name?", "requestedSchema": {"type": "object", "properties": {}}},
}
TASK_STATE_BY_TOOL = {
    "asks": {"status": "input_required", "inputRequests": {"q": ELICITATION_REQUEST}},
    "fails": {"status": "failed", "error": {"code": 1, "message": "disk on fire"}},
    "hangs": {"status": "working"},
}

task_state = {}
for request in map(json.loads, sys.stdin):
    method = request["method"]
    params = request.get("params", {})
    result = {"ttlMs": 0, "cacheScope": "private"}
    if method == "server/discover":
        result |= {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
    elif method == "tools/list":
        result["tools"] = [{"name": name, "inputSchema": {"type": "object"}} for name in TASK_STATE_BY_TOOL]
    elif method == "tools/call":
        result = {
            "resultType": "task",
            "taskId": "t",
            "status": "working",
            "statusMessage": "queued",
            "pollIntervalMs": 1,
        }
        task_state = TASK_STATE_BY_TOOL[params["name"]]
    elif method == "tasks/update":
        name = params["inputResponses"]["q"]["content"]["name"]
        task_state = {"status": "completed", "result": {"content": [{"type": "text", "text": name}]}}
    elif method == "tasks/get":
        result = {"taskId": "t", "pollIntervalMs": 1, **task_state}
    if "id" in request:
        response = {"jsonrpc": "2.0", "id": request["id"], "result": {"resultType": "complete", **result}}
        print(json.dumps(response), flush=True)
