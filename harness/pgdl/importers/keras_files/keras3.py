"""Models that Keras 3 saved."""

import inspect
from pathlib import Path
from types import ModuleType
from typing import Any

import keras
from keras.src import ops
from keras.src.api_export import get_name_from_symbol
from keras.src.applications import convnext, inception_resnet_v2
from keras.src.models import Functional
from keras.src.saving.serialization_lib import ObjectSharingScope

from pgdl.importers.keras_files.limits import check_activation, limited_weights
from pgdl.importers.keras_files.vetting import Dialect
from pgdl.importers.weights import assign_weights, is_in_layer_order, open_hdf5

_TRAINING_MODULES = (keras.initializers, keras.regularizers, keras.constraints)
_OPERATION_MODULES = (ops.numpy, ops.nn, ops.math, ops.core, ops.linalg, ops.image, ops.einops)


def build_model(config: dict[str, Any]) -> keras.Model:
    vetted = _Keras3().vetted(config)
    with limited_weights(keras.Layer), ObjectSharingScope():
        model = keras.saving.deserialize_keras_object(vetted, safe_mode=True)
    _check_activations(model)
    return model


def load_hdf5_weights(model: keras.Model, path: Path, source: Path) -> None:
    """`path` is a file of weights, which is or was unpacked from `source`."""
    with open_hdf5(path, source) as file:
        in_layer_order = is_in_layer_order(file)
    if in_layer_order:
        assign_weights(model, path)
    else:
        model.load_weights(path)


def _check_activations(model: keras.Model) -> None:
    for operation in getattr(model, "operations", model.layers):
        if isinstance(operation, keras.Model):
            _check_activations(operation)
        elif hasattr(operation, "output"):
            for output in keras.tree.flatten(operation.output):
                check_activation(operation.name, output.shape[1:])


def _classes(*modules: ModuleType, base: type = object) -> dict[str, type]:
    return {
        name: item
        for module in modules
        for name, item in vars(module).items()
        if inspect.isclass(item) and issubclass(item, base)
    }


class _Keras3(Dialect):
    def __init__(self) -> None:
        self._training = _classes(*_TRAINING_MODULES)
        self._operations = _classes(*_OPERATION_MODULES, base=keras.Operation)
        self._public = _classes(keras.layers, keras.dtype_policies, keras.quantizers) | self._training
        self._public |= _classes(convnext, inception_resnet_v2, base=keras.Layer)
        self._public |= {"Sequential": keras.Sequential, "Functional": Functional, "Model": Functional}

    def class_names(self) -> set[str]:
        return {*self._public, *self._operations}

    def training_names(self) -> set[str]:
        return set(self._training)

    def activation(self, name: str) -> str | None:
        name = name.removesuffix("_v2")  # tf.nn.softmax
        known = name in vars(keras.activations) and name not in ("get", "serialize", "deserialize")
        return name if known and not name.startswith("_") else None

    def value(self, entry: dict[str, Any]) -> Any:
        return entry

    def entry(self, entry: dict[str, Any], module: str | None) -> Any:
        name = entry["class_name"]
        # Add and its kin are both layers and operations. An .h5 file names no module, but only a layer has a dtype.
        is_operation = ".ops." in module if module else "dtype" not in entry["config"]
        candidates = self._public | self._operations if is_operation else self._operations | self._public
        kind = candidates[name]
        if issubclass(kind, keras.Initializer):  # a newer Keras stores more arguments, and none affects a trained model
            known = inspect.signature(kind).parameters
            entry = entry | {"config": {key: item for key, item in entry["config"].items() if key in known}}
        if shape := entry["config"].get("build_input_shape"):  # where an .h5 file has it
            entry = {"build_config": {"input_shape": shape}} | entry
        path = get_name_from_symbol(kind) or f"{kind.__module__}.{kind.__name__}"
        module, _, name = path.rpartition(".")
        return entry | {"module": module, "class_name": name, "registered_name": None}
