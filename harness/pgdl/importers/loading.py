"""`pgdl.load_network`: opening a model's files, without running anything from them."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from pgdl.data.examples import Data
from pgdl.errors import InputError
from pgdl.formats.locations import locate
from pgdl.importers.files import ModelFiles, only_model_file
from pgdl.importers.loaders import Loader, LoaderFailed, LoaderFunction, call_loader, loader_function
from pgdl.importers.unreadable import describe_unreadable
from pgdl.network.declared import Declared
from pgdl.network.importing import ShapeOfData, Shapes, import_model
from pgdl.network.lowered import Lowered
from pgdl.network.network import Network
from pgdl.progress import note


def load_network(path: str | Path, *, input_shape: Shapes | None = None, loader: Loader | None = None) -> Network:
    """The network in a file or folder of any format that an importer takes.

    `loader` is your own function from a path to a Keras or PyTorch model, or "FILE.py:FUNCTION". It is asked first.
    If it returns None or fails, pgdl reads the file itself if it can.
    """
    return _open(path, loader, input_shape, None)


def load_network_for(path: str | Path, data: Data, loader: Loader | None = None) -> Network:
    """With the sizes that the model leaves open taken from the data, which is not yet conformed."""
    return _open(path, loader, shapes_of(data), data)


def shapes_of(data: Data) -> list[ShapeOfData]:
    """The `input_shape` that lets a model take its open sizes and its layout from the data."""
    return [ShapeOfData(shape) for shape in [field.shape for field in data.fields] or [data.shape]]


def _open(path: str | Path, loader: Loader | None, input_shape: Shapes | None, data: Data | None) -> Network:
    found = locate(path)
    files = ModelFiles.at(found)
    if loader is None or not found.exists():
        if not files.recognized:
            raise InputError(f"{path}: {describe_unreadable(found)}")
        return _network(found, found, files.declared(), input_shape, data)
    try:
        model = _ask_loader(loader_function(loader), found)
    except LoaderFailed as failure:
        with contextlib.suppress(InputError):
            network = _open(path, None, input_shape, data)
            note(f"{failure}. pgdl read the file itself; let the loader return None for such files.")
            return network
        raise
    if model is None:
        try:
            return _open(path, None, input_shape, data)
        except InputError as error:
            raise InputError(f"{path}: the loader returned None, and pgdl cannot read it. {error}") from None
    declared = Declared()
    with contextlib.suppress(InputError):  # the loader may know what to do with a folder that we refuse
        declared = files.declared()
    try:
        return _network(model, found, declared, input_shape, data)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _network(model: Any, path: Path, declared: Declared, input_shape: Shapes | None, data: Data | None) -> Network:
    if data is not None or not input_shape:
        input_shape = [ShapeOfData(shape) for shape in declared.input_shapes(data)] or input_shape
    if isinstance(model, Network):
        model = Lowered(model.graph, model.weights, model.origin)
    lowered = import_model(model, input_shape)
    return Network(replace(lowered, origin=replace(lowered.origin, path=path, declared=declared)))


def _ask_loader(function: LoaderFunction, path: Path) -> Any:
    """A folder that is only the home of one file, as in a task, is offered as that file first."""
    failures = []
    for offered in filter(None, (only_model_file(path), path)):
        try:
            if (model := call_loader(function, offered)) is not None:
                return model
        except LoaderFailed as failure:
            failures.append(failure)
    if failures:
        raise failures[0]
    return None
