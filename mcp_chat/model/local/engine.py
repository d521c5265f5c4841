"""A client for llama.cpp features that Chat Completions lacks: raw prompts with a grammar, and saved state."""

from collections.abc import AsyncGenerator

import httpx2

from mcp_chat.base.http import create_http_client, describe_network_error
from mcp_chat.base.json_codec import JsonObject, from_json, to_json
from mcp_chat.base.text import encode_utf8
from mcp_chat.model.errors import ModelRequestError, classify_error


class Completion:
    """One generation request. The token counts are valid after the stream has ended."""

    def __init__(self, client: httpx2.AsyncClient, request: JsonObject) -> None:
        self._client = client
        self._request = request
        self.prompt_tokens = 0
        self.cached_tokens = 0
        self.output_tokens = 0
        self.stopped_naturally = False

    async def stream_text(self) -> AsyncGenerator[str]:
        body = encode_utf8(to_json({**self._request, "stream": True}))
        try:
            async with self._client.stream("POST", "/completion", content=body) as response:
                if response.is_error:
                    raise classify_error(response.status_code, from_json(await response.aread(), float))
                async for event in httpx2.EventSource(response, max_event_size=None):
                    yield self._parse_event(from_json(event.data, float))
        except httpx2.HTTPError as error:
            raise ModelRequestError("unreachable", describe_network_error(error)) from None

    async def read_text(self) -> str:
        return "".join([chunk async for chunk in self.stream_text()])

    def _parse_event(self, event: JsonObject) -> str:
        if "error" in event:
            raise classify_error(0, event["error"])
        self.prompt_tokens = event["tokens_evaluated"]
        self.output_tokens = event["tokens_predicted"]
        if event["stop"]:
            self.cached_tokens = event["timings"]["cache_n"]
            self.stopped_naturally = event["stop_type"] != "limit"
        return str(event["content"])


class Engine:
    def __init__(self, base_url: str, api_key: str) -> None:
        # llama.cpp closes the connection after a stream, so a request that reused it at that moment would be lost.
        headers = {"Authorization": f"Bearer {api_key}", "Connection": "close"}
        self._client = create_http_client(environment={}, base_url=base_url, headers=headers)

    def complete(self, prompt: str, **options: object) -> Completion:
        return Completion(self._client, {"prompt": prompt, **options})

    async def save_state(self, file_name: str) -> None:
        await self._send_slot_action("save", file_name)

    async def restore_state(self, file_name: str) -> None:
        await self._send_slot_action("restore", file_name)

    async def _send_slot_action(self, action: str, file_name: str) -> None:
        response = await self._client.post(f"/slots/0?action={action}", json={"filename": file_name})
        response.raise_for_status()

    async def aclose(self) -> None:
        await self._client.aclose()
