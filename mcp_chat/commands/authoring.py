"""Commands for server authors."""

from collections import defaultdict
from pathlib import Path
lazy import asyncio

from mcp_chat.base.formatting import format_count, format_duration
from mcp_chat.base.json_codec import JsonObject, to_json
from mcp_chat.base.text import encode_utf8
from mcp_chat.commands.output import CommandOutput, DetailsView, MessageView, View, make_message_output
from mcp_chat.commands.registry import Context, FileName, ServerName, command
from mcp_chat.errors import UsageError, format_shell_command, quote_shell_argument
lazy from mcp_chat.authoring import protocol_checks
lazy from mcp_chat.authoring import snapshot as snapshots
lazy from mcp_chat.authoring.case_runner import run_case
lazy from mcp_chat.authoring.cases import format_cases_as_toml, has_null, read_cases
lazy from mcp_chat.authoring.definition_checks import check_definitions
lazy from mcp_chat.authoring.findings import RULES, Finding
lazy from mcp_chat.authoring.junit import CaseResult, write_junit
lazy from mcp_chat.authoring.protocol_checks import Inspection
lazy from mcp_chat.base.masking import mask_registered_secrets
lazy from mcp_chat.base.storage import require_new_path, write_private_file
lazy from mcp_chat.config.workspace import Workspace
lazy from mcp_chat.events import report_waiting

_MAX_WARNINGS_PER_RULE = 5
_LEVEL_SYMBOLS = {"error": "✗", "warning": "!"}


@command("shell", example="todo --snapshot todo.json")
async def check(
    context: Context,
    server: ServerName = "",
    *,
    snapshot: FileName = "",
    update: bool = False,
    junit: FileName = "",
) -> CommandOutput:
    """Check a server's startup, protocol and definitions, without a model or tool calls.

    --snapshot compares its definitions with a file, which --update writes. An error exits 1; a warning does not.
    """
    host = context.host
    if update and not snapshot:
        raise UsageError("--update needs --snapshot FILE")
    _check_junit_path(host.workspace, snapshot, junit)
    snapshot_path = host.workspace.resolve_path(snapshot)
    saved_snapshots = {}
    if snapshot and (snapshot_path.exists() or not update):
        saved_snapshots = snapshots.read_snapshots(snapshot_path)
    configs = [
        connection.config for connection in host.servers.select_servers(server) if server or connection.config.enabled
    ]
    server_names = {config.name for config in configs}
    checks_all_servers = not (server or host.options.keys() & {"use", "servers"})
    removed_names = []
    # A snapshot file that shares no server name with the settings was written for a different configuration.
    if checks_all_servers and server_names & saved_snapshots.keys():
        removed_names = sorted(saved_snapshots.keys() - server_names)
    inspections = await asyncio.gather(
        *(protocol_checks.inspect_server(config, host.servers.services) for config in configs)
    )

    findings_by_server: dict[str, list[Finding]] = {}
    updated_snapshots: dict[str, JsonObject] = {}
    views: list[View] = []
    for config, inspection in zip(configs, inspections, strict=True):
        findings = [*inspection.findings, *check_definitions(inspection)]
        if snapshot and inspection.has_complete_lists:  # an item missing from an incomplete list may still exist
            current_snapshot = snapshots.build_snapshot(inspection)
            if update:
                updated_snapshots[config.name] = current_snapshot
            elif config.name in saved_snapshots:
                findings += snapshots.compare_snapshots(saved_snapshots[config.name], current_snapshot)
            else:
                raise UsageError(f"{snapshot_path} has no snapshot of {config.name}", "Add it with --update.")
        findings_by_server[config.name] = findings
        views.append(_build_report_view(config.name, inspection, findings))
    for name in removed_names:
        if update:
            views.append(MessageView(f"Removed the snapshot of {name}, which was removed or disabled"))
        else:
            findings_by_server[name] = [Finding("breaking-change", "The server was removed or disabled")]
            views.append(_build_report_view(name, protocol_checks.Inspection(), findings_by_server[name]))
    if update:
        snapshots.update_snapshots(snapshot_path, updated_snapshots, removed_names)
    if junit:
        _write_junit_findings(host.workspace.resolve_path(junit), findings_by_server)

    data = [finding.to_json(name) for name, findings in findings_by_server.items() for finding in findings]
    return CommandOutput(data, views, failed=any(entry["level"] == "error" for entry in data))


def _check_junit_path(workspace: Workspace, input_file: str, junit_file: str) -> None:
    """Raise `UsageError` if writing `junit_file` would overwrite `input_file`."""
    if junit_file and workspace.resolve_path(junit_file).resolve() == workspace.resolve_path(input_file).resolve():
        raise UsageError(f"--junit would overwrite {input_file}", "Use another file name.")


def _build_report_view(server_name: str, inspection: Inspection, findings: list[Finding]) -> DetailsView:
    error_count = sum(finding.level == "error" for finding in findings)
    warning_count = len(findings) - error_count
    title = f"{server_name}: {format_count(error_count, 'error')}, {format_count(warning_count, 'warning')}"
    summary = ""
    if inspection.protocol_versions:
        tool_count = format_count(len(inspection.lists.get("tools", ())), "tool")
        startup_time = format_duration(inspection.startup_seconds)
        summary = f"{tool_count}, started in {startup_time}, protocol {' and '.join(inspection.protocol_versions)}"
    lines_by_rule = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: finding.level):
        lines_by_rule[finding.rule].append(f"{finding.tool}: {finding.message}" if finding.tool else finding.message)
    fields = []
    for rule, lines in lines_by_rule.items():
        level, fix = RULES[rule]
        if level == "warning" and len(lines) > _MAX_WARNINGS_PER_RULE:
            lines[_MAX_WARNINGS_PER_RULE:] = [f"… and {len(lines) - _MAX_WARNINGS_PER_RULE} more; --json has all"]
        fields.append((f"{_LEVEL_SYMBOLS[level]} {rule}", "\n".join([*lines, f"Fix: {fix}"])))
    return DetailsView(title, fields, summary)


def _write_junit_findings(path: Path, findings_by_server: dict[str, list[Finding]]) -> None:
    suites = {}
    for server_name, findings in findings_by_server.items():
        outcomes = []
        for finding in findings:
            label = f"{finding.rule} {finding.tool}".strip()
            outcomes.append(CaseResult(label, finding.level != "error", finding.to_json(server_name)["message"]))
        suites[server_name] = outcomes or [CaseResult("no findings", passed=True)]
    write_junit(path, suites)


@command("shell", is_interactive=False, example="cases.toml --junit report.xml")
async def test(context: Context, file: FileName, *, junit: FileName = "") -> CommandOutput:
    """Run a file of calls and prompts, and compare the results with the expected ones."""
    host = context.host
    _check_junit_path(host.workspace, file, junit)
    cases = read_cases(host.workspace.resolve_path(file))
    if any(case.ask for case in cases):
        host.settings.resolve_endpoint(host.options)  # fail before any case runs if no model is configured
    for server in host.servers:
        server.can_use_daemon = False  # a daemon-hosted server may run stale code, and it holds the user's state
    outcomes = []
    for case in cases:
        with report_waiting(host.events.emit, case.name):
            outcomes.append(await run_case(host, case))
    if junit:
        write_junit(host.workspace.resolve_path(junit), {file: outcomes})

    data: list[JsonObject] = []
    views: list[View] = []
    for outcome in outcomes:
        data.append({"name": outcome.name, "passed": outcome.passed, "message": outcome.message})
        symbol = "✓" if outcome.passed else "✗"
        views.append(DetailsView("", [(symbol, f"{outcome.name}\n{outcome.message}".rstrip())]))
    failure_count = sum(not outcome.passed for outcome in outcomes)
    views.append(MessageView(f"{len(outcomes) - failure_count} passed, {failure_count} failed"))
    return CommandOutput(data, views, failed=bool(failure_count))


@command("chat", example="cases.toml")
async def record(context: Context, file: FileName) -> CommandOutput:
    """Save your manual calls (/call) as a file for `mcp-chat test`."""
    recorded_cases = context.recorded_cases
    if not recorded_cases:
        raise UsageError("There is no call to save", "Use /call first.")
    path = require_new_path(context.host.workspace.resolve_path(file))
    cases = [case for case in recorded_cases if not has_null(case)]
    if not cases:
        raise UsageError("Each call has a null in its arguments, and TOML has no null", "Make a /call without one.")
    null_count = len(recorded_cases) - len(cases)
    cases = [case for case in cases if mask_registered_secrets(to_json(case)) == to_json(case)]
    if not cases:
        raise UsageError("Each call has a configured secret in its arguments", "Make a /call without one.")
    write_private_file(path, encode_utf8(format_cases_as_toml(cases)))

    sentences = [f"Wrote {format_count(len(cases), 'case')}."]
    if any(message.calls for message in context.agent.conversation.transcript):
        sentences.append("The model's calls are not among them, so add a case for any state that yours depend on.")
    if secret_count := len(recorded_cases) - null_count - len(cases):
        sentences.append(f"Left out {secret_count} with a configured secret in the arguments.")
    if null_count:
        sentences.append(f"Left out {null_count} with a null in the arguments, since TOML has no null.")
    test_command = format_shell_command(f"test {quote_shell_argument(file)}")
    sentences.append(f"The arguments are as you typed them. Review the expected results, then run: {test_command}")
    return make_message_output(" ".join(sentences))
