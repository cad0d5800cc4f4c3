"""`Source`: one split of a data set, wherever it is kept."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import numpy as np

from pgdl.data.contents import Contents, digest_of_parts, naming_faults
from pgdl.data.examples import Data
from pgdl.data.finding import Found, find
from pgdl.data.images import ImageStore
from pgdl.data.objects import is_pair_of_splits, read_object
from pgdl.data.options import DataOptions, Reading
from pgdl.data.published import Examples, Handle, publish
from pgdl.data.rows import Rows
from pgdl.data.scaling import AS_GIVEN, Scaling
from pgdl.data.snapshots import Remembered, Snapshot
from pgdl.data.splits import Split
from pgdl.data.stores import FileStore, is_small
from pgdl.errors import InputError
from pgdl.formats.manifest import read_manifest

# A path, the name of a Keras data set, arrays, `(x, y)`, a data frame, a `tf.data` set, or `Data`.
DataLike: TypeAlias = Any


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
        with naming_faults(str(location)):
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

    contents: Contents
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
        return digest_of_parts(self.contents.digest(remembered), self.scaling)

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
        version = digest_of_parts(self.contents.token, self.scaling, labelled, in_full)
        folder = scratch.absolute() / f"data-{version[:16]}"
        shares_inputs = self.scaling is not None and not in_full
        like = Source(self.contents).publish(scratch, labelled=labelled) if shares_inputs else None
        return publish(self._examples(labelled=labelled), folder, in_full=in_full, like=like)

    def _examples(self, *, labelled: bool) -> Examples:
        examples = self.contents.labelled if labelled else self.contents.unlabelled
        return replace(examples, scaling=self.scaling or self.contents.scaling)
