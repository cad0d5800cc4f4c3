"""The closed form for the last layer (Bibas, Feder and Hassner, 2021)."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

import pgdl
from pgdl import Array
from pgdl_measures.pnml.keeping import Arrays, kept
from pgdl_measures.pnml.prediction import Prediction
from pgdl_measures.softmax import log_softmax

_RANK_CUTOFF = 1e-6  # relative to the largest singular value; the features have single precision
_CHUNK_NUMBERS = 2**26


@dataclass(frozen=True)
class Unfamiliarity(Prediction):
    """The closed form's softmax is of scaled features and nearly uniform, so `probabilities` are the model's own."""

    @property
    def log_probabilities(self) -> Array:
        assert self.log_model is not None
        return self.log_model


@dataclass(frozen=True)
class AnalyticLearner:
    """What `fit_analytic` gives."""

    _net: pgdl.Network
    _variances: Array  # the eigenvalues of X'X that are not zero
    _directions: Array  # their eigenvectors, as columns

    def predict(self, inputs: Array | pgdl.Rows) -> Prediction:
        """Its `regret` scores how unfamiliar each input is. Its `probabilities` are the model's own."""
        own = log_softmax(self._net.logits(inputs))
        return Unfamiliarity(self.log_genie(inputs), log_model=own)

    def log_genie(self, inputs: Array | pgdl.Rows) -> Array:
        """ln of p_k / (p_k + (1 - p_k) p_k^h): shape (inputs, classes)."""
        x, logits = map(np.concatenate, zip(*_scaled_features(self._net, pgdl.Rows.of(inputs)), strict=True))
        coordinates, logs = x @ self._directions, log_softmax(logits)
        inside = np.sum(coordinates**2 / self._variances, axis=1)
        h = np.maximum(inside / (1 + inside), np.sum(x**2, axis=1) - np.sum(coordinates**2, axis=1))
        with np.errstate(divide="ignore"):
            return np.asarray(logs - np.logaddexp(logs, np.log1p(-np.exp(logs)) + h[:, None] * logs))


def fit_analytic(net: pgdl.Network, data: pgdl.Data, *, keep: str | Path | None = None) -> AnalyticLearner:
    """The genie gives p_k / (p_k + (1 - p_k) p_k^h), where h says how far an input lies from the training set.

    With X the training set's unit-length features and a 1, and s = x' (X'X)^+ x, h is the larger of s / (1 + s)
    and x' (I - X^+ X) x. A last convolution's features are averaged over positions. `keep` is as for `fit`.
    """
    tail = net.tail(1)[1]
    last = tail.layers[0]
    if tail.sites[0].size != last.input.size or last.output.channels_first:
        raise pgdl.Unsupported(f"the closed form needs logits that pass through the last layer, {last.name!r}")

    def compute() -> Arrays:
        chunks = (chunk.x for chunk in _scaled_features(net, data.inputs))
        if wide := len(data) <= last.input.shape[-1]:
            training = np.concatenate(list(chunks))
        variances, vectors = np.linalg.eigh(training @ training.T if wide else sum(x.T @ x for x in chunks))
        large = variances > _RANK_CUTOFF**2 * variances[-1]
        variances, vectors = variances[large], vectors[:, large]
        return {"variances": variances, "directions": training.T @ vectors / np.sqrt(variances) if wide else vectors}

    arrays = kept(keep, net, data, "analytic", compute)
    return AnalyticLearner(net, arrays["variances"], arrays["directions"])


def predict_analytic(net: pgdl.Network, data: pgdl.Data, inputs: Array | pgdl.Rows) -> Prediction:
    """`fit_analytic`, and then `AnalyticLearner.predict`."""
    return fit_analytic(net, data).predict(inputs)


class _Scaled(NamedTuple):
    x: Array  # features of unit length, and a 1
    logits: Array  # on those


def _scaled_features(net: pgdl.Network, inputs: pgdl.Rows) -> Iterator[_Scaled]:
    features, tail = net.tail(1)
    site = tail.layers[0].input
    size = max(1, _CHUNK_NUMBERS // site.size)
    for start in range(0, len(inputs), size):
        whole = features(inputs.take(slice(start, start + size)))
        pooled = whole.reshape(len(whole), -1, site.shape[-1]).mean(axis=1, dtype=np.float64)
        lengths = np.maximum(np.linalg.norm(pooled, axis=1, keepdims=True), 1e-30)
        logits = tail.map(pgdl.Forward.__call__, whole / lengths.astype(np.float32))
        yield _Scaled(np.hstack([pooled / lengths, np.ones_like(lengths)]), logits)
