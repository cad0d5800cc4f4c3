"""From a draft to a graph and weights that are known to compute what the model does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgdl.arrays import Array
from pgdl.backends.tensors import Tensor, ops
from pgdl.importers.draft import Draft, joined
from pgdl.importers.endings import with_logits
from pgdl.importers.folding import fold
from pgdl.network.executor import Executor
from pgdl.network.forward import Forward
from pgdl.network.graph import Graph, Input
from pgdl.network.linear import Lookup
from pgdl.network.lowered import Lowered
from pgdl.network.weights import Weights

PROBES = 3
TOLERANCE = 1e-3  # of the size of a row of outputs; float32's own rounding stays a hundred times below


class Misreading(Exception):
    """Our graph does not give the framework's own output."""


@dataclass(frozen=True)
class OwnOutput:
    """A batch for each of a model's inputs, and what its own framework makes of them."""

    probes: Sequence[Array]
    output: Array
    tolerance: float = TOLERANCE
    whole_numbers: bool = False  # the probes are ids, since the model may look them up


def continuous_probes(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """One example at each usual scale."""
    rows = [rng.random(shape), rng.standard_normal(shape), 255 * rng.random(shape)]
    return _padded(np.stack(rows).astype(np.float32))


def id_probes(shape: tuple[int, ...], vocabulary: int, rng: np.random.Generator) -> Array:
    ids = rng.integers(1, max(2, min(vocabulary, 8)), (PROBES, *shape)).astype(np.float32)
    ids.reshape(PROBES, -1)[-1, -1] = 0
    return _padded(ids)


def _padded(probes: Array) -> Array:
    """The first ends in zeros, so that a mask which we had dropped would show."""
    if probes.ndim > 1:
        probes[0, probes.shape[1] - probes.shape[1] // 3 :] = 0
    return probes


def finish(draft: Draft, output: int, own: OwnOutput) -> Lowered:
    """Folded, checked against the model's own output, and ending in logits."""
    graph = fold(draft.graph(output))
    weights, x = Weights.folded(graph, draft.arrays), joined(own.probes)
    executor = Executor(graph, weights)
    # In other batches than the framework's, so that a model whose examples affect one another cannot pass.
    ours = np.concatenate([executor.eagerly(Forward.__call__, part) for part in (x[:1], x[1:])])
    require_same(ours, own)
    if own.whole_numbers:
        inputs = [_with_tokens(graph, executor, own.probes, number) for number in range(len(graph.inputs))]
        graph = replace(graph, inputs=tuple(inputs))
    return Lowered(with_logits(graph, weights, x), weights)


def require_same(ours: Array, own: OwnOutput) -> None:
    """To `own.tolerance` of the size of each row."""
    if ours.shape != own.output.shape:
        raise Misreading(f"outputs of shape {ours.shape[1:]} in place of {own.output.shape[1:]}")
    theirs = np.asarray(own.output, np.float64).reshape(len(ours), -1)
    ours = ours.reshape(theirs.shape).astype(np.float64)
    finite = np.isfinite(theirs).all(axis=1)
    ours, theirs = ours[finite], theirs[finite]
    difference = np.abs(ours - theirs).max(initial=0)
    if _are_shares(theirs):  # a saturated softmax would hide a difference from all but its logarithm
        least = 1e-30 if own.tolerance <= TOLERANCE else 1e-3
        ours, theirs = np.log(np.maximum(ours, least)), np.log(np.maximum(theirs, least))
    size = np.abs(theirs).max(axis=1, keepdims=True, initial=0) + 0.1
    if not (np.abs(ours - theirs) <= own.tolerance * size).all():
        raise Misreading(f"outputs that differ by up to {difference:.3g}")


def _are_shares(outputs: Array) -> bool:
    return bool((outputs >= 0).all() and np.allclose(outputs.sum(axis=1), 1, atol=1e-2))


def _with_tokens(graph: Graph, executor: Executor, probes: Sequence[Array], number: int) -> Input:
    """An input is ids if some node answers to whole steps in it, and not at all to fractions."""

    def tensors_with(batch: Array) -> Any:
        return executor.eagerly(_float_tensors, joined([*probes[:number], batch, *probes[number + 1 :]]))

    ids = probes[number]
    fractions = np.random.default_rng(0).uniform(0.1, 0.4, ids.shape)  # unequal, or a difference would cancel them
    other_ids = (ids == 0).astype(np.float32)
    other_ids.reshape(len(ids), -1)[:, -1] = 1  # a recurrent layer may refuse an example that is all padding
    plain, nudged, stepped = tensors_with(ids), tensors_with(ids + fractions), tensors_with(other_ids)
    nudge_shows = [not np.array_equal(*pair, equal_nan=True) for pair in zip(plain, nudged, strict=True)]
    for index, node in enumerate(graph.nodes):
        drops_fractions = any(nudge_shows[source] for source in node.inputs) and not nudge_shows[index]
        may_look_up = node.kind in ("layer", "unknown", "other") and node.dtype != "bool"
        if drops_fractions and may_look_up and not np.array_equal(plain[index], stepped[index]):
            return replace(graph.inputs[number], tokens=True, vocabulary=_vocabulary(graph, number))
    return graph.inputs[number]


def _float_tensors(f: Forward, x: Tensor) -> list[Tensor]:
    """Every site's, with an operation's list of outputs flattened into one."""
    parts = [value if isinstance(value, list) else [value] for value in f.trace(x)]
    return [ops.concatenate([ops.reshape(ops.cast(part, "float32"), (-1,)) for part in listed]) for listed in parts]


def _vocabulary(graph: Graph, number: int) -> int | None:
    """The rows of the smallest embedding that reads the whole input."""
    start = 0
    if len(graph.inputs) > 1:  # it starts at the node that unpacks it from the joined inputs
        offset = sum(np.prod(given.shape, dtype=int) for given in graph.inputs[:number])
        start = next(i for i in graph.readers[0] if getattr(graph.nodes[i].operation, "offset", None) == offset)
    readers = [graph.nodes[index].operation for index in graph.readers[start]]
    tables = [reader.geometry.kernel_shape[0] for reader in readers if isinstance(reader, Lookup)]
    return min(tables, default=None)
