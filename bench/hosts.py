"""Configures each host with the same model endpoint and MCP servers, and with automatic approval of all tool calls."""

import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

PEERS_DIRECTORY = Path(os.environ.get("PEERS", ""))
MODEL = "scripted"


class HostConfig(NamedTuple):
    chat_argv: list
    one_shot_argv: list | None  # the prompt is appended
    prompt_pattern: str  # a regex for the host's input prompt
    files: dict  # path relative to the home directory -> text or JSON value
    env: dict


def build_mcp_chat_config(url, servers):
    argv = [Path(sys.executable).with_name("mcp-chat"), "--config", "s.json", "--yes", "--max-rounds", "5000"]
    argv += ["--base-url", url, "--model", MODEL]
    return HostConfig(argv, [*argv, "-p"], "❯", {"s.json": {"mcpServers": servers}}, {})


def build_crush_config(url, servers):
    model = {"id": MODEL, "name": MODEL, "context_window": 10**6, "default_max_tokens": 4096}
    model_selection = {"provider": "bench", "model": MODEL}
    config = {
        "mcp": {name: server | {"type": "stdio"} for name, server in servers.items()},
        "providers": {"bench": {"type": "openai-compat", "base_url": url, "api_key": "none", "models": [model]}},
        "models": {"large": model_selection, "small": model_selection},
        "options": dict.fromkeys(
            ("disable_metrics", "disable_provider_auto_update", "disable_default_providers"), True
        ),
    }
    executable = PEERS_DIRECTORY / "conda/bin/crush"
    return HostConfig(
        [executable, "--yolo"],
        [executable, "run", "--quiet"],
        "Yolo mode",
        {".config/crush/crush.json": config, ".crush/init": ""},
        {},
    )


def build_fast_agent_config(url, servers):
    config = {"mcp": {"servers": servers}, "generic": {"base_url": url, "api_key": "none"}, "otel": {"enabled": False}}
    argv = [
        PEERS_DIRECTORY / "venv/fast-agent-mcp/bin/fast-agent",
        "--no-update-check",
        "go",
        "--config-path",
        "fa.yaml",
    ]
    argv += ["--model", f"generic.{MODEL}", "--servers", ",".join(servers)]
    return HostConfig(argv, [*argv, "--quiet", "--message"], "❯", {"fa.yaml": config}, {"GENERIC_API_KEY": "none"})


def build_ollmcp_config(url, servers):
    config = {"hilSettings": {"enabled": False}, "agentSettings": {"loopLimit": 5000}, "defaultProvider": "openai"}
    config["providers"] = {"openai": {"host": url, "model": MODEL, "apiKey": ""}}
    launcher = "from mcp_client_for_ollama import cli, client\n"  # no option disables its update check
    launcher += "client.check_for_updates = lambda: (False, '', '')\ncli.run_cli()"
    argv = [
        PEERS_DIRECTORY / "venv/ollmcp/bin/python",
        "launch.py",
        "-p",
        "openai",
        "-H",
        url,
        "-m",
        MODEL,
        "-j",
        "s.json",
    ]
    files = {"launch.py": launcher, "s.json": {"mcpServers": servers}, ".config/ollmcp/config.json": config}
    return HostConfig(argv, None, rf"{MODEL}\S*❯", files, {"OLLMCP_API_KEY": "none"})


def build_mcp_cli_config(url, servers):
    endpoint_settings = {"api_base": url, "default_model": MODEL}
    custom_providers = {
        "bench": {"name": "bench", "models": [MODEL], "env_var_name": "BENCH_API_KEY", **endpoint_settings}
    }
    client_settings = {
        "client_class": "chuk_llm.llm.providers.openai_client:OpenAILLMClient",
        "api_key_env": "BENCH_API_KEY",
    }
    client_settings |= {
        "models": ["*"],
        "features": ["text", "streaming", "tools", "system_messages"],
        **endpoint_settings,
    }
    files = {
        "s.json": {"mcpServers": servers},
        "llm.yaml": {"openai_compatible": client_settings},
        "stubs/tiktoken.py": "raise ImportError",  # prevents the download of its encodings
        ".mcp-cli/preferences.json": {
            "provider": {"active_provider": "bench", "active_model": MODEL, "custom_providers": custom_providers},
            "ui": {"confirm_tools": False, "tool_confirmation": {"mode": "never"}},
        },
    }
    argv = [
        PEERS_DIRECTORY / "venv/mcp-cli/bin/mcp-cli",
        "--config-file",
        "s.json",
        "--server",
        ",".join(servers),
        "--max-turns",
        "5000",
    ]
    argv += ["--provider", "bench", "--model", MODEL, "--api-base", url, "--api-key", "none"]
    discovery_flags = (
        "DISCOVERY_ENABLED",
        "AUTO_DISCOVER",
        "DISCOVERY_ON_STARTUP",
        "OLLAMA_DISCOVERY",
        "OPENAI_DISCOVERY",
    )
    env = {f"CHUK_LLM_{name}": "false" for name in discovery_flags}
    return HostConfig(
        argv, None, "You:", files, env | {"BENCH_API_KEY": "none", "CHUK_LLM_CONFIG": "llm.yaml", "PYTHONPATH": "stubs"}
    )


def build_mcporter_config(url, servers):
    """mcporter has no chat. It has a fast path for a server named "playwright"."""
    keep_alive_servers = {name: server | {"lifecycle": "keep-alive"} for name, server in servers.items()}
    files = {
        "cold.json": {"mcpServers": servers, "imports": []},
        "warm.json": {"mcpServers": keep_alive_servers | {"playwright": keep_alive_servers["s0"]}, "imports": []},
    }
    return HostConfig(
        [PEERS_DIRECTORY / "cli/node_modules/.bin/mcporter"],
        None,
        "",
        files,
        {"PATH": f"{PEERS_DIRECTORY}/node24/bin:/usr/bin:/bin"},
    )


HOST_CONFIG_BUILDERS = {
    "mcp-chat": build_mcp_chat_config,
    "crush": build_crush_config,
    "fast-agent": build_fast_agent_config,
    "ollmcp": build_ollmcp_config,
    "mcp-cli": build_mcp_cli_config,
    "mcporter": build_mcporter_config,
}


def write_host_files(host_config, home):
    """Write the files of `host_config` into `home`, and return the `Popen` options for starting the host."""
    for name, content in host_config.files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content if isinstance(content, str) else json.dumps(content))
    env = {"HOME": str(home), "PATH": "/usr/bin:/bin", "TERM": "xterm-256color", "LANG": "C.UTF-8", "DO_NOT_TRACK": "1"}
    return {"cwd": home, "env": env | host_config.env}
