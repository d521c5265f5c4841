"""The agent loop, with conversation state, context window management and session storage."""
