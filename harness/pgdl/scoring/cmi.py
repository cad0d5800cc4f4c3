"""The competition's score: conditional mutual information between the order of a measure and of the gap."""

import itertools
from typing import Literal

import numpy as np

from pgdl.arrays import Array
from pgdl.scoring.reference import Reference

Metric = Literal["cmi", "cmi-v1"]
_CHUNK = 2**21  # pairs of models compared at once


class Scorer:
    """Scores many vectors of measure values against one task's gaps."""

    def __init__(self, reference: Reference, gaps: Array, metric: Metric = "cmi") -> None:
        self._mirrored = metric == "cmi"
        self._gap_greater = np.greater.outer(gaps, gaps)
        groups = _conditioning_sets(reference)
        self.sets = list(groups)
        # Single precision counts exactly up to 2**24 pairs.
        self._dtype = np.float32 if len(gaps) <= 2048 else np.float64
        self._members = [np.eye(numbers.max() + 1, dtype=self._dtype)[numbers] for numbers in groups.values()]

    def __call__(self, values: Array, counts: Array | None = None) -> Array:
        """The score, from 0 to 100, of each row of `values`; or of one row, for each row of `counts`."""
        return np.asarray(np.fmin.reduce(self.by_set(values, counts), axis=1))

    def by_set(self, values: Array, counts: Array | None = None) -> Array:
        """The score given each conditioning set; NaN for a set with no entropy.

        `counts` says how often a resample holds each model.
        """
        values, size = np.atleast_2d(values), max(1, _CHUNK // self._gap_greater.size)
        if counts is None:
            once = np.ones((1, values.shape[1]), self._dtype)
            return np.concatenate([self._scores(values[i : i + size], once) for i in range(0, len(values), size)])
        counts = counts.astype(self._dtype)
        return np.concatenate([self._scores(values, counts[i : i + size]) for i in range(0, len(counts), size)])

    def _scores(self, values: Array, counts: Array) -> Array:
        measure_greater = values[:, :, None] > values[:, None, :]
        outcomes = (self._gap_greater[None], measure_greater, measure_greater & self._gap_greater)
        everyone = np.concatenate(self._members, axis=1)
        edges = np.cumsum([members.shape[1] for members in self._members])[:-1]
        by_column = [np.split(_product(o * counts[:, None, :], everyone), edges, axis=2) for o in outcomes]
        scores = []
        for members, *partial in zip(self._members, *by_column, strict=True):
            drawn = members.T * counts[:, None, :]
            gap, measure, both = ((drawn @ columns).astype(np.float64) for columns in partial)
            sizes = drawn.sum(axis=2, dtype=np.float64)
            pairs = sizes[:, :, None] * sizes[:, None, :]
            # Two draws of one model are not a pair that a new task would have; only i = j counts.
            pairs -= ((counts * (counts - 1)) @ members)[:, :, None] * np.eye(members.shape[1])
            if self._mirrored:
                both = both + (pairs - gap - measure + both).mT
                gap, measure, pairs = gap + (pairs - gap).mT, measure + (pairs - measure).mT, 2 * pairs
            gap_entropy = _entropy(pairs, gap, pairs - gap)
            joint_entropy = _entropy(pairs, both, gap - both, measure - both, pairs - gap - measure + both)
            information = gap_entropy + _entropy(pairs, measure, pairs - measure) - joint_entropy
            scores.append(100 * np.maximum(information, 0) / np.where(gap_entropy > 0, gap_entropy, np.nan))
        return np.stack(scores, axis=1)


def _conditioning_sets(reference: Reference) -> dict[tuple[str, ...], Array]:
    """Pairs of hyperparameters; fewer where there are under three, or where pairs leave every model alone."""
    names = list(reference.hyperparameters)
    for size in range(min(2, len(names) - 1), 0, -1):
        groups = {chosen: reference.groups(chosen) for chosen in itertools.combinations(names, size)}
        if any(numbers.max() + 1 < len(numbers) for numbers in groups.values()):
            return groups
    return {(): reference.groups(())}


def _product(matrices: Array, right: Array) -> Array:
    return np.asarray(matrices.reshape(-1, len(right)) @ right).reshape(len(matrices), -1, right.shape[1])


def _entropy(total: Array, *counts: Array) -> Array:
    """Summed over the tables of each row."""
    total = np.maximum(total, 1)
    terms = sum(count * np.log(np.maximum(count, 1) / total) for count in counts)
    return np.asarray(-np.sum(terms / total, axis=(1, 2)))
