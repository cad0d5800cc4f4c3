"""Training a task from a recipe."""
