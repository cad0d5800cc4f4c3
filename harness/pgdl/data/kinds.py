"""What examples are (images, features or tokens), and how several inputs lie in one array."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from pgdl.arrays import Array
from pgdl.data.rows import Shape
from pgdl.errors import InputError

Kind: TypeAlias = Literal["images", "features", "tokens", "text"]  # a measure gets text as tokens
CHANNEL_COUNTS = (1, 3, 4)
_SMALLEST_SIDE = 8


@dataclass(frozen=True)
class Field:
    """One of an example's several inputs, such as its token ids or its mask."""

    name: str
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def columns_of(fields: Sequence[Field]) -> dict[str, slice]:
    """Where each field lies in a joined row."""
    ends = itertools.accumulate(field.size for field in fields)
    return {field.name: slice(end - field.size, end) for field, end in zip(fields, ends, strict=True)}


def guess_kind(shape: Shape, dtype: Any) -> Kind:
    """From one example's shape and type. Only a model can tell token ids from whole numbers in a table."""
    dtype = np.dtype(dtype)
    if len(shape) == 3 or (len(shape) > 1 and dtype == np.uint8) or (len(shape) == 2 and min(shape) >= _SMALLEST_SIDE):
        return "images"
    return "tokens" if len(shape) == 1 and dtype.kind in "iu" and dtype.itemsize > 1 else "features"


def is_flat_image(shape: Shape) -> bool:
    """Whether there are as many numbers as in a square image, grey or in colour."""
    sides = [(shape[0] / channels) ** 0.5 for channels in (1, 3)] if len(shape) == 1 else []
    return any(side >= _SMALLEST_SIDE and side.is_integer() for side in sides)


def input_role(name: str) -> Literal["mask", "types", "other"]:
    """What an input's name says of it. A mask and token types can be made from the ids."""
    name = name.casefold()
    if "mask" in name:
        return "mask"
    return "types" if "token_type" in name or "type_id" in name or "segment" in name else "other"


def is_channels_first(shape: Shape) -> bool:
    return len(shape) == 3 and shape[0] in CHANNEL_COUNTS and shape[2] not in CHANNEL_COUNTS


def has_several_inputs(x: Any) -> bool:
    """Whether `x` is a dict, tuple or list of arrays."""
    if isinstance(x, Mapping):
        return True
    return isinstance(x, tuple | list) and len(x) > 0 and all(getattr(part, "ndim", 0) > 0 for part in x)


def name_inputs(x: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    return dict(x) if isinstance(x, Mapping) else {f"input {number}": part for number, part in enumerate(x, 1)}


def join_inputs(x: Any, count: int | None = None) -> tuple[Array, tuple[Field, ...]]:
    """One array of `count` examples. Several inputs are flattened and joined along axis 1, as the fields say."""
    is_list_of_examples = isinstance(x, list) and len(x) == count
    if not has_several_inputs(x) or is_list_of_examples:
        return np.asarray(x), ()
    parts = {str(name): np.asarray(part) for name, part in name_inputs(x).items()}
    if len({len(part) for part in parts.values()}) != 1:
        lengths = ", ".join(f"{name} has {len(part)}" for name, part in parts.items())
        raise InputError(f"the inputs differ in their number of examples: {lengths}. Give one row each.")
    if len(parts) == 1:
        return next(iter(parts.values())), ()
    fields = tuple(Field(name, part.shape[1:]) for name, part in parts.items())
    return np.concatenate([part.reshape(len(part), -1) for part in parts.values()], axis=1), fields
