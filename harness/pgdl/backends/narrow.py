"""Convolutions with too few output channels to fill the processor's vectors.

With channels last, f neighbouring outputs of C channels lie in memory as one output of f C channels does. So they are
computed by one kernel, f - 1 taps wider, at f times the stride. It multiplies by many zeros, in lanes that were idle.
"""

import tensorflow as tf

from pgdl.backends.convolution import Convolution
from pgdl.backends.interface import Tensor

_LANES = 16  # of float32, in a vector of 512 bits


def outputs_at_once(convolution: Convolution) -> int:
    """f, which is 1 where the method does not apply or does not pay."""
    plain = len(convolution.taps) == 2 and set(convolution.strides + convolution.dilation) == {1}
    if not plain or convolution.groups > 1 or convolution.pointwise or convolution.pads != convolution.same_pads():
        return 1
    width, channels = convolution.input_shape[1], convolution.kernel_shape[-1]
    return next((count for count in (4, 2) if count * channels <= _LANES and width % count == 0), 1)


def affine(convolution: Convolution, a: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """W a + b for a batch of images, channels last, whose size the convolution keeps."""
    count = outputs_at_once(convolution)
    shifted = [tf.pad(kernel, [(0, 0), (place, count - 1 - place), (0, 0), (0, 0)]) for place in range(count)]
    z = tf.nn.conv2d(a, tf.concat(shifted, axis=-1), (1, count), "SAME")
    return tf.reshape(tf.nn.bias_add(z, tf.tile(bias, [count])), (-1, *a.shape[1:3], kernel.shape[-1]))
