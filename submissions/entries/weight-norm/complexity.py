"""A kit-style entry: the sum of the squares of all weights."""

import numpy as np


def complexity(model, dataset):
    return sum(np.sum(np.square(weights, dtype=np.float64)) for weights in model.get_weights())
