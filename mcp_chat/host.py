"""The library's entry point. A `Host` holds what its agents share: settings, servers, models and the event bus."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Literal, Unpack

from mcp_chat.agent.agent import Agent
from mcp_chat.agent.batch import AnswerCallback, run_batch
from mcp_chat.agent.context import AgentContext
from mcp_chat.agent.conversation import Conversation
from mcp_chat.agent.saved_config import names_endpoint, restore_config
from mcp_chat.agent.session_format import FIRST_VERSION_WITH_CONFIG
from mcp_chat.agent.session_store import SessionFile, choose_session, find_latest_session, find_session
from mcp_chat.asking import Ask
from mcp_chat.base.child_environment import build_child_environment
from mcp_chat.base.json_codec import JsonObject
from mcp_chat.config.agent_config import AgentConfig, PermissionRules
from mcp_chat.config.options import Options, validate_options
from mcp_chat.config.server import ServerConfig
from mcp_chat.config.settings import Settings
from mcp_chat.config.trust import format_untrusted_notice, list_trust_restrictions, load_settings
from mcp_chat.config.workspace import Workspace
from mcp_chat.errors import Interface, UsageError
from mcp_chat.event_bus import EventBus
from mcp_chat.events import Answer, CallProgress, Emit, Event, Notice
from mcp_chat.model.messages import Message
from mcp_chat.model.pool import ModelPool
from mcp_chat.servers.context import HostServices, Sampler, ServerContext
from mcp_chat.servers.pool import ServerPool
from mcp_chat.servers.source_watcher import watch_servers
from mcp_chat.servers.tool import Tool
from mcp_chat.tools.permissions import PermissionPolicy
from mcp_chat.tools.runner import ToolRunner
from mcp_chat.tools.skills import SkillRegistry
from mcp_chat.tools.tool_call import Caller, ToolCall
from mcp_chat.tools.toolset import list_permitted_tools
from mcp_chat.trace import Trace

type StartupLevel = Literal["nothing", "settings", "servers"]


@asynccontextmanager
async def open_host(
    *,
    ask: Ask | None = None,
    listener: Emit | None = None,
    interface: Interface = "chat",
    startup_level: StartupLevel = "servers",
    shows_deltas: bool = False,
    **options: Unpack[Options],
) -> AsyncIterator[Host]:
    """Read the same settings as the command line and start the servers. Exiting the block stops them.

    The host works in `cwd`, by default the current directory, and keeps it if the process later changes directory.
    `ask` answers questions such as approvals. Without it, every operation that needs an answer is denied.
    `listener` is subscribed before any event is emitted. `interface` selects the wording of error hints.
    With `startup_level="settings"` each server starts on its first use. With "nothing" no settings are read either.
    `shows_deltas` means that the user sees text as it streams, so that a response cannot be discarded silently.
    """
    async with aclosing(Host(validate_options(options), ask, interface, shows_deltas)) as host:
        if listener:
            host.subscribe(listener)
        if startup_level != "nothing":
            await host.load()
        if startup_level == "servers":
            host.servers.start()
        yield host


class Host:
    # Set by `load`:
    settings: Settings
    skills: SkillRegistry

    def __init__(self, options: Options, ask: Ask | None, interface: Interface, shows_deltas: bool) -> None:
        self.options = options
        self.ask = ask
        self.interface = interface
        self.shows_deltas = shows_deltas
        self.is_loaded = False
        self.workspace = Workspace.from_directory(options.get("cwd", "."))
        self.rules = PermissionRules.from_options(options)
        self.events = EventBus(interface)
        trace_path = self.workspace.resolve_path(options["trace"]) if options.get("trace") else None
        self.trace = Trace(trace_path, self.events.emit)
        self.models = ModelPool(self.trace, self.events.emit)
        self.servers = ServerPool(self._build_server_services())
        self.permissions = PermissionPolicy(self.events.emit)
        self.runner = ToolRunner(self.servers, self.permissions, self.events.emit)
        default_context = AgentContext(self, AgentConfig(options, rules=self.rules))
        self.default_agent = Agent(default_context, Conversation(default_context.emit, save=False))  # used by `run`
        self.fallback_sampler: Sampler | None = None  # if unset, the default agent serves unattributed sampling
        self._server_names: frozenset[str] | None = None  # set by `select_servers`
        self._reported_restrictions: list[str] = []
        self._watch_task: asyncio.Task[None] | None = None

    async def aclose(self) -> None:
        try:
            if self._watch_task:
                self._watch_task.cancel()
            self.default_agent.close()
            await self.servers.apply_configs({})
        finally:  # also after a second Ctrl-C
            self.events.close()
            self.trace.close()
            await self.models.aclose()

    def subscribe(self, listener: Emit) -> Callable[[], None]:
        """Call `listener` with every event, until the returned function is called."""
        return self.events.subscribe(listener)

    # Settings

    async def load(self) -> None:
        """Read or reread the settings. Unchanged servers keep running, and existing agents keep their `config`."""
        self.settings = await load_settings(self.workspace, self.options, self.ask, self.events.emit)
        self.workspace = self.settings.workspace
        self.skills = SkillRegistry(self.settings, self.runner, self.events.emit)
        await self.select_servers(self._server_names)
        self._report_untrusted_directory()
        if not self.is_loaded:
            self.is_loaded = True
            session_file = await self._find_session_to_resume()
            self.default_agent = self.new_agent(session_file=session_file, overrides=self.options)
            if session_file:
                await self.select_servers(self.default_agent.config.server_names)
            if self.options.get("watch"):
                self._watch_task = asyncio.create_task(watch_servers(self.servers, self.events.emit))

    async def select_servers(self, names: frozenset[str] | None) -> None:
        """Keep only the configured servers in `names`, like --use, also after a reload. None selects all of them."""
        self._server_names = names
        configs = self.settings.servers
        if names is not None:
            configs = {name: replace(config, enabled=True) for name, config in configs.items() if name in names}
        await self.servers.apply_configs(configs)

    def _report_untrusted_directory(self) -> None:
        restrictions = list_trust_restrictions(self.settings)
        if restrictions and restrictions != self._reported_restrictions:
            self.events.emit(Notice(format_untrusted_notice(restrictions, self.interface), "info"))
        self._reported_restrictions = restrictions

    async def _find_session_to_resume(self) -> SessionFile | None:
        if self.options.get("resume"):
            return find_session(self.options["resume"])
        if self.options.get("continue_last"):
            return find_latest_session(self.workspace.directory, prefers_chats=self.interface == "chat")
        if self.options.get("choose_conversation"):
            return await choose_session(self.ask, self.workspace.directory)
        return None

    # Agents

    def resolve_agent_config(self, **overrides: Unpack[Options]) -> AgentConfig:
        """Return the host's agent configuration with these `overrides`. Their `deny` adds to the host's."""
        options = self.options | validate_options(overrides)
        options["deny"] = list(dict.fromkeys([*self.rules.deny, *options.get("deny", ())]))
        return self.settings.resolve_agent_config(options)

    def new_agent(
        self,
        config: AgentConfig | None = None,
        *,
        ask: Ask | None = None,
        listener: Emit | None = None,
        session_file: SessionFile | None = None,
        overrides: Options | None = None,
        save: bool = True,
    ) -> Agent:
        """Return an agent for another conversation on the same servers. The caller must close it.

        `config` and `ask` default to the host's. `listener` receives only this agent's events.
        The conversation in `session_file` resumes with its saved endpoint and options, except for those in `overrides`.
        """
        context = AgentContext(self, config or self.settings.agent_config, ask or self.ask, listener)
        save = save and self.settings.save
        if not session_file:
            return Agent(context, Conversation(context.emit, save=save))
        conversation = Conversation.load(session_file, context.emit, save=save)
        if conversation.saved_config:
            context.config = restore_config(
                conversation.saved_config,
                context.config,
                overrides or {},
                self.settings,
                lambda options: self.resolve_agent_config(**options),
            )
        elif conversation.header and conversation.header.version < FIRST_VERSION_WITH_CONFIG:
            context.emit(Notice(f"{session_file.id} was saved before 0.3.0, so it uses the current settings", "info"))
        elif conversation.transcript and not names_endpoint(overrides or {}):
            raise UsageError(
                f"The endpoint of {session_file.id} cannot be read", "Resume it with --provider or --base-url."
            )
        return Agent(context, conversation)

    async def run(self, *messages: str | Message, schema: JsonObject | None = None) -> Answer:
        """Run one turn of the default agent. With a `schema`, the answer's `value` matches it, or this raises."""
        return await self.default_agent.run(*messages, schema=schema)

    async def run_each(
        self,
        prompt: str | Message,
        inputs: Iterable[str] | AsyncIterable[str],
        on_answer: AnswerCallback,
        *,
        jobs: int = 4,
        schema: JsonObject | None = None,
    ) -> None:
        """Run one unsaved conversation for each of the `inputs`, appended to `prompt`. They fail independently."""
        await run_batch(
            partial(self.new_agent, self.default_agent.config, save=False), prompt, inputs, on_answer, jobs, schema
        )

    # Tools, resources and prompts

    async def tools(self, server: str = "") -> list[Tool]:
        """Return the tools of one `server` or of all, except those that are denied."""
        return list_permitted_tools(
            await self.servers.wait_for_startup(self.servers.select_servers(server)), self.rules
        )

    async def find_tool(self, name: str) -> Tool:
        tool = await self.servers.find_tool(name)
        self.runner.check_not_denied(self.rules, tool)
        return tool

    async def call(
        self,
        name: str,
        arguments: JsonObject | None = None,
        progress: Callable[[float | None, str], object] | None = None,
        *,
        checked: bool = True,
    ) -> JsonObject:
        """Call a tool as the user would, without approval. Return the MCP result in wire format."""

        def on_event(event: Event) -> None:
            if progress and isinstance(event, CallProgress):
                progress(event.fraction, event.message)

        tool = await self.servers.find_tool(name)
        caller = Caller(self.rules, checks_arguments=checked, emit=on_event)
        return await self.runner.run(ToolCall(tool, arguments or {}, caller))

    async def read(self, server: str, uri: str) -> JsonObject:
        return await self.runner.read_resource(self.rules, server, uri)

    async def prompt(self, name: str, arguments: dict[str, str] | None = None) -> JsonObject:
        prompt = await self.servers.find_prompt(name)
        return await self.servers[prompt["server"]].get_prompt(prompt["name"], arguments or {})

    # Services that the host provides to servers

    def _build_server_services(self) -> HostServices:
        return HostServices(
            get_environment=self._get_server_environment,
            emit=self.events.emit_from_server,
            trace=self.trace.record_message,
            ask=self.ask,
            can_sample=self._can_sample,
            sample=self._sample,
            find_agent_ask=self._find_agent_ask,
            trace_log=self.trace.record_log_line,
            traces_full_messages=bool(self.options.get("trace")),
        )

    def _get_server_environment(self, server: ServerConfig) -> Mapping[str, str]:
        return build_child_environment(self.workspace.network_environment if server.url else self.workspace.environment)

    def _find_agent_ask(self, server: str) -> Ask | None:
        caller = self.runner.find_caller(server)
        return caller.ask if caller else None

    def _can_sample(self) -> bool:
        """Return whether to advertise the sampling capability.

        Capabilities are sent only when a server connects, and in the chat a model can still be configured afterward.
        """
        if self.ask and self.interface == "chat":
            return True
        return bool(self.settings.agent_config.endpoint and (self.ask or self.rules.approves_all))

    async def _sample(self, server: ServerContext, params: JsonObject) -> JsonObject:
        caller = self.runner.find_caller(server.name)
        if caller and caller.sample:
            return await caller.sample(server, params)
        sample = self.fallback_sampler or self.default_agent.sample
        return await sample(server, params)
