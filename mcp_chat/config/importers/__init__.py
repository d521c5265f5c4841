"""Imports servers from the config files of third-party MCP hosts.

Every key is imported, known to be safe to ignore, or reported to the user. No restriction is ever relaxed.
"""
