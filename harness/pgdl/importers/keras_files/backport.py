"""A Keras 3 model rebuilt in tf_keras, for code that was written for Keras 2."""

import inspect
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from pgdl.arrays import Array
from pgdl.errors import Unsupported
from pgdl.importers.keras_files.keras2 import Keras2, default_settings
from pgdl.importers.keras_files.reading import summary

_OPERATIONS = {
    "Add": tf.add,
    "Subtract": tf.subtract,
    "Multiply": tf.multiply,
    "TrueDivide": tf.truediv,
    "Divide": tf.divide,
    "Relu": tf.nn.relu,
    "Sigmoid": tf.sigmoid,
    "Tanh": tf.tanh,
}
_TOLERANCE = 1e-4


def in_keras2(model: keras.Model, examples: Array) -> tf_keras.Model:
    """The same layers and weights. It must give the model's own output on these examples, or it is declined."""
    if not isinstance(model, keras.Model):
        raise Unsupported("a competition submission takes only Keras models")
    try:
        with default_settings():
            backport = _Backport()
            twin = backport.model(model, examples.shape[1:])
            backport.copy_weights()
        output = np.asarray(twin(examples, training=False))
    except Unsupported:
        raise
    except Exception as error:  # Keras raises many kinds for an argument that it does not know
        raise _declined(summary(error).rstrip(".")) from None
    expected = keras.ops.convert_to_numpy(model(examples, training=False))
    allowed = _TOLERANCE * np.nanmax(np.abs(expected), initial=0)
    if output.shape != expected.shape or not np.allclose(output, expected, rtol=0, atol=allowed, equal_nan=True):
        raise _declined("its layers compute something else there")
    return twin


def _declined(reason: str) -> Unsupported:
    return Unsupported(f"a competition submission runs on Keras 2, and this Keras 3 model cannot: {reason}")


class _Backport:
    def __init__(self) -> None:
        self._twins: dict[keras.Layer, Any] = {}  # so that a shared layer stays shared

    def model(self, model: keras.Model, input_shape: tuple[int, ...]) -> tf_keras.Model:
        inputs = tf_keras.Input(input_shape)
        if isinstance(model, keras.Sequential):
            stack = tf_keras.Sequential([inputs], name=model.name)
            for layer in model.layers:
                stack.add(self._twin(layer, stack.outputs[0]))
            return stack
        if not isinstance(model, keras.Function) or len(model.inputs) != 1:
            raise _declined(f"{model.name!r} is not a graph of layers with one input")
        tensors = {id(model.inputs[0]): inputs}

        def known(item: Any) -> Any:
            return tensors.get(id(item)) if isinstance(item, keras.KerasTensor) else item

        # Keras has no public way to walk a graph; this is the order in which it runs one.
        for depth in sorted(model._nodes_by_depth, reverse=True):
            for node in model._nodes_by_depth[depth]:
                if not node.is_input:
                    results = tf.nest.flatten(self._call(node.operation, *node.arguments.convert(known)))
                    tensors.update(zip(map(id, node.outputs), results, strict=True))
        outputs = [known(output) for output in model.outputs]
        return tf_keras.Model(inputs, outputs[0] if len(outputs) == 1 else outputs, name=model.name)

    def _call(self, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = type(operation).__name__
        if not isinstance(operation, keras.Layer):
            if name not in _OPERATIONS:
                raise _declined(f"it calls the operation {name} of keras.ops")
            return _OPERATIONS[name](*args)
        # Keras 3 records the defaults of these, and Keras 2 passes them on by itself.
        kwargs = {key: item for key, item in kwargs.items() if not key.endswith(("training", "mask"))}
        return self._twin(operation, args[0])(*args, **kwargs)

    def _twin(self, layer: keras.Layer, inputs: Any) -> Any:
        if layer not in self._twins:
            is_model = isinstance(layer, keras.Model)
            self._twins[layer] = self.model(layer, inputs.shape[1:]) if is_model else _layer(layer)
        return self._twins[layer]

    def copy_weights(self) -> None:
        for layer, twin in self._twins.items():
            if not isinstance(layer, keras.Model):
                twin.set_weights(layer.get_weights())


def _layer(layer: keras.Layer) -> Any:
    name = type(layer).__name__
    if not (type(layer).__module__.startswith("keras.") and hasattr(tf_keras.layers, name)):
        raise _declined(f"Keras 2 has no {name} layer")
    kind, config = getattr(tf_keras.layers, name), layer.get_config()
    if name == "LeakyReLU":
        config["alpha"] = config.pop("negative_slope")
    # What Keras 2 does not take is left out; if it mattered, the outputs will differ.
    accepted = {"name", "trainable", *inspect.signature(kind).parameters}
    arguments = {key: item for key, item in config.items() if key in accepted and key != "dtype"}
    arguments = {key: item for key, item in arguments.items() if not key.endswith("_initializer")}
    return kind.from_config(Keras2().arguments(arguments) | {"dtype": layer.dtype_policy.name})
