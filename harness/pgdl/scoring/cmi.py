"""The competition's score: conditional mutual information between the order of a measure and that of the gap.

Jiang et al. 2020, "NeurIPS 2020 Competition: Predicting Generalization in Deep Learning".

For an ordered pair of models (i, j), let G = [gap_i > gap_j] and M = [value_i > value_j]; a tie is "not greater".
A conditioning set S of hyperparameters sorts the pairs into tables, one for each combination of i's and j's
values of S. Each table t counts the four outcomes of (G, M), and

    score = 100 * min over S of  sum_t I_t(G; M) / sum_t H_t(G)

where H is the entropy, and I(G; M) = H(G) + H(M) - H(G, M). Tables weigh alike, whatever their size. The metric
`cmi` also counts (not G, not M) in the table of the reversed pair (j, i); `cmi-v1` does not.

Shapes: n models, P = n * n ordered pairs, T tables, and D draws (shuffles or resamples) that are scored at once.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from pgdl.arrays import Array
from pgdl.scoring.conditioning import Tables, conditioning_sets
from pgdl.scoring.reference import Reference

Metric = Literal["cmi", "cmi-v1"]
_MOST_PAIRS_AT_ONCE = 2**25  # P * D
_MOST_TABLES_AT_ONCE = 2**20  # T * D


class Scorer:
    """Scores values of measures against one task's gaps (n,)."""

    def __init__(self, reference: Reference, gaps: Array, metric: Metric = "cmi") -> None:
        self._mirrored = metric == "cmi"
        self._gap_greater = np.greater.outer(gaps, gaps).ravel()
        by_names = conditioning_sets(reference)
        self.sets = list(by_names)
        self._tables = list(by_names.values())
        # For each set, the pairs of every (table, G), in that order.
        self._pairs = [tables.split(self._gap_greater, 2) for tables in self._tables]

    def by_set(self, values: Array) -> Array:
        """The score given each conditioning set, (sets,), for values (n,). NaN for a set whose gaps have no entropy."""
        return np.asarray(self._of_values(values[None])[:, 0])

    def shuffled(self, values: Array) -> Array:
        """The score, (D,), of each row of values (D, n)."""
        return np.concatenate([np.fmin.reduce(self._of_values(chunk)) for chunk in self._chunks(values)])

    def resampled(self, values: Array, copies: Array) -> Array:
        """The score, (D,), of values (n,) in each resample; `copies` (D, n) says how often it holds each model."""
        outcome = 2 * self._gap_greater + np.greater.outer(values, values).ravel()
        cells = [tables.split(outcome, 4) for tables in self._tables]
        scores = []
        for chunk in self._chunks(copies.astype(np.uint16)):
            drawn = np.ascontiguousarray(chunk.T)
            weights = drawn[:, None] * drawn[None, :]  # (n, n, D)
            # Two copies of one model are not a pair that a new task would have; only a copy with itself counts.
            weights[np.diag_indices(len(drawn))] = drawn
            by_pair = weights.reshape(-1, len(chunk))
            by_set = [
                self._score(tables, _sums(by_pair, pairs).reshape(-1, 2, 2, len(chunk)))
                for tables, pairs in zip(self._tables, cells, strict=True)
            ]
            scores.append(np.fmin.reduce(by_set))
        return np.concatenate(scores)

    def _of_values(self, values: Array) -> Array:
        """(sets, D), for values (D, n)."""
        by_model = np.ascontiguousarray(values.T)
        value_greater = (by_model[:, None] > by_model[None, :]).reshape(-1, len(values)).view(np.uint8)  # (P, D)
        scores = []
        for tables, pairs in zip(self._tables, self._pairs, strict=True):
            greater = _sums(value_greater, pairs)
            not_greater = np.array([len(members) for members in pairs])[:, None] - greater
            counts = np.stack([not_greater, greater], axis=1).reshape(-1, 2, 2, len(values))
            scores.append(self._score(tables, counts))
        return np.stack(scores)

    def _score(self, tables: Tables, counts: Array) -> Array:
        """(D,), from counts (T, 2, 2, D) of the outcomes (G, M) in each table."""
        if self._mirrored:
            counts = counts + counts[tables.reversed, ::-1, ::-1]
        joint = counts / np.maximum(counts.sum(axis=(1, 2), keepdims=True), 1)
        gap_entropy, value_entropy = _entropy(joint.sum(axis=2)), _entropy(joint.sum(axis=1))
        information = np.maximum(gap_entropy + value_entropy - _entropy(joint), 0)
        return np.asarray(100 * information / np.where(gap_entropy > 1e-12, gap_entropy, np.nan))

    def _chunks(self, draws: Array) -> Iterator[Array]:
        most_tables = max(len(tables.reversed) for tables in self._tables)
        size = max(1, min(_MOST_PAIRS_AT_ONCE // len(self._gap_greater), _MOST_TABLES_AT_ONCE // most_tables))
        return (draws[start : start + size] for start in range(0, len(draws), size))


def _sums(by_pair: Array, cells: list[Array]) -> Array:
    """(cells, D): the rows of `by_pair` (P, D), summed over the pairs of each cell."""
    sums = np.zeros((len(cells), by_pair.shape[1]), np.int32)
    for cell, pairs in enumerate(cells):
        if len(pairs):
            by_pair.take(pairs, axis=0).sum(axis=0, out=sums[cell])
    return sums


def _entropy(shares: Array) -> Array:
    """-sum p log p over all axes but the last, (D,): the sum of the tables' entropies."""
    terms = shares * np.log(np.where(shares > 0, shares, 1))
    return np.asarray(-terms.reshape(-1, shares.shape[-1]).sum(axis=0))
