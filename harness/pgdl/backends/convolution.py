"""The geometry of a convolution, channels last."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgdl.arrays import Array

Pads = tuple[tuple[int, int], ...]  # before and after, for each axis of positions


@dataclass(frozen=True)
class Convolution:
    """A kernel has the shape (*taps, inputs per group, outputs). A dense map is the case with no taps."""

    kernel_shape: tuple[int, ...]
    input_shape: tuple[int, ...]  # of one example: (*positions, channels)
    strides: tuple[int, ...] = ()
    dilation: tuple[int, ...] = ()
    pads: Pads = ()

    @property
    def taps(self) -> tuple[int, ...]:
        return self.kernel_shape[:-2]

    @property
    def groups(self) -> int:
        return self.input_shape[-1] // self.kernel_shape[-2]

    @property
    def padded(self) -> bool:
        return any(map(any, self.pads))

    @property
    def pointwise(self) -> bool:
        """Whether the same matrix is applied at each position, and nothing else."""
        return set(self.taps + self.strides) <= {1} and not self.padded and self.groups == 1

    def same_pads(self) -> Pads:
        """Keras's "same": enough for ceil(size / stride) outputs, with any odd one after."""
        pads = []
        for size, taps, stride, dilation in zip(self.input_shape, self.taps, self.strides, self.dilation, strict=False):
            outputs, reach = math.ceil(size / stride), (taps - 1) * dilation + 1
            total = max((outputs - 1) * stride + reach - size, 0)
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

    def by_keras(self, ops: Any, a: Any, kernel: Any) -> Any:
        """The convolution of a batch, by the functions of `keras.ops`."""
        padding = "same" if self.pads == self.same_pads() else "valid"
        if padding == "valid" and self.padded:
            a = ops.pad(a, [(0, 0), *self.pads, (0, 0)])
        options = (self.strides, padding, "channels_last", self.dilation)
        if self.groups == 1:
            return ops.conv(a, kernel, *options)
        if self.kernel_shape[-2] == 1 and len(self.taps) < 3 and len(set(self.strides)) == 1:
            return ops.depthwise_conv(a, ops.reshape(kernel, (*self.taps, self.groups, -1)), *options)
        # TensorFlow's CPU kernels have no gradient for grouped convolutions.
        pairs = zip(ops.split(a, self.groups, axis=-1), ops.split(kernel, self.groups, axis=-1), strict=True)
        return ops.concatenate([ops.conv(part, piece, *options) for part, piece in pairs], axis=-1)
