"""From labels as people keep them (names, numbers or one-hot rows) to class indices."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pgdl.arrays import Array
from pgdl.errors import InputError
from pgdl.formats.documents import a_few

MAX_CLASSES = 2**20
LABEL_NAMES = ("y", "label", "labels", "target", "targets", "class")


@dataclass(frozen=True)
class Numbering:
    """One for all the splits of a data set. With neither field, the labels are the class indices."""

    names: tuple[str, ...] = ()  # in the order of their indices
    values: tuple[int, ...] = ()  # the numbers that occur in the training set, where they are not 0, 1, 2...

    @classmethod
    def of(cls, labels: Array, name: str) -> "Numbering":
        """From the training set's plain labels. Names are sorted, as Keras and scikit-learn sort them."""
        distinct = np.unique(labels).tolist()
        if labels.dtype.kind == "U":
            _refuse_spellings(distinct, name)
            return cls(names=tuple(distinct))
        if distinct == [-1, 1]:
            return cls(names=("-1", "1"))
        return cls(values=() if distinct == list(range(len(distinct))) else tuple(distinct))

    def includes(self, names: Sequence[str]) -> bool:
        """Whether there are such names, and each is that of one of these classes."""
        return bool(names) and set(map(_loosely, names)) <= set(map(_loosely, self.names))

    def indices(self, labels: Array, name: str) -> Array:
        if not self.names:
            if labels.dtype.kind == "U" or labels.min() < 0 or labels.max() >= MAX_CLASSES:
                raise InputError(
                    f"{name}: has the labels {a_few(map(str, np.unique(labels)))}. Give class indices from 0, or "
                    "list the labels in the order of the model's outputs with --classes."
                )
            return labels
        distinct, inverse = np.unique(labels, return_inverse=True)
        loosely = {_loosely(known): index for index, known in enumerate(self.names)}
        exactly = {known: index for index, known in enumerate(self.names)}
        unpadded = {known.lstrip("0") or "0": index for known, index in exactly.items() if known.isdecimal()}
        if labels.dtype.kind == "i" and unpadded.keys() >= set(map(str, distinct.tolist())):
            loosely |= unpadded  # a table's 01 was read as 1
        found = {label: exactly.get(label, loosely.get(_loosely(label))) for label in map(str, distinct.tolist())}
        unknown = [label for label, index in found.items() if index is None]
        if not unknown:
            return np.array(list(found.values()), np.int64)[inverse]
        if labels.dtype.kind == "i" and len(unknown) == len(found) and 0 <= distinct[0] <= distinct[-1] < len(exactly):
            return labels  # indices already, which the names only explain
        raise InputError(
            f"{name}: has examples of {a_few(unknown)}, and the classes are {a_few(self.names)}. Remove those "
            "examples, or list all the classes in the order of the model's outputs with --classes."
        )


def plain_labels(labels: Array, count: int, name: str) -> Array:
    """One whole number (int64) or one name (str) for each of `count` examples."""
    if labels.shape[:1] != (count,) or not labels.size:
        raise InputError(f"{name}: has {count} inputs and labels of shape {labels.shape}. Give one each.")
    labels = labels.reshape(count, -1)
    if labels.dtype.kind == "O":
        import pandas as pd

        if pd.isna(labels).any() or (labels == "").any():
            raise InputError(f"{name}: some labels are missing. Remove those examples.")
        labels = np.array(labels.tolist())
    if labels.dtype.kind in "US" and labels.shape[1:] == (1,):
        names = np.char.decode(labels[:, 0], "utf-8") if labels.dtype.kind == "S" else labels[:, 0]
        distinct, inverse = np.unique(names, return_inverse=True)
        return np.asarray(np.array([unicodedata.normalize("NFC", text.strip()) for text in distinct.tolist()])[inverse])
    if labels.dtype.kind in "biuf" and labels.ndim == 2:
        if labels.shape[1] > 1 and np.allclose(labels.sum(axis=1), 1, atol=1e-3):
            return np.asarray(labels.argmax(axis=1))
        numbers = labels[:, 0].astype(np.float64)
        if labels.shape[1] == 1 and np.all((numbers == np.round(numbers)) & (np.abs(numbers) < 2**53)):
            return numbers.astype(np.int64)
    raise InputError(
        f"{name}: labels must be names, class indices from 0, or one-hot rows. pgdl takes one class for each example."
    )


def _loosely(label: str) -> str:
    """Without case, width of letters, runs of spaces, or a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")


def _refuse_spellings(names: Sequence[str], name: str) -> None:
    seen: dict[str, str] = {}
    for label in names:
        if (other := seen.setdefault(_loosely(label), label)) != label:
            raise InputError(
                f"{name}: has the labels {other!r} and {label!r}, which may be one class or two. List the classes "
                "in the order of the model's outputs with --classes."
            )
