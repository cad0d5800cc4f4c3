"""The field's other metrics: Kendall's tau, granulated tau and robust sign-error.

Values and gaps have the shape (n,), for n models. All three build on the concordance of a pair of models,

    c_ij = sign(value_i - value_j) * sign(gap_i - gap_j)

which is 1 where the measure orders them as the gap does, -1 where it does the opposite, and 0 for a tie.
"""

from dataclasses import dataclass

import numpy as np

from pgdl.arrays import Array
from pgdl.scoring.reference import Reference

MIN_EFFECTIVE_PAIRS = 12


@dataclass(frozen=True)
class SignError:
    worst: float | None
    mean: float | None
    environments: int


@dataclass(frozen=True)
class _Pairs:
    """Pairs of models that differ in one hyperparameter alone. Each field has the shape (pairs,)."""

    first: Array
    second: Array
    group: Array  # the same number for pairs that agree in all the other hyperparameters
    change: Array  # the same number for pairs in which this one goes from the same value to the same other


def kendall_tau(first: Array, second: Array) -> float:
    """Tau-a: the mean of c_ij over all pairs i != j, so that a tied pair counts zero."""
    pairs = len(first) * (len(first) - 1)
    return float(np.sum(_concordance(first, second), dtype=np.int64) / pairs)


def tau_by_hyperparameter(values: Array, gaps: Array, reference: Reference) -> dict[str, float]:
    """Jiang et al. 2020: for each hyperparameter that varies, the mean tau within groups that differ in it alone."""
    concordance, taus = _concordance(values, gaps), {}
    for name in reference.hyperparameters:
        pairs = _pairs_differing_in(name, reference)
        if len(pairs.first):
            sums, sizes = np.bincount(pairs.group, concordance[pairs.first, pairs.second]), np.bincount(pairs.group)
            taus[name] = float(np.mean(sums[sizes > 0] / sizes[sizes > 0]))
    return taus


def robust_sign_error(values: Array, gaps: Array, reference: Reference) -> SignError:
    """Dziugaite et al. 2020: the weighted share of misordered pairs in each change of one hyperparameter.

    A pair's loss is (1 - c_ij) / 2. Its weight says how surely a test set of m examples tells the two gaps apart:

        w = max(0, max(0, 1 - 2 exp(-m (gap_i - gap_j)^2 / 2))^2 - 1/2)

    A change (an "environment") counts if its effective number of pairs, (sum w)^2 / sum w^2, is 12 or more.
    """
    concordance, losses = _concordance(values, gaps), []
    for name in reference.hyperparameters:
        pairs = _pairs_differing_in(name, reference)
        loss = (1 - concordance[pairs.first, pairs.second]) / 2
        test_size = np.minimum(reference.test_size[pairs.first], reference.test_size[pairs.second])
        apart = gaps[pairs.first] - gaps[pairs.second]
        certainty = np.maximum(0, 1 - 2 * np.exp(-test_size * apart**2 / 2)) ** 2
        weight = np.maximum(0, certainty - 0.5)
        total, squares = np.bincount(pairs.change, weight), np.bincount(pairs.change, weight**2)
        kept = (total > 0) & (total**2 >= (MIN_EFFECTIVE_PAIRS - 1e-9) * squares)
        losses += list(np.bincount(pairs.change, weight * loss)[kept] / total[kept])
    return SignError(float(max(losses)), float(np.mean(losses)), len(losses)) if losses else SignError(None, None, 0)


def _concordance(first: Array, second: Array) -> Array:
    """c_ij, of shape (n, n)."""
    return np.asarray(_signs(first) * _signs(second))


def _signs(values: Array) -> Array:
    return np.asarray(np.greater.outer(values, values).astype(np.int8) - np.less.outer(values, values))


def _pairs_differing_in(name: str, reference: Reference) -> _Pairs:
    level = reference.groups([name])
    others = reference.groups(key for key in reference.hyperparameters if key != name)
    first, second = np.nonzero(np.equal.outer(others, others) & np.less.outer(level, level))
    change = np.unique(level[first] * len(level) + level[second], return_inverse=True)[1]
    return _Pairs(first, second, others[first], change)
