"""`Draft`: a graph in the making, which an importer adds to as it goes through a model."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from pgdl.arrays import Array
from pgdl.network.graph import Graph, Input, Node
from pgdl.network.operations import Identity, Reshape, Unpack


class Draft:
    """`arrays` begins as the model's own. `starts` has the node of each input."""

    def __init__(self, inputs: Sequence[Input], arrays: Iterable[Array]) -> None:
        self.inputs, self.arrays = tuple(inputs), list(arrays)
        self.backend: str | None = None
        self.fixed_arrays: set[int] = set()
        sizes = [math.prod(given.shape) for given in inputs]
        self.nodes = [Node("input", "input", Identity(), (), inputs[0].shape if len(inputs) == 1 else (sum(sizes),))]
        self.starts = [0]
        if len(inputs) > 1:
            self.starts = [
                self.add(Node(given.name, "other", Unpack(sum(sizes[:number]), given.shape), (0,), given.shape))
                for number, given in enumerate(inputs)
            ]

    def add(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def reshaped(self, source: int, shape: tuple[int, ...]) -> int:
        node = self.nodes[source]
        if node.shape == shape:
            return source
        return self.add(Node(node.name, "other", Reshape(shape), (source,), shape, dtype=node.dtype))

    def keep(self, array: Array) -> int:
        """The position of a constant that stands in for a weight which the model lacks."""
        self.fixed_arrays.add(len(self.arrays))
        self.arrays.append(array)
        return len(self.arrays) - 1

    def graph(self, output: int) -> Graph:
        empty = Graph((), self.inputs, self.backend, fixed_arrays=frozenset(self.fixed_arrays))
        return empty.rebuilt(self.nodes, output)


def joined(inputs: Sequence[Array]) -> Array:
    """A batch of each of a model's inputs, as the one array that its graph takes."""
    if len(inputs) == 1:
        return np.asarray(inputs[0], np.float32)
    return np.concatenate([batch.reshape(len(batch), -1) for batch in inputs], axis=1, dtype=np.float32)
