"""Which of several named arrays are a split's inputs, and which its labels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from pgdl.data.kinds import input_role
from pgdl.data.labels import LABEL_NAMES
from pgdl.data.options import DataOptions
from pgdl.data.splits import Split, SplitName, role_for
from pgdl.data.stores import Store, Stored, join_stores
from pgdl.errors import InputError, suggestion
from pgdl.formats.documents import a_few

INPUT_NAMES = ("x", "images", "image", "imgs", "inputs", "input", "features", "data", "arr_0")


@dataclass(frozen=True)
class Selection:
    """Arrays by their keys. Those of `inputs` are under the names of the fields that they become."""

    inputs: dict[str, str]
    labels: str | None
    role: str | None  # None where the arrays are not split

    @classmethod
    def among(cls, keys: Iterable[str], split: Split, options: DataOptions, name: str) -> "Selection":
        keys = [key for key in keys if key not in options.ignore]
        role = role_for(split, keys)
        ours = {parsed.rest or "x": key for key in keys if (parsed := SplitName.of(key)).role == role}
        label_names = [SplitName.of(options.label).rest] if options.label else [*LABEL_NAMES, "arr_1"]
        label = next((ours.pop(known) for known in label_names if known in ours), None)
        if options.label and label is None and split == "train":
            raise InputError(f"{name}: has no array {options.label!r}; {suggestion(options.label, keys)}")
        beside_ids = [field for field in ours if input_role(field) != "other"]
        if main := next((known for known in INPUT_NAMES if known in ours), None):
            fields = [main, *beside_ids]
        elif ours and (label or beside_ids or len(ours) == 1):
            fields = [field for field in ours if field not in ("classes", "class_names", "label_names")]
        else:
            fields = []
        if not fields:
            raise InputError(f"{name}: has the arrays {a_few(keys)}. Name them x and y, or x_{split} and y_{split}.")
        return cls({field: ours[field] for field in fields}, label, role)

    def read(self, open_array: Callable[[str], Store], name: str) -> Stored:
        parts = {field: open_array(key) for field, key in self.inputs.items()}
        first, main = next(iter(parts.items()))
        if first in INPUT_NAMES and not (len(main.shape) == 2 and main.dtype.kind in "iu"):
            parts = {first: main}  # a mask beside images or features is no input
        inputs, fields = join_stores(parts, name)
        labels = None if self.labels is None else open_array(self.labels)
        if labels is not None and not isinstance(labels, np.ndarray):
            labels = labels[np.arange(labels.shape[0])]
        return Stored(inputs, labels, fields=fields)
