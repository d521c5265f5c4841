"""The daemon: one background process that keeps sessions open between commands.

It has no settings, trust store, permissions or model. A client (an mcp-chat command) sends it each server's settings,
and it forwards each question and sampling request to the client that caused it.
"""
