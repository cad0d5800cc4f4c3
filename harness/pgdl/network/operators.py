"""Layers as linear operators."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from pgdl.arrays import Array
from pgdl.backends.tensors import Tensor, ops
from pgdl.network.forward import Forward
from pgdl.network.graph import Site
from pgdl.network.linear import Linear

LANCZOS_STEPS = 64


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution or dense map z = W a + b, with a batch normalization that directly follows it folded in.

    `kernel` has the shape (*taps, inputs per group, outputs). `activated` is the output after the activation
    that follows, if one does; `fused` says whether Keras applies that inside the layer.
    """

    name: str
    kernel: Array = field(repr=False)
    bias: Array = field(repr=False)
    input: Site
    output: Site
    activated: Site
    fused: bool
    _linear: Linear = field(repr=False)

    @property
    def pointwise(self) -> bool:
        """Whether it is a dense map, or a convolution that acts as one at each position."""
        return self._linear.pointwise

    @functools.cached_property
    def operator_frobenius(self) -> float:
        """The Frobenius norm of W as a matrix at the layer's real input size, stride and padding."""
        squares = np.einsum("...io,...io->...i", self.kernel, self.kernel).sum(axis=-1, dtype=np.float64)
        return float(np.sqrt(np.sum(squares * self._linear.tap_uses())))

    def spectrum(self, *, by_tap: bool = False) -> Array:
        """The squared singular values, ascending, of the kernel as one matrix with a column for each output.

        With `by_tap`, those of all the taps' own matrices together.
        """
        matrices = (
            self.kernel.reshape(-1, *self.kernel.shape[-2:]) if by_tap else self.kernel.reshape(-1, len(self.bias))
        )
        # The smaller Gram matrix is far cheaper than the SVD of a tall kernel.
        tall = np.asarray(matrices if matrices.shape[-2] >= matrices.shape[-1] else matrices.mT, np.float64)
        return np.sort(np.maximum(np.linalg.eigvalsh(tall.mT @ tall), 0), axis=None)


def operator_norms(layers: Sequence[Layer], run: Callable[..., Array]) -> Array:
    squares = np.array([layer.spectrum()[-1] if layer.pointwise else 0.0 for layer in layers])
    if spatial := tuple(number for number, layer in enumerate(layers) if not layer.pointwise):
        rng = np.random.default_rng(0)
        starts = [rng.standard_normal((1, *layers[number].input.shape), np.float32) for number in spatial]
        forms = run(_lanczos, *starts, layers=spatial).swapaxes(0, 1)
        squares[list(spatial)] = [_largest_eigenvalue(form) for form in forms]
    return np.asarray(np.sqrt(squares))


def _lanczos(f: Forward, *starts: Tensor, layers: tuple[int, ...]) -> Tensor:
    """The tridiagonal form of W'W for each of `layers`, with shape (steps, layers, 2).

    A convolution's top singular values lie so close together that the power method needs thousands of steps.
    """

    def step(state: list[list[Tensor]], _: Tensor) -> tuple[list[list[Tensor]], Tensor]:
        following, entries = [], []
        for layer, (vector, behind) in zip(layers, state, strict=True):
            image, transpose, _ = ops.vjp(lambda a, layer=layer: (f.linear(layer, a), ()), vector)  # type: ignore[misc]
            diagonal = ops.sum(image * image)
            residual = transpose(image) - diagonal * vector - behind
            beside = ops.sqrt(ops.sum(residual * residual))
            beside = ops.where(beside > 1e-5 * diagonal, beside, 0.0)  # what is left is rounding error
            following.append([residual * ops.divide_no_nan(1.0, beside), beside * vector])
            entries.append(ops.stack([diagonal, beside]))
        return following, ops.stack(entries)

    start = [[vector / ops.sqrt(ops.sum(vector * vector)), ops.zeros_like(vector)] for vector in starts]
    return ops.scan(step, start, ops.arange(LANCZOS_STEPS))[1]


def _largest_eigenvalue(tridiagonal: Array) -> float:
    diagonal, beside = tridiagonal.astype(np.float64).T
    return float(np.linalg.eigvalsh(np.diag(diagonal) + np.diag(beside[:-1], -1))[-1])
