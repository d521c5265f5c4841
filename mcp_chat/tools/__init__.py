"""Tool execution: the runner, permissions, the built-in tools, and the toolset that the model receives."""
