"""Inputs as their owner stored them, from which single rows can be read."""

import contextlib
import itertools
import math
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from pgdl.arrays import Array
from pgdl.data.kinds import Field, Kind, columns_of
from pgdl.data.rows import Shape, allocate, chunk_slices, fits_in_memory
from pgdl.errors import InputError
from pgdl.formats.documents import a_few

MAX_SPOOLED_BYTES = 2**38


class Store(Protocol):
    """As much of an array as a reader has to offer. Indexing with an array of row numbers gives a new array."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __getitem__(self, indices: Array, /) -> Array: ...


@dataclass(frozen=True)
class Stored:
    """What a reader found in one split, before any guess about scale or class numbers."""

    inputs: Store
    labels: Array | None = None  # names, numbers or one-hot rows
    kind: Kind | None = None  # where the form says
    fields: tuple[Field, ...] = ()
    class_names: tuple[str, ...] = ()  # where the form gives them an order
    columns: tuple[str, ...] = ()  # of a table, without that of the labels
    label_column: str | None = None
    prepared: bool = False  # the models were fed these very numbers
    borrowed: bool = False  # the caller holds the inputs too, and may change them


@dataclass(frozen=True, eq=False)
class FileStore:
    """Rows that lie unpacked in files. They are read and not mapped, so no process comes to hold a whole file."""

    shape: Shape
    dtype: np.dtype[Any]
    paths: tuple[Path, ...]
    marks: tuple[tuple[int, int], ...]  # each file's size and time when it was first read
    file_numbers: Array  # of each row
    offsets: Array

    @classmethod
    def of(
        cls, paths: Sequence[Path], file_numbers: Array, offsets: Array, row_shape: Shape, dtype: Any
    ) -> "FileStore":
        absolute, marks = tuple(path.absolute() for path in paths), tuple(_mark(path.stat()) for path in paths)
        return cls((len(offsets), *row_shape), np.dtype(dtype), absolute, marks, file_numbers, offsets)

    @classmethod
    def of_block(cls, path: Path, start: int, shape: Shape, dtype: Any) -> "FileStore":
        """Rows that follow one another from the byte `start`."""
        row_bytes = math.prod(shape[1:]) * np.dtype(dtype).itemsize
        if start + shape[0] * row_bytes > path.stat().st_size:
            raise ValueError(f"{path.name} is truncated")
        return cls.of([path], np.zeros(shape[0], np.uint8), start + row_bytes * np.arange(shape[0]), shape[1:], dtype)

    def __getitem__(self, indices: Array) -> Array:
        rows = np.empty((len(indices), math.prod(self.shape[1:])), self.dtype)
        numbers, offsets, order = self.file_numbers[indices].tolist(), self.offsets[indices].tolist(), indices.argsort()
        for number, members in itertools.groupby(order.tolist(), numbers.__getitem__):
            path = self.paths[number]
            try:
                with path.open("rb") as file:
                    if _mark(os.fstat(file.fileno())) != self.marks[number]:
                        raise InputError(f"{path}: has changed since it was opened. Run again.")
                    for row in members:
                        file.seek(offsets[row])
                        file.readinto(rows[row].data)
            except OSError as error:
                raise InputError(f"{path}: cannot be read ({error.strerror}). Restore it, and run again.") from None
        require_finite(rows, str(self.paths[0] if len(self.paths) == 1 else self.paths[0].parent))
        return rows.reshape(len(indices), *self.shape[1:])


class Spool(contextlib.AbstractContextManager["Spool"]):
    """Collects batches of rows whose number is not known beforehand, in a file with no name."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._empty: Array | None = None
        self._count = 0

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def append(self, batch: Array) -> None:
        self._empty = np.empty((0, *batch.shape[1:]), batch.dtype) if self._empty is None else self._empty
        if batch.shape[1:] != self._empty.shape[1:]:
            raise ValueError(f"examples have the shapes {self._empty.shape[1:]} and {batch.shape[1:]}")
        if self._file.tell() > MAX_SPOOLED_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {MAX_SPOOLED_BYTES >> 30} GB")
        self._file.write(np.ascontiguousarray(batch, self._empty.dtype).data)
        self._count += len(batch)

    def to_array(self) -> Array:
        if self._empty is None or not self._file.tell():
            return np.empty(0)
        self._file.flush()
        shape = (self._count, *self._empty.shape[1:])
        return np.asarray(np.memmap(self._file, self._empty.dtype, "r", shape=shape))


def join_stores(parts: dict[str, Store], name: str) -> tuple[Store, tuple[Field, ...]]:
    """Several inputs as one array, each flattened, and the fields that say where each lies."""
    if len(parts) == 1:
        return next(iter(parts.values())), ()
    for key, part in parts.items():
        require_numbers(part, f"{name}, {key}", least_axes=1)
    if len(counts := {part.shape[0] for part in parts.values()}) > 1:
        lengths = ", ".join(f"{key} has {part.shape[0]}" for key, part in parts.items())
        raise InputError(f"{name}: the inputs differ in their number of examples: {lengths}. Give one row each.")
    fields = tuple(Field(key, part.shape[1:]) for key, part in parts.items())
    dtype = np.result_type(np.int16, *(part.dtype for part in parts.values()))  # never taken for pixels
    joined = allocate((counts.pop(), sum(field.size for field in fields)), dtype)
    for chunk in chunk_slices(joined.shape):
        rows = np.arange(*chunk.indices(len(joined)))
        joined[chunk] = np.concatenate([part[rows].reshape(len(rows), -1) for part in parts.values()], axis=1)
    return joined, fields


def in_order_of(training: Stored, stored: Stored, name: str) -> Stored:
    """Another split, with its inputs or its columns in the order of the training set's, by their names."""
    wanted, given = _named_parts(training), _named_parts(stored)
    if wanted == given or not {part.name for part in wanted} & {part.name for part in given}:
        return stored
    if missing := [f"{part.name!r} {part.shape or ''}".strip() for part in wanted if part not in given]:
        raise InputError(f"{name}: lacks {a_few(missing)}, which the training data has. Give them all.")
    x, places = np.asarray(stored.inputs), columns_of(given)
    inputs = np.hstack([x[:, places[part.name]] for part in wanted])
    return replace(stored, inputs=inputs, fields=training.fields, columns=training.columns)


def _named_parts(stored: Stored) -> tuple[Field, ...]:
    """The several inputs, or else the columns of a table of numbers."""
    if stored.fields:
        return stored.fields
    is_table_of_numbers = stored.kind != "text" and stored.inputs.shape[1:] == (len(stored.columns),)
    return tuple(Field(column, ()) for column in stored.columns) if is_table_of_numbers else ()


def is_small(store: Store) -> bool:
    return fits_in_memory(store.shape, store.dtype)


def require_numbers(store: Store, name: str, least_axes: int = 2) -> None:
    if len(store.shape) < least_axes or not math.prod(store.shape) or store.dtype.kind not in "biuf":
        raise InputError(f"{name}: inputs are {store.dtype} {store.shape}. Give an array of numbers a row.")


def require_finite(x: Array, name: str) -> None:
    largest = float(np.finfo(np.float32).max)
    if x.dtype.kind == "f" and not -largest <= float(x.min()) <= float(x.max()) <= largest:
        raise InputError(f"{name}: some inputs are NaN or infinite. Remove those examples.")


def _mark(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
