"""Rewrites that give one graph to all the ways of writing the same classifier."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import keras
from keras import layers, ops

from pgdl.backends.tensors import Tensor
from pgdl.errors import Unsupported
from pgdl.importers.lowering import lower
from pgdl.network.graph import Graph, Step

_PADDINGS = (layers.ZeroPadding1D, layers.ZeroPadding2D, layers.ZeroPadding3D)
_LINKS = ("softmax", "logsoftmax", "sigmoid")


def graph_of(model: keras.Model, input_shape: tuple[int, ...]) -> Graph:
    """Zero padding and batch normalization folded into their layers, and logits as the output."""
    steps, output = lower(model, input_shape)
    readers = Counter(source for step in steps for source in step.inputs)
    merged: dict[Step, Step] = {}
    for step in steps[1:]:
        step.inputs = [merged.get(source, source) for source in step.inputs]
        source = step.inputs[0]
        if _fold_padding(source, step):
            step.inputs = source.inputs
        elif readers[source] == 1 and _fold_normalization(source, step):
            merged[step], readers[source] = source, readers[step]
    return Graph(steps, _logits(steps, merged.get(output, output)))


def _fold_padding(padding: Step, layer: Step) -> bool:
    linear = layer.linear
    if type(padding.source) not in _PADDINGS or linear is None or not linear.taps:
        return False
    if linear.channels_first or padding.source.data_format != "channels_last":
        return False
    extra = [padding.source.padding] if len(linear.taps) == 1 else padding.source.padding
    pads = tuple((own[0] + more[0], own[1] + more[1]) for own, more in zip(linear.pads, extra, strict=True))
    layer.linear = replace(linear, pads=pads, input_shape=padding.inputs[0].shape)
    return True


def _fold_normalization(layer: Step, step: Step) -> bool:
    norm = step.source
    if type(norm) is not layers.BatchNormalization or not (layer.linear and layer.stored):
        return False
    channels = 1 if layer.linear.channels_first else len(layer.shape)
    if layer.stored.normalization or norm.axis % (len(layer.shape) + 1) != channels:
        return False
    at = dict(zip(map(id, norm.weights), step.weights, strict=True))
    arrays = (at.get(id(norm.gamma)), at.get(id(norm.beta)), at[id(norm.moving_mean)], at[id(norm.moving_variance)])
    layer.stored = replace(layer.stored, normalization=arrays, epsilon=norm.epsilon)
    return True


def _logits(steps: list[Step], output: Step) -> Step:
    """The output without its softmax or sigmoid, as one row of at least two logits for each example."""

    def then(name: str, shape: tuple[int, ...], function: Any) -> Step:
        steps.append(Step(name, "other", [output], shape, name, function))
        return steps[-1]

    if sum(size > 1 for size in output.shape) > 1:
        raise Unsupported(f"the model's output has shape {output.shape}, and a classifier's is one score a class")
    width = max(output.shape, default=1)
    while type(output.source) in (layers.Flatten, layers.Reshape) and max(output.inputs[0].shape) == width:
        output = output.inputs[0]
    if _is_link(output):
        output = output.inputs[0]
    elif _may_hide_softmax(output):
        output = then("unsquashed", output.shape, _unsquash)
    if len(output.shape) != 1:
        output = then("flattened", (width,), lambda inputs, _: ops.reshape(inputs[0], (-1, width)))
    if width == 1:
        output = then("two logits", (2,), lambda inputs, _: ops.pad(inputs[0], [(0, 0), (1, 0)]))
    return output


def _is_link(step: Step) -> bool:
    return step.kind == "activation" and step.operation in _LINKS


def _may_hide_softmax(step: Step) -> bool:
    """Code that we cannot see into, or a mean of probabilities."""
    if step.kind == "pooling" or type(step.source) is layers.Average:
        return all(map(_is_link, step.inputs))
    foreign = step.source is not None and not type(step.source).__module__.startswith("keras.")
    return step.kind != "activation" and (foreign or step.kind == "unknown" or type(step.source) is layers.Lambda)


def _unsquash(inputs: Sequence[Tensor], _: Sequence[Tensor]) -> Tensor:
    (output,) = inputs
    if (logits := getattr(output, "_keras_logits", None)) is not None:  # Keras's own losses look for this too
        return logits
    if output.shape[-1] == 1:
        return output
    # Their logarithms have the same margins as the logits that gave them.
    probabilities = ops.logical_and(
        ops.min(output, axis=-1, keepdims=True) >= 0, ops.abs(ops.sum(output, axis=-1, keepdims=True) - 1) < 1e-5
    )
    return ops.where(probabilities, ops.log(ops.maximum(output, 1e-37)), output)
