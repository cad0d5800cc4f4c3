"""How measures score on simulated random searches, with the continuous hyperparameters binned and without."""

import numpy as np

from pgdl.scoring.cmi import Scorer
from pgdl.scoring.reference import Reference
from pgdl.scoring.score import TaskScorer


def search(rng, count, levels=None):
    """A task in which the learning rate explains most of the gap, and some measures' values on it.

    With `levels`, each continuous hyperparameter takes that many values, as on a grid.
    """
    rate, decay, dropout = (
        rng.random((3, count)) if levels is None else (rng.integers(0, levels, (3, count)) + 0.5) / levels
    )
    width, unexplained = rng.integers(0, 2, count), rng.standard_normal(count)
    gaps = 0.2 + 0.02 * (-4 * rate - decay - 0.5 * dropout + 0.3 * width + 0.5 * unexplained)
    settings = {"rate": 10 ** (3 * rate - 4), "decay": 10 ** (3 * decay - 6), "dropout": dropout / 2, "width": width}
    hyperparameters = {name: [f"{value:.6g}" for value in values] for name, values in settings.items()}
    models = tuple(map(str, range(count)))
    measures = {
        "the learning rate": -rate,
        "the learning rate, with noise": -rate + 0.1 * rng.standard_normal(count),
        "the distance from a middling rate": abs(rate - 0.3),
        "random numbers": rng.random(count),
        "the gap, with noise": gaps + 0.005 * rng.standard_normal(count),
        "the gap": gaps,
    }
    return Reference(models, hyperparameters, np.ones(count), 1 - gaps, np.full(count, 10_000)), measures


def simulate(count, searches, permutations, levels=None):
    """Each measure's scores."""
    rng, scores = np.random.default_rng(0), {}
    for number in range(searches):
        reference, measures = search(rng, count, levels)
        scorer = TaskScorer(str(number), reference, permutations=permutations)
        for name, values in measures.items():
            scores.setdefault(name, []).append(scorer(dict(zip(reference.models, values, strict=True))))
    return scores


def uncontrolled(count, searches):
    """Each measure's mean score if only the width, which is not continuous, is held fixed."""
    rng, scores = np.random.default_rng(0), {}
    for _ in range(searches):
        reference, measures = search(rng, count)
        scorer = Scorer(reference, reference.target("gap"))
        for name, values in measures.items():
            scores.setdefault(name, []).append(np.nanmin(scorer.by_set(values)))
    return {name: np.mean(found) for name, found in scores.items()}


if __name__ == "__main__":
    print("| Models | The measure is | No bins | Score | Chance | p < 0.05 | Score on 3 levels |")
    print("|--:|---|--:|--:|--:|--:|--:|")
    for count in (12, 30, 100, 200):
        plain, on_levels = uncontrolled(count, 50), simulate(count, 50, 0, levels=3)
        for name, scores in simulate(count, 50, 200).items():
            scored = [score for score in scores if score.cmi is not None]
            mean, chance = np.mean([s.cmi for s in scored]), np.mean([s.chance for s in scored])
            found = np.mean([score.p_value < 0.05 for score in scored])
            grid = np.mean([score.cmi for score in on_levels[name]])
            print(f"| {count} | {name} | {plain[name]:.1f} | {mean:.1f} | {chance:.1f} | {found:.0%} | {grid:.1f} |")
