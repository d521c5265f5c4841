"""Handlers for the requests that a server sends to the host: form and URL elicitation, sampling and roots."""

from pathlib import Path

from mcp import types
from mcp.client import IncomingMessage
from pydantic import BaseModel

from mcp_chat.asking import FillForm, OpenUrl
from mcp_chat.base.json_codec import JsonObject, to_json
from mcp_chat.base.text import is_valid_unicode
from mcp_chat.base.urls import validate_http_url
from mcp_chat.errors import ChatError, UsageError
from mcp_chat.servers.context import ServerContext
from mcp_chat.servers.errors import ElicitationUnsupportedError

_REJECTED_ERROR_CODE = -1
type SamplingResult = types.CreateMessageResult | types.CreateMessageResultWithTools | types.ErrorData


def to_wire_dict(model: BaseModel) -> JsonObject:
    return model.model_dump(by_alias=True, exclude_none=True)


async def open_url(context: ServerContext, message: str, url: str) -> bool:
    """Validate `url`, ask the user to open it, and return whether the user accepted."""
    try:
        validate_http_url(url, context.name)
    except UsageError as error:
        context.log(str(error))
        return False
    return bool(await context.ask_user(OpenUrl(context.name, message, url)))


def build_client_callbacks(context: ServerContext) -> JsonObject:
    """Return keyword arguments for the SDK client, which advertises a capability for each callback present."""
    callbacks = _ClientCallbacks(context)
    keywords: JsonObject = {
        "logging_callback": callbacks.handle_log_message,
        "log_level": "debug",
        "message_handler": callbacks.on_message,
    }
    if context.services.accepts_questions:
        keywords["elicitation_callback"] = callbacks.handle_elicitation
    if context.services.can_sample():
        keywords["sampling_callback"] = callbacks.handle_sampling
        keywords["sampling_capabilities"] = types.SamplingCapability(tools=types.SamplingToolsCapability())
    if context.config.roots:
        keywords["list_roots_callback"] = callbacks.list_roots
    return keywords


class _ClientCallbacks:
    def __init__(self, context: ServerContext) -> None:
        self._context = context

    async def handle_elicitation(
        self, _: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        try:
            return await self._ask_user(params)
        except ElicitationUnsupportedError as error:
            return types.ErrorData(code=types.INVALID_REQUEST, message=str(error))

    async def _ask_user(self, params: types.ElicitRequestParams) -> types.ElicitResult:
        if isinstance(params, types.ElicitRequestURLParams):
            has_opened = await open_url(self._context, params.message, params.url)
            return types.ElicitResult(action="accept" if has_opened else "decline")
        schema = params.requested_schema
        answer = await self._context.ask_user(FillForm(self._context.name, params.message, schema))
        if answer is None or not is_valid_unicode(to_json(answer)):
            return types.ElicitResult(action="cancel")
        if not isinstance(answer, dict):
            return types.ElicitResult(action="decline")
        fields = schema.get("properties", {})
        defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
        return types.ElicitResult(action="accept", content=defaults | answer)

    async def handle_sampling(self, _: object, params: types.CreateMessageRequestParams) -> SamplingResult:
        try:
            with self._context.pause_timeouts():
                result = await self._context.services.sample(self._context, to_wire_dict(params))
        except ChatError as error:
            self._context.log(f"sampling failed: {error}")
            return types.ErrorData(
                code=_REJECTED_ERROR_CODE, message="The user or the model refused the sampling request"
            )
        if params.tools:
            return types.CreateMessageResultWithTools.model_validate(result)
        return types.CreateMessageResult.model_validate(result)

    async def list_roots(self, _: object) -> types.ListRootsResult:
        directories = [Path(root) for root in self._context.config.roots]
        roots = [{"uri": directory.as_uri(), "name": directory.name} for directory in directories]
        return types.ListRootsResult.model_validate({"roots": roots})

    async def handle_log_message(self, params: types.LoggingMessageNotificationParams) -> None:
        text = params.data if isinstance(params.data, str) else to_json(params.data)
        if params.logger:
            text = f"{params.logger}: {text}"
        self._context.log(f"[{params.level}] {text}")
        self._context.services.relay_log(self._context.name, to_wire_dict(params))

    async def on_message(self, message: IncomingMessage) -> None:
        if isinstance(message, types.ResourceUpdatedNotification):
            self._context.notify_resource_updated(message.params.uri)
        match getattr(message, "method", "").split("/"):
            case ["notifications", capability, "list_changed"]:
                self._context.on_list_changed(capability)
