"""Training examples, and the seeded draws that measures make from them."""

import zlib
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, TypeAlias

import numpy as np
from annotated_types import Ge

from pgdl.arrays import Array
from pgdl.errors import InputError

Samples: TypeAlias = Annotated[int, Ge(1)] | Literal["all"]


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """Inputs `x` (float32, channels last) and their class indices `y`.

    Every draw depends on `seed` alone, so all models of a task see the same examples and the same noise.
    """

    x: Array
    y: Array
    seed: int = 0
    # An example's shape in the data's own files, where `x` has been reshaped for a model.
    stored_shape: tuple[int, ...] | None = field(default=None, kw_only=True)
    _unlabelled: Array | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        return f"Data({len(self)} examples of shape {self.x.shape[1:]}, seed={self.seed})"

    @property
    def unlabelled(self) -> Array:
        """Inputs from outside the training set, for a measure that declares that it wants them."""
        if self._unlabelled is None:
            raise InputError(
                "this measure was given no unlabelled inputs; declare them with "
                "@pgdl.measure(unlabelled=True), which puts it outside the competition's rule."
            )
        return self._unlabelled

    def rng(self, purpose: str = "") -> np.random.Generator:
        """A fresh generator that depends on the seed and on `purpose`, and on nothing drawn before."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode())])

    def noise(self, shape: tuple[int, ...], purpose: str = "") -> "Noise":
        """Standard normal noise of this shape for each example, drawn only as `Network.map` slices it."""
        return Noise(len(self), shape, (self.seed, zlib.crc32(purpose.encode())))

    def take(self, indices: Array | slice) -> "Data":
        """The examples that an index array, mask or slice selects."""
        return replace(self, x=np.asarray(self.x[indices]), y=np.asarray(self.y[indices]))

    def sample(self, samples: Samples, *, balanced: bool = False, draw: int = 0) -> "Data":
        """A random subset without repeats, or all of the data if there is no more than that.

        A smaller sample is the start of a larger one. With `balanced`, the classes take turns. Each `draw`
        is independent of the others.
        """
        if samples == "all" or samples >= len(self):
            return self
        order = self.rng(f"sample {draw}").permutation(len(self))
        if balanced:
            turn = np.empty(len(self), int)
            for members in by_class(self.y[order]):
                turn[members] = np.arange(len(members))
            order = order[np.argsort(turn, kind="stable")]
        return self.take(order[:samples])

    def class_members(self) -> list[Array]:
        """For each class that occurs, the indices of its examples."""
        return by_class(self.y)


@dataclass(frozen=True)
class Noise:
    """Each row has a generator of its own, so no value depends on the size of a batch."""

    count: int
    shape: tuple[int, ...]
    key: tuple[int, int]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, rows: slice) -> Array:
        numbers = range(self.count)[rows]
        noise = np.empty((len(numbers), *self.shape), np.float32)
        for row, number in zip(noise, numbers, strict=True):
            np.random.Generator(np.random.SFC64([*self.key, number])).standard_normal(dtype=np.float32, out=row)
        return noise


def by_class(labels: Array) -> list[Array]:
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
