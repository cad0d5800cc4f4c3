"""Making a task of somebody's own sweep: its models, its table of runs and its data."""
