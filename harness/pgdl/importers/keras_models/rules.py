"""Keras's layers as nodes of our own operations. Each rule gives its last node, or None where it does not apply."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgdl.backends.convolution import Convolution
from pgdl.importers.draft import Draft
from pgdl.importers.keras_models import dialects
from pgdl.network import operations
from pgdl.network.graph import Kind, LayerArrays, Node
from pgdl.network.linear import Convolve, Lookup
from pgdl.network.operations import Activation, Operation

# Those that mean the same in Keras 2, Keras 3 and `ops`.
_ACTIVATIONS = {"relu", "relu6", "elu", "selu", "gelu", "silu", "tanh", "sigmoid", "softplus", "softsign"}
_ACTIVATIONS |= {"softmax", "log_softmax", "log_sigmoid"}


@dataclass(frozen=True)
class Place:
    """One call of a layer: the nodes of its inputs, and the shape of one example's output."""

    draft: Draft
    positions: Mapping[int, int]  # of the model's variables among the draft's arrays, by id
    layer: Any
    sources: tuple[int, ...]
    shape: tuple[int, ...]

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.draft.nodes[self.sources[0]].shape

    @property
    def channels_first(self) -> bool:
        return getattr(self.layer, "data_format", None) == "channels_first"

    @property
    def is_given_mask(self) -> bool:
        """Of a layer of one input. Users may pass a mask as an argument, and Keras 3.13 records every mask as one."""
        return len(self.sources) > 1

    def add(self, kind: Kind, operation: Operation, **details: Any) -> int:
        return self.draft.add(Node(self.layer.name, kind, operation, self.sources, self.shape, **details))

    def after(self, source: int, shape: tuple[int, ...] | None = None) -> "Place":
        return replace(self, sources=(source,), shape=shape or self.shape)

    def stored(self, kernel: Any, bias: Any = None) -> LayerArrays:
        return LayerArrays(self.positions[id(kernel)], None if bias is None else self.positions[id(bias)])


@dataclass(frozen=True)
class Function(Operation):
    """An activation that we have no name for."""

    function: Callable[[Any], Any]
    state: str  # a digest of what it takes from around it, which may change while a model trains

    def __call__(self, inputs: operations.Tensors, weights: operations.Tensors) -> Any:
        return self.function(inputs[0])


def activation_named(function: Any) -> Activation | None:
    name = getattr(function, "__name__", "").replace("swish", "silu")
    if not dialects.is_builtin(function) or name not in _ACTIVATIONS:
        return None
    return Activation("gelu", (False,)) if name == "gelu" else Activation(name)  # the layers' gelu is the exact one


def _dense(place: Place) -> int:
    layer = place.layer
    geometry = Convolution(tuple(layer.kernel.shape), place.input_shape)
    return place.add("layer", Convolve(geometry), stored=place.stored(layer.kernel, layer.bias))


def projection(place: Place, inputs: int, outputs: int) -> int:
    """An EinsumDense as a dense map from `inputs` to `outputs` numbers, at each position of `place.shape[:-1]`."""
    source = place.draft.reshaped(place.sources[0], (*place.shape[:-1], inputs))
    geometry = Convolution((inputs, outputs), (*place.shape[:-1], inputs))
    return place.after(source).add(
        "layer", Convolve(geometry), stored=place.stored(place.layer.kernel, place.layer.bias)
    )


def _einsum_dense(place: Place) -> int | None:
    """Where it maps the last axes of its input to new ones, as in "abc,cde->abde"."""
    given, kernel, result = place.layer.equation.replace("->", ",").split(",")
    summed = "".join(axis for axis in kernel if axis in given)
    made = kernel.removeprefix(summed)
    if not (made and given.endswith(summed) and result == given.removesuffix(summed) + made):
        return None
    inputs, outputs = (int(np.prod(part)) for part in np.split(tuple(place.layer.kernel.shape), [len(summed)]))
    if place.layer.bias is not None and np.prod(place.layer.bias.shape) != outputs:
        return None
    flat = replace(place, shape=(*place.shape[: -len(made)], outputs))
    return place.draft.reshaped(projection(flat, inputs, outputs), place.shape)


def _convolution(place: Place) -> int:
    layer, first = place.layer, place.channels_first
    separable = hasattr(layer, "pointwise_kernel")
    kernel = layer.depthwise_kernel if hasattr(layer, "depthwise_kernel") else layer.kernel
    *taps, inputs, outputs = kernel.shape
    if hasattr(layer, "depth_multiplier"):
        inputs, outputs = 1, inputs * outputs
    shape = (*place.input_shape[1:], place.input_shape[0]) if first else place.input_shape
    dilation, no_pads = tuple(layer.dilation_rate), ((0, 0),) * len(taps)
    geometry = Convolution((*taps, inputs, outputs), shape, tuple(layer.strides), dilation, no_pads)
    causal = (((taps[0] - 1) * dilation[0], 0),)
    geometry = replace(geometry, pads={"same": geometry.same_pads(), "causal": causal, "valid": no_pads}[layer.padding])
    if not separable:
        return place.add(
            "layer", Convolve(geometry, first), stored=place.stored(kernel, layer.bias), channels_first=first
        )
    positions, ones = place.shape[1:] if first else place.shape[:-1], (1,) * len(taps)
    between = replace(place, shape=(outputs, *positions) if first else (*positions, outputs))
    depthwise = between.add("layer", Convolve(geometry, first), stored=place.stored(kernel), channels_first=first)
    mixing = Convolution(tuple(layer.pointwise_kernel.shape), (*positions, outputs), ones, ones, no_pads)
    stored = place.stored(layer.pointwise_kernel, layer.bias)
    return place.after(depthwise).add("layer", Convolve(mixing, first), stored=stored, channels_first=first)


def embedding(place: Place) -> int:
    table = place.layer.embeddings
    return place.add("layer", Lookup.of(tuple(table.shape), place.input_shape), stored=place.stored(table))


def _batch_norm(place: Place) -> int | None:
    layer = place.layer
    axes = np.atleast_1d(layer.axis)
    if len(axes) > 1 or getattr(layer, "virtual_batch_size", None):
        return None
    width = int(np.prod(layer.moving_mean.shape))
    gamma, beta = (
        place.draft.keep(np.full(width, neutral, np.float32)) if weight is None else place.positions[id(weight)]
        for weight, neutral in ((layer.gamma, 1), (layer.beta, 0))
    )
    weights = (gamma, beta, place.positions[id(layer.moving_mean)], place.positions[id(layer.moving_variance)])
    axis = int(axes[0]) % (len(place.shape) + 1)
    unmasked = place.after(place.sources[0])  # a mask bears only on training
    return unmasked.add("affine", operations.BatchNorm(axis, float(layer.epsilon)), weights=weights)


def _normalization(place: Place) -> int:
    mean, deviation = (
        dialects.to_array(place.layer.mean),
        np.maximum(np.sqrt(dialects.to_array(place.layer.variance)), 1e-7),
    )
    if getattr(place.layer, "invert", False):
        return place.add("affine", operations.Affine.of(scale=deviation, shift=mean))
    return place.add("affine", operations.Affine.of(centre=mean, scale=1 / deviation))


def _rescaling(place: Place) -> int:
    return place.add("affine", operations.Affine.of(scale=place.layer.scale, shift=place.layer.offset))


def _pool(place: Place) -> int | None:
    layer, name = place.layer, str(dialects.builtin_name(place.layer))
    statistic: Any = "max" if "Max" in name else "average"
    if place.channels_first or place.is_given_mask:
        return None
    if name.startswith("Global"):
        return place.add("pooling", operations.GlobalPool(statistic, bool(layer.keepdims)))
    return place.add("pooling", operations.Pool(statistic, tuple(layer.pool_size), tuple(layer.strides), layer.padding))


def _reshape(place: Place) -> int | None:
    if place.channels_first:
        return None
    return place.add("other", operations.Reshape(place.shape), dtype=place.draft.nodes[place.sources[0]].dtype)


def _zero_padding(place: Place) -> int | None:
    pads = np.reshape(place.layer.padding, (-1, 2)).tolist()
    return None if place.channels_first else place.add("other", operations.ZeroPad(tuple(map(tuple, pads))))


def _relu(place: Place) -> int | None:
    layer = place.layer
    if layer.threshold or layer.negative_slope or layer.max_value not in (None, 6):
        return None
    return place.add("activation", Activation("relu" if layer.max_value is None else "relu6"))


def _leaky_relu(place: Place) -> int:
    slope = place.layer.alpha if dialects.is_keras2(place.layer) else place.layer.negative_slope
    return place.add("activation", Activation("leaky_relu", (float(slope),)))


def _softmax(place: Place) -> int | None:
    axes = np.atleast_1d(getattr(place.layer, "axis", -1))
    function = "log_softmax" if type(place.layer).__name__ == "LogSoftmax" else "softmax"
    if place.is_given_mask or len(axes) > 1 or axes[0] is None or axes[0] % (len(place.shape) + 1) == 0:
        return None
    return place.add("activation", Activation(function, (int(axes[0]),)))


def _merge(operation: Operation) -> Callable[[Place], int | None]:
    def rule(place: Place) -> int | None:
        alike = len({len(place.draft.nodes[source].shape) for source in place.sources}) == 1
        return place.add("other", operation) if alike else None

    return rule


def _concatenate(place: Place) -> int:
    return place.add("other", operations.Concatenate(int(place.layer.axis)))


def _plain_activation(function: str) -> Callable[[Place], int]:
    return lambda place: place.add("activation", Activation(function))


_RANKS = ("1D", "2D", "3D")
LAYERS_WITH_ACTIVATION: dict[str, Callable[[Place], int | None]] = {
    "Dense": _dense,
    "EinsumDense": _einsum_dense,
    "Activation": lambda place: place.sources[0],
    **{f"{kind}{rank}": _convolution for kind in ("Conv", "DepthwiseConv", "SeparableConv") for rank in _RANKS},
}
# These take no notice of a mask, so they apply with one too.
MASK_BLIND: dict[str, Callable[[Place], int | None]] = LAYERS_WITH_ACTIVATION | {
    "Embedding": embedding,
    "BatchNormalization": _batch_norm,
    "SyncBatchNormalization": _batch_norm,
    "Normalization": _normalization,
    "Rescaling": _rescaling,
    "Flatten": _reshape,
    "Reshape": _reshape,
    "ReLU": _relu,
    "LeakyReLU": _leaky_relu,
    "Add": _merge(operations.Add()),
    "Concatenate": _concatenate,
    **{f"ZeroPadding{rank}": _zero_padding for rank in _RANKS},
    **{f"{kind}Pooling{rank}": _pool for kind in ("Max", "Average") for rank in _RANKS},
    **{name: _plain_activation(name.lower()) for name in ("Relu", "Relu6", "Sigmoid", "Tanh", "Silu", "Softplus")},
}
UNMASKED: dict[str, Callable[[Place], int | None]] = MASK_BLIND | {
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
    "LogSigmoid": _plain_activation("log_sigmoid"),
    "Multiply": _merge(operations.Multiply()),
    **{f"Global{kind}Pooling{rank}": _pool for kind in ("Max", "Average") for rank in _RANKS},
}
# What Keras 2 made of `a + b` or `tf.nn.relu(a)`, by the function's name.
KERAS2_OPERATORS: dict[str, Callable[[Place], int | None]] = {
    "__operators__.add": UNMASKED["Add"],
    "math.add": UNMASKED["Add"],
    "math.multiply": UNMASKED["Multiply"],
    "nn.softmax": _softmax,
    **{
        name: _plain_activation(name.rpartition(".")[2])
        for name in ("nn.relu", "nn.relu6", "math.sigmoid", "math.tanh")
    },
}
