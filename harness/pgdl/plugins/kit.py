"""Competition submissions, unchanged: the starting kit's contract, on Keras 2."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras

from pgdl.arrays import Array
from pgdl.data.examples import Data
from pgdl.data.rows import chunk_slices
from pgdl.errors import InputError
from pgdl.importers.competition import read_competition_model
from pgdl.importers.files import WEIGHTS, ModelFiles
from pgdl.importers.keras_files.backport import in_keras2
from pgdl.network.network import Network
from pgdl.plugins.kit_apis import apis_of_2020

_CHECKED_EXAMPLES = 16


def load_submission(path: Path, import_file: Callable[[Path, str], ModuleType]) -> Callable[[Network, Data], Any]:
    """The submission's `complexity` as a function of a network and its data."""
    complexity = _complexity(path, import_file)
    extra = {"program_dir": str(path.parent)} if "program_dir" in inspect.signature(complexity).parameters else {}

    def run(net: Network, data: Data) -> Any:
        tf_keras.backend.clear_session()  # each model's layers are numbered from the start: conv2d, conv2d_1
        model, dataset = _kit_model(net, data), _kit_dataset(data)
        tf_keras.utils.set_random_seed(data.seed)
        with apis_of_2020():
            return complexity(model, dataset, **extra)

    return run


def _complexity(path: Path, import_file: Callable[[Path, str], ModuleType]) -> Any:
    with apis_of_2020():
        complexity = getattr(import_file(path, "complexity"), "complexity", None)
    if not callable(complexity):
        raise InputError(f"{path}: defines no function complexity(model, dataset). Add it.")
    return complexity


def _kit_model(net: Network, data: Data) -> tf_keras.Model:
    """A fresh Keras 2 model, with the kit's three additions."""
    origin = net.origin
    initial_weights = list(origin.initial_weights()) if origin.initial_weights else None
    if origin.path and (config := ModelFiles.at(origin.path).config):
        model = read_competition_model(config, origin.path / WEIGHTS, keras2=True)
    elif not isinstance(model := origin.model(), tf_keras.Model):
        model, initial_weights = _backported(model, initial_weights, data.inputs[:_CHECKED_EXAMPLES])
    # Keras would track what is assigned in the ordinary way as a part of the model.
    for layer in model.layers:
        object.__setattr__(layer, "__class__", _remembering(layer.__class__))
    object.__setattr__(model, "__class__", _watching(model.__class__))
    if initial_weights:
        object.__setattr__(model, "initial_weights", initial_weights)
    return model


def _backported(model: Any, initial_weights: list[Array] | None, examples: Array) -> tuple[Any, list[Array] | None]:
    """The model in Keras 2, and its initial weights in the order that they have there."""
    twin = in_keras2(model, examples)
    if not initial_weights:
        return twin, None
    model.set_weights(initial_weights)
    return twin, in_keras2(model, examples).get_weights()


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
        if isinstance(x, np.ndarray) and not len(x):  # oneDNN's convolution gives an empty batch the wrong shape
            return tf.zeros((0, *self.output_shape[1:]))
        return kind.__call__(self, x, *args, **kwargs)

    return type(kind.__name__, (kind,), {"__call__": call, "__module__": kind.__module__})


def _kit_dataset(data: Data) -> Any:
    """Streamed in chunks: a tensor of all the examples would be a copy in every worker."""
    chunks = list(chunk_slices(data.inputs.shape))

    def chunk(number: int) -> tuple[Array, Array]:
        return data.inputs[chunks[number]], data.y[chunks[number]].astype(np.int32)

    def read(number: Any) -> tuple[Any, Any]:
        x, y = tf.numpy_function(chunk, [number], [tf.float32, tf.int32], stateful=False)
        return tf.ensure_shape(x, (None, *data.shape)), tf.ensure_shape(y, (None,))

    return tf.data.Dataset.range(len(chunks)).map(tf.autograph.experimental.do_not_convert(read)).unbatch()
