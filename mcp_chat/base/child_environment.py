"""Builds a child process's environment from an allowlist, so that the child never inherits an API key."""

import re
from collections.abc import Mapping

GATEWAY_DEPTH_VARIABLE = "MCP_CHAT_GATEWAY"  # the number of gateways among a process's ancestors

# These select what a server operates on. Without them it would use the default daemon, cluster or account.
TARGET_VARIABLES = (
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "CONTAINER_HOST",
    "CONTAINER_CONNECTION",
    "KUBECONFIG",
    "AWS_PROFILE",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "CLOUDSDK_ACTIVE_CONFIG_NAME",
    "CLOUDSDK_CORE_PROJECT",
    "GOOGLE_CLOUD_PROJECT",
    "GH_HOST",
    "OLLAMA_HOST",
)
_SYSTEM_VARIABLES = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TERM|TZ|LANG|LANGUAGE|LC_\w+|TMPDIR|TEMP|TMP|XDG_\w+|DISPLAY|WAYLAND_DISPLAY"
    r"|XAUTHORITY|(HTTPS?|ALL|NO)_PROXY|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|PIP_CERT"
    r"|(PIP|UV)_(EXTRA_)?INDEX_URL|UV_(DEFAULT_INDEX|INDEX|NATIVE_TLS)|NPM_CONFIG_REGISTRY|HF_ENDPOINT"
    r"|DOCKER_(CONFIG|CERT_PATH|TLS_VERIFY)|JAVA_HOME|DOTNET_ROOT|UV_(CACHE|TOOL|PYTHON_INSTALL)_DIR|NPM_CONFIG_CACHE"
    rf"|{GATEWAY_DEPTH_VARIABLE}"
    r"|APPDATA|LOCALAPPDATA|COMSPEC|HOME(DRIVE|PATH)|PATHEXT|PROCESSOR_ARCHITECTURE|PROGRAM(DATA|FILES.*|W6432)"
    r"|SYSTEM(DRIVE|ROOT)|USER(NAME|PROFILE)|WINDIR",
    re.I,
)


def build_child_environment(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if name in TARGET_VARIABLES or _SYSTEM_VARIABLES.fullmatch(name)
    }
