"""Competition submissions, unchanged: the starting kit's contract, and the APIs of 2020 that they call.

The bridges stand only while a submission's code runs.
"""

import collections
import collections.abc
import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from scipy.sparse.linalg import LinearOperator

from pgdl.data.examples import Data
from pgdl.errors import InputError
from pgdl.network.network import Network

_CHUNK_BYTES = 2**22
_OPTIMIZER_TWINS = 8


def load_submission(path: Path, import_file: Callable[[Path, str], ModuleType]) -> Callable[[Network, Data], Any]:
    complexity = _complexity(path, path.stat().st_mtime_ns, import_file)
    extra = {"program_dir": str(path.parent)} if "program_dir" in inspect.signature(complexity).parameters else {}

    def run(net: Network, data: Data) -> Any:
        keras.backend.clear_session()
        keras.utils.set_random_seed(data.seed)
        model, dataset = _kit_model(net), _kit_dataset(data)
        with _apis_of_2020():
            return complexity(model, dataset, **extra)

    return run


@functools.cache
def _complexity(path: Path, _modified: int, import_file: Callable[[Path, str], ModuleType]) -> Any:
    if keras.backend.backend() != "tensorflow":
        raise InputError("a kit submission needs TensorFlow as Keras's back end. Unset KERAS_BACKEND.")
    with _apis_of_2020():
        complexity = getattr(import_file(path, "complexity"), "complexity", None)
    if not callable(complexity):
        raise InputError(f"{path}: defines no function complexity(model, dataset). Add it.")
    return complexity


def _kit_model(net: Network) -> keras.Model:
    model = net.origin.model()
    for layer in model.layers:
        object.__setattr__(layer, "__class__", _remembering(layer.__class__))
    object.__setattr__(model, "__class__", _watching(model.__class__))
    if net.origin.initial_weights:
        object.__setattr__(model, "initial_weights", net.origin.initial_weights())
    return model


@functools.cache
def _remembering(kind: Any) -> type:
    def call(self: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        object.__setattr__(self, "_last_seen_input", x)
        return kind.__call__(self, x, *args, **kwargs)

    return type(kind.__name__, (kind,), {"__call__": call, "__module__": kind.__module__})


@functools.cache
def _watching(kind: Any) -> type:
    def call(self: Any, x: Any, tape: Any = None, *args: Any, **kwargs: Any) -> Any:
        if tape:
            tape.watch(x)
        if isinstance(x, np.ndarray) and not len(x):  # Keras 3 cannot flatten an empty batch
            return tf.zeros((0, *self.output_shape[1:]))
        return kind.__call__(self, x, *args, **kwargs)

    return type(kind.__name__, (kind,), {"__call__": call, "__module__": kind.__module__})


def _kit_dataset(data: Data) -> Any:
    """Streamed from the mapped arrays in chunks: a tensor of them would be a copy in every worker."""
    size, shape = max(1, _CHUNK_BYTES // data.x[0].nbytes), data.x.shape[1:]

    def chunk(start: Any) -> tuple[Any, Any]:
        return np.array(data.x[start : start + size]), data.y[start : start + size].astype(np.int32)

    def read(start: Any) -> tuple[Any, Any]:
        x, y = tf.numpy_function(chunk, [start], [tf.float32, tf.int32], stateful=False)
        return tf.ensure_shape(x, (None, *shape)), tf.ensure_shape(y, (None,))

    return tf.data.Dataset.range(0, len(data), size).map(tf.autograph.experimental.do_not_convert(read)).unbatch()


@contextlib.contextmanager
def _apis_of_2020() -> Iterator[None]:
    reshape = tf.reshape
    added: list[tuple[Any, dict[str, Any]]] = [
        (np, {"int": int, "float": float, "complex": complex, "object": object, "str": str, "float_": np.float64}),
        (np, {"product": np.prod, "alltrue": np.all, "Inf": np.inf, "infty": np.inf, "NaN": np.nan}),
        (collections, {name: getattr(collections.abc, name) for name in collections.abc.__all__}),
        (tf, {"enable_eager_execution": lambda *_, **__: None}),
        (tf, {"reshape": lambda tensor, shape, name=None: reshape(tensor, _listed(shape), name)}),
        (keras.Variable, {"get_shape": lambda variable: tf.TensorShape(variable.shape)}),
        (keras.Layer, {"input_shape": property(lambda layer: _shapes(layer.input))}),
        (keras.Layer, {"output_shape": property(lambda layer: _shapes(layer.output))}),
        (keras.Optimizer, {"apply_gradients": _apply_to_any_variables(keras.Optimizer.apply_gradients)}),
        (LinearOperator, {"_init_dtype": _probe_with_floats}),
    ]
    with contextlib.ExitStack() as patches:
        for owner, attributes in added:
            for name, value in attributes.items():
                if isinstance(owner, ModuleType):  # NumPy warns when a name that it dropped is looked up
                    patches.callback(_restore, owner, name, vars(owner).get(name))
                    setattr(owner, name, value)
                else:
                    patches.enter_context(mock.patch.object(owner, name, value, create=True))
        yield


def _restore(module: ModuleType, name: str, value: Any) -> None:
    if value is None:
        delattr(module, name)
    else:
        setattr(module, name, value)


def _listed(shape: Any) -> Any:
    return [shape] if isinstance(shape, int | np.integer) or (tf.is_tensor(shape) and shape.shape == ()) else shape


def _shapes(tensors: Any) -> Any:
    return [tuple(tensor.shape) for tensor in tensors] if isinstance(tensors, list) else tuple(tensors.shape)


def _probe_with_floats(operator: Any) -> None:
    if operator.dtype is None:
        operator.dtype = np.asarray(operator.matvec(np.zeros(operator.shape[-1]))).dtype


def _apply_to_any_variables(apply_gradients: Callable[..., Any]) -> Callable[..., Any]:
    """A Keras 3 optimizer serves the variables that it first saw, so each other set gets a twin of it."""

    def apply(optimizer: Any, pairs: Any, *_: Any, **__: Any) -> Any:
        pairs = list(pairs)
        known = {id(variable) for variable in optimizer._trainable_variables}
        if not optimizer.built or all(id(variable) in known for _, variable in pairs):
            return apply_gradients(optimizer, pairs)
        twins, key = vars(optimizer).setdefault("_twins", {}), tuple(id(variable) for _, variable in pairs)
        twins[key] = twin = twins.pop(key, None) or type(optimizer).from_config(optimizer.get_config())
        if len(twins) > _OPTIMIZER_TWINS:
            del twins[next(iter(twins))]
        twin._learning_rate, twin._iterations = optimizer._learning_rate, optimizer._iterations
        return apply_gradients(twin, pairs)

    return apply
