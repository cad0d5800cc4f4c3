"""A task as a Codabench competition."""
