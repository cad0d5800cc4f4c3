"""Opening a model's files, without running anything from them."""

import functools
from pathlib import Path

import keras

from pgdl.errors import InputError
from pgdl.formats.documents import MAX_BYTES
from pgdl.formats.locations import locate
from pgdl.importers.files import ModelFiles
from pgdl.importers.keras2 import assign
from pgdl.importers.rewriting import graph_of
from pgdl.importers.saved import read_saved_model
from pgdl.importers.sequential import read_sequential
from pgdl.importers.weights import read_weights
from pgdl.network.graph import Graph
from pgdl.network.network import Network

_architectures: dict[bytes, tuple[Graph, list[tuple[int, ...]]]] = {}
_ARCHITECTURES_KEPT = 16


def load_network(path: str | Path, *, input_shape: tuple[int, ...] | None = None) -> Network:
    """The network in a PGDL model folder, a `.keras` file or a Keras 2 `.h5` file."""
    if not locate(path).exists():
        raise InputError(f"{path}: no such file or folder. Give a model folder, or a .keras or .h5 file.")
    files = ModelFiles.at(locate(path))
    reload = functools.partial(load_keras, files)
    graph, shapes = _architecture(files.config) if files.config else (None, [])
    # A Normalization layer keeps its statistics outside its weights too, so it cannot serve another model.
    if graph is None or any(isinstance(step.source, keras.layers.Normalization) for step in graph.steps):
        model = reload()
        network, shapes = Network(model, input_shape=input_shape), weight_shapes(model)
        network._make_model = reload
    else:
        network = Network._of(graph, read_weights(files.weights, shapes), reload, None)
    network._load_initial = files.initial and functools.partial(read_weights, files.initial, shapes)
    return network


def load_keras(files: ModelFiles) -> keras.Model:
    """A fresh Keras model."""
    if files.config is None:
        return read_saved_model(files.weights)
    model = read_sequential(files.config)
    assign(model.layers, model.weights, read_weights(files.weights, weight_shapes(model)))
    return model


def weight_shapes(model: keras.Model) -> list[tuple[int, ...]]:
    return [tuple(variable.shape) for variable in model.weights]


def _architecture(config: Path) -> tuple[Graph, list[tuple[int, ...]]]:
    """Building Keras layers takes longer than most measures do, and a task's models share a few configs."""
    text = config.read_bytes() if config.is_file() and config.stat().st_size <= MAX_BYTES else b""
    if text not in _architectures:
        model = read_sequential(config)
        if len(_architectures) >= _ARCHITECTURES_KEPT:
            del _architectures[next(iter(_architectures))]
        _architectures[text] = graph_of(model, model.input_shape[1:]), weight_shapes(model)
    return _architectures[text]
