"""Folders of images: which are splits, which are classes, and what each holds."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pgdl.data.splits import Split, SplitName, choose_split, role_for
from pgdl.data.unread import UNREAD_IMAGE_SUFFIXES, describe_unread
from pgdl.errors import InputError
from pgdl.formats.documents import is_debris, natural

IMAGE_SUFFIXES = (
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".jp2", ".bmp", ".dib", ".gif"),
    *(".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm", ".pbm", ".pnm"),
)


@dataclass(frozen=True)
class Listing:
    """What one folder holds, without debris, in an order that does not depend on the file system."""

    path: Path
    files: list[str]
    folders: list[Path]

    @classmethod
    def of(cls, path: Path) -> "Listing":
        with os.scandir(path) as found:
            entries = sorted((entry for entry in found if not is_debris(entry.name)), key=lambda e: natural(e.name))
        folders = [path / entry.name for entry in entries if entry.is_dir()]
        return cls(path, [entry.name for entry in entries if not entry.is_dir()], folders)

    @property
    def images(self) -> list[Path]:
        return [self.path / name for name in self.files if name.lower().endswith(IMAGE_SUFFIXES)]


@dataclass(frozen=True)
class ClassFolders:
    members: dict[str, list[Path]]  # by class, empty ones included
    split_inside: bool  # each class has folders for the splits


def split_folders(listing: Listing) -> list[Path]:
    """The subfolders that are splits. There are none where `train` is a class, as it is beside `bus` and `car`."""
    named = {folder: parsed for folder in listing.folders if (parsed := SplitName.of(folder.name)).role}
    if not named:
        return []
    # The training split, or else any, is looked into: a split holds classes or files of data, and a class images.
    first = min(named, key=lambda folder: (named[folder].role != "train", named[folder].rest))
    inside, roles = Listing.of(first), {parsed.role for parsed in named.values()}
    if not any(_holds_images(folder) for folder in listing.folders if folder not in named):
        is_a_wrapper = len(named) == 1 and named[first].rest
        are_classes = inside.images and len({parsed.rest for parsed in named.values()}) > 1  # bullet_train, test_tube
        return [] if is_a_wrapper or are_classes else list(named)
    if not _holds_images(first):
        return list(named) if inside.files else []
    holds_classes = not inside.images and len(inside.folders) > 1
    return list(named) if holds_classes and (not named[first].rest or len(roles) > 1) else []


def class_folders(listing: Listing, split: Split) -> ClassFolders:
    """In alphabetical order, as in `keras.utils.image_dataset_from_directory`, with all the images below each."""
    classes = [Listing.of(folder) for folder in sorted(listing.folders, key=lambda folder: folder.name)]
    filled = [inner for inner in classes if inner.images or inner.folders]
    if not filled or not all(map(_is_split_inside, filled)):
        return ClassFolders({inner.path.name: images_below(inner) for inner in classes}, split_inside=False)
    names = {folder.name for inner in filled for folder in inner.folders}
    role = role_for(split, names) or choose_split(split, sorted(names), listing.path)
    members = {
        inner.path.name: [
            image
            for folder in inner.folders
            if SplitName.of(folder.name).role == role
            for image in images_below(Listing.of(folder))
        ]
        for inner in classes
    }
    return ClassFolders(members, split_inside=True)


def images_below(listing: Listing) -> list[Path]:
    """A folder's own images, and then those of each folder in it. None is left out without a word."""
    images = []
    for inner in walk(listing):
        if unread := [name for name in inner.files if name[name.rfind(".") :].lower() in UNREAD_IMAGE_SUFFIXES]:
            raise InputError(f"{inner.path / unread[0]}: {describe_unread(Path(unread[0]))}")
        images += inner.images
    return images


def walk(listing: Listing, above: Sequence[Path] = ()) -> Iterator[Listing]:
    """Follows links, except those that lead back up."""
    yield listing
    for folder in listing.folders:
        visited = [*above, listing.path.resolve()]
        if not any(place.is_relative_to(folder.resolve()) for place in visited):
            yield from walk(Listing.of(folder), visited)


def _holds_images(folder: Path) -> bool:
    return any(inner.images for inner in walk(Listing.of(folder)))


def _is_split_inside(listing: Listing) -> bool:
    return not listing.images and all(SplitName.of(folder.name).role for folder in listing.folders)
