"""From the values of measures to an order of models."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pgdl.arrays import Array
from pgdl.scoring.correlations import kendall_tau
from pgdl.scoring.reference import Reference

AGREEMENT = "disagreement"


@dataclass(frozen=True)
class Criterion:
    """One measure's say in a ranking. Lower values are better."""

    name: str
    values: Array  # (seeds, models), NaN where a seed gave none; the first seed has them all
    demoted: Array  # (models,): whether each comes after those that are not, whatever its value

    def ranks(self) -> Array:
        """(seeds, models), from 1. Equal values share the mean of their ranks."""
        own, other = self.values[:, :, None], self.values[:, None, :]
        same_group = self.demoted[:, None] == self.demoted[None, :]
        ahead = (same_group & (other < own)) | (self.demoted[:, None] & ~self.demoted[None, :])
        level = same_group & (other == own)  # a model is level with itself
        return np.where(np.isnan(self.values), np.nan, ahead.sum(axis=2) + (level.sum(axis=2) + 1) / 2)


@dataclass(frozen=True)
class Placing:
    rank: int
    value: float
    tied_with: list[str]
    values: dict[str, float]  # by measure
    ranks: dict[str, float]


@dataclass(frozen=True)
class Concordance:
    measures: tuple[str, str]
    tau: float


@dataclass(frozen=True)
class Quality:
    """Of a ranking, against test accuracies."""

    tau: float
    accuracy_lost: float  # by taking the first choice
    accuracy_lost_at_random: float
    test_accuracy: dict[str, float]


def disagreement(predictions: Mapping[str, Array], jury: Sequence[str]) -> dict[str, float]:
    """How often each model's label differs from that of another model of the jury; nothing if that has under two."""
    if len(jury) < 2:
        return {}
    votes = np.stack([predictions[model] for model in jury])  # (jurors, inputs)
    others = {model: len(jury) - (model in jury) for model in predictions}
    return {model: float((votes != labels).mean(axis=1).sum() / others[model]) for model, labels in predictions.items()}


def order_models(models: Sequence[str], criteria: Sequence[Criterion]) -> dict[str, Placing]:
    """Each model's placing under the first seed, best first. Neighbours that swap under any seed are tied.

    With several criteria, a model's value is its mean rank. Those that all the criteria demote come last.
    """
    ranks = np.stack([criterion.ranks() for criterion in criteria])  # (criteria, seeds, models)
    summary = criteria[0].values if len(criteria) == 1 else ranks.mean(axis=0)
    last = np.all([criterion.demoted for criterion in criteria], axis=0)
    order = np.lexsort((summary[0], last)).tolist()
    ties: dict[int, list[str]] = {number: [] for number in order}
    for ahead, behind in itertools.pairwise(order):
        if last[ahead] == last[behind] and (summary[:, ahead] >= summary[:, behind]).any():
            ties[ahead].append(models[behind])
            ties[behind].append(models[ahead])
    return {
        models[number]: Placing(
            rank=position,
            value=float(summary[0, number]),
            tied_with=ties[number],
            values={criterion.name: float(criterion.values[0, number]) for criterion in criteria},
            ranks={criterion.name: float(own[0, number]) for criterion, own in zip(criteria, ranks, strict=True)},
        )
        for position, number in enumerate(order, 1)
    }


def concordances(criteria: Collection[Criterion]) -> list[Concordance]:
    """Kendall's tau between each two, on the models that none demotes."""
    sound = ~np.any([criterion.demoted for criterion in criteria], axis=0)
    return [
        Concordance((first.name, second.name), kendall_tau(first.values[0, sound], second.values[0, sound]))
        for first, second in itertools.combinations(criteria if sound.sum() > 1 else (), 2)
    ]


def ranking_quality(best_first: Sequence[str], reference: Reference) -> Quality | None:
    """None unless the reference knows two of the models."""
    accuracy = dict(zip(reference.models, reference.test_accuracy.tolist(), strict=True))
    known = {model: accuracy[model] for model in best_first if model in accuracy}
    if len(known) < 2:
        return None
    accuracies = np.array(list(known.values()))
    return Quality(
        tau=kendall_tau(np.arange(len(known)), -accuracies),
        accuracy_lost=float(accuracies.max() - accuracies[0]),
        accuracy_lost_at_random=float(accuracies.max() - accuracies.mean()),
        test_accuracy=known,
    )
