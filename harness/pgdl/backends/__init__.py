"""Gradients, compilation and devices: all that differs between the tensor libraries."""
