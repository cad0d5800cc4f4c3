"""Distances between sets of vectors."""

import numpy as np

from pgdl import Array


def distances(first: Array, second: Array) -> Array:
    """Between each row of one and each row of the other, by one matrix product."""
    centre = first.mean(axis=0)  # far from the origin, the product would lose the differences to rounding
    first, second = first - centre, second - centre
    squares = np.add.outer(np.einsum("nd,nd->n", first, first), np.einsum("nd,nd->n", second, second))
    return np.asarray(np.sqrt(np.maximum(squares - 2 * first @ second.T, 0), dtype=np.float64))
