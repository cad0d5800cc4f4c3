"""`Reference`: hyperparameters and accuracies. Only scoring reads it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from pgdl.arrays import Array

Target = Literal["gap", "test-error"]


@dataclass(frozen=True, eq=False)
class Reference:
    models: tuple[str, ...]
    hyperparameters: dict[str, list[str]]  # each model's value, as text
    train_accuracy: Array
    test_accuracy: Array
    test_size: Array
    # For each hyperparameter whose values were put in bins: every model's place in the order of the true values.
    positions: dict[str, Array] = field(default_factory=dict)

    def target(self, target: Target) -> Array:
        return np.asarray((self.train_accuracy if target == "gap" else 1) - self.test_accuracy)

    def groups(self, names: Iterable[str]) -> Array:
        """For each model, the number of the group that shares its values of these hyperparameters."""
        numbers: dict[tuple[object, ...], int] = {}
        rows = zip([None] * len(self.models), *(self.hyperparameters[name] for name in names), strict=True)
        return np.array([numbers.setdefault(row, len(numbers)) for row in rows], int)

    def bins(self) -> dict[str, list[str]]:
        """The ranges of each binned hyperparameter, lowest first."""
        return {
            name: list(dict.fromkeys(self.hyperparameters[name][index] for index in np.argsort(position)))
            for name, position in self.positions.items()
        }

    def only(self, models: Iterable[str]) -> "Reference":
        wanted = set(models)
        kept = [index for index, model in enumerate(self.models) if model in wanted]
        return Reference(
            tuple(self.models[index] for index in kept),
            {name: [values[index] for index in kept] for name, values in self.hyperparameters.items()},
            self.train_accuracy[kept],
            self.test_accuracy[kept],
            self.test_size[kept],
            {name: position[kept] for name, position in self.positions.items()},
        )
