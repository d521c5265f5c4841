"""The `doctor` command, which diagnoses the settings, the model endpoint and the servers."""

from typing import NamedTuple

from mcp_chat.base.formatting import format_count
from mcp_chat.commands.output import CommandOutput, DetailsView
from mcp_chat.commands.registry import Context, command
from mcp_chat.errors import ChatError, UsageError, format_suggestion
lazy from mcp_chat.base.storage import APP_DIRECTORIES
lazy from mcp_chat.config.importers.locations import find_third_party_config_files
lazy from mcp_chat.servers.connection import Connection


class CheckResult(NamedTuple):
    name: str
    ok: bool
    detail: str


@command(needs_settings=False)
async def doctor(context: Context) -> CommandOutput:
    """Check the settings, the key, the endpoint and each server, and report what to fix."""
    with context.host.events.suppress_error_reports():  # the results already include every error
        results = await _run_checks(context)
    for path in find_third_party_config_files(context.host.workspace.directory):
        results.append(CheckResult("other host", True, f'To use its servers: mcp-chat import "{path}"'))
    fields = [(f"{'✓' if result.ok else '✗'} {result.name}", result.detail) for result in results]
    failed = not all(result.ok for result in results)
    data = [{"check": result.name, "ok": result.ok, "detail": result.detail} for result in results]
    return CommandOutput(data, [DetailsView("", fields)], failed)


async def _run_checks(context: Context) -> list[CheckResult]:
    host = context.host
    try:
        await context.reload_settings()
    except ChatError as error:
        return [CheckResult("settings", False, error.format_message(host.interface))]
    file_list = ", ".join(map(str, host.settings.files))
    results = [CheckResult("settings", True, file_list or f"none yet; they go in {APP_DIRECTORIES.user_config_path}")]
    host.servers.start()
    try:
        results.append(CheckResult("model", True, await _describe_model(context)))
    except ChatError as error:
        detail = error.format_message(host.interface)
        endpoint = host.settings.agent_config.endpoint
        if endpoint:
            detail += f"\nSource: {endpoint.source_location}"
        results.append(CheckResult("model", False, detail))
    await host.servers.wait_for_startup()
    return results + [_check_server(server, context) for server in host.servers]


async def _describe_model(context: Context) -> str:
    """Query the endpoint and describe the configured model. The built-in model is not loaded."""
    endpoint = context.agent.model.endpoint
    source = f"Source: {endpoint.source_location}"
    if endpoint.preset.downloads_model:
        return f"{endpoint.name}, built in (not loaded for this check)\n{source}"
    model_names = await context.agent.model.list_models()
    if not endpoint.name:
        raise UsageError(
            "No model is named", format_suggestion("", model_names), "Set OPENAI_MODEL, or name under [model]."
        )
    key_status = "with a key" if endpoint.api_key else "without a key"
    description = f"{endpoint.name} at {endpoint.base_url}, {key_status}\n{source}"
    if endpoint.name not in model_names:
        description += f"\nThe endpoint does not list that name. {format_suggestion(endpoint.name, model_names)}"
    return description


def _check_server(server: Connection, context: Context) -> CheckResult:
    if server.error:
        return CheckResult(server.name, False, server.error.format_message(context.host.interface))
    if server.state == "ready" and server.has_failed:
        return CheckResult(server.name, False, "Its tools could not be listed")
    if server.state == "ready" and server.metadata:
        detail = f"{format_count(len(server.tools), 'tool')}, protocol {server.metadata.protocol_version}"
        return CheckResult(server.name, True, detail)
    return CheckResult(server.name, True, server.state)
