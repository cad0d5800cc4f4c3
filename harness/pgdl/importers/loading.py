"""`pgdl.load_network`: opening a model's files, without running anything from them."""

from dataclasses import replace
from pathlib import Path

from pgdl.errors import InputError
from pgdl.formats.locations import locate
from pgdl.importers.files import ModelFiles
from pgdl.importers.unreadable import describe_unreadable
from pgdl.network.importing import Shapes, import_model
from pgdl.network.network import Network


def load_network(path: str | Path, *, input_shape: Shapes | None = None) -> Network:
    """The network in a file or folder of any format that an importer takes."""
    found = locate(path)
    if not ModelFiles.at(found).recognized:
        raise InputError(f"{path}: {describe_unreadable(found)}")
    lowered = import_model(found, input_shape)
    return Network(replace(lowered, origin=replace(lowered.origin, path=found)))
