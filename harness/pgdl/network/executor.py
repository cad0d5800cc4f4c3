"""Running programs on a graph and its weights: compiling them once for each architecture, and batching."""

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cachetools
import numpy as np
import optree

from pgdl.arrays import Array
from pgdl.backends.choice import backend_named, keras_backend, running_on
from pgdl.backends.interface import Backend, Tensor
from pgdl.errors import Undefined
from pgdl.network.forward import Forward
from pgdl.network.graph import Graph
from pgdl.network.weights import Weights

# The activations of one batch. On a CPU, less spends time on overheads, and more gains nothing.
BATCH_BYTES = 192 * 2**20
MAX_BATCH = 512
MAX_INPUT_BYTES = 24 * 2**20  # a batch is copied several times on its way from a file to the device
BRIEF_PRODUCTS = 10**11  # about half a second of work for two cores
_ARCHITECTURES_KEPT, _TRACES_KEPT = 12, 64


@dataclass(frozen=True)
class Program:
    """`function(f, *batch, *shared, **fixed)`, where `f` is a `Forward`."""

    function: Callable[..., Any]
    fixed: Mapping[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> tuple[Any, ...]:
        return self.function, tuple((name, type(value), value) for name, value in sorted(self.fixed.items()))


class Batch(NamedTuple):
    rows: slice
    outputs: Any  # arrays, in the structure that the program gave them


class _WeightTensors(NamedTuple):
    kernels: list[Tensor]
    biases: list[Tensor]
    others: list[Tensor]
    unfolded: list[Tensor]


class Executor:
    """It copies the weights to the device when they are first needed, and keeps them there."""

    def __init__(self, graph: Graph, weights: Weights) -> None:
        self._graph, self._weights = graph, weights

    @functools.cached_property
    def backend(self) -> Backend:
        return backend_named(self._graph.backend) if self._graph.backend else keras_backend()

    def in_batches(self, program: Program, batched: Sequence[Any], shared: Any, passes: int) -> Iterator[Batch]:
        """`passes` is about how many forward passes' tensors the program holds at once."""
        if not (count := len(batched[0])):
            raise Undefined("there are no examples to run the network on")
        example_bytes = 4 * passes * sum(site.size for site in self._graph.sites)
        input_bytes = 4 * self._graph.sites[0].size
        # Each batch reads all the weights, and may write as many gradients, so a large model needs more in each.
        room = max(BATCH_BYTES, min(4 * sum(kernel.nbytes for kernel in self._weights.kernels), 8 * BATCH_BYTES))
        most = max(1, min(MAX_BATCH, room // example_bytes, MAX_INPUT_BYTES // input_bytes))
        most += most % 2 if most > 1 else 0  # threads share a small batch by whole examples
        size = math.ceil(count / math.ceil(count / most))  # even batches: oneDNN and XLA prepare each size anew
        brief = count * self._graph.products < BRIEF_PRODUCTS
        shared_tensors = self.tensors(list(shared))
        compiled = None  # until the first batch shows the types of the arguments
        for start in range(0, count, size):
            rows = slice(start, start + size)
            batch = self.tensors([array[rows] for array in batched])
            compiled = compiled or self._compiled(program, batch, shared_tensors, brief=brief)
            yield Batch(rows, self._call(compiled, batch, shared_tensors))

    def once(self, program: Program, tensors: list[Any]) -> Any:
        """In one compiled call."""
        return self._call(self._compiled(program, [], tensors, brief=False), [], tensors)

    def eagerly(self, function: Callable[..., Any], *arrays: Array) -> Any:
        """With no compiling, which is quicker for a handful of examples that are run once."""
        return self._call(functools.partial(_run, Program(function), self._graph), self.tensors(list(arrays)), [])

    def tensors(self, arrays: Any) -> Any:
        """Arrays or numbers, in any structure, as tensors of float32 or int32."""

        def tensor(value: Any) -> Tensor:
            array = np.asarray(value)
            return self.backend.tensor(array.astype(np.float32 if array.dtype.kind == "f" else np.int32, copy=False))

        return optree.tree_map(tensor, arrays)

    @functools.cached_property
    def _weight_tensors(self) -> _WeightTensors:
        weights = self._weights
        kernels = [self.backend.kernel(kernel) for kernel in weights.kernels]
        unfolded = weights.unfolded if self._graph.own_parameters else ()
        return _WeightTensors(kernels, *self.tensors([list(weights.biases), list(weights.others), list(unfolded)]))

    def _call(self, compiled: Callable[..., Any], batch: list[Tensor], shared: list[Any]) -> Any:
        with running_on(self.backend):
            return optree.tree_map(self.backend.array, compiled(batch, (self._weight_tensors, shared)))

    def _compiled(self, program: Program, batch: list[Tensor], shared: list[Any], *, brief: bool) -> Callable[..., Any]:
        shared_leaves, structure = optree.tree_flatten(shared)
        forms = [(tuple(tensor.shape)[1:], str(tensor.dtype)) for tensor in batch]
        forms += [(tuple(tensor.shape), str(tensor.dtype)) for tensor in shared_leaves]
        key = (program.key, len(batch), structure, tuple(forms), brief)
        traces = _traces_of(self._graph)
        if key not in traces:
            function = functools.partial(_run, program, self._graph)  # a trace must not keep the weights alive
            with running_on(self.backend):
                traces[key] = self.backend.compiled(function, batch, (self._weight_tensors, shared), brief=brief)
        return traces[key]


def _run(program: Program, graph: Graph, batch: list[Tensor], rest: tuple[_WeightTensors, list[Any]]) -> Any:
    weights, shared = rest
    return program.function(Forward(graph, *weights), *batch, *shared, **program.fixed)


@functools.lru_cache(maxsize=_ARCHITECTURES_KEPT)
def _traces_of(graph: Graph) -> cachetools.LRUCache[Hashable, Callable[..., Any]]:
    return cachetools.LRUCache(_TRACES_KEPT)
