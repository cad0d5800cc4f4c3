"""`Score`: one measure on one task, with what is needed to judge it."""

import functools
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pgdl.arrays import Array
from pgdl.scoring.cmi import Metric, Scorer
from pgdl.scoring.correlations import kendall_tau, robust_sign_error, tau_by_hyperparameter
from pgdl.scoring.reference import Reference, Target

COVERAGE = 0.95


@dataclass(frozen=True)
class Score:
    models: int  # how many have a value
    missing: int
    cmi: float | None = None
    low: float | None = None
    high: float | None = None
    chance: float | None = None
    chance_95: float | None = None
    p_value: float | None = None
    tau: float | None = None
    pair: tuple[str, ...] | None = None
    granulated_tau: float | None = None
    sign_error_worst: float | None = None
    sign_error_mean: float | None = None
    sign_error_environments: int = 0
    tau_by_hyperparameter: dict[str, float] = field(default_factory=dict)
    note: str | None = None
    resampled: Array | None = field(default=None, repr=False)

    @property
    def partial(self) -> bool:
        return self.missing > 0 or self.cmi is None

    @property
    def counted(self) -> float:
        """What the score adds to a mean over tasks: failing must never raise one."""
        return 0.0 if self.partial else self.cmi or 0.0


class TaskScorer:
    """Scores measures on one task, with the same permutations and resamples for all of them."""

    def __init__(
        self,
        name: str,
        reference: Reference,
        *,
        metric: Metric = "cmi",
        target: Target = "gap",
        seed: int = 0,
        permutations: int | None = None,
    ) -> None:
        self.reference, self.gaps = reference, reference.target(target)
        self._metric, self._target, self._seed = metric, target, [seed, zlib.crc32(ascii(name).encode())]
        count = len(reference.models)
        self._draws = min(1000, max(100, 2 * 10**7 // count**2)) if permutations is None else permutations
        self._chance = functools.cache(self._chance)  # type: ignore[method-assign]

    def __call__(self, values: Mapping[str, float | None]) -> Score:
        reference = self.reference.only(model for model, value in values.items() if value is not None)
        count, gaps = len(reference.models), reference.target(self._target)
        missing = len(self.reference.models) - count
        if len(set(gaps)) < 2:
            reason = "fewer than two models have a value" if count < 2 else "all models have the same gap"
            return Score(count, missing, note=reason)
        # Only the order matters, and equal orders have equal chance levels.
        ranks = np.unique(np.array([values[model] for model in reference.models]), return_inverse=True)[1]
        scorer = Scorer(reference, gaps, self._metric)
        by_set = scorer.by_set(ranks)[0]
        if np.isnan(by_set).all():
            return Score(count, missing, note="the hyperparameters alone order the gaps")
        cmi, taus = float(np.nanmin(by_set)), tau_by_hyperparameter(ranks, gaps, reference)
        sign_error = robust_sign_error(ranks, gaps, reference)
        uncertainty = {}
        if self._draws:
            chance = self._chance(reference.models, tuple(np.sort(ranks)))
            counts = np.random.default_rng([*self._seed, 1]).multinomial(count, [1 / count] * count, self._draws)
            resampled = np.nan_to_num(scorer(ranks, counts))
            low, high = interval(cmi, resampled)
            uncertainty = {
                "low": max(low, 0.0),
                "high": min(high, 100.0),
                "chance": float(chance.mean()),
                "chance_95": float(np.percentile(chance, 95)),
                "p_value": float(1 + np.sum(chance >= cmi - 1e-9)) / (1 + len(chance)),
                "resampled": resampled,
            }
        return Score(
            count,
            missing,
            cmi,
            tau=kendall_tau(ranks, gaps),
            pair=scorer.sets[int(np.nanargmin(by_set))],
            granulated_tau=float(np.mean(list(taus.values()))) if taus else None,
            sign_error_worst=sign_error.worst,
            sign_error_mean=sign_error.mean,
            sign_error_environments=sign_error.environments,
            tau_by_hyperparameter=taus,
            **uncertainty,  # type: ignore[arg-type]
        )

    def _chance(self, models: tuple[str, ...], ranks: tuple[int, ...]) -> Array:
        reference = self.reference.only(models)
        shuffled = np.random.default_rng([*self._seed, 0]).permuted(np.tile(ranks, (self._draws, 1)), axis=1)
        return Scorer(reference, reference.target(self._target), self._metric)(shuffled)


@dataclass(frozen=True)
class Overall:
    """A mean over tasks, and that mean in each resample of the models."""

    score: float
    resampled: Array | None

    @classmethod
    def of(cls, scores: Sequence[Score]) -> "Overall":
        mean = sum(score.counted for score in scores) / len(scores)
        draws = [score.resampled for score in scores if not score.partial and score.resampled is not None]
        if not draws:
            return cls(mean, None)
        return cls(mean, np.sum([row[: min(map(len, draws))] for row in draws], axis=0) / len(scores))

    @property
    def interval(self) -> tuple[float, float] | tuple[None, None]:
        if self.resampled is None:
            return None, None
        low, high = interval(self.score, self.resampled)
        return max(low, 0.0), min(high, 100.0)

    def tied_with(self, other: "Overall") -> bool:
        """Whether the interval of the difference, over the same resamples, holds zero."""
        if self.resampled is None or other.resampled is None:
            return self.score == other.score
        shared = min(len(self.resampled), len(other.resampled))
        low, high = interval(self.score - other.score, self.resampled[:shared] - other.resampled[:shared])
        return low <= 0 <= high


def interval(estimate: float, resampled: Array) -> tuple[float, float]:
    """The spread of the resamples, centred on the estimate: repeated models bias a resample's score upward."""
    low, middle, high = np.quantile(resampled, [(1 - COVERAGE) / 2, 0.5, (1 + COVERAGE) / 2])
    return float(estimate + low - middle), float(estimate + high - middle)
