"""A model as a flat list of steps, with its weights kept apart so that one trace serves many models."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pgdl.backends.tensors import Tensor, ops
from pgdl.errors import Unsupported
from pgdl.network.linear import Linear, Stored

Kind = Literal["input", "layer", "activation", "pooling", "affine", "normalization", "other", "unknown"]


@dataclass(eq=False)
class Step:
    """One operation. `identity` is equal for steps that compute the same thing from the same weights."""

    name: str
    kind: Kind
    inputs: list["Step"]
    shape: tuple[int, ...]  # of one example's output
    identity: Any = None
    # Takes the inputs' tensors and the tensors of `weights`; a layer has `linear` and `stored` instead.
    function: Callable[[Sequence[Tensor], Sequence[Tensor]], Tensor] | None = None
    weights: tuple[int, ...] = ()
    linear: Linear | None = None
    stored: Stored | None = None
    fused: bool = False  # an activation that Keras applies inside the layer before it
    source: Any = None  # the Keras layer or operation

    @property
    def operation(self) -> str:
        """One name for Keras's function, layer and operation of the same thing: "leakyrelu"."""
        return str(getattr(self.source, "__name__", type(self.source).__name__)).lower().replace("_", "")

    @property
    def channels_first(self) -> bool:
        return getattr(self.source, "data_format", None) == "channels_first"


@dataclass(frozen=True)
class Site:
    """A place in a network at which a tensor can be read, changed or differentiated."""

    index: int
    kind: Kind
    shape: tuple[int, ...]
    inputs: tuple[int, ...]
    name: str = field(compare=False)
    channels_first: bool = False  # of a convolution's or a pooling's output

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Graph:
    """The steps that the output needs, in the order given: the input first and the logits last."""

    def __init__(self, steps: list[Step], output: Step) -> None:
        needed = {steps[0], output}
        for step in reversed(steps):
            if step in needed:
                needed.update(step.inputs)
        self.steps = [step for step in steps if step in needed]
        index = {step: position for position, step in enumerate(self.steps)}
        self.sites = tuple(
            Site(
                index[step],
                step.kind,
                step.shape,
                tuple(map(index.__getitem__, step.inputs)),
                step.name,
                step.channels_first,
            )
            for step in self.steps
        )
        self.layers = [index[step] for step in self.steps if step.kind == "layer"]
        self.other_weights = sorted({weight for step in self.steps for weight in step.weights})
        self._signature = (self.sites, tuple((step.linear, step.identity, step.weights) for step in self.steps))
        self._hash = hash(self._signature)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Graph) and self._signature == other._signature)

    def require_layers(self) -> None:
        """Weights of an unknown kind must not be skipped in silence by a measure that goes layer by layer."""
        for step in self.steps:
            if step.kind == "unknown":
                raise Unsupported(
                    f"this measure works layer by layer, and cannot see into {step.name!r} "
                    f"({type(step.source).__name__}); measures that need only logits can"
                )
        if not self.layers:
            raise Unsupported("this measure works layer by layer, and the model has no convolution or dense layer")

    @functools.cached_property
    def consumers(self) -> list[list[int]]:
        consumers: list[list[int]] = [[] for _ in self.sites]
        for site in self.sites:
            for source in site.inputs:
                consumers[source].append(site.index)
        return consumers

    @functools.cached_property
    def products(self) -> int:
        """The multiplications of its layers, for one example."""
        return sum(math.prod(step.shape + step.linear.kernel_shape[:-1]) for step in self.steps if step.linear)

    def tail(self, layers: int) -> tuple["Graph", list[int], bool]:
        """What depends on the last `layers` layers, as a graph whose input is all that it takes from the rest.

        Also returns the sites of those tensors, in the order in which they are flattened and joined, and
        whether the only one is to be averaged over its positions first.
        """
        moving = set(self.layers[-layers:])
        for site in self.sites:
            if moving.intersection(site.inputs):
                moving.add(site.index)
        frontier = sorted({source for index in moving for source in self.sites[index].inputs} - moving)
        first = self.steps[min(moving)]
        if len(moving) == 2 and first.linear and first.linear.pointwise and _averages(self.steps[-1], first):
            # The mean of a pointwise map is the map of the mean, at a fraction of the arithmetic.
            channels, classes = first.linear.kernel_shape[-2:]
            start = Step("features", "input", [], (channels,))
            dense = Step(first.name, "layer", [start], (classes,), linear=Linear((channels, classes), (channels,)))
            return Graph([start, dense], dense), frontier, True
        start = Step("features", "input", [], (sum(self.sites[index].size for index in frontier),))
        copies, offset = {}, 0
        for index in frontier:
            site = self.sites[index]
            unpack = functools.partial(_unpack, offset, site.shape)
            copies[index] = Step(site.name, "other", [start], site.shape, ("unpack", offset), unpack)
            offset += site.size
        for index in sorted(moving):
            inputs = [copies[source] for source in self.sites[index].inputs]
            copies[index] = replace(self.steps[index], inputs=inputs)
        return Graph([start, *copies.values()], copies[len(self.steps) - 1]), frontier, False


def _averages(step: Step, layer: Step) -> bool:
    averages = step.operation.startswith("globalaveragepooling")
    return averages and step.inputs == [layer] and not step.channels_first


def _unpack(offset: int, shape: tuple[int, ...], inputs: Sequence[Tensor], _: Sequence[Tensor]) -> Tensor:
    return ops.reshape(inputs[0][:, offset : offset + math.prod(shape)], (-1, *shape))
