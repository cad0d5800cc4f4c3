"""Examples that are ready to be read, in this process or, through a run's scratch folder, in any worker."""

import functools
import pickle
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from pgdl.arrays import Array
from pgdl.data.examples import Data, Encoding
from pgdl.data.images import ImageStore
from pgdl.data.kinds import Field, Kind
from pgdl.data.rows import Rows, Shape, chunk_slices
from pgdl.data.scaling import AS_GIVEN, Scaling
from pgdl.data.stores import FileStore, Store, is_small
from pgdl.errors import InputError

Handle: TypeAlias = str  # the path of a folder
_DESCRIPTION = "examples.pickle"


@dataclass(frozen=True, eq=False)
class Examples:
    """A store, and all that was decided about what it means."""

    store: Store
    y: Array  # empty where the labels are not wanted
    kind: Kind
    fields: tuple[Field, ...]
    encoding: Encoding
    identity: str | None  # None where somebody may change the store
    divisor: int = 1  # of what the store gives
    transposed: bool = False  # whether the store gives its channels first
    scaling: Scaling = AS_GIVEN

    def rows(self) -> Rows:
        rows = self._stored_rows(self.store)
        if self.divisor != 1:
            rows = rows.map(lambda batch: np.divide(batch, np.float32(self.divisor), out=batch), name="fractions")
        if self.transposed:
            channels, height, width = self.store.shape[1:]
            rows = rows.map(lambda batch: np.moveaxis(batch, 1, -1), (height, width, channels), name="channels last")
        return self.scaling.apply(rows)

    def data(self, seed: int, unlabelled: Rows | None = None) -> Data:
        encoding = self.encoding if self.scaling == AS_GIVEN else replace(self.encoding, scaling=self.scaling.name)
        rows, y = self.rows(), self.y.copy()
        return Data(rows, y, seed, kind=self.kind, fields=self.fields, encoding=encoding, held_out=unlabelled)

    def _stored_rows(self, store: Store) -> Rows:
        resize = (lambda shape: self._stored_rows(store.at_shape(shape))) if isinstance(store, ImageStore) else None
        map_file = store.writable if isinstance(store, _MappedFile) and store.dtype == np.float32 else None
        count, shape = store.shape[0], store.shape[1:]
        return Rows.computed(count, shape, store.__getitem__, identity=self.identity, map_file=map_file, resize=resize)


@dataclass(frozen=True, eq=False)
class _MappedFile:
    """A file of rows and nothing else, small enough for every worker to map. They all share its pages."""

    path: Path
    shape: Shape
    dtype: np.dtype[Any]

    def __getitem__(self, indices: Array) -> Array:
        return np.asarray(self._mapped[indices])

    def writable(self) -> Array:
        """What is written to it stays in this array."""
        return np.asarray(np.memmap(self.path, self.dtype, "c", shape=self.shape))

    @functools.cached_property
    def _mapped(self) -> Array:
        return self.writable()


def publish(examples: Examples, folder: Path, *, in_full: bool, like: Handle | None = None) -> Handle:
    """Make the folder, unless that has been done. With `like`, it shares the inputs of that published folder."""
    if not (folder / _DESCRIPTION).exists():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            store = _load(like).store if like else _shared_store(examples.store, folder, in_full)
            (folder / _DESCRIPTION).write_bytes(pickle.dumps(replace(examples, store=store, identity=folder.name)))
        except OSError as error:
            raise InputError(f"{folder}: no room for the data ({error}). Free some, or set TMPDIR.") from None
    return str(folder)


def open_published(train: Handle, seed: int = 0, unlabelled: Handle | None = None) -> Data:
    """A fresh `Data`: what a measure writes to it is never seen by the next."""
    return _load(train).data(seed, _load(unlabelled).rows() if unlabelled else None)


def _load(handle: Handle) -> Examples:
    examples: Examples = pickle.loads(Path(handle, _DESCRIPTION).read_bytes())  # written by `publish`, in this run
    return examples


def _shared_store(store: Store, folder: Path, in_full: bool) -> Store:
    """Image files and large files stay where they are, unless workers can see only this folder."""
    if isinstance(store, ImageStore) and in_full:  # as files, so that each model still gets them at its own size
        copies = [str(folder / f"{number}{Path(file).suffix}") for number, file in enumerate(store.paths)]
        for original, copy in zip(store.paths, copies, strict=True):
            shutil.copyfile(original, copy)
        return replace(store, paths=copies)
    if isinstance(store, ImageStore):
        (folder / "decoded").mkdir(exist_ok=True)
        return replace(store, kept_in=folder / "decoded")
    if isinstance(store, FileStore) and not in_full and not is_small(store):
        return store
    path = folder / "inputs"
    with path.open("wb") as file:
        for chunk in chunk_slices(store.shape):
            file.write(np.ascontiguousarray(store[np.arange(*chunk.indices(store.shape[0]))], store.dtype).data)
    if is_small(store):
        return _MappedFile(path, store.shape, store.dtype)
    return FileStore.of_block(path, 0, store.shape, store.dtype)
