"""The messages between a client process and the daemon, and their JSON form.

A client opens one connection for each server. It only attaches to a daemon of its own version, so these messages can
change between versions. `StopServers` cannot: `down` sends it to the daemons of every version.
"""

from dataclasses import asdict
from typing import Literal, NamedTuple

from mcp_chat.asking import Confirm, FillForm, LogIn, OpenUrl, Question
from mcp_chat.base.json_codec import JsonObject
from mcp_chat.errors import ChatError, ErrorHint, ServerError, UsageError
from mcp_chat.servers.errors import (
    ConnectionLostError,
    ElicitationUnsupportedError,
    ErrorResponseError,
    RequestNotDeliveredError,
)
from mcp_chat.servers.metadata import ListKind
from mcp_chat.trace import Direction

# Requests to the daemon itself


class Attach(NamedTuple):
    """Start the server if necessary, and bind this connection to it. Returns `start_reason`, `metadata` and `log`."""

    instance_key: str
    fingerprint: str  # of the launch settings, with variables expanded
    config_version: str  # changes when a file that defines those settings is modified
    is_inspection: bool  # attach to a running server as it is; return `None` if there is none
    settings: JsonObject
    environment: JsonObject
    is_up: bool
    is_explicit_start: bool
    force_restart: bool
    traces_full_messages: bool


class StopServers(NamedTuple):
    """Stop the servers in `names`. Returns the names of those that were running."""

    names: list[str]  # empty for all


class StopServersInDirectory(NamedTuple):
    """Stop the servers that were started from `directory` or a subdirectory."""

    directory: str


class ReadLog(NamedTuple):
    """Returns the log lines of the running instance, or `None` if there is none."""

    instance_key: str
    fingerprint: str


# Requests to the attached server; each corresponds to a method of `ServerSession`


class ListItems(NamedTuple):
    kind: ListKind


class CallTool(NamedTuple):
    call_number: int
    tool: JsonObject
    arguments: JsonObject


class ReadResource(NamedTuple):
    uri: str


class ReadSkill(NamedTuple):
    uri: str
    file: str


class Subscribe(NamedTuple):
    uri: str


class Unsubscribe(NamedTuple):
    uri: str


class GetPrompt(NamedTuple):
    name: str
    arguments: dict[str, str]


class Complete(NamedTuple):
    reference: JsonObject
    argument: str
    prefix: str
    other_arguments: dict[str, str]


class Ping(NamedTuple):
    timeout: float


class Validate(NamedTuple):
    value: object
    schema: JsonObject


# Requests to the client


class AskUser(NamedTuple):
    question: JsonObject


class Sample(NamedTuple):
    params: JsonObject


# Notifications to the client


class ProgressReported(NamedTuple):
    call_number: int
    fraction: float | None
    message: str
    progress: float | None


class IdleTimerChanged(NamedTuple):
    call_number: int
    action: Literal["reset", "pause", "resume"]


class LineLogged(NamedTuple):
    text: str


class LogNotified(NamedTuple):
    params: JsonObject  # of the server's `notifications/message`


class MessageTraced(NamedTuple):
    direction: Direction
    message: JsonObject


class NoticeEmitted(NamedTuple):
    text: str


class ResourceChanged(NamedTuple):
    uri: str


class ListChanged(NamedTuple):
    capability: str


class SessionClosed(NamedTuple):
    error: JsonObject


type SessionRequest = (
    ListItems | CallTool | ReadResource | ReadSkill | Subscribe | Unsubscribe | GetPrompt | Complete | Ping | Validate
)
type Request = Attach | StopServers | StopServersInDirectory | ReadLog | SessionRequest | AskUser | Sample
type Notification = (
    ProgressReported
    | IdleTimerChanged
    | LineLogged
    | LogNotified
    | MessageTraced
    | NoticeEmitted
    | ResourceChanged
    | ListChanged
    | SessionClosed
)

REQUESTS: dict[str, type[Request]] = {
    "attach": Attach,
    "down": StopServers,  # "down" and its field `names` must not change: daemons of earlier versions receive them
    "stop_directory": StopServersInDirectory,
    "read_log": ReadLog,
    "list": ListItems,
    "call": CallTool,
    "read": ReadResource,
    "read_skill": ReadSkill,
    "subscribe": Subscribe,
    "unsubscribe": Unsubscribe,
    "prompt": GetPrompt,
    "complete": Complete,
    "ping": Ping,
    "validate": Validate,
    "question": AskUser,
    "sample": Sample,
}
NOTIFICATIONS: dict[str, type[Notification]] = {
    "progress": ProgressReported,
    "idle_timer": IdleTimerChanged,
    "log": LineLogged,
    "log_notification": LogNotified,
    "trace": MessageTraced,
    "notice": NoticeEmitted,
    "resource_updated": ResourceChanged,
    "list_changed": ListChanged,
    "closed": SessionClosed,
}
METHOD_NAMES: dict[type, str] = {kind: name for table in (REQUESTS, NOTIFICATIONS) for name, kind in table.items()}

_QUESTION_CLASSES: dict[str, type[Question]] = {"confirm": Confirm, "form": FillForm, "url": OpenUrl, "login": LogIn}
_ERROR_CLASSES: dict[str, type[ChatError]] = {
    "usage": UsageError,
    "elicitation_unsupported": ElicitationUnsupportedError,
    "error_response": ErrorResponseError,
    "connection_lost": ConnectionLostError,
    "not_delivered": RequestNotDeliveredError,
}


def encode_question(question: Question) -> JsonObject:
    kind = next(kind for kind, question_class in _QUESTION_CLASSES.items() if type(question) is question_class)
    return {"kind": kind, "fields": asdict(question)}


def decode_question(encoded: JsonObject) -> Question:
    return _QUESTION_CLASSES[encoded["kind"]](**encoded["fields"])


def encode_error(error: ChatError) -> JsonObject:
    kind = next((kind for kind, error_class in _ERROR_CLASSES.items() if type(error) is error_class), "server")
    return {"kind": kind, "lines": error.args}


def decode_error(encoded: JsonObject) -> ChatError:
    lines = [ErrorHint(*line) if isinstance(line, list) else line for line in encoded["lines"]]
    return _ERROR_CLASSES.get(encoded["kind"], ServerError)(*lines)
