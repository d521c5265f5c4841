"""Loads settings from command-line options, the environment, `.env` and `servers.toml`."""
