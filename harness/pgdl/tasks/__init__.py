"""`Task` and its files."""
