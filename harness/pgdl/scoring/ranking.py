"""From the values of measures to an order of models."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pgdl.arrays import Array
from pgdl.scoring.correlations import kendall_tau
from pgdl.scoring.reference import Reference

AGREEMENT = "disagreement"


def disagreement(predictions: Mapping[str, Array], jury: Sequence[str]) -> dict[str, float]:
    """How often each model's label differs from that of another model of the jury; nothing if that has under two."""
    if len(jury) < 2:
        return {}
    inputs = np.arange(len(predictions[jury[0]]))
    votes = np.zeros((len(inputs), max(labels.max() for labels in predictions.values()) + 1), int)
    for model in jury:
        votes[inputs, predictions[model]] += 1
    return {
        model: float(1 - (votes[inputs, labels].mean() - (model in jury)) / (len(jury) - (model in jury)))
        for model, labels in predictions.items()
    }


def order_models(
    values: Sequence[pd.DataFrame], unfit: Collection[str]
) -> tuple[dict[str, dict[str, Any]], list[dict[str, Any]]]:
    """Each model's placing, best first, from a model-by-measure table for each seed; and how the measures agree.

    With several measures, a model's value is its mean rank. Unfit models are ranked after the others.
    """
    last = np.array([model in unfit for model in values[0].index], bool)
    ranks = [table.groupby(last).rank().add(last * np.sum(~last), axis=0) for table in values]
    summaries = [t.iloc[:, 0] if t.shape[1] == 1 else r.mean(axis=1) for t, r in zip(values, ranks, strict=True)]
    order = sorted(values[0].index, key=lambda model: (model in unfit, summaries[0][model]))
    placings = {
        model: {
            "rank": position,
            "value": float(summaries[0][model]),
            "tied_with": [],
            "values": values[0].loc[model].to_dict(),
            "ranks": ranks[0].loc[model].to_dict(),
        }
        for position, model in enumerate(order, 1)
    }
    for ahead, behind in itertools.pairwise(order):
        if (ahead in unfit) == (behind in unfit) and any(seen[ahead] >= seen[behind] for seen in summaries):
            placings[ahead]["tied_with"].append(behind)
            placings[behind]["tied_with"].append(ahead)
    sound = values[0][~last]
    taus = [
        {"measures": [first, second], "tau": kendall_tau(sound[first].to_numpy(), sound[second].to_numpy())}
        for first, second in itertools.combinations(sound.columns if len(sound) > 1 else (), 2)
    ]
    return placings, taus


def ranking_quality(rows: Sequence[Mapping[str, Any]], reference: Reference) -> dict[str, Any] | None:
    """Tau between the order and the true one, and the test accuracy lost by taking the first choice."""
    accuracy = dict(zip(reference.models, reference.test_accuracy.tolist(), strict=True))
    ordered = [row["model"] for row in rows if row["rank"] and row["model"] in accuracy]
    if len(ordered) < 2:
        return None
    accuracies = np.array([accuracy[model] for model in ordered])
    return {
        "tau": kendall_tau(np.arange(len(ordered)), -accuracies),
        "accuracy_lost": float(accuracies.max() - accuracies[0]),
        "accuracy_lost_at_random": float(accuracies.max() - accuracies.mean()),
        "test_accuracy": dict(zip(ordered, accuracies.tolist(), strict=True)),
    }
