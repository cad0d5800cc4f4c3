"""Checks of tasks and of measures."""
