"""Compiling programs, once for each architecture, and running them in batches."""

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgdl.backends.tensors import Tensor, backend, ops, tree
from pgdl.errors import Undefined
from pgdl.network.forward import Forward
from pgdl.network.graph import Graph, Site

# The activations of one batch. On a CPU, less spends time on overheads, and more gains nothing.
BATCH_BYTES = 192 * 2**20
MAX_BATCH = 512
BRIEF_PRODUCTS = 10**11  # about half a second of work for two cores


@dataclass(frozen=True)
class Program:
    """`function(f, *batch, *shared, **fixed)` on a graph with these weights."""

    function: Callable[..., Any]
    fixed: dict[str, Any]
    graph: Graph
    weights: list[list[Tensor]]

    def once(self, shared: list[Tensor]) -> Any:
        return tree.map_structure(ops.convert_to_numpy, self._compiled([], shared)([], (self.weights, shared)))

    def in_batches(self, batched: Sequence[Any], shared: list[Tensor], most: int) -> Iterator[tuple[slice, Any]]:
        """Each batch's rows, and its outputs as arrays."""
        if not (count := len(batched[0])):
            raise Undefined("there are no examples to run the network on")
        size = math.ceil(count / math.ceil(count / most))  # even batches: oneDNN and XLA prepare each size anew
        compiled = None
        for start in range(0, count, size):
            rows = to_tensors([array[start : start + size] for array in batched])
            compiled = compiled or self._compiled(rows, shared, brief=count * self.graph.products < BRIEF_PRODUCTS)
            outputs = compiled(rows, (self.weights, shared))
            yield slice(start, start + size), tree.map_structure(ops.convert_to_numpy, outputs)

    def _compiled(self, rows: list[Tensor], shared: list[Tensor], *, brief: bool = False) -> Any:
        function, fixed, graph = self.function, self.fixed, self.graph  # the trace must not keep the weights alive

        def traced(rows: list[Tensor], rest: Any) -> Any:
            return function(Forward(graph, *rest[0]), *rows, *rest[1], **fixed)

        forms = [(tuple(row.shape)[1:], str(row.dtype)) for row in rows]
        forms += [(tuple(tensor.shape), str(tensor.dtype)) for tensor in tree.flatten(shared)]
        if not (slot := _slot(graph, function, tuple(sorted(fixed.items())), tuple(forms), brief)):
            slot.append(backend.compiled(traced, rows, (self.weights, shared), brief=brief))
        return slot[0]


def batch_size_for(graph: Graph, passes: int) -> int:
    return min(MAX_BATCH, max(1, BATCH_BYTES // (4 * passes * sum(site.size for site in graph.sites))))


def to_tensors(arrays: Any) -> Any:
    if isinstance(arrays, list | tuple):
        return [to_tensors(array) for array in arrays]
    array = np.asarray(arrays)
    return ops.convert_to_tensor(array.astype(np.float32 if array.dtype.kind == "f" else np.int32, copy=False))


@functools.lru_cache(maxsize=128)
def _slot(*key: Hashable) -> list[Any]:
    return []


def activations(f: Forward, x: Tensor, *, site: Site) -> Tensor:
    return f.trace(x)[site]


def features(f: Forward, x: Tensor, *, sites: tuple[int, ...], averaged: bool) -> Tensor:
    trace = f.trace(x)
    tensors = [trace[site] for site in sites]
    if averaged:
        return ops.mean(tensors[0], axis=tuple(range(1, len(tensors[0].shape) - 1)))
    return ops.concatenate([ops.reshape(t, (-1, math.prod(t.shape[1:]))) for t in tensors], axis=1)


def margin_gradients(f: Forward, x: Tensor, y: Tensor, *, site: Site) -> tuple[Tensor, Tensor]:
    return f.margin_gradients(x, y, site)[:2]
