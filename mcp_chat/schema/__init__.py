"""JSON Schema utilities: reference resolution, validation, coercion, description, comparison and repair."""
