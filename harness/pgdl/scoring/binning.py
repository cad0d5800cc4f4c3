"""Bins for the continuous hyperparameters of a random search, in which hardly two models share a value."""

import math
from dataclasses import replace

import numpy as np

from pgdl.arrays import Array
from pgdl.scoring.reference import Reference

_MOST_LEVELS_OF_A_SPARSE_GRID = 8


def with_bins(reference: Reference) -> Reference:
    """Each continuous hyperparameter's values give way to ranges that hold equal numbers of models. A grid stays."""
    count = len(reference.models)
    # Two bins up to 89 models, three up to 159, and then four: any more leave too few pairs in each table.
    bins = min(max(math.isqrt(count // 10), 2), 4)
    hyperparameters, positions = dict(reference.hyperparameters), {}
    for name in _continuous(reference):
        numbers = _numbers(reference.hyperparameters[name])
        hyperparameters[name] = _ranges(reference.hyperparameters[name], numbers, bins)
        positions[name] = np.unique(numbers, return_inverse=True)[1]
    return replace(reference, hyperparameters=hyperparameters, positions=positions)


def _continuous(reference: Reference) -> list[str]:
    """Numbers that differ for most models; or that take many values, where most combinations were never trained."""
    levels = {name: set(values) for name, values in reference.hyperparameters.items()}
    combinations = math.prod(map(len, levels.values()))
    trained = int(reference.groups(levels).max()) + 1
    if trained == combinations:
        return []
    names = []
    for name, values in reference.hyperparameters.items():
        numbers = _numbers(values)
        numbers = numbers[~np.isnan(numbers)]
        distinct = len(set(numbers))
        mostly_distinct = distinct > max(4, 0.75 * len(numbers))
        if mostly_distinct or (distinct > _MOST_LEVELS_OF_A_SPARSE_GRID and 4 * trained < combinations):
            names.append(name)
    return names


def _numbers(values: list[str]) -> Array:
    """NaN for a value that is no number, such as the null of a setting that only some models have."""

    def number(text: str) -> float:
        try:
            return float(text)
        except ValueError:
            return math.nan

    return np.array([number(value) for value in values])


def _ranges(values: list[str], numbers: Array, bins: int) -> list[str]:
    """Each model's bin, as "lowest to highest". Equal numbers share a bin, and other values stay as they are."""
    ordered = np.sort(numbers[~np.isnan(numbers)])
    middle_rank = (np.searchsorted(ordered, numbers, "left") + np.searchsorted(ordered, numbers, "right")) / 2
    bin_of = np.where(np.isnan(numbers), -1, middle_rank * bins // len(ordered))
    labels = np.array(values, object)
    for number in set(bin_of) - {-1}:
        members = np.flatnonzero(bin_of == number)
        lowest, highest = values[members[numbers[members].argmin()]], values[members[numbers[members].argmax()]]
        labels[members] = lowest if lowest == highest else f"{lowest} to {highest}"
    return list(labels)
