"""`Source`: one split of a data set, wherever it is kept, and what its numbers and labels mean."""

import contextlib
import copy
import functools
import hashlib
import struct
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import numpy as np

from pgdl.arrays import Array
from pgdl.data.examples import Data, Encoding
from pgdl.data.finding import Found, find
from pgdl.data.images import ImageStore
from pgdl.data.kinds import Kind, guess_kind, is_channels_first, is_flat_image
from pgdl.data.labels import Numbering, plain_labels
from pgdl.data.objects import is_pair_of_splits, read_object
from pgdl.data.options import DataOptions, Reading
from pgdl.data.published import Examples, Handle, publish
from pgdl.data.rows import Rows, digest_of_array
from pgdl.data.scaling import AS_GIVEN, Scaling, named_scaling
from pgdl.data.snapshots import Remembered, Snapshot
from pgdl.data.splits import Split
from pgdl.data.stores import FileStore, Stored, in_order_of, is_small, require_finite, require_numbers
from pgdl.errors import InputError
from pgdl.formats.documents import a_few
from pgdl.formats.manifest import read_manifest

# A path, the name of a Keras data set, arrays, `(x, y)`, a data frame, a `tf.data` set, or `Data`.
DataLike: TypeAlias = Any
_UNREADABLE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, struct.error, tokenize.TokenError)


def load_data(location: DataLike, split: Split = "train", *, seed: int = 0, **reading: Unpack[Reading]) -> Data:
    """The examples at a path, in a Keras data set, or in `(x, y)`, a data frame or a `tf.data` set.

    Pixels of 8 or 16 bits are scaled to [0, 1], and all else is taken as it is, unless `scale` says otherwise.
    """
    return find_source(location, split, DataOptions.of(reading)).load(seed)


def find_source(
    location: DataLike, split: Split = "train", options: DataOptions | None = None, *, like: "Source | None" = None
) -> "Source":
    """The `split` of the data; data that has no splits serves as either.

    Columns, class numbers and scale follow the training set: `like`, or else the data's own, if it has one.
    """
    if split not in ("train", "test"):
        raise InputError(f"the split is {split!r}. Give 'train' or 'test'.")
    options = options or (like.options if like else DataOptions())
    if isinstance(location, str | Path):
        if like is None and split == "test" and read_manifest(Path(location).expanduser()):
            like = find_source(location, "train", options)
        location, options = behind_task(location, split, options)
        with _reading(str(location)):
            found = find(location, split, options)
        if like is None and found.training:
            with contextlib.suppress(InputError):  # a test set is of use without its training set
                like = find_source(found.training, "train", options)
        return Source(Contents(found, options, like.contents if like else None))
    if like is None and options == DataOptions() and (own := _source_of(location)):
        return own
    if is_pair_of_splits(location):
        like = like or (find_source(location[0], "train", options) if split == "test" else None)
        location = location[split == "test"]
    name = "the training data" if split == "train" else "the test data"
    found = Found(name, [], lambda training: read_object(location, name, split, options, training()))
    encoding = location.encoding if isinstance(location, Data) else None
    return Source(Contents(found, options, like.contents if like else None, encoding))


def behind_task(location: str | Path, split: Split, options: DataOptions) -> tuple[str | Path, DataOptions]:
    """An imported task stands for its data, read as it was imported except where `options` say otherwise."""
    folder = Path(location).expanduser()
    if (manifest := read_manifest(folder)) is None:
        return location, options
    link = manifest.test if split == "test" and manifest.test else manifest.train
    stated: Any = {key: value for key, value in vars(options).items() if value}
    return link.follow(folder), DataOptions.of(manifest.reading | stated)


def _source_of(data: DataLike) -> "Source | None":
    """Of `Data` that is still as it was read. Its files then need no copy, and its images can be resized."""
    if not isinstance(data, Data) or not isinstance(source := data.inputs.source, Source):
        return None
    fresh = source.open()
    if data.kind != fresh.kind or not np.array_equal(data.y, fresh.y):
        return None
    return replace(source, contents=source.contents.without_digest())  # the files may have been edited since


@dataclass(frozen=True, eq=False)
class Source:
    """Nothing is read until it is needed, and then only once."""

    contents: "Contents"
    scaling: Scaling | None = None  # in place of what the options say

    @property
    def name(self) -> str:
        return self.contents.found.name

    @property
    def files(self) -> list[Path]:
        return self.contents.found.files

    @property
    def options(self) -> DataOptions:
        return self.contents.options

    def scaled(self, scaling: Scaling) -> "Source":
        return self if scaling == AS_GIVEN else replace(self, scaling=scaling)

    def stamp(self) -> str:
        """Changes when any of the files does. It reads none of them."""
        return Snapshot.of(self.files).stamp

    def digest(self, remembered: Remembered = lambda key, compute: compute()) -> str:
        """Of all that decides the examples. `remembered(key, compute)` may give what `compute` gave for that key."""
        return _digest(self.contents.digest(remembered), self.scaling)

    def open(self, seed: int = 0) -> Data:
        data = self._examples(labelled=True).data(seed)
        stays_in_files = isinstance(self.contents.stored.inputs, ImageStore | FileStore)
        return replace(data, inputs=replace(data.inputs, source=self)) if stays_in_files else data

    def load(self, seed: int = 0) -> Data:
        """As `open`, but small files are read now, so that nothing that later happens to them matters."""
        data = self.open(seed)
        is_in_files = isinstance(self.contents.stored.inputs, FileStore)
        return replace(data, inputs=Rows.of(data.x)) if is_in_files and is_small(data.inputs) else data

    def load_inputs(self) -> Rows:
        """Whether or not there are labels."""
        return self._examples(labelled=False).rows()

    def check(self) -> None:
        """Read every input, so that any fault is raised."""
        for _ in self.load_inputs().chunks():
            pass

    def publish(self, scratch: Path, *, labelled: bool = True, in_full: bool = False) -> Handle:
        """A folder in `scratch` for `open_published`. With `in_full`, nothing outside it is read or written."""
        folder = scratch.absolute() / f"data-{_digest(self.contents.token, self.scaling, labelled, in_full)[:16]}"
        shares_inputs = self.scaling is not None and not in_full
        like = Source(self.contents).publish(scratch, labelled=labelled) if shares_inputs else None
        return publish(self._examples(labelled=labelled), folder, in_full=in_full, like=like)

    def _examples(self, *, labelled: bool) -> Examples:
        examples = self.contents.labelled if labelled else self.contents.unlabelled
        return replace(examples, scaling=self.scaling or self.contents.scaling)


class Contents:
    """What a source's files hold, and the decisions about it. Sources that differ only in scale share one."""

    def __init__(
        self, found: Found, options: DataOptions, training: "Contents | None", encoding: Encoding | None = None
    ) -> None:
        self.found, self.options, self._training, self._encoding = found, options, training, encoding
        self.token = uuid.uuid4().hex
        self._digest: str | None = None

    def digest(self, remembered: Remembered) -> str:
        """Taken once, as the contents are read once."""
        if self._digest is None:
            own = Snapshot.of(self.found.files).digest(remembered) if self.found.files else self._digest_in_memory()
            training = self._training and self._training.digest(remembered)
            self._digest = _digest(own, self.found.variant, self.options, training)
        return self._digest

    def without_digest(self) -> "Contents":
        """A copy that looks at the files again, and keeps what has been read and decided."""
        again = copy.copy(self)
        again._digest = None
        return again

    @functools.cached_property
    def stored(self) -> Stored:
        with _reading(self.found.name):
            stored = self.found.read(lambda: self._training.stored if self._training else None)
        require_numbers(stored.inputs, self.found.name)
        if isinstance(stored.inputs, np.ndarray):
            require_finite(stored.inputs, self.found.name)
        if self._training and (stored.fields or stored.columns):
            return in_order_of(self._training.stored, stored, self.found.name)
        return stored

    @functools.cached_property
    def unlabelled(self) -> Examples:
        stored, kind = self.stored, self._kind()
        store, are_pixels = stored.inputs, kind == "images" and not stored.prepared
        divisor = 255 if are_pixels and store.dtype == np.uint8 else 1
        transposed = are_pixels and not isinstance(store, ImageStore) and is_channels_first(store.shape[1:])
        pixel_range = store.pixel_range if isinstance(store, ImageStore) else divisor if divisor > 1 else None
        encoding = Encoding(pixel_range, transposed, columns=stored.columns, label_column=stored.label_column)
        encoding = replace(
            encoding, scale_given=self.options.scale is not None, classes_given=bool(self.options.classes)
        )
        if self._encoding:
            encoding = replace(self._encoding, pixel_range=None) if self._encoding.scaling else self._encoding
        identity = None if stored.borrowed else self.token
        return Examples(store, np.zeros(0, np.int64), kind, stored.fields, encoding, identity, divisor, transposed)

    @functools.cached_property
    def labelled(self) -> Examples:
        numbering, examples = self.numbering, self.unlabelled
        encoding = replace(examples.encoding, class_names=numbering.names, label_values=numbering.values)
        return replace(examples, y=self._class_indices(), encoding=encoding)

    @functools.cached_property
    def scaling(self) -> Scaling:
        if self.options.scale is None or self.stored.kind == "text":
            return AS_GIVEN
        if self._training:
            return self._training.scaling
        without_labels = replace(self.unlabelled, y=np.zeros(self.stored.inputs.shape[0], np.int64))
        return named_scaling(self.options.scale, without_labels.data(seed=0))

    @functools.cached_property
    def _labels(self) -> Array:
        stored, name = self.stored, self.found.name
        if stored.labels is None and stored.columns:
            raise InputError(
                f"{name}: has the columns {a_few(stored.columns, 12)}. Name that of the labels with --label."
            )
        if stored.labels is None:
            raise InputError(f"{name}: has no labels. Store them as `y`, or sort images into class folders.")
        with _reading(name):
            return plain_labels(stored.labels, stored.inputs.shape[0], name)

    @functools.cached_property
    def numbering(self) -> Numbering:
        """The user's, or else the training set's, or else this split's own."""
        labels, own_names = self._labels, self.stored.class_names
        if self.options.classes:
            return Numbering(names=self.options.classes)
        if self._training and self._training.stored.labels is not None:
            shared = self._training.numbering
            if not self._labels_are_indices() or shared.includes(own_names):
                return shared
        if self._encoding:
            return Numbering(self._encoding.class_names, self._encoding.label_values)
        if own_names or self._labels_are_indices():
            return Numbering(names=own_names)
        return Numbering.of(labels, self.found.name)

    def _class_indices(self) -> Array:
        labels, name, own_names = self._labels, self.found.name, self.stored.class_names
        if not self._labels_are_indices():
            return self.numbering.indices(labels, name)
        indices = Numbering().indices(labels, name)
        # A data set numbers the classes that it has, which may be fewer than the model's, or in another order.
        if self.numbering.names != own_names and self.numbering.includes(own_names) and indices.max() < len(own_names):
            return self.numbering.indices(np.array(own_names)[indices], name)
        return indices

    def _labels_are_indices(self) -> bool:
        stored = self.stored
        are_one_hot = stored.labels is not None and stored.labels.size > len(self._labels)
        have_names = bool(stored.class_names) and self._labels.dtype.kind == "i"
        return are_one_hot or have_names or (stored.prepared and not self.options.classes)

    def _kind(self) -> Kind:
        stored = self.stored
        if stored.kind == "text":
            return "text"
        if self.options.kind == "text":
            raise InputError(f"{self.found.name}: holds no column of text. Leave out --kind.")
        if kind := self.options.kind or stored.kind:
            return kind
        store = stored.inputs
        if store.dtype == np.uint8 and is_flat_image(store.shape[1:]):
            if self._training:
                return self._training.unlabelled.kind
            some = store[np.unique(np.linspace(0, store.shape[0] - 1, 256).astype(int))]
            return "images" if some.max() > 1 else "features"  # else they are the columns of a one-hot table
        if stored.fields:
            return "tokens" if store.dtype.kind in "iu" else "features"
        return guess_kind(store.shape[1:], store.dtype)

    def _digest_in_memory(self) -> str:
        if self.found.variant:  # a data set with a name
            return ""
        stored = self.stored
        inputs: Any = stored.inputs
        labels = None if stored.labels is None else stored.labels.tolist()
        return _digest(
            digest_of_array(inputs), labels, replace(stored, inputs=np.zeros(0), labels=None), self._encoding
        )


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _UNREADABLE as error:
        raise InputError(f"{name}: cannot be read ({error}). Save or download it again.") from None


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
