"""How often the 95% intervals cover, and how often two equally good measures are called tied, by simulation."""

import itertools

import numpy as np

from pgdl.scoring.reference import Reference
from pgdl.scoring.score import Overall, TaskScorer


def simulate(levels, noise, trials, resamples):
    """Each trial trains the grid anew: gaps follow the hyperparameters, with noise, and two measures follow the gaps.

    Returns the scores, and whether the two were tied.
    """
    rng, grid = np.random.default_rng(0), np.array(list(itertools.product(*map(range, levels))))
    models, columns = tuple(map(str, range(len(grid)))), {str(i): list(map(str, c)) for i, c in enumerate(grid.T)}
    effects, ones, scores, ties = rng.normal(size=len(levels)), np.ones(len(grid)), [], []
    for trial in range(trials):
        gaps = grid @ effects + 0.7 * rng.normal(size=len(grid))
        scorer = TaskScorer("", Reference(models, columns, ones, 1 - gaps, ones), seed=trial, permutations=resamples)
        pair = [scorer(dict(zip(models, gaps + noise * rng.normal(size=len(grid)), strict=True))) for _ in range(2)]
        scores += pair
        ties.append(Overall.of(pair[:1]).tied_with(Overall.of(pair[1:])))
    return scores, ties


def coverage(scores):
    expected = np.mean([score.cmi for score in scores])
    return np.mean([score.low <= expected <= score.high for score in scores])


if __name__ == "__main__":
    print("| Models | Expected score | Covered | Equals tied |\n|--:|--:|--:|--:|")
    for levels, noise in itertools.product([(2,) * 5, (3, 2, 2, 2, 2), (3, 2, 2, 2, 2, 2)], [100, 2, 0.7, 0.2]):
        scores, ties = simulate(levels, noise, 200, 200)
        mean = np.mean([score.cmi for score in scores])
        print(f"| {np.prod(levels)} | {mean:.1f} | {coverage(scores):.0%} | {np.mean(ties):.0%} |", flush=True)
