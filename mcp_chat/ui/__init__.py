"""The terminal user interface: rendering and user input."""
