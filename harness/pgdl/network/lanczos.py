"""The norms of layers as linear operators."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgdl.arrays import Array
from pgdl.backends.tensors import Tensor, ops
from pgdl.network.executor import Executor, Program
from pgdl.network.forward import Forward
from pgdl.network.layer import Layer

STEPS = 64


class _Basis(NamedTuple):
    """The last two vectors of the recurrence, in the shape of the layer's input."""

    current: Tensor  # of unit length
    previous: Tensor  # times the entry beside the diagonal that links the two


def operator_norms(layers: Sequence[Layer], executor: Executor) -> Array:
    """|W|_2 for each layer: exactly where W is one matrix, and else by Lanczos's method on W'W.

    A convolution's top singular values lie so close together that the power method would need thousands of steps.
    """
    squares = np.array([layer.largest_square if layer.pointwise else 0.0 for layer in layers])
    if spatial := tuple(number for number, layer in enumerate(layers) if not layer.pointwise):
        rng = np.random.default_rng(0)
        starts = [rng.standard_normal((1, *layers[number].input.shape), np.float32) for number in spatial]
        forms = executor.once(Program(_tridiagonal_forms, {"layers": spatial}), executor.tensors(starts)).swapaxes(0, 1)
        squares[list(spatial)] = [_largest_eigenvalue(form) for form in forms]
    return np.asarray(np.sqrt(squares))


def _tridiagonal_forms(f: Forward, *starts: Tensor, layers: tuple[int, ...]) -> Tensor:
    """For each step and each of `layers`, the entries on and beside the diagonal: shape (steps, layers, 2)."""

    def advance(layer: int, basis: _Basis) -> tuple[_Basis, Tensor]:
        image, transpose, _ = ops.vjp(lambda a: (f.linear(layer, a), ()), basis.current)
        diagonal = ops.sum(image * image)
        residual = transpose(image) - diagonal * basis.current - basis.previous
        beside = ops.sqrt(ops.sum(residual * residual))
        beside = ops.where(beside > 1e-5 * diagonal, beside, 0.0)  # what is left is rounding error
        following = _Basis(residual * ops.divide_no_nan(1.0, beside), beside * basis.current)
        return following, ops.stack([diagonal, beside])

    def step(bases: list[_Basis], _: Tensor) -> tuple[list[_Basis], Tensor]:
        following, entries = zip(*map(advance, layers, bases), strict=True)
        return list(following), ops.stack(entries)

    first = [_Basis(vector / ops.sqrt(ops.sum(vector * vector)), ops.zeros_like(vector)) for vector in starts]
    return ops.scan(step, first, ops.arange(STEPS))[1]


def _largest_eigenvalue(tridiagonal: Array) -> float:
    diagonal, beside = tridiagonal.astype(np.float64).T
    return float(np.linalg.eigvalsh(np.diag(diagonal) + np.diag(beside[:-1], -1))[-1])
