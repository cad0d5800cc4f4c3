"""What a model's own files say about its inputs and its classes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pgdl.data.examples import Data
from pgdl.data.pictures import Preprocessing
from pgdl.data.rows import Shape
from pgdl.data.texts import Tokenizer
from pgdl.errors import InputError
from pgdl.formats.documents import a_few


@dataclass(frozen=True)
class Declared:
    preprocessing: Preprocessing | None = None
    tokenizer: Tokenizer | None = None
    padding_id: int = 0
    classes: tuple[tuple[str, ...], ...] = ()  # the names by which each output is known

    def preprocessing_for(self, data: Data) -> Preprocessing | None:
        """It is for raw pixels. Numbers that the user has prepared, or has given a scale for, are left as they are."""
        is_raw = data.kind == "images" and len(data.shape) > 1 and data.encoding.pixel_range
        return self.preprocessing if is_raw and not data.encoding.scale_given else None

    def input_shapes(self, data: Data | None) -> list[Shape]:
        """Those that this data has once it is prepared, or that any would; none if it is taken as it is."""
        if self.preprocessing and (data is None or self.preprocessing_for(data)):
            return [self.preprocessing.shape]
        if self.tokenizer and (data is None or data.kind == "text"):
            return self.tokenizer.shapes(data)
        return []

    def outputs_for(self, data: Data) -> list[int] | None:
        """The output for each of the data's classes, where the model knows them by name."""
        names = data.encoding.class_names
        if data.encoding.classes_given or not names:
            return None
        outputs = _outputs_named(self.classes, names)
        if None not in outputs and len(set(outputs)) == len(outputs):
            return [output for output in outputs if output is not None]
        known = {index: output for index, output in enumerate(outputs) if output is not None}
        # If most names are the model's, and in another order, then to go by position would be wrong.
        if 2 * len(known) >= len(names) and any(index != output for index, output in known.items()):
            unknown = [name for name, one in zip(names, outputs, strict=True) if one is None or outputs.count(one) > 1]
            raise InputError(
                f"the model names its classes, and none of them is just {a_few(map(repr, unknown))}. Use its names, "
                "or list yours in the order of its outputs with --classes."
            )
        return None


def _outputs_named(classes: Sequence[Sequence[str]], names: Sequence[str]) -> list[int | None]:
    """By an output's first name, or else by any that no other output has."""
    by_first: dict[str, set[int]] = defaultdict(set)
    by_any: dict[str, set[int]] = defaultdict(set)
    for output, own_names in enumerate(classes):
        for position, name in enumerate(own_names):
            (by_any if position else by_first)[_plain(name)].add(output)
    candidates = [by_first[_plain(name)] or by_any[_plain(name)] for name in names]
    return [min(outputs) if len(outputs) == 1 else None for outputs in candidates]


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()
