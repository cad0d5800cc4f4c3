"""Faster ways to the same results, for TensorFlow on a CPU."""

import contextlib
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from pgdl.backends import winograd
from pgdl.backends.tensors import Tensor, backend
from pgdl.network.linear import Linear

# With fewer channels or tiles, moving them about costs more than the multiplications that are saved.
_LEAST_CHANNELS = 128
_LEAST_TILES = 128
_LEAST_FILLED = 0.7  # the share of the tiles that lies inside the output


@dataclass(frozen=True)
class _Context:
    differentiating: bool = False
    brief: bool = False


_context = ContextVar("context", default=_Context())  # noqa: B039 (it is frozen)


@contextlib.contextmanager
def tracing(**facts: bool) -> Iterator[None]:
    """What is known about the code that is traced inside this."""
    before = _context.set(replace(_context.get(), **facts))
    try:
        yield
    finally:
        _context.reset(before)


def convolve(linear: Linear, a: Tensor, kernel: Tensor) -> Tensor:
    """`linear.convolve(a, kernel)`, by Winograd's method where that pays."""
    if not _suits_winograd(linear, a.shape[0]):
        return linear.convolve(a, kernel)
    if not _context.get().differentiating:
        return winograd.convolve(a, winograd.transform(kernel), linear.pads)
    # Its rounding would break the exact ties and zeros by which pooling and ReLU route a gradient, so here it
    # serves the way back alone, which is linear.
    transposed = winograd.transform(kernel, transposed=True)

    def pullback(cotangent: Tensor) -> list[Tensor]:
        pads = [(0, 0), *linear.pads, (0, 0)]
        return [
            winograd.convolve(cotangent, transposed, tuple((2 - before, 2 - after) for before, after in linear.pads)),
            tf.compat.v1.nn.conv2d_backprop_filter(tf.pad(a, pads), kernel.shape, cotangent, [1] * 4, "VALID"),
        ]

    return _with_pullback(linear.convolve, pullback, a, kernel)


def max_pool(pool: Callable[[Tensor], Tensor], a: Tensor) -> Tensor:
    """`pool(a)`. oneDNN's gradient is ten times as fast as the other, but only beside its own forward operation.

    So the gradient pools again, for where it is taken inside a loop. Elsewhere TensorFlow merges the two.
    """
    if not _context.get().differentiating:
        return pool(a)
    return _with_pullback(pool, lambda cotangent: backend.vjp(lambda b: (pool(b), ()), a)[1](cotangent), a)


def _with_pullback(function: Callable[..., Tensor], pullback: Callable[[Tensor], Any], *primals: Tensor) -> Tensor:
    return tf.custom_gradient(lambda *arguments: (function(*arguments), pullback))(*primals)


def _suits_winograd(linear: Linear, examples: int | None) -> bool:
    plain = linear.taps == (3, 3) and set(linear.strides + linear.dilation) == {1} and linear.groups == 1
    if not plain or min(linear.kernel_shape[2:]) < _LEAST_CHANNELS or max(map(max, linear.pads)) > 2:
        return False
    sides = [side + sum(pad) - 2 for side, pad in zip(linear.input_shape, linear.pads, strict=False)]
    tiles = math.prod(-(-side // winograd.TILE) for side in sides)
    if math.prod(sides) / (tiles * winograd.TILE**2) <= _LEAST_FILLED:
        return False
    if examples is None:
        return _context.get().differentiating or not _context.get().brief
    return examples * tiles >= _LEAST_TILES
