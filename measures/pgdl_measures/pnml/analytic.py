"""The closed form for the last layer (Bibas, Feder and Hassner, 2021)."""

import numpy as np

import pgdl
from pgdl import Array
from pgdl_measures.pnml.learner import Prediction, log_softmax

_RANK_CUTOFF = 1e-6  # relative to the largest singular value; the features have single precision


def predict_analytic(net: pgdl.Network, data: pgdl.Data, inputs: Array | pgdl.Rows) -> Prediction:
    """The genie gives p_k / (p_k + (1 - p_k) p_k^h), where h says how far an input lies from the training set.

    With X the training set's unit-length features and a 1, and s = x' (X'X)^+ x, h is the larger of s / (1 + s)
    and x' (I - X^+ X) x. A last convolution's features are averaged over positions.
    """
    features, tail = net.tail(1)
    last = tail.layers[0]
    if tail.sites[0].size != last.input.size or last.output.channels_first:
        raise pgdl.Unsupported(f"the closed form needs logits that pass through the last layer, {last.name!r}")

    def scaled(x: pgdl.Rows) -> tuple[Array, Array]:
        rows, logits = [], []
        size = max(1, 2**26 // last.input.size)
        for start in range(0, len(x), size):
            whole = features(x.take(slice(start, start + size)))
            pooled = whole.reshape(len(whole), -1, last.input.shape[-1]).mean(axis=1, dtype=np.float64)
            lengths = np.maximum(np.linalg.norm(pooled, axis=1, keepdims=True), 1e-30)
            rows.append(np.hstack([pooled / lengths, np.ones_like(lengths)]))
            logits.append(tail.logits(whole / lengths.astype(np.float32)))
        return np.concatenate(rows), np.concatenate(logits)

    training = scaled(data.inputs)[0]
    x, logits = scaled(pgdl.Rows.of(inputs))
    wide = len(training) < training.shape[1]
    variances, vectors = np.linalg.eigh(training @ training.T if wide else training.T @ training)
    kept = variances > _RANK_CUTOFF**2 * variances[-1]
    variances, vectors = variances[kept], vectors[:, kept]
    coordinates = (x @ training.T) @ vectors / np.sqrt(variances) if wide else x @ vectors
    inside = np.sum(coordinates**2 / variances, axis=1)
    h = np.maximum(inside / (1 + inside), np.sum(x**2, axis=1) - np.sum(coordinates**2, axis=1))
    logs = log_softmax(logits)
    with np.errstate(divide="ignore"):
        return Prediction(logs - np.logaddexp(logs, np.log1p(-np.exp(logs)) + h[:, None] * logs))
