"""HDF5 files of weights, and the layout of `.h5` and `.hdf5` files, which lists them by layer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import DTypeLike

from pgdl.arrays import Array
from pgdl.errors import InputError
from pgdl.importers.unreadable import describe_unreadable


@contextmanager
def open_hdf5(path: Path, source: Path | None = None) -> Iterator[Any]:
    """The file, once it is known to refer to no other. Messages name `source`, if it was unpacked from one."""

    def outside(name: str, link: Any) -> str | None:
        if not isinstance(link, h5py.HardLink):
            return name
        item = file[name]
        return name if isinstance(item, h5py.Dataset) and (item.external or item.is_virtual) else None

    source = source or path
    if not path.exists():
        raise InputError(f"{source}: is missing. Download or save it again.")
    if not h5py.is_hdf5(path):
        raise InputError(f"{source}: {describe_unreadable(path)}")
    try:
        with h5py.File(path, "r", locking=False) as file:
            if name := file.visititems_links(outside):
                raise InputError(f"{source}: {name!r} is a link, which is never followed. Save the weights in it.")
            yield file
    except (OSError, KeyError, RuntimeError, SystemError, UnicodeError) as error:
        raise InputError(f"{source}: is truncated or damaged ({error}). Download or save it again.") from None


def layer_groups(file: h5py.File) -> h5py.Group:
    """The group that lists the layers: a whole model has it one level down."""
    return file["model_weights"] if "layer_names" not in file.attrs and "model_weights" in file else file


def is_in_layer_order(file: h5py.File) -> bool:
    """Whether it has this layout, and not the one of `.keras` and `.weights.h5` files."""
    return any(name in layer_groups(file).attrs for name in ("layer_names", "layer_names0"))


def read_weights(path: Path, shapes: Sequence[tuple[int, ...]], dtype: DTypeLike | None = np.float32) -> list[Array]:
    """The arrays in stored order, which must have these shapes. Names differ between files, so they are ignored."""
    fix = "Use the weights that were saved with this model's config."
    with open_hdf5(path) as file:
        if not is_in_layer_order(file):
            raise InputError(f"{path}: is not in the layout that Keras 2's save_weights gives an .hdf5 file. {fix}")
        root = layer_groups(file)
        groups = [root[name] for name in _names(root, "layer_names")]
        arrays = [group[name] for group in groups for name in _names(group, "weight_names")]
        if len(arrays) != len(shapes):
            raise InputError(f"{path}: has {len(arrays)} weight arrays, and the config needs {len(shapes)}. {fix}")
        for array, shape in zip(arrays, shapes, strict=True):
            if array.shape != shape:
                raise InputError(f"{path}: {array.name} has shape {array.shape}; the config needs {shape}. {fix}")
        return [np.asarray(array[()], dtype) for array in arrays]


def assign_weights(model: Any, path: Path) -> None:
    """Into a model of Keras 3 or tf_keras. Each layer is stored with its trainable weights first."""
    variables = [item for layer in model.layers for item in layer.trainable_weights + layer.non_trainable_weights]
    arrays = read_weights(path, [tuple(variable.shape) for variable in variables], dtype=None)
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array.astype(getattr(variable.dtype, "name", variable.dtype)))
    _finalize(model)


def _finalize(layer: Any) -> None:
    """A Normalization layer computes with a copy of its statistics."""
    for inner in getattr(layer, "layers", ()):
        _finalize(inner)
    if hasattr(layer, "finalize_state") and layer.weights:
        layer.finalize_state()


def write_weights(path: Path, layers: Sequence[Sequence[Array]]) -> None:
    with h5py.File(path, "w") as file:
        names = [f"layer_{index}" for index in range(len(layers))]
        file.attrs.update(layer_names=np.array(names, "S"), backend="tensorflow", keras_version="2.4.0")
        for name, arrays in zip(names, layers, strict=True):
            group = file.create_group(name)
            group.attrs["weight_names"] = np.array([f"weight_{index}:0" for index in range(len(arrays))], "S")
            for index, array in enumerate(arrays):
                group[f"weight_{index}:0"] = array


def _names(group: Any, attribute: str) -> list[Any]:
    """Keras 2 splits a list of over 64 kB into `attribute0`, `attribute1`, and so on."""
    attributes = group.attrs
    if attribute in attributes:
        return list(attributes[attribute])
    names = list(attributes[f"{attribute}0"])
    part = 1
    while f"{attribute}{part}" in attributes:
        names += list(attributes[f"{attribute}{part}"])
        part += 1
    return names
