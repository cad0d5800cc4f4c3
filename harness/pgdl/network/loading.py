"""Opening a model's files, without running anything from them."""

import functools
import json
import zipfile
from pathlib import Path
from typing import Any

import keras

from pgdl.errors import InputError
from pgdl.formats.archives import check_expansion
from pgdl.formats.documents import MAX_BYTES
from pgdl.formats.models import ModelFiles
from pgdl.formats.weights import open_hdf5, read_weights
from pgdl.network.graph import Graph
from pgdl.network.network import Network
from pgdl.network.rewriting import graph_of
from pgdl.network.sequential import REFUSED_LAYERS, first_lines, keras3_arguments, read_sequential

_architectures: dict[bytes, tuple[Graph, list[tuple[int, ...]]]] = {}
_ARCHITECTURES_KEPT = 16


def load_network(path: str | Path, *, input_shape: tuple[int, ...] | None = None) -> Network:
    """The network in a PGDL model folder, a `.keras` file or a Keras 2 `.h5` file."""
    files = ModelFiles.at(Path(path))
    reload = functools.partial(load_keras, files)
    if files.config is None:
        model = reload()
        network, shapes = Network(model, input_shape=input_shape), weight_shapes(model)
        network._make_model = reload
    else:
        graph, shapes = _architecture(files.config)
        network = Network._of(graph, read_weights(files.weights, shapes), reload, None)
    network._load_initial = files.initial and functools.partial(read_weights, files.initial, shapes)
    return network


def load_keras(files: ModelFiles) -> keras.Model:
    """A fresh Keras model."""
    if files.config is None:
        return _saved_model(files.weights)
    model = read_sequential(files.config)
    model.set_weights(read_weights(files.weights, weight_shapes(model)))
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


def _saved_model(path: Path) -> keras.Model:
    try:
        if path.suffix == ".keras":
            with zipfile.ZipFile(path) as archive:
                check_expansion(archive.infolist(), path)
                config, old_layers = json.loads(archive.read("config.json")), {}
        else:
            with open_hdf5(path) as file:
                text = file.attrs.get("model_config")
            if text is None:
                raise ValueError("it holds weights, and no architecture")
            config, old_layers = json.loads(text), _keras2_layers()
        _refuse_code(config)
        return keras.saving.load_model(path, old_layers, compile=False, safe_mode=True)
    except InputError:
        raise
    except Exception as error:  # Keras raises many kinds for a bad file
        raise InputError(
            f"{path}: does not load: {first_lines(error)} Save the whole model, of Keras's own layers, with model.save."
        ) from None


def _refuse_code(config: Any) -> None:
    if isinstance(config, dict):
        name, module = config.get("class_name"), config.get("module")
        if name in REFUSED_LAYERS or name == "__lambda__":
            raise ValueError(f"it has a {name} layer, which is refused since it can run code or open files")
        function = config.get("config") if name == "function" else None
        foreign = str(module).split(".")[0] not in ("keras", "None", "builtins")
        if foreign or (function and not hasattr(keras.activations, str(function))):
            raise ValueError(f"it needs {module}.{function or name}, and no code is run to load a model")
        config = [item for key, item in config.items() if key != "compile_config"]
    if isinstance(config, list):
        for item in config:
            _refuse_code(item)


def _keras2_layers() -> dict[str, Any]:
    """Stand-ins for the layers whose Keras 2 configs Keras 3 refuses. They build the real ones."""

    def reader(kind: Any) -> type:
        from_config = staticmethod(lambda config: kind.from_config(keras3_arguments(kind, config)))
        return type(kind.__name__, (kind,), {"from_config": from_config})

    names = ["DepthwiseConv1D", "DepthwiseConv2D", "SeparableConv1D", "SeparableConv2D", "Conv2DTranspose"]
    return {name: reader(getattr(keras.layers, name)) for name in names}
