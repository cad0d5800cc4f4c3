"""`Graph`: an architecture, as a flat list of nodes. It holds no weights, so one trace serves many models."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from pgdl.errors import Unsupported
from pgdl.network.linear import Convolve, ConvolveInStrips, LinearMap, Lookup
from pgdl.network.operations import Activation, Add, Operation

Kind = Literal[
    "input",
    "layer",  # a convolution, dense map or embedding
    "activation",
    "pooling",
    "affine",  # a fixed scale and shift of each entry
    "normalization",  # by statistics of the example itself
    "attention",
    "other",
    "unknown",  # it has weights, and we cannot see how it uses them
]
# What a model's own output is: shares of a whole, as a softmax gives, or independent probabilities, as a sigmoid does.
Ending = Literal["logits", "shares", "probabilities", "log-probabilities"]


@dataclass(frozen=True)
class Site:
    """A place in a network at which a tensor can be read, changed or differentiated.

    `name` is that of the operation whose output it is, and `shape` that of one example's tensor there.
    """

    index: int
    kind: Kind
    shape: tuple[int, ...]
    inputs: tuple[int, ...]
    name: str = field(compare=False)
    channels_first: bool = False  # of a convolution's or a pooling's output
    discrete: bool = False  # it holds ids or a mask, which have no gradient and take no noise
    weighted: bool = False  # its operation has weights

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Input:
    """One of the arrays that a model takes."""

    name: str = field(compare=False)
    shape: tuple[int, ...]
    tokens: bool = False  # whether the model looks its values up, as ids
    vocabulary: int | None = None  # how many ids it knows, where all of its values go to one table
    channels_moved: bool = False  # the model itself takes its channels first, and the network takes them last


@dataclass(frozen=True)
class LayerArrays:
    """Where a layer's arrays are among the model's own, with any batch normalization to fold in."""

    kernel: int
    bias: int | None = None
    normalization: tuple[int, ...] = ()  # gamma, beta, mean and variance
    epsilon: float = 0.0

    @property
    def has_bias(self) -> bool:
        """If not, the layer's bias is zeros that are no parameter of the model."""
        return self.bias is not None or bool(self.normalization)


@dataclass(frozen=True)
class Node:
    """One operation, on the outputs of earlier nodes."""

    name: str = field(compare=False)
    kind: Kind
    operation: Operation
    inputs: tuple[int, ...]
    shape: tuple[int, ...]  # of one example's output
    weights: tuple[int, ...] = ()  # positions among the model's arrays; a layer has `stored` instead
    stored: LayerArrays | None = None
    dtype: str = "float32"
    channels_first: bool = False
    fused: bool = False  # an activation that Keras applies inside the layer before it
    description: str = field(default="", compare=False)  # for messages: the class that it came from


@dataclass(frozen=True)
class Graph:
    """The input comes first and the output last. Several inputs are flattened and joined into one."""

    nodes: tuple[Node, ...]
    inputs: tuple[Input, ...]
    backend: str | None = None  # the only one that can run it; None for any
    ending: Ending = "logits"  # of the model; the graph itself ends in logits
    fixed_arrays: frozenset[int] = frozenset()  # positions of the arrays that no gradient trains, such as statistics
    own_parameters: bool = False  # derivatives are by the model's own arrays, and not by the folded layers'

    def rebuilt(self, nodes: Sequence[Node], output: int) -> "Graph":
        """With these nodes, less those that `output` does not need."""
        needed = {0, output}
        for index in range(output, 0, -1):
            if index in needed:
                needed.update(nodes[index].inputs)
        renumbered = {old: new for new, old in enumerate(sorted(needed))}
        kept = [replace(nodes[old], inputs=tuple(renumbered[i] for i in nodes[old].inputs)) for old in renumbered]
        return replace(self, nodes=tuple(kept))

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        return hash(self.nodes)

    @functools.cached_property
    def sites(self) -> tuple[Site, ...]:
        """The output of each node."""
        sites: list[Site] = []
        for index, node in enumerate(self.nodes):
            if index == 0:
                discrete = any(given.tokens for given in self.inputs)
            else:
                discrete = not node.dtype.startswith("float") or self._feeds_embedding(index)
            weighted = bool(node.stored or node.weights)
            sites.append(
                Site(index, node.kind, node.shape, node.inputs, node.name, node.channels_first, discrete, weighted)
            )
        return tuple(sites)

    @functools.cached_property
    def readers(self) -> tuple[tuple[int, ...], ...]:
        """For each node, those that take its output."""
        readers: list[list[int]] = [[] for _ in self.nodes]
        for index, node in enumerate(self.nodes):
            for source in node.inputs:
                readers[source].append(index)
        return tuple(map(tuple, readers))

    @functools.cached_property
    def last_read(self) -> tuple[tuple[int, ...], ...]:
        """For each node, those whose outputs nothing needs after it."""
        return tuple(
            tuple({source for source in node.inputs if self.readers[source][-1] == index})
            for index, node in enumerate(self.nodes)
        )

    @functools.cached_property
    def overwriting(self) -> frozenset[int]:
        """The ReLUs and sums of two that may write over their first input: a new tensor, which nothing else reads."""

        def is_sum(node: Node) -> bool:
            return isinstance(node.operation, Add) and len(node.inputs) == 2 and node.dtype == "float32"

        def may_overwrite(node: Node) -> bool:
            first = self.nodes[node.inputs[0]]
            is_new = isinstance(first.operation, Convolve) or is_sum(first)
            return is_new and first.shape == node.shape and len(self.readers[node.inputs[0]]) == 1

        return frozenset(
            index
            for index, node in enumerate(self.nodes)
            if (is_sum(node) or node.operation == Activation("relu")) and may_overwrite(node)
        )

    @functools.cached_property
    def layers(self) -> tuple[int, ...]:
        """The node at which each layer is first called. A layer that is called again is still one layer."""
        first_calls: dict[LayerArrays, int] = {}
        for index, node in enumerate(self.nodes):
            if node.stored:
                first_calls.setdefault(node.stored, index)
        return tuple(first_calls.values())

    @functools.cached_property
    def layer_at(self) -> dict[int, int]:
        """For each node that calls a layer, that layer's number."""
        numbers = {self.nodes[index].stored: number for number, index in enumerate(self.layers)}
        return {index: numbers[node.stored] for index, node in enumerate(self.nodes) if node.stored}

    @functools.cached_property
    def other_weights(self) -> tuple[int, ...]:
        """The positions, among the model's arrays, of those that nodes other than layers use."""
        return tuple(sorted({position for node in self.nodes for position in node.weights}))

    @functools.cached_property
    def stored(self) -> tuple[LayerArrays, ...]:
        """For each layer, where its arrays are among the model's own."""
        return tuple(stored for index in self.layers if (stored := self.nodes[index].stored))

    @functools.cached_property
    def trainable_arrays(self) -> tuple[int, ...]:
        return tuple(sorted(self.arrays_used - self.fixed_arrays))

    @property
    def arrays_used(self) -> set[int]:
        """The positions of all the model's arrays that any node uses."""
        used = [position for layer in self.stored for position in (layer.kernel, layer.bias, *layer.normalization)]
        return {position for position in (*used, *self.other_weights) if position is not None}

    @property
    def shares_weights(self) -> bool:
        """Whether some array serves at more than one node."""
        kernels = [node.stored.kernel for node in self.nodes if node.stored]
        others = [position for node in self.nodes for position in node.weights]
        uses = [position for position in kernels + others if position not in self.fixed_arrays]
        return len(set(uses)) < len(uses)

    @functools.cached_property
    def products(self) -> int:
        """The multiplications of its layers, for one example."""
        return sum(self.linear_map(index).products(self.nodes[index].shape) for index in self.layer_at)

    @functools.cached_property
    def in_strips(self) -> "Graph":
        """The same function, with convolutions that are faster to train."""
        nodes = list(self.nodes)
        for index, node in enumerate(nodes):
            if isinstance(layer := node.operation, Convolve):
                nodes[index] = replace(node, operation=ConvolveInStrips(layer.geometry, layer.channels_first))
        return replace(self, nodes=tuple(nodes))

    def linear_map(self, index: int) -> LinearMap:
        operation = self.nodes[index].operation
        assert isinstance(operation, LinearMap)
        return operation

    def require_layers(self) -> None:
        """Weights of an unknown kind must not be skipped in silence by a measure that goes layer by layer."""
        for node in self.nodes:
            if node.kind == "unknown":
                raise Unsupported(
                    f"this measure works layer by layer, and cannot see into {node.name!r} ({node.description}); "
                    "measures that need only logits can"
                )
        if not self.layers:
            raise Unsupported("this measure works layer by layer, and the model has no convolution or dense layer")

    def _feeds_embedding(self, index: int) -> bool:
        return any(isinstance(self.nodes[reader].operation, Lookup) for reader in self.readers[index])
