"""The state that commands work on: the host, the current agent, and the user's latest manual call."""

from dataclasses import replace
from typing import Unpack

from mcp_chat.agent.session_store import SessionFile
from mcp_chat.base.json_codec import JsonObject
from mcp_chat.config.agent_config import AgentConfig
from mcp_chat.config.options import Options
from mcp_chat.host import Host
from mcp_chat.model.messages import Message
from mcp_chat.servers.content import Content


class CommandContext:
    """State shared by commands. One instance lasts for an entire chat, or for a single shell command."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.agent = host.default_agent
        # The options that /new returns to, or None while the current conversation has them. A resumed one has its own.
        self._chat_options: Options | None = host.options if self.agent.conversation.header else None
        self.recorded_cases: list[JsonObject] = []  # one for each manual call
        self.last_result: Content | None = None  # the latest manual call's result; cleared when a turn runs
        self.unshared_call: Message | None = None  # describes a manual call that the model has not seen
        host.fallback_sampler = lambda server, params: self.agent.sample(server, params)

    async def switch_conversation(self, session_file: SessionFile | None = None) -> None:
        """Continue the `session_file` conversation with its saved settings, or start a new one with the chat's."""
        config = self.agent.config
        if self._chat_options is not None:
            config = replace(self.host.resolve_agent_config(**self._chat_options), hidden_tools=config.hidden_tools)
        previous_agent = self.agent
        self.agent = self.host.new_agent(config, session_file=session_file)
        self._chat_options = config.options if session_file else None
        previous_agent.close()
        await self._close_unused_model(previous_agent.config)
        if self.agent.config.server_names != previous_agent.config.server_names:
            await self.host.select_servers(self.agent.config.server_names)
            self.host.servers.start()

    async def reload_settings(self, **overrides: Unpack[Options]) -> None:
        """Reread the settings, and resolve the agent's configuration from them, its options and the `overrides`."""
        await self.host.load()
        await self._apply_options(self.agent.config.options | overrides)

    async def switch_model(self, **overrides: Unpack[Options]) -> None:
        """Apply the `model`, `provider`, `base_url` and `api_key_env` in `overrides`.

        If they do not resolve to an endpoint, raise and leave the agent's options unchanged.
        """
        await self.reload_settings()
        options = self.agent.config.options | overrides
        self.host.settings.resolve_endpoint(options)
        await self._apply_options(options)

    async def _apply_options(self, options: Options) -> None:
        previous = self.agent.config
        self.agent.config = replace(self.host.resolve_agent_config(**options), hidden_tools=previous.hidden_tools)
        await self._close_unused_model(previous)

    async def _close_unused_model(self, previous: AgentConfig) -> None:
        if previous.endpoint and previous.endpoint != self.agent.config.endpoint:
            await self.host.models.close_model(previous.endpoint)

    def close(self) -> None:
        self.agent.close()
