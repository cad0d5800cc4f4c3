"""The error on unlabelled inputs, which may differ from the training set, from confidence that stand-ins calibrate."""

import math

import numpy as np

import pgdl
from pgdl import Array, Samples
from pgdl_measures.holdout.estimation import examine
from pgdl_measures.parameters import Positive
from pgdl_measures.softmax import log_softmax
from pgdl_measures.unlabelled import Prediction, class_shares, unlabelled_logits

_SIZE_RESTORED = 0.75  # dim or blurred inputs shrink all logits alike, which changes few predictions
_RESTRAINT = 0.05  # on the classes' weights, so that a class that is never predicted cannot take an endless one
_ROUNDS = 30
_RELATIVE_ERROR = 0.25  # of the estimate; docs/synthetic-holdout.md gives the interval's coverage


@pgdl.measure(unlabelled=True, predicts_error={"predict": "error"})
def unlabelled_error(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    samples: Samples | None = None,
    predict: Prediction = "gap",
    effort: Positive = 1.0,
) -> float:
    """The error on unlabelled inputs, as the mean calibrated probability that the model's prediction is wrong.

    The temperature is that at which this gives the true error on synthetic-holdout's stand-ins. The classes are then
    weighted until they come in the training set's proportions, which exposes a model that has come to favour one.
    `predict=gap` takes the training error off. `samples` unlabelled inputs are read, by default 5,000. `effort` is
    synthetic-holdout's.
    """
    findings, logits = examine(net, data, None, effort), unlabelled_logits(net, data, samples)
    known = net.logits(findings.tried.inputs)
    scale = _calibrating_scale(known, float(np.mean(known.argmax(axis=1) != findings.tried.y)))
    p = np.exp(log_softmax(logits * scale * (_size(known) / _size(logits)) ** _SIZE_RESTORED))
    predicted = np.arange(len(p)), logits.argmax(axis=1)
    error = float(1 - _rebalanced(p, class_shares(net, data))[predicted].mean())
    if predict == "gap":
        return error - findings.training_error
    # If the classes truly come in other proportions, the error is nearer to that without any weights.
    low, high = sorted([error, float(1 - p[predicted].mean())])
    low, high = max(0, low - _reach(low, len(p))), min(1, high + _reach(high, len(p)))
    return pgdl.Estimate(error, (low, high), findings.doubt)


def _reach(error: float, count: int) -> float:
    return math.hypot(_RELATIVE_ERROR * min(error, 1 - error), 1.645 * math.sqrt((error * (1 - error) + 1e-3) / count))


def _size(logits: Array) -> float:
    return math.sqrt(np.mean(logits.var(axis=1, dtype=np.float64)) + 1e-30)


def _calibrating_scale(logits: Array, error: float) -> float:
    """The s at which softmax(s logits) gives its own predictions a mean probability of 1 - error, by bisection."""
    below_best, low, high = (logits - logits.max(axis=1, keepdims=True)) / _size(logits), -7.0, 7.0
    error = max(error, 0.5 / len(logits))
    for _ in range(16):
        middle = (low + high) / 2
        doubt = 1 - np.mean(1 / np.exp(np.maximum(math.exp(middle) * below_best, -50)).sum(axis=1, dtype=np.float64))
        low, high = (middle, high) if doubt > error else (low, middle)
    return math.exp((low + high) / 2) / _size(logits)


def _rebalanced(p: Array, shares: Array) -> Array:
    """Rows p_ik w_k / sum_k p_ik w_k, with weights w that bring the columns' means near `shares` (Sinkhorn's method).

    As much of the difference as chance explains in N inputs is left alone.
    """
    p, seen = p + 1e-30, shares > 0
    observed = p.mean(axis=0)
    chi_square = len(p) * np.sum((observed - shares)[seen] ** 2 / shares[seen])
    target = observed + max(0, 1 - (seen.sum() - 1) / max(chi_square, 1e-12)) * (shares - observed)
    weights = np.ones(len(shares))
    for _ in range(_ROUNDS):
        means_per_weight = (1 / (p @ weights)) @ p / len(p)
        weights = (np.maximum(target, 1e-12) / means_per_weight) ** (1 / (1 + _RESTRAINT))
    return np.asarray(p * weights / (p @ weights)[:, None])
