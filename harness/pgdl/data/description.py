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
    channels_moved_last: bool
    scaling: str
    numbering: str
    classes: tuple[str, ...]  # the name of each index, where classes have names
    columns: tuple[str, ...]  # of a table's inputs, in the order in which they are fed
    label_column: str | None

    @classmethod
    def of(cls, data: Data) -> "Description":
        encoding = data.encoding
        scaling = encoding.scaling or (f"divided by {encoding.pixel_range:,}" if encoding.pixel_range else "as stored")
        if encoding.class_names:
            numbering = a_few((f"{index} = {name}" for index, name in enumerate(encoding.class_names)), _CLASSES_SHOWN)
        else:
            numbering = "the labels as they are"
        return cls(
            examples=len(data),
            kind=data.kind,
            shape=data.shape,
            channels_moved_last=encoding.channels_first,
            scaling=scaling,
            numbering=numbering,
            classes=encoding.class_names,
            columns=encoding.columns,
            label_column=encoding.label_column,
        )
