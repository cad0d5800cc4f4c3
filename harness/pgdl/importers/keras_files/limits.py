"""Keras allocates whatever a config declares before it looks at the stored weights, so building is held to limits."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any
from unittest import mock

from pgdl.importers.keras_files.vetting import Refused

MAX_NUMBERS = 2**29  # in a model's weights, and in one example's activation


@contextlib.contextmanager
def limited_weights(layer_class: Any) -> Iterator[None]:
    """Refuses the weight that would pass the limit. Neither Keras has a hook for that, so `add_weight` is wrapped."""
    add_weight, total = layer_class.add_weight, 0

    def counted(layer: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal total
        positional = (item for item in args[:2] if not isinstance(item, str))  # the name comes first or is left out
        shape = kwargs["shape"] if "shape" in kwargs else next(positional, None)
        total += 1 if shape is None else math.prod(int(size or 1) for size in shape)
        if total > MAX_NUMBERS:
            raise Refused(f"the model's weights pass the limit of {MAX_NUMBERS:,} numbers.")
        return add_weight(layer, *args, **kwargs)

    with mock.patch.object(layer_class, "add_weight", counted):
        yield


def check_activation(name: str, shape: tuple[int | None, ...]) -> None:
    """`shape` is that of one example; an unknown size counts as one."""
    if not 0 < math.prod(1 if size is None else size for size in shape) <= MAX_NUMBERS:
        raise Refused(f"the output {shape} of {name!r} is empty or passes the limit of {MAX_NUMBERS:,} numbers.")
