"""From a path to the files of one split, and the reader for them. Nothing large is read here."""

import importlib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pgdl.data import array_files, folders
from pgdl.data.folders import IMAGE_SUFFIXES, Listing
from pgdl.data.images import ImageStore
from pgdl.data.named_arrays import INPUT_NAMES, Selection
from pgdl.data.options import DataOptions
from pgdl.data.splits import Split, SplitName, choose_split, role_for
from pgdl.data.stores import Store, Stored
from pgdl.data.unread import FORMS, describe_unread, identify_contents
from pgdl.errors import InputError
from pgdl.formats.documents import a_few
from pgdl.formats.locations import locate

KERAS_DATASETS = ("cifar10", "cifar100", "fashion_mnist", "mnist")
_SHARD = re.compile(r".*\.(tfrecords?|tfrec)(-\d+-of-\d+)?(\.gz)?", re.IGNORECASE)
_TABLE = re.compile(r".*\.((csv|tsv|tab)(\.gz)?|parquet|pq)", re.IGNORECASE)
_IDX = re.compile(r"(.*?)[-._]?(idx\d)?[-._]?ubyte(\.gz)?", re.IGNORECASE)


@dataclass(frozen=True)
class Found:
    """One split's files. `read` is given the training split, if this is another and that is known."""

    name: str
    files: list[Path]
    read: Callable[[Callable[[], Stored | None]], Stored]
    variant: str = ""  # what decides the examples besides the files' contents
    training: Path | str | None = None  # where the training split lies, if this is another


def find(location: str | Path, split: Split, options: DataOptions) -> Found:
    """Data that has no splits serves as either."""
    path, name = locate(location), str(location)
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{name}: is a pipe or a device, and the data is read more than once. Save it as a file.")
    if path.exists():
        found = _in_file(path, split, options) if path.is_file() else _in_folder(Listing.of(path), split, options)
        return replace(found, training=found.training or _training_beside(path))
    if (dataset := name.lower().replace("-", "_")) in KERAS_DATASETS:
        return Found(name, [], lambda _: _keras_dataset(dataset, split), f"{dataset} {split}")
    raise InputError(f"{name}: no such file or folder. Give {FORMS}.")


def _training_beside(path: Path) -> Path | None:
    """For `data/test` or `test.csv`, the `data/train` or `train.csv` that decides how classes are numbered."""
    path = path.absolute()
    path = path.parent if path.parent.name == path.name else path  # as unpacking an archive leaves it
    own = SplitName.of(path.name)
    if own.role in (None, "train"):
        return None
    twins = [other for other in path.parent.iterdir() if SplitName.of(other.name) == SplitName("train", own.rest)]
    return twins[0] if len(twins) == 1 else None


def _in_file(path: Path, split: Split, options: DataOptions) -> Found:
    name, suffix = str(path), path.suffix.lower()
    if _SHARD.fullmatch(path.name):
        return _shards(name, [path])
    if _TABLE.fullmatch(path.name):
        return _table([path], options)
    if suffix == ".npy" or _IDX.fullmatch(path.name):
        return Found(name, [path], lambda _: Stored(_open_array_file(path)))
    if suffix in IMAGE_SUFFIXES:
        return _images(name, [path], {}, options)
    if unread := describe_unread(path):
        raise InputError(f"{name}: {unread}")
    if suffix != ".npz" and (other := identify_contents(path)) != "a zip archive":
        raise InputError(f"{name}: is {other or 'of no form that pgdl knows'}. Give {FORMS}, under its usual suffix.")
    return _arrays(path, [path], array_files.npz_keys(path), split, options)


def _in_folder(listing: Listing, split: Split, options: DataOptions) -> Found:
    path = listing.path
    if (path / "dataset_1").is_dir():
        return _in_folder(Listing.of(path / "dataset_1"), split, options)
    if splits := folders.split_folders(listing):
        names = [folder.name for folder in splits]
        found = _in_folder(Listing.of(path / choose_split(split, names, path)), split, options)
        return replace(found, training=path if split == "test" and role_for("train", names) else None)
    if shards := [name for name in listing.files if _SHARD.fullmatch(name)]:
        unpacked = [name for name in shards if not (name.endswith(".gz") and name[:-3] in shards)]
        return _of_split(path, unpacked, split, lambda files: _shards(str(path), files))
    unpacked_last = sorted(listing.files, key=lambda name: not name.endswith(".gz"))  # so it replaces a packed copy
    if idx := {match[1]: name for name in unpacked_last if (match := _IDX.fullmatch(name))}:
        keys = {re.sub(r"^.*?(?=train|test|t10k|images|labels)", "", key): name for key, name in idx.items()}
        if len(keys) < len(idx):
            raise InputError(f"{path}: has {a_few(sorted(idx.values()))}. Keep those of one data set.")
        return _arrays(path, [path / name for name in keys.values()], list(keys), split, options)
    classes = folders.class_folders(listing, split)
    if sum(map(bool, classes.members.values())) == 1 and any(map(_holds_a_whole_split, listing.files)):
        return _other_files(listing, split, options)  # one folder of pictures beside a table is not a class
    if len(listing.folders) == 1 and not listing.images and _is_a_wrapper(listing.folders[0], classes):
        return _in_folder(Listing.of(listing.folders[0]), split, options)
    if files := [file for members in classes.members.values() for file in members]:
        found = _images(str(path), files, {name: len(members) for name, members in classes.members.items()}, options)
        return replace(found, training=path if classes.split_inside and split == "test" else None)
    if files := folders.images_below(listing):
        return _images(str(path), files, {}, options)
    return _other_files(listing, split, options)


def _is_a_wrapper(folder: Path, classes: folders.ClassFolders) -> bool:
    """Whether the only folder is the data set, as an archive leaves it, and not its only class."""
    inside = Listing.of(folder)
    if not classes.members[folder.name]:
        return bool(inside.files or inside.folders)
    return not inside.images and (len(inside.folders) > 1 or classes.split_inside)


def _holds_a_whole_split(name: str) -> bool:
    return bool(_TABLE.fullmatch(name)) or name.lower().endswith(".npz")


def _other_files(listing: Listing, split: Split, options: DataOptions) -> Found:
    path = listing.path
    if arrays := [path / name for name in listing.files if name.lower().endswith(".npy")]:
        return _arrays(path, arrays, [file.stem for file in arrays], split, options)
    if whole := [name for name in listing.files if _holds_a_whole_split(name)]:

        def one_file(files: list[Path]) -> Found:
            if len(files) > 1 and all(file.suffix == ".parquet" for file in files):
                return _table(files, options)
            if len(files) > 1:
                raise InputError(f"{path}: holds {a_few(file.name for file in files)}. Give the one that you mean.")
            return _in_file(files[0], split, options)

        return _of_split(path, whole, split, one_file)
    examples = {Path(name).suffix: inner.path / name for inner in folders.walk(listing) for name in inner.files}
    suffixes = Counter(Path(name).suffix for inner in folders.walk(listing) for name in inner.files)
    if not suffixes:
        raise InputError(f"{path}: holds no {split} data. Give {FORMS}.")
    example = examples[suffixes.most_common(1)[0][0]]
    fault = describe_unread(example) or f"is not of a form that pgdl reads there. Give {FORMS}."
    raise InputError(f"{path}: holds no {split} data that pgdl reads. {example.relative_to(path)} {fault}")


def _of_split(folder: Path, names: list[str], split: Split, reader: Callable[[list[Path]], Found]) -> Found:
    """Of files such as `train-0.tfrecord` and `test-0.tfrecord` in one folder, those of the split."""
    roles = {SplitName.of(name).role for name in names} - {None}
    if not roles or (len(roles) == 1 and all(SplitName.of(name).role for name in names)):
        return reader([folder / name for name in names])
    # Beside a test set, a file with a plain name is the training set. Beside a training set it could be anything.
    role = role_for(split, names) or (None if split == "train" else "test")
    chosen = [folder / name for name in names if SplitName.of(name).role == role]
    found = reader(chosen or [folder / choose_split(split, names, folder)])
    return replace(found, training=folder if split == "test" and "train" in roles else None)


def _shards(name: str, files: list[Path]) -> Found:
    def read(_: object) -> Stored:
        from pgdl.data.shards import read_shards  # a cached run need not wait for protobuf

        return read_shards(files)

    return Found(name, files, read)


def _table(files: list[Path], options: DataOptions) -> Found:
    def read(training: Callable[[], Stored | None]) -> Stored:
        from pgdl.data.table_files import read_delimited, read_parquet
        from pgdl.data.tables import read_frame

        frame = read_parquet(files) if files[0].suffix.lower() in (".parquet", ".pq") else read_delimited(files[0])
        return read_frame(frame, name, options, training())

    name = str(files[0] if len(files) == 1 else files[0].parent)
    return Found(name, files, read)


def _arrays(path: Path, files: list[Path], keys: Sequence[str], split: Split, options: DataOptions) -> Found:
    """Named arrays: those of an `.npz` at `path`, or one in each file of the folder there."""
    selection, name = Selection.among(keys, split, options, str(path)), str(path)
    has_training = role_for("train", keys) or any(key.lower() in INPUT_NAMES for key in keys)
    training = path if selection.role not in (None, "train") and has_training else None
    variant = repr((selection.inputs, selection.labels))
    if path.is_file():
        return Found(
            name,
            files,
            lambda _: selection.read(lambda key: array_files.open_npz_member(path, key), name),
            variant,
            training,
        )
    by_key = dict(zip(keys, files, strict=True))
    used = [by_key[key] for key in (*selection.inputs.values(), selection.labels) if key is not None]
    return Found(
        name, used, lambda _: selection.read(lambda key: _open_array_file(by_key[key]), name), variant, training
    )


def _open_array_file(path: Path) -> Store:
    return array_files.open_npy(path) if path.suffix.lower() == ".npy" else array_files.open_idx(path)


def _images(name: str, files: list[Path], class_sizes: dict[str, int], options: DataOptions) -> Found:
    def read(training: Callable[[], Stored | None]) -> Stored:
        first = training()
        if first and isinstance(first.inputs, ImageStore):
            _, height, width, channels = first.inputs.shape
            store = ImageStore.of(files, (height, width), channels)
        else:
            store = ImageStore.of(files, options.image_size)
        labels = np.repeat(list(class_sizes), list(class_sizes.values())) if class_sizes else None
        return Stored(store, labels, "images", class_names=tuple(class_sizes))

    return Found(name, files, read, repr(class_sizes))


def _keras_dataset(name: str, split: Split) -> Stored:
    try:
        splits = importlib.import_module(f"keras.datasets.{name}").load_data()
    except Exception as error:  # Keras raises a bare Exception when a download fails
        raise InputError(f"{name}: Keras could not download it ({error}). Give the path of a copy.") from None
    return Stored(*splits[split == "test"])
