"""What was decided about some data, in words for the user to check."""

from dataclasses import dataclass

from pgdl.data.examples import Data
from pgdl.data.kinds import Kind
from pgdl.formats.documents import a_few

_CLASSES_SHOWN = 6


@dataclass(frozen=True)
class Description:
    examples: int
    kind: Kind
    shape: tuple[int, ...]  # of one example, before it is fitted to a model
    scaling: str
    numbering: str
    classes: tuple[str, ...]  # the name of each index, where classes have names
    label_column: str | None

    @classmethod
    def of(cls, data: Data) -> "Description":
        encoding = data.encoding
        steps = [f"divided by {encoding.pixel_range:,}"] if encoding.pixel_range else []
        if encoding.scaling:
            steps = [encoding.scaling]
        scaling = " and ".join([*(steps or ["as stored"]), *(["channels moved last"] * encoding.channels_first)])
        if encoding.class_names:
            numbering = a_few((f"{index} = {name}" for index, name in enumerate(encoding.class_names)), _CLASSES_SHOWN)
        else:
            numbering = "the labels as they are"
        return cls(len(data), data.kind, data.shape, scaling, numbering, encoding.class_names, encoding.label_column)
