"""Keras models as measures think of them."""
