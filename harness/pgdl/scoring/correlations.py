"""The field's other metrics: Kendall's tau, granulated tau and robust sign-error."""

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


def kendall_tau(first: Array, second: Array) -> float:
    """Tau-a: a tied pair counts zero."""
    pairs = len(first) * (len(first) - 1)
    return float(np.sum(_signs(first) * _signs(second), dtype=np.int64) / pairs)


def tau_by_hyperparameter(values: Array, gaps: Array, reference: Reference) -> dict[str, float]:
    """For each hyperparameter that varies, the mean tau within groups that differ in it alone."""
    concordance, taus = _signs(values) * _signs(gaps), {}
    for name in reference.hyperparameters:
        first, second, groups = _pairs_differing_in(name, reference)
        if len(first):
            sums, counts = np.bincount(groups, concordance[first, second]), np.bincount(groups)
            taus[name] = float(np.mean(sums[counts > 0] / counts[counts > 0]))
    return taus


def robust_sign_error(values: Array, gaps: Array, reference: Reference) -> SignError:
    """Dziugaite et al. 2020: the weighted share of misordered pairs in each change of one hyperparameter."""
    concordance, losses = _signs(values) * _signs(gaps), []
    for name in reference.hyperparameters:
        first, second, _ = _pairs_differing_in(name, reference)
        own = reference.groups([name])
        environments = np.unique(own[first] * len(own) + own[second], return_inverse=True)[1]
        test_size = np.minimum(reference.test_size[first], reference.test_size[second])
        certainty = np.maximum(0, 1 - 2 * np.exp(-test_size * (gaps[first] - gaps[second]) ** 2 / 2)) ** 2
        weights = np.maximum(0, certainty - 0.5)
        total, squares, lost = (
            np.bincount(environments, terms)
            for terms in (weights, weights**2, weights * (1 - concordance[first, second]) / 2)
        )
        kept = (total > 0) & (total**2 >= (MIN_EFFECTIVE_PAIRS - 1e-9) * squares)
        losses += list(lost[kept] / total[kept])
    return SignError(float(max(losses)), float(np.mean(losses)), len(losses)) if losses else SignError(None, None, 0)


def _signs(values: Array) -> Array:
    return np.asarray(np.greater.outer(values, values).astype(np.int8) - np.less.outer(values, values))


def _pairs_differing_in(name: str, reference: Reference) -> tuple[Array, Array, Array]:
    own, rest = (reference.groups([name]), reference.groups(key for key in reference.hyperparameters if key != name))
    first, second = np.nonzero(np.equal.outer(rest, rest) & np.less.outer(own, own))
    return first, second, rest[first]
