"""Dense maps and convolutions of every kind as one linear operator, and the folding of their weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pgdl.arrays import Array
from pgdl.backends.tensors import Tensor, backend, ops

Pads = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Linear:
    """The geometry of z = W a + b. A kernel has the shape (*taps, inputs per group, outputs); dense has no taps."""

    kernel_shape: tuple[int, ...]
    input_shape: tuple[int, ...]  # channels last, whatever the layer's own format
    strides: tuple[int, ...] = ()
    dilation: tuple[int, ...] = ()
    pads: Pads = ()
    channels_first: bool = False

    @property
    def taps(self) -> tuple[int, ...]:
        return self.kernel_shape[:-2]

    @property
    def groups(self) -> int:
        return self.input_shape[-1] // self.kernel_shape[-2]

    @property
    def pointwise(self) -> bool:
        """Whether the same matrix is applied at each position, and nothing else."""
        plain = set(self.taps + self.strides) <= {1} and not any(map(any, self.pads))
        return plain and self.groups == 1

    def same_pads(self) -> Pads:
        pads = []
        for size, taps, stride, dilation in zip(self.input_shape, self.taps, self.strides, self.dilation, strict=False):
            total = max((-(-size // stride) - 1) * stride + (taps - 1) * dilation + 1 - size, 0)
            pads.append((total // 2, total - total // 2))
        return tuple(pads)

    def tap_uses(self) -> Array:
        """For each tap, at how many output positions it meets the input and not the padding."""
        if not self.taps:
            return np.array(math.prod(self.input_shape[:-1]))
        uses = np.array(1)
        for axis, (before, after) in enumerate(self.pads):
            size, reach = self.input_shape[axis], np.arange(self.taps[axis]) * self.dilation[axis]
            met = np.arange(-before, size + after - reach[-1], self.strides[axis])[:, None] + reach
            uses = np.multiply.outer(uses, ((met >= 0) & (met < size)).sum(axis=0))
        return uses

    def __call__(self, a: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
        a = ops.moveaxis(a, 1, -1) if self.channels_first else a
        z = backend.convolve(self, a, kernel) if self.taps else ops.matmul(a, kernel)
        z = z if bias is None else ops.add(z, bias)
        return ops.moveaxis(z, -1, 1) if self.channels_first else z

    def copies(self, a: Tensor, kernels: Tensor, biases: Tensor, *, shared: bool) -> Tensor:
        """Several copies of the layer, with kernels of shape (copies, outputs, *taps, inputs).

        Rows of the result run copy by copy, as do those of `a` unless all copies share it.
        """
        count = biases.shape[0]
        parts = [a] * count if shared else ops.split(a, count)
        each = zip(parts, ops.unstack(ops.moveaxis(kernels, 1, -1)), ops.unstack(biases), strict=True)
        return ops.concatenate([self(*arguments) for arguments in each])

    def convolve(self, a: Tensor, kernel: Tensor) -> Tensor:
        """By the back end's own operations, channels last."""
        padding = "same" if self.pads == self.same_pads() else "valid"
        if padding == "valid" and any(map(any, self.pads)):
            a = ops.pad(a, [(0, 0), *self.pads, (0, 0)])
        options = (self.strides, padding, "channels_last", self.dilation)
        if self.groups == 1:
            return ops.conv(a, kernel, *options)
        if self.kernel_shape[-2] == 1 and len(self.taps) < 3 and len(set(self.strides)) == 1:
            return ops.depthwise_conv(a, ops.reshape(kernel, (*self.taps, self.groups, -1)), *options)
        # TensorFlow's CPU kernels have no gradient for grouped convolutions.
        pairs = zip(ops.split(a, self.groups, axis=-1), ops.split(kernel, self.groups, axis=-1), strict=True)
        return ops.concatenate([ops.conv(part, piece, *options) for part, piece in pairs], axis=-1)


@dataclass(frozen=True)
class Stored:
    """Where a layer's arrays are among the model's weights, with any batch normalization to fold in."""

    kernel: int
    bias: int | None = None
    normalization: tuple[int | None, int | None, int, int] | None = None  # gamma, beta, mean, variance
    epsilon: float = 0.0

    def fold(self, weights: Sequence[Array], shape: tuple[int, ...]) -> tuple[Array, Array]:
        kernel = weights[self.kernel].reshape(shape)
        bias = np.zeros(shape[-1], np.float32) if self.bias is None else weights[self.bias]
        if self.normalization is None:
            return kernel, bias
        gamma, beta, mean, variance = self.normalization
        scale = (1 if gamma is None else weights[gamma]) / np.sqrt(weights[variance] + np.float32(self.epsilon))
        return kernel * scale, (bias - weights[mean]) * scale + (0 if beta is None else weights[beta])
