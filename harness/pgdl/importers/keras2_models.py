"""Keras 2's saved models. Keras 3's own readers refuse nested models, operators and mixed precision."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import h5py
import keras
from keras import ops

from pgdl.errors import InputError
from pgdl.importers.keras2 import Builder, assign
from pgdl.importers.weights import read_weights

_MODELS = ("Sequential", "Functional", "Model")
# What `a + b` or `tf.nn.relu(a)` became in a graph.
_OPERATORS = {
    "__operators__.add": lambda x, y: x + y,
    "math.add": lambda x, y: x + y,
    "math.subtract": lambda x, y: x - y,
    "math.multiply": lambda x, y: x * y,
    "math.truediv": lambda x, y: x / y,
    "concat": lambda values, axis: ops.concatenate(values, axis),
    "math.reduce_mean": ops.mean,
    "nn.relu": ops.relu,
    "nn.relu6": ops.relu6,
    "nn.softmax": ops.softmax,
    "math.sigmoid": ops.sigmoid,
    "math.tanh": ops.tanh,
}


def read_keras2_h5(config: dict[str, Any], path: Path) -> keras.Model:
    model, parts = _Reader().model(config)
    # Each top-level layer is stored with its trainable weights first, those of a nested model's layers included.
    variables = [
        v
        for part in parts
        for kind in ("trainable", "non_trainable")
        for layer in part
        for v in getattr(layer, f"{kind}_weights")
    ]
    assign(
        [layer for part in parts for layer in part], variables, read_weights(path, [tuple(v.shape) for v in variables])
    )
    return model


def read_keras2_archive(config: dict[str, Any], path: Path, weights: IO[bytes]) -> keras.Model:
    """A `.keras` file of Keras 2.15, with its member of weights."""
    model, parts = _Reader().model(config)
    layers = [layer for part in parts for layer in part]
    places = [
        f"{place}/vars/{number}"
        for place, layer in zip(_places(config), layers, strict=True)
        for number in range(len(layer.weights))
    ]
    variables = [variable for layer in layers for variable in layer.weights]
    with h5py.File(weights) as file:
        if not all(place in file for place in places):
            raise InputError(f"{path}: its weights are not where Keras 2.15 usually puts them. Save it as an .h5 file.")
        assign(layers, variables, [file[p][()] for p in places])
    return model


def _places(model: dict[str, Any], parent: str = "") -> Iterator[str]:
    """Each plain layer's group, which is named for its class and numbered among those of that class."""
    seen = Counter[str]()
    for entry in model["config"]["layers"]:
        kind = entry["class_name"]
        name = re.sub("(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", kind).lower()
        place = f"{parent}/layers/{name}" + (f"_{seen[kind]}" if seen[kind] else "")
        seen[kind] += 1
        if kind in _MODELS:
            yield from _places(entry, place)
        elif kind not in ("InputLayer", "TFOpLambda"):
            yield place


class _Reader(Builder):
    def model(self, entry: dict[str, Any], inputs: Any = None) -> tuple[keras.Model, list[list[Any]]]:
        """The model, and the plain layers that make up each of its layers."""
        config = entry["config"]
        entries = config if isinstance(config, list) else config["layers"]
        if entry["class_name"] != "Sequential":
            return self._functional(config)
        declared = entries[0]["config"].get("batch_input_shape") or (
            inputs.shape if inputs is not None else config["build_input_shape"]
        )
        start = output = keras.Input(_items(declared)[1:])
        layers, parts = [], []
        for item in entries:
            if item["class_name"] != "InputLayer":
                layer, part = self._part(item, output)
                output = self.connect(layer, output)
                layers.append(layer)
                parts.append(part)
        return keras.Sequential([start, *layers]), parts

    def _part(self, entry: dict[str, Any], inputs: Any) -> tuple[Any, list[Any]]:
        if entry["class_name"] in _MODELS:
            model, parts = self.model(entry, inputs)
            return model, [layer for part in parts for layer in part]
        layer = self.layer(entry["class_name"], {key: _items(value) for key, value in entry["config"].items()})
        return layer, [layer]

    def _functional(self, config: dict[str, Any]) -> tuple[keras.Model, list[list[Any]]]:
        entries = {entry["name"]: entry for entry in config["layers"]}
        parts: dict[str, tuple[Any, list[Any]]] = {}
        results: dict[tuple[str, int], Any] = {}

        def value(item: Any) -> Any:
            """A reference [layer, call, output] as its tensor; a constant as it is."""
            if not (isinstance(item, list) and len(item) in (3, 4) and isinstance(item[0], str)):
                return _items(item)
            if item[0] == "_CONSTANT_VALUE":
                return item[2]
            return keras.tree.flatten(result(item[0], item[1] - _own_calls(entries[item[0]])))[item[2]]

        def result(name: str, call: int) -> Any:
            entry, call = entries[name], max(call, 0)
            if (name, call) not in results:
                results[name, call] = run(entry, call)
            return results[name, call]

        def run(entry: dict[str, Any], call: int) -> Any:
            if entry["class_name"] == "InputLayer":
                return keras.Input(_items(entry["config"]["batch_input_shape"])[1:])
            node = entry["inbound_nodes"][call]
            references = [node] if isinstance(node[0], str) else node
            inputs = [value(reference) for reference in references]
            inputs = inputs[0] if len(inputs) == 1 else inputs
            named = {
                key: value(item) for key, item in dict(*references[0][3:]).items() if key not in ("name", "training")
            }
            if entry["class_name"] == "TFOpLambda":
                if (function := entry["config"]["function"]) not in _OPERATORS:
                    raise ValueError(f"it calls tf.{function}, which is not among the operators that can be read")
                return _OPERATORS[function](inputs, **named)
            if entry["name"] not in parts:
                parts[entry["name"]] = self._part(entry, inputs)
            layer = parts[entry["name"]][0]
            return layer(inputs, **named) if named else self.connect(layer, inputs)

        for name in entries:  # in stored order, which keeps the recursion shallow
            result(name, 0)
        ends = [config[key] for key in ("input_layers", "output_layers")]
        ends = [[value(item) for item in (end.values() if isinstance(end, dict) else end)] for end in ends]
        model = keras.Model(*(end[0] if len(end) == 1 else end for end in ends))
        return model, [parts[name][1] for name in entries if name in parts]


def _own_calls(entry: dict[str, Any]) -> int:
    """A nested model counts its own construction as its first call."""
    return int(entry["class_name"] in _MODELS)


def _items(value: Any) -> Any:
    """Keras 2 wraps tuples and shapes in an object."""
    if isinstance(value, dict) and value.get("class_name") in ("__tuple__", "TensorShape"):
        value = value["items" if "items" in value else "config"]
    return [_items(item) for item in value] if isinstance(value, list) else value
