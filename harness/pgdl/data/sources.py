"""Examples from wherever people keep them: shards, `.npz`, IDX files, class folders, or a Keras data set."""

import gzip
import hashlib
import importlib
import math
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from pgdl.arrays import Array
from pgdl.data.examples import Data
from pgdl.data.published import Handle
from pgdl.data.snapshots import Remembered, Snapshot
from pgdl.errors import InputError
from pgdl.formats.archives import check_expansion
from pgdl.formats.documents import a_few, children
from pgdl.formats.locations import locate

Split: TypeAlias = Literal["train", "test"]
KERAS_DATASETS = ("cifar10", "cifar100", "fashion_mnist", "mnist")
IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
KINDS = "a task folder, a folder of .tfrecord shards or IDX files, an .npz, or class folders of images"


@dataclass(frozen=True, eq=False)
class Source:
    """Where one split of a data set lies: the files that decide it, and how to read them."""

    name: str
    files: list[Path]
    reader: Callable[[], tuple[Array, Array | None]]
    variant: str = ""  # what else decides the arrays: which split of one file, or how it is scaled

    def stamp(self) -> str:
        """Changes when any of the files does. It reads none of them."""
        return Snapshot.of(self.files).stamp

    def digest(self, remembered: Remembered = lambda key, compute: compute()) -> str:
        """Of all that decides the examples. `remembered(key, compute)` may give what `compute` gave for that key."""
        contents = Snapshot.of(self.files).digest(remembered) if self.files else self.name
        return hashlib.sha256(f"{contents} {self.variant}".encode()).hexdigest()

    def load(self, seed: int = 0) -> Data:
        x, y = self.examples()
        return Data(as_float(x), y, seed)

    def publish(self, scratch: Path, *, labelled: bool = True, in_full: bool = False) -> Handle:
        folder = Path(tempfile.mkdtemp(dir=scratch, prefix="data-"))
        x, y = self.examples() if labelled else (self.inputs(), np.zeros(0))
        np.save(folder / "x.npy", as_float(x))
        np.save(folder / "y.npy", y)
        return str(folder)

    def inputs(self) -> Array:
        """The inputs as stored (pixels stay integers), whether or not there are labels."""
        return self._read()[0]

    def examples(self) -> tuple[Array, Array]:
        """The inputs as stored, and class indices."""
        x, y = self._read()
        if y is None:
            raise InputError(f"{self.name}: has no labels. Store them as `y`, or sort images into class folders.")
        if len(x) != len(np.atleast_1d(y)):
            raise InputError(f"{self.name}: has {len(x)} inputs and labels of shape {y.shape}. Give one each.")
        return x, self._class_indices(y)

    def _read(self) -> tuple[Array, Array | None]:
        try:
            x, y = self.reader()
        except InputError:
            raise
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, struct.error) as error:
            raise InputError(f"{self.name}: cannot be read ({error}). Save or download it again.") from None
        if x.ndim < 2 or x.size == 0 or x.dtype.kind not in "biuf":
            raise InputError(f"{self.name}: inputs are {x.dtype} {x.shape}. Give an array of numbers a row.")
        if not (np.isfinite(x.min()) and np.isfinite(x.max())):
            raise InputError(f"{self.name}: some inputs are NaN or infinite. Remove those examples.")
        return x, y

    def _class_indices(self, y: Array) -> Array:
        y = y.reshape(len(y), -1)
        if y.dtype.kind in "biuf":
            if y.shape[1] > 1 and np.allclose(y.sum(axis=1), 1, atol=1e-3):
                return np.asarray(y.argmax(axis=1))
            if y.shape[1] == 1 and np.all((y >= 0) & (y < 2**20) & (y == np.round(y.astype(float)))):
                return y[:, 0].astype(np.int64)
        raise InputError(f"{self.name}: labels must be class indices from 0, or one-hot rows. Convert them.")


def load_data(location: str | Path, split: Split = "train", *, seed: int = 0) -> Data:
    """The examples of a task, shards, an `.npz`, IDX files, class folders or a Keras data set.

    Eight-bit images are scaled to [0, 1]; all else is taken as it is.
    """
    x, y = find_source(location, split).examples()
    return Data(as_float(x), y, seed)


def is_raw_pixels(x: Array) -> bool:
    return x.dtype == np.uint8 and x.ndim > 2


def as_float(x: Array) -> Array:
    return x / np.float32(255) if is_raw_pixels(x) else np.asarray(x, np.float32)


def find_source(location: str | Path, split: Split = "train") -> Source:
    """The `split` of the data at `location`; data that has no splits serves as either."""
    path, name = locate(location), str(location)
    if not path.exists():
        if (dataset := name.lower().replace("-", "_")) in KERAS_DATASETS:
            return Source(name, [], lambda: _keras_dataset(dataset, split), split)
        raise InputError(f"{name}: no such file or folder. Give {KINDS}.")
    if path.is_file():
        if path.suffix == ".tfrecord":
            return Source(name, [path], lambda: _shards([path]))
        if path.suffix == ".npy":
            return Source(name, [path], lambda: (np.load(path), None))
        return Source(name, [path], lambda: _npz(path, split), split)
    for inner in (path / "dataset_1" / split, path / split):
        if inner.is_dir() and not _is_a_class(inner):
            return find_source(inner, split)
    if shards := [p for p in children(path) if p.suffix == ".tfrecord"]:
        return Source(name, shards, lambda: _shards(shards))
    prefixes = ("train",) if split == "train" else ("t10k", "test")
    if idx := [p for p in children(path) if "-ubyte" in p.name and p.name.startswith(prefixes)]:
        if len(idx) != 2:
            raise InputError(f"{name}: has {a_few(p.name for p in idx)}. Keep one file of images, one of labels.")
        return Source(name, idx, lambda: (_idx(idx[0]), _idx(idx[1])))
    # Alphabetical, as in keras.utils.image_dataset_from_directory, which is how such models were trained.
    folders = sorted((p for p in children(path) if p.is_dir()), key=lambda p: p.name)
    classes = [_images_in(folder, nested=True) for folder in folders]
    if images := [image for members in classes for image in members]:
        labels = np.repeat(np.arange(len(classes)), [len(members) for members in classes])
        return Source(name, images, lambda: (_pixels(images), labels))
    if loose := _images_in(path, nested=False):
        return Source(name, loose, lambda: (_pixels(loose), None))
    raise InputError(f"{name}: holds no {split} data. Give {KINDS}.")


def _is_a_class(folder: Path) -> bool:
    """As `train` is, beside `bus` and `car`."""
    others = [p for p in children(folder.parent) if p.name not in ("train", "test", "val", "valid", "validation")]
    return bool(_images_in(folder, nested=False)) and any(_images_in(p, nested=False) for p in others)


def _shards(paths: list[Path]) -> tuple[Array, Array]:
    from pgdl.data.shards import read_shards  # a cached run need not wait for protobuf

    return read_shards(paths)


def _keras_dataset(name: str, split: Split) -> tuple[Array, Array]:
    try:
        splits = importlib.import_module(f"keras.datasets.{name}").load_data()
    except Exception as error:  # Keras raises a bare Exception when a download fails
        raise InputError(f"{name}: Keras could not download it ({error}). Give the path of a copy.") from None
    x, y = splits[split == "test"]
    return x, y


def _npz(path: Path, split: Split) -> tuple[Array, Array | None]:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path}: is not a whole .npz file. Give {KINDS}.")
    with np.load(path) as archive:
        check_expansion(archive.zip.infolist(), path)
        keys = {key.lower(): key for key in archive.files}
        other = "train" if split == "test" else "test"
        pairs = [(f"x_{split}", f"y_{split}"), (f"{split}_x", f"{split}_y"), ("x", "y"), ("images", "labels")]
        pairs += [(f"{split}_images", f"{split}_labels"), ("inputs", "labels"), ("arr_0", "arr_1")]
        for x, y in pairs:
            if x in keys:
                return archive[keys[x]], archive[keys[y]] if y in keys else None
        if split == "test" and f"x_{other}" not in keys and len(keys) == 1:
            return archive[archive.files[0]], None
    raise InputError(f"{path}: has the arrays {a_few(keys.values())}. Name them x and y, or x_{split} and y_{split}.")


def _idx(path: Path) -> Array:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        magic, rank = struct.unpack(">3sB", file.read(4))
        shape = struct.unpack(f">{rank}I", file.read(4 * rank))
        if magic != b"\0\0\x08" or math.prod(shape) > 2**33:
            raise ValueError(f"{path.name} is not an IDX file of at most 8 GB of bytes")
        return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)


def _images_in(folder: Path, *, nested: bool) -> list[Path]:
    images = [p for p in children(folder) if p.suffix.lower() in IMAGE_SUFFIXES]
    if nested:
        images += [image for inner in children(folder) if inner.is_dir() for image in _images_in(inner, nested=False)]
    return images


def _pixels(paths: list[Path]) -> Array:
    """One channel if no image has colour, else three."""
    from PIL import Image

    images = []
    for path in paths:
        try:
            with Image.open(path) as image:
                if image.mode.startswith("I;16"):  # Pillow would clip these at 255, not scale them
                    images.append(np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, axis=-1))
                else:
                    images.append(np.asarray(image.convert("RGB")))
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(f"{path}: cannot be read as an image ({error}). Remove or replace it.") from None
        if images[-1].shape != images[0].shape:
            raise InputError(
                f"{path}: is {images[-1].shape[:2]} pixels, and {paths[0].name} is {images[0].shape[:2]}. "
                "Resize the images as they were resized for training."
            )
    x = np.stack(images)
    return x[..., :1] if (x == x[..., :1]).all() else x
