"""Probabilities from logits."""

import numpy as np

from pgdl import Array


def log_softmax(logits: Array) -> Array:
    """Along the last axis, in a form that tells apart two outputs whose probabilities both round to 1."""
    logits = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    others = np.exp(logits)
    np.put_along_axis(others, logits.argmax(axis=-1)[..., None], 0, axis=-1)
    return np.asarray(logits - np.log1p(others.sum(axis=-1, keepdims=True)))
