"""The interactive chat UI, with an editor and live rows. Only this package imports prompt_toolkit."""
