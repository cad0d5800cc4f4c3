"""From a model's file or object to a graph and weights."""
