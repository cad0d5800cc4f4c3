"""A competition model: `config.json`, which lists Keras 2 layers, and the weights for it."""

import inspect
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pgdl.errors import InputError, suggestion
from pgdl.formats.documents import lower_keys, read_json
from pgdl.importers.keras_files.limits import MAX_NUMBERS, check_activation, limited_weights
from pgdl.importers.keras_files.reading import summary
from pgdl.importers.keras_files.vetting import TRAINING_ONLY, check_runs_no_code
from pgdl.importers.portable_layers import keras3_layer, means_the_same_in_keras3
from pgdl.importers.unreadable import describe_unreadable
from pgdl.importers.weights import assign_weights

MAX_LAYERS = 2000
_INPUT_ARGUMENTS = ("input_shape", "batch_input_shape", "batch_size")  # the config's own input_shape decides
_RENAMED = {"syncbatchnormalization": "batchnormalization", "batchnormalizationv2": "batchnormalization"}


@dataclass(frozen=True)
class _LayerEntry:
    index: int
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class _Config:
    path: Path
    input_shape: tuple[int, ...]
    layers: list[_LayerEntry]


def read_sequential(path: Path, *, keras2: bool = False) -> Any:
    """The model that a config describes, with no weights loaded.

    It is built with Keras 3 if every layer means the same there, which needs neither tf_keras nor TensorFlow.
    Otherwise, or with `keras2`, it is built with tf_keras.
    """
    config = _read_config(path)
    if not keras2 and all(means_the_same_in_keras3(entry.name, entry.arguments) for entry in config.layers):
        return _with_keras3(config)
    return _with_keras2(config)


def read_competition_model(config: Path, weights: Path, *, keras2: bool = False) -> Any:
    """A fresh model with its weights."""
    model = read_sequential(config, keras2=keras2)
    assign_weights(model, weights)
    return model


def _read_config(path: Path) -> _Config:
    document = lower_keys(read_json(path))
    if isinstance(document, dict) and not {"model_config", "input_shape"} & set(document):
        raise InputError(f"{path}: {describe_unreadable(path)}")
    try:
        entries, shape = document["model_config"], tuple(_typed(size) for size in document["input_shape"])
        valid = 0 < len(entries) <= MAX_LAYERS and all(type(size) is int and size > 0 for size in shape)
    except (KeyError, TypeError):
        valid = False
    if not (valid and isinstance(entries, list) and shape and math.prod(shape) <= MAX_NUMBERS):
        raise InputError(
            f'{path}: needs "model_config", a list of 1 to {MAX_LAYERS} layers, and "input_shape", a list of '
            f"positive whole numbers whose product is at most {MAX_NUMBERS:,}. Correct the file."
        )
    layers = []
    for index, entry in enumerate(map(lower_keys, entries)):
        if not isinstance(entry, dict) or not isinstance(name := entry.pop("layer_name", None), str):
            raise InputError(f'{path}: layer {index}: it must be an object with a "layer_name". Correct that layer.')
        arguments = {key: value if key == "name" else _typed(value) for key, value in entry.items()}
        arguments = {key: value for key, value in arguments.items() if key not in _INPUT_ARGUMENTS}
        if name != "InputLayer":
            layers.append(_LayerEntry(index, name.strip(), arguments))
    return _Config(path, shape, layers)


def _typed(value: Any) -> Any:
    """Whole numbers may be written as floats, and any number or truth value as a string."""
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if isinstance(value, str):
        word = value.strip().lower()
        try:
            value = float(word)
        except ValueError:
            return {"true": True, "false": False, "none": None}.get(word, word)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _with_keras3(config: _Config) -> Any:
    import keras

    inputs = output = keras.Input(config.input_shape, dtype="float32")
    layers, seen = [], Counter[str]()
    with limited_weights(keras.Layer):
        for entry in config.layers:  # Sequential.add would connect all the layers again each time
            with _blaming(config, entry):
                layers.append(keras3_layer(entry.name, entry.arguments, seen))
                output = layers[-1](output)
                check_activation(entry.name, output.shape[1:])
    return keras.Sequential([inputs, *layers])


def _with_keras2(config: _Config) -> Any:
    import tf_keras

    from pgdl.importers.keras_files.keras2 import default_settings

    with default_settings(), limited_weights(tf_keras.layers.Layer):
        model = tf_keras.Sequential([tf_keras.Input(config.input_shape)])
        for entry in config.layers:
            with _blaming(config, entry):
                model.add(_keras2_layer(entry.name, entry.arguments))
                check_activation(entry.name, model.output_shape[1:])
    return model


@contextmanager
def _blaming(config: _Config, entry: _LayerEntry) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Keras raises many kinds for a bad argument
        raise InputError(f"{config.path}: layer {entry.index}: {summary(error)} Correct that layer.") from None


def _keras2_layer(name: str, arguments: dict[str, Any]) -> Any:
    import tf_keras

    from pgdl.importers.keras_files.keras2 import Keras2

    known = {key.lower(): key for key, kind in vars(tf_keras.layers).items() if inspect.isclass(kind)}
    if (spelled := known.get(_RENAMED.get(name.lower(), name.lower()))) is None:
        raise ValueError(f"unknown layer {name!r}; {suggestion(name, known.values())}")
    check_runs_no_code(spelled)
    for key, value in arguments.items():
        if isinstance(value, dict) and "class_name" not in value and not key.endswith((*TRAINING_ONLY, "_clipping")):
            raise ValueError(f"{key} holds an object, which is refused since it could name code; give a name")
    if "negative_slope" in arguments and spelled == "LeakyReLU":  # Keras 3's spelling
        arguments = {"alpha" if key == "negative_slope" else key: value for key, value in arguments.items()}
    return getattr(tf_keras.layers, spelled).from_config(Keras2().arguments(arguments))
