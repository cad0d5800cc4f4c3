"""Training examples, and the seeded draws that measures make from them."""

import zlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, get_args

import numpy as np
from annotated_types import Ge

from pgdl.arrays import Array
from pgdl.data.kinds import Field, Kind, guess_kind, join_inputs
from pgdl.data.rows import Rows, Shape, digest_of_array
from pgdl.errors import InputError

Samples: TypeAlias = Annotated[int, Ge(1)] | Literal["all"]


@dataclass(frozen=True)
class Encoding:
    """What a reader found in the owner's files and changed, which fitting the data to a model may need to undo."""

    pixel_range: int | None = None  # whole-number pixels were divided by this
    channels_first: bool = False  # as they were stored; they are last now
    class_names: tuple[str, ...] = ()  # in the order of their indices, where classes have names
    label_values: tuple[int, ...] = ()  # those of the training set, where labels are numbers but not 0, 1, 2...
    columns: tuple[str, ...] = ()  # of a table's inputs
    label_column: str | None = None
    scaling: str | None = None  # the name of any other that was applied
    scale_given: bool = False  # by the user, whose word goes before what a model declares
    classes_given: bool = False  # likewise


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Data:
    """Inputs `x` (float32, channels last) and their class indices `y`.

    `x` is an array, `Rows`, or a dict or tuple of arrays for a model with several inputs. `inputs` gives the same
    rows as `x`, and reads only those that are indexed. Every draw depends on `seed` alone, so all models of a task
    see the same examples and the same noise.
    """

    inputs: Rows
    y: Array
    seed: int
    kind: Kind
    fields: tuple[Field, ...]  # empty for a single input
    stored_shape: Shape | None  # an example's shape before it was fitted to a model; None until it has been
    encoding: Encoding
    held_out: Rows | None  # behind `unlabelled`

    def __init__(
        self,
        x: Any = None,
        y: Any = None,
        seed: int = 0,
        *,
        kind: Kind | None = None,
        fields: tuple[Field, ...] = (),
        stored_shape: Shape | None = None,
        encoding: Encoding | None = None,
        held_out: Array | Rows | None = None,
        inputs: Rows | None = None,  # `dataclasses.replace` passes this, and so need not read `x`
    ) -> None:
        if x is not None and inputs is not None and encoding:  # new inputs need not be at the scale of the old
            encoding = replace(encoding, pixel_range=None)
        x, y = inputs if x is None else x, np.asarray(y)
        if x is None or not y.ndim:
            raise InputError("Data needs inputs and their labels. Call it as Data(x, y).")
        if kind not in (None, *get_args(Kind)):
            raise InputError(f"the kind {kind!r} is unknown. Give one of {', '.join(get_args(Kind))}.")
        if not isinstance(x, Rows):
            x, joined = join_inputs(x, len(y))
            fields = joined or fields
        if x.shape[1:] != (sum(field.size for field in fields),):
            fields = ()
        if encoding and encoding.label_values and np.array_equal(np.unique(y), range(len(encoding.label_values))):
            encoding = replace(encoding, label_values=())  # the caller has numbered them from 0
        vars(self).update(
            inputs=Rows.of(x),
            y=y,
            seed=seed,
            kind=kind or guess_kind(x.shape[1:], getattr(x, "dtype", np.float32)),
            fields=fields,
            stored_shape=stored_shape,
            encoding=encoding or Encoding(),
            held_out=None if held_out is None else Rows.of(held_out),
        )

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        return f"Data({len(self)} examples of shape {self.shape}, kind={self.kind!r}, seed={self.seed})"

    @property
    def shape(self) -> Shape:
        """Of one example."""
        return self.inputs.shape[1:]

    if TYPE_CHECKING:
        x: Array  # so that type checkers accept `dataclasses.replace(data, x=...)`
    else:

        @property
        def x(self) -> Array:
            """All the inputs, read at first use and then kept. `inputs` follows any change to them."""
            array = self.inputs.to_array()
            vars(self).update(inputs=Rows.of(array))
            return array

    @property
    def unlabelled_inputs(self) -> Rows:
        """Inputs from outside the training set, for a measure that declares that it wants them."""
        if self.held_out is None:
            raise InputError(
                "this measure was given no unlabelled inputs; declare them with "
                "@pgdl.measure(unlabelled=True), which puts it outside the competition's rule."
            )
        return self.held_out

    @property
    def unlabelled(self) -> Array:
        """All of `unlabelled_inputs`, read at first use and then kept."""
        array = self.unlabelled_inputs.to_array()
        vars(self).update(held_out=Rows.of(array))
        return array

    @property
    def identity(self) -> str:
        """Differs whenever anything that a measure can see of the data may differ, the seed included."""
        held_out = None if self.held_out is None else self.held_out.identity
        labels = digest_of_array(self.y)
        meaning = self.kind, self.fields, self.stored_shape, self.encoding
        return repr((self.inputs.identity, labels, held_out, self.seed, meaning))

    def labels_for(self, classes: int) -> Array:
        """`y` as outputs of a model with this many. If it has one for each of the labels 1 to K, they count from 0."""
        values, names = self.encoding.label_values, self.encoding.class_names
        if len(values) == classes:
            if len(unknown := np.setdiff1d(self.y, values)):
                raise InputError(f"the label {unknown[0]} is not among those of the training set. Remove its examples.")
            return np.searchsorted(values, self.y)
        if (highest := self.y.max(initial=0)) >= classes:
            advice = (
                f" ({names[highest]!r}). Name the model's own classes with --classes" if highest < len(names) else ""
            )
            raise InputError(f"the model has {classes} classes, and the data has the label {highest}{advice}.")
        return self.y

    def rng(self, purpose: str = "") -> np.random.Generator:
        """A fresh generator that depends on the seed and on `purpose`, and on nothing drawn before."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode())])

    def noise(self, shape: tuple[int, ...], purpose: str = "") -> "Noise":
        """Standard normal noise of this shape for each example, drawn only as `Network.map` slices it."""
        return Noise(len(self), shape, (self.seed, zlib.crc32(purpose.encode())))

    def take(self, indices: Array | slice) -> "Data":
        """The examples that an index array, mask or slice selects."""
        return replace(self, inputs=self.inputs.take(indices), y=self.y[indices])

    def sample(self, samples: Samples, *, balanced: bool = False, draw: int = 0) -> "Data":
        """A random subset without repeats, or all of the data if there is no more than that.

        A smaller sample is the start of a larger one. With `balanced`, the classes take turns. Each `draw`
        is independent of the others.
        """
        if samples == "all" or samples >= len(self):
            return self
        order = self.rng(f"sample {draw}").permutation(len(self))
        if balanced:
            turn = np.empty(len(self), int)
            for members in by_class(self.y[order]):
                turn[members] = np.arange(len(members))
            order = order[np.argsort(turn, kind="stable")]
        return self.take(order[:samples])

    def class_members(self) -> list[Array]:
        """For each class that occurs, the indices of its examples."""
        return by_class(self.y)


@dataclass(frozen=True)
class Noise:
    """Each row has a generator of its own, so no value depends on the size of a batch."""

    count: int
    shape: tuple[int, ...]
    key: tuple[int, int]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, rows: slice) -> Array:
        numbers = range(self.count)[rows]
        noise = np.empty((len(numbers), *self.shape), np.float32)
        for row, number in zip(noise, numbers, strict=True):
            np.random.Generator(np.random.SFC64([*self.key, number])).standard_normal(dtype=np.float32, out=row)
        return noise


def by_class(labels: Array) -> list[Array]:
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
