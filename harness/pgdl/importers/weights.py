"""Keras 2's weights-only HDF5 layout."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from pgdl.arrays import Array
from pgdl.errors import InputError


@contextmanager
def open_hdf5(path: Path, member: IO[bytes] | None = None) -> Iterator[Any]:
    """The file, or that member of the archive, once it is known to refer to no other file."""

    def outside(name: str, link: Any) -> str | None:
        if not isinstance(link, h5py.HardLink):
            return name
        item = file[name]
        return name if isinstance(item, h5py.Dataset) and (item.external or item.is_virtual) else None

    try:
        with h5py.File(member or path, "r", locking=False) as file:
            if name := file.visititems_links(outside):
                raise InputError(f"{path}: {name!r} is a link, which is never followed. Save the weights in it.")
            yield file
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError, SystemError) as error:
        fault = "is truncated, or is not a Keras HDF5 file" if path.exists() else "is missing"
        raise InputError(f"{path}: {fault} ({error}). Download or save it again.") from None


def read_weights(path: Path, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """The arrays in stored order, which must have these shapes. Names differ between files, so they are ignored."""
    with open_hdf5(path) as file:
        root = file["model_weights"] if "layer_names" not in file.attrs and "model_weights" in file else file
        groups = [root[name] for name in _names(root, "layer_names")]
        return read_arrays(path, [group[name] for group in groups for name in _names(group, "weight_names")], shapes)


def read_arrays(path: Path, arrays: Sequence[h5py.Dataset], shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    fix = "Use the weights that were saved with this model's config."
    if len(arrays) != len(shapes):
        raise InputError(f"{path}: has {len(arrays)} weight arrays, and the config needs {len(shapes)}. {fix}")
    for array, shape in zip(arrays, shapes, strict=True):
        if array.shape != shape:
            raise InputError(f"{path}: {array.name} has shape {array.shape}; the config needs {shape}. {fix}")
    return [np.asarray(array[()], np.float32) for array in arrays]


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
