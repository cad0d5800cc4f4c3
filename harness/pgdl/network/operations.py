"""What the nodes of a graph compute, in `ops` alone. Equal operations compute the same from the same weights."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from pgdl.arrays import Array
from pgdl.backends.choice import current_backend
from pgdl.backends.convolution import Pads
from pgdl.backends.tensors import Tensor, ops

Tensors = Sequence[Tensor]


class Operation(ABC):
    """A hashable function of a node's inputs and weights. Each input has a row for each example."""

    @abstractmethod
    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor: ...


@dataclass(frozen=True)
class Constant:
    """An array that is part of an architecture, and so is compared by its contents."""

    array: Array = field(compare=False, repr=False)
    digest: str

    @classmethod
    def of(cls, values: Any, dtype: Any = None) -> "Constant":
        array = np.array(values, dtype)
        return cls(array, hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest())

    def tensor(self) -> Tensor:
        return current_backend().tensor(self.array)


@dataclass(frozen=True)
class Identity(Operation):
    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        return inputs[0]


@dataclass(frozen=True)
class Activation(Operation):
    """The function of this name in `ops`, with any further arguments."""

    function: str
    arguments: tuple[Any, ...] = ()

    @property
    def elementwise(self) -> bool:
        return "softmax" not in self.function

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        return getattr(ops, self.function)(inputs[0], *self.arguments)


@dataclass(frozen=True)
class Pool(Operation):
    """Channels last."""

    statistic: Literal["max", "average"]
    window: tuple[int, ...]
    strides: tuple[int, ...]
    padding: Literal["valid", "same"]

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        options = (self.window, self.strides, self.padding, "channels_last")
        if self.statistic == "average":
            return ops.average_pool(inputs[0], *options)
        return current_backend().max_pool(lambda a: ops.max_pool(a, *options), inputs[0])


@dataclass(frozen=True)
class GlobalPool(Operation):
    """Over all positions, channels last."""

    statistic: Literal["max", "average"]
    keepdims: bool = False

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        positions = tuple(range(1, len(inputs[0].shape) - 1))
        return (ops.max if self.statistic == "max" else ops.mean)(inputs[0], axis=positions, keepdims=self.keepdims)


@dataclass(frozen=True)
class Reshape(Operation):
    shape: tuple[int, ...]  # of one example

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        return ops.reshape(inputs[0], (-1, *self.shape))


@dataclass(frozen=True)
class ZeroPad(Operation):
    """Of the positions, channels last."""

    pads: Pads

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        return ops.pad(inputs[0], [(0, 0), *self.pads, (0, 0)])


@dataclass(frozen=True)
class Affine(Operation):
    """(a - centre) scale + shift, with constants that broadcast against one example."""

    centre: Constant
    scale: Constant
    shift: Constant

    @classmethod
    def of(cls, *, centre: Any = 0, scale: Any = 1, shift: Any = 0) -> "Affine":
        return cls(*(Constant.of(values, np.float32) for values in (centre, scale, shift)))

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        return (inputs[0] - self.centre.tensor()) * self.scale.tensor() + self.shift.tensor()


@dataclass(frozen=True)
class BatchNorm(Operation):
    """(a - mean) gamma / sqrt(variance + epsilon) + beta along `axis`, with weights (gamma, beta, mean, variance)."""

    axis: int  # counting that of the examples as 0
    epsilon: float

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        along_axis = (-1,) + (1,) * (len(inputs[0].shape) - 1 - self.axis)
        gamma, beta, mean, variance = (ops.reshape(weight, along_axis) for weight in weights)
        return (inputs[0] - mean) * (gamma * ops.rsqrt(variance + self.epsilon)) + beta


@dataclass(frozen=True)
class Add(Operation):
    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        return sum(inputs[1:], inputs[0])


@dataclass(frozen=True)
class Multiply(Operation):
    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        return math.prod(inputs[1:], start=inputs[0])


@dataclass(frozen=True)
class Concatenate(Operation):
    axis: int

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        return ops.concatenate(list(inputs), self.axis)


@dataclass(frozen=True)
class Unpack(Operation):
    """One of several tensors that were flattened and joined into a row for each example."""

    offset: int
    shape: tuple[int, ...]
    dtype: str = "float32"

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        columns = inputs[0][:, self.offset : self.offset + math.prod(self.shape)]
        return ops.cast(ops.reshape(columns, (-1, *self.shape)), self.dtype)


@dataclass(frozen=True)
class Pick(Operation):
    """One output of an operation that has a list of them."""

    position: int

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        return inputs[0][self.position]


@dataclass(frozen=True)
class Repeat(Operation):
    """A constant, once for each example of the input."""

    constant: Constant

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        return ops.broadcast_to(self.constant.tensor(), (ops.shape(inputs[0])[0], *self.constant.array.shape))


@dataclass(frozen=True)
class NotZero(Operation):
    """The mask of the ids that are not padding."""

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        return ops.not_equal(inputs[0], 0)
