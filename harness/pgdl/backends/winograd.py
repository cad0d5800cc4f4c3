"""A 3x3 convolution with a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray (2016).

Each 6x6 tile of the input and the kernel are evaluated as polynomials at 36 points, multiplied there, and
interpolated back to a 4x4 tile of the output. The error is about 2e-6 of the output's size. It is written in
TensorFlow's own operations, since Keras's would make three times as many to trace.
"""

import math

import numpy as np
import tensorflow as tf

from pgdl.arrays import Array
from pgdl.backends.convolution import Convolution, Pads
from pgdl.backends.interface import Tensor

TILE = 4
_SPAN = TILE + 2
_POINTS = np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2])  # and infinity; near 1 in size, so that little is rounded away
# With fewer channels or tiles, moving them about costs more than the multiplications that are saved.
_LEAST_CHANNELS = 128
_LEAST_TILES = 128
_LEAST_FILLED = 0.7  # the share of the tiles that lies inside the output


def _evaluation(terms: int) -> Array:
    along_one_side = np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])
    return np.kron(along_one_side, along_one_side)


_KERNEL, _INPUT, _OUTPUT = (
    matrix.astype(np.float32) for matrix in (_evaluation(3), np.linalg.inv(_evaluation(_SPAN)).T, _evaluation(TILE).T)
)


def pays(convolution: Convolution, examples: int | None) -> bool:
    """Whether the method applies, and is faster on a batch of that many examples (None: of a usual size)."""
    plain = convolution.taps == (3, 3) and set(convolution.strides + convolution.dilation) == {1}
    if not plain or convolution.groups > 1 or max(map(max, convolution.pads)) > 2:
        return False
    sides = [side + sum(pad) - 2 for side, pad in zip(convolution.input_shape, convolution.pads, strict=False)]
    tiles = math.prod(math.ceil(side / TILE) for side in sides)
    wide = min(convolution.kernel_shape[2:]) >= _LEAST_CHANNELS
    filled = math.prod(sides) / (tiles * TILE**2) > _LEAST_FILLED
    return wide and filled and (examples is None or examples * tiles >= _LEAST_TILES)


def transform(kernel: Tensor, *, transposed: bool = False) -> Tensor:
    """A kernel of shape (3, 3, inputs, outputs), or that of the transposed convolution, as a matrix for each point."""
    evaluation, kernel = (_KERNEL[:, ::-1], tf.linalg.matrix_transpose(kernel)) if transposed else (_KERNEL, kernel)
    return tf.reshape(tf.matmul(evaluation, tf.reshape(kernel, (9, -1))), (_SPAN**2, *kernel.shape[2:]))


def convolve(a: Tensor, transformed: Tensor, pads: Pads) -> Tensor:
    """The convolution at stride 1 of a batch of images, channels last."""
    _, inputs, outputs = transformed.shape
    height, width = (side + sum(pad) - 2 for side, pad in zip(a.shape[1:3], pads, strict=True))
    down, across = -(-height // TILE), -(-width // TILE)
    (top, bottom), (left, right) = pads
    a = tf.pad(a, [(0, 0), (top, bottom + -height % TILE), (left, right + -width % TILE), (0, 0)])
    count = tf.shape(a)[0]
    examples = tf.reshape(tf.range(count), (-1, 1))

    # Rows run point by point, then example by example, then tile by tile, so that each step is one product.
    i, j, row, column = np.indices((_SPAN, _SPAN, down, across), np.int32).reshape(4, _SPAN**2, 1, -1)
    pixels = examples * (a.shape[1] * a.shape[2]) + ((TILE * row + i) * a.shape[2] + TILE * column + j)
    tiles = tf.reshape(tf.gather(tf.reshape(a, (-1, inputs)), pixels), (_SPAN**2, -1))
    products = tf.matmul(tf.reshape(tf.matmul(_INPUT, tiles), (_SPAN**2, -1, inputs)), transformed)
    results = tf.reshape(tf.matmul(_OUTPUT, tf.reshape(products, (_SPAN**2, -1))), (-1, outputs))

    (row, column), (i, j) = np.divmod(np.indices((height, width), np.int32).reshape(2, -1), TILE)
    places = (count * (TILE * i + j) + examples) * (down * across) + (row * across + column)
    return tf.gather(results, tf.reshape(places, (-1, height, width)))
