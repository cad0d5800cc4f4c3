"""What it takes to treat the layers of Keras 3 and of Keras 2 alike."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask

from pgdl.arrays import Array
from pgdl.backends.tensors import Tensor, ops

__all__ = ["get_keras_mask", "set_keras_mask"]

_PACKAGES = ("keras", "tf_keras")


def is_keras2(operation: Any) -> bool:
    return any(kind.__module__.startswith("tf_keras.") for kind in type(operation).__mro__)


def is_builtin(thing: Any) -> bool:
    """Whether a class or function is Keras's own."""
    return str(getattr(thing, "__module__", "")).partition(".")[0] in _PACKAGES


def builtin_name(operation: Any) -> str | None:
    """The name of Keras's own class, unless the code that runs is somebody else's."""
    base = next(kind for kind in type(operation).__mro__ if is_builtin(kind))
    if "call" in vars(operation) and not is_builtin(getattr(operation.call, "__func__", None)):
        return None
    return base.__name__ if type(operation).call is getattr(base, "call", None) else None


def is_layer(operation: Any) -> bool:
    """As against an operation of `keras.ops`."""
    return hasattr(operation, "weights")


def layers_in(operation: Any) -> list[Any]:
    """The layer itself, and all below it."""
    return list(operation._flatten_layers()) if is_layer(operation) else []


def takes_argument(operation: Any, name: str) -> bool:
    """`name` is "training" or "mask"."""
    return bool(getattr(operation, f"_call_has_{name}_arg", False) or getattr(operation, f"_expects_{name}_arg", False))


def call_in_inference(model: Any, inputs: Any) -> Any:
    return model(inputs, training=False) if takes_argument(model, "training") else model(inputs)


def input_structure(model: Any, count: int) -> Any:
    """How a model wants its `count` inputs: as one tensor, a list or a dict, with anything for the tensors."""
    structure = getattr(model, "_nested_inputs" if is_keras2(model) else "_inputs_struct", None)
    return ([0] * count if count > 1 else 0) if structure is None else structure


def to_array(value: Any) -> Array:
    return np.asarray(keras.ops.convert_to_numpy(value) if keras.ops.is_tensor(value) else value)


def dtype_name(tensor: Tensor) -> str:
    return str(keras.backend.standardize_dtype(tensor.dtype))


@contextlib.contextmanager
def in_float32(operation: Any) -> Iterator[None]:
    """Mixed precision is for training faster; it would put rounding noise into every measure."""
    mixed = [(layer, layer.dtype_policy) for layer in layers_in(operation) if "mixed" in layer.dtype_policy.name]
    try:
        for layer, _ in mixed:
            _set_policy(layer, "float32")
        yield
    finally:
        for layer, policy in mixed:
            _set_policy(layer, policy)


def _set_policy(layer: Any, policy: Any) -> None:
    if is_keras2(layer):
        layer._set_dtype_policy(policy)
    else:
        layer.dtype_policy = policy


@contextlib.contextmanager
def with_weights(operation: Any, weights: Sequence[Tensor]) -> Iterator[None]:
    """Inside this, the layer computes with these tensors in place of its variables."""
    pairs = list(zip(getattr(operation, "weights", ()), weights, strict=True))
    if not is_keras2(operation):
        with keras.StatelessScope(pairs):
            yield
        return
    stand_ins = {id(variable): ops.cast(tensor, dtype_name(variable)) for variable, tensor in pairs}
    with contextlib.ExitStack() as restoring:
        for layer in layers_in(operation):
            for name, value in list(vars(layer).items()):
                if id(value) in stand_ins:
                    restoring.callback(vars(layer).__setitem__, name, value)
                    vars(layer)[name] = stand_ins[id(value)]
        yield
