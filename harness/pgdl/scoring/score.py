"""`Score`: one measure on one task, with what is needed to judge it."""

import functools
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pgdl.arrays import Array
from pgdl.scoring.binning import with_bins
from pgdl.scoring.cmi import Metric, Scorer
from pgdl.scoring.correlations import kendall_tau, robust_sign_error, tau_by_hyperparameter
from pgdl.scoring.reference import Reference, Target

COVERAGE = 0.95


@dataclass(frozen=True)
class Score:
    models: int  # how many have a value
    missing: int
    cmi: float | None = None  # from 0 to 100
    low: float | None = None  # the ends of its 95% interval
    high: float | None = None
    chance: float | None = None  # the mean score of the values when they are shuffled among the models
    chance_95: float | None = None
    p_value: float | None = None  # the share of shuffles that score as high, the real order being one of them
    tau: float | None = None
    pair: tuple[str, ...] | None = None  # the conditioning set that gives the minimum
    granulated_tau: float | None = None
    sign_error_worst: float | None = None
    sign_error_mean: float | None = None
    sign_error_environments: int = 0
    tau_by_hyperparameter: dict[str, float] = field(default_factory=dict)
    note: str | None = None  # why there is no score
    resampled: Array | None = field(default=None, repr=False)  # the score in each resample of the models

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
        self.reference, self.gaps = with_bins(reference), reference.target(target)
        self._metric, self._target, self._seed = metric, target, [seed, zlib.crc32(ascii(name).encode())]
        count = len(reference.models)
        self._draws = min(1000, max(100, 2 * 10**7 // count**2)) if permutations is None else permutations
        # Most measures have a value for every model and no ties, and so share these.
        self._scorer = functools.lru_cache(2)(self._new_scorer)
        self._chance = functools.cache(self._shuffled_scores)

    def __call__(self, values: Mapping[str, float | None]) -> Score:
        reference = self.reference.only(model for model, value in values.items() if value is not None)
        count, gaps = len(reference.models), reference.target(self._target)
        missing = len(self.reference.models) - count
        if len(set(gaps)) < 2:
            reason = "fewer than two models have a value" if count < 2 else "all models have the same gap"
            return Score(count, missing, note=reason)
        # Only the order matters, and equal orders have equal chance levels.
        ranks = np.unique(np.array([values[model] for model in reference.models]), return_inverse=True)[1]
        scorer = self._scorer(reference.models)
        by_set = scorer.by_set(ranks)
        if np.isnan(by_set).all():
            return Score(count, missing, note="the hyperparameters alone order the gaps")
        taus, sign_error = tau_by_hyperparameter(ranks, gaps, reference), robust_sign_error(ranks, gaps, reference)
        score = Score(
            count,
            missing,
            cmi=float(np.nanmin(by_set)),
            tau=kendall_tau(ranks, gaps),
            pair=scorer.sets[int(np.nanargmin(by_set))],
            granulated_tau=float(np.mean(list(taus.values()))) if taus else None,
            sign_error_worst=sign_error.worst,
            sign_error_mean=sign_error.mean,
            sign_error_environments=sign_error.environments,
            tau_by_hyperparameter=taus,
        )
        return self._with_uncertainty(score, reference.models, ranks) if self._draws else score

    def _with_uncertainty(self, score: Score, models: tuple[str, ...], ranks: Array) -> Score:
        assert score.cmi is not None
        chance = self._chance(models, tuple(np.sort(ranks)))
        rng = np.random.default_rng([*self._seed, 1])
        copies = rng.multinomial(len(models), [1 / len(models)] * len(models), self._draws)
        resampled = np.nan_to_num(self._scorer(models).resampled(ranks, copies))
        low, high = interval(score.cmi, resampled)
        return replace(
            score,
            low=max(low, 0.0),
            high=min(high, 100.0),
            chance=float(chance.mean()),
            chance_95=float(np.percentile(chance, 95)),
            p_value=float(1 + np.sum(chance >= score.cmi - 1e-9)) / (1 + len(chance)),
            resampled=resampled,
        )

    def _new_scorer(self, models: tuple[str, ...]) -> Scorer:
        reference = self.reference.only(models)
        return Scorer(reference, reference.target(self._target), self._metric)

    def _shuffled_scores(self, models: tuple[str, ...], ranks: tuple[int, ...]) -> Array:
        rng = np.random.default_rng([*self._seed, 0])
        return self._scorer(models).shuffled(rng.permuted(np.tile(ranks, (self._draws, 1)), axis=1).astype(np.int32))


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

    def minus(self, other: "Overall") -> "Difference":
        """With its interval over the resamples that both share, which is narrower than the two intervals suggest."""
        difference = self.score - other.score
        if self.resampled is None or other.resampled is None:
            return Difference(difference, None, None)
        shared = min(len(self.resampled), len(other.resampled))
        return Difference(difference, *interval(difference, self.resampled[:shared] - other.resampled[:shared]))

    def tied_with(self, other: "Overall") -> bool:
        return self.minus(other).tied


@dataclass(frozen=True)
class Difference:
    score: float
    low: float | None
    high: float | None

    @property
    def tied(self) -> bool:
        """Whether the interval holds zero."""
        return self.score == 0 if self.low is None or self.high is None else self.low <= 0 <= self.high


def interval(estimate: float, resampled: Array) -> tuple[float, float]:
    """The spread of the resamples, centred on the estimate: repeated models bias a resample's score upward."""
    low, middle, high = np.quantile(resampled, [(1 - COVERAGE) / 2, 0.5, (1 + COVERAGE) / 2])
    return float(estimate + low - middle), float(estimate + high - middle)
