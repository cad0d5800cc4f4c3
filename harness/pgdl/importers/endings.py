"""From whatever a model ends in to logits: one row of at least two for each example.

The names of the last operations cannot tell what they give, since there is no end of ways to write a softmax. So
they are fed scores of every size, and the range of what comes out decides.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pgdl.arrays import Array
from pgdl.backends.tensors import Tensor, ops
from pgdl.errors import Unsupported
from pgdl.network.executor import Executor
from pgdl.network.forward import Forward, Trace
from pgdl.network.graph import Ending, Graph, Node, Site
from pgdl.network.operations import Activation, Add, GlobalPool, Identity, Operation, Pool, Reshape, Tensors
from pgdl.network.weights import Weights

_LINKS: dict[str, Ending] = {
    "softmax": "shares",
    "log_softmax": "logits",
    "sigmoid": "probabilities",
    "log_sigmoid": "log-probabilities",
}
_SCORE_SIZES = (0.3, 1, 3, 10, 30, 100)
_KERNEL_GAINS = (1, 1, 3, 3, 10, 10)
_TINY = 1e-37  # near the least float32


@dataclass(frozen=True)
class ToLogits(Operation):
    """Shares (of a whole, as a softmax gives) become ln p. Independent probabilities become ln p - ln(1 - p).

    A second input is 1 - p, where that can be had without rounding to zero.
    """

    ending: Ending

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        output = inputs[0]
        if (logits := getattr(output, "_keras_logits", None)) is not None:  # Keras's own losses look for this too
            return logits
        if self.ending == "log-probabilities":
            return output - _log(ops.maximum(-ops.expm1(output), _TINY))
        if self.ending == "shares":
            return _log(output)
        return _log(output) - _log(inputs[1] if len(inputs) > 1 else ops.maximum(1 - output, 2.0**-25))


@dataclass(frozen=True)
class TwoLogits(Operation):
    """z, the logit of class 1, as (0, z)."""

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        return ops.pad(inputs[0], [(0, 0), (1, 0)])


def with_logits(graph: Graph, weights: Weights, probes: Array) -> Graph:
    """The graph with its output made logits. `probes` is a few inputs that it can take."""
    shape = graph.nodes[-1].shape
    if sum(size > 1 for size in shape) > 1:
        raise Unsupported(f"the model's output has shape {shape}, and a classifier's is one score a class")
    graph = _unsquashed(graph, weights, probes)
    width = math.prod(shape)
    if shape != (width,):
        graph = _followed_by(graph, "flattened", Reshape((width,)), (width,))
    return _followed_by(graph, "two logits", TwoLogits(), (2,)) if width == 1 else graph


def _unsquashed(graph: Graph, weights: Weights, probes: Array) -> Graph:
    """Without its last softmax or sigmoid, where that leaves logits; else with a node that undoes the squashing.

    A link is one of `_LINKS`: a function by which a model turns scores into probabilities or their logarithms.
    """
    head, last = _head(graph), graph.nodes[-1]
    links = [index for index in head if _link_of(graph.nodes[index])]
    if _link_of(last) and len(last.shape) == 1 and last.shape[0] > 1:
        return _without_link(graph, links[-1])
    if not _hides_ending(graph, head) and all(_keeps_scores(graph.nodes[index]) for index in head):
        return graph
    outputs = _stressed(graph, weights, probes)
    if links and _commutes(graph.nodes[links[-1]], _stressed(_bypassed(graph, links[-1]), weights, probes), outputs):
        return _without_link(graph, links[-1])
    has_softmax = any(_link_of(graph.nodes[index]) == "softmax" for index in links)
    ending = _ending_of(outputs, has_softmax=has_softmax, hidden=_hides_ending(graph, head))
    if ending == "logits":
        return graph
    graph = replace(graph, ending=ending)
    if ending == "probabilities" and links:
        with_complement = _with_complement(graph, links)
        if np.allclose(_stressed(with_complement, weights, probes), 1 - outputs, atol=1e-5, equal_nan=True):
            both = (len(graph.nodes) - 1, len(with_complement.nodes) - 1)
            logits = Node("logits", "other", ToLogits(ending), both, last.shape)
            return replace(graph, nodes=(*with_complement.nodes, logits))
    return _followed_by(graph, "logits", ToLogits(ending), last.shape)


def _ending_of(outputs: Array, *, has_softmax: bool, hidden: bool) -> Ending:
    """What outputs of shape (trials, width) are. If the ending is `hidden`, the trials may not have been extreme."""
    outputs = outputs[np.isfinite(outputs).all(axis=1)]
    if not len(outputs) or not outputs.any():
        return "logits"  # the measures will say that they are not finite, or that the network is dead
    lowest, highest, sums = outputs.min(), outputs.max(), outputs.sum(axis=1)
    within_0_and_1 = lowest >= 0 and highest <= 1 + 1e-4
    if outputs.shape[1] == 1:
        if lowest == highest == 1:
            raise Unsupported("the model's one output is 1 for every input, as when a softmax stands for a sigmoid")
        if lowest >= 0 and not within_0_and_1 and not hidden:
            raise Unsupported("the model's one output is never negative and can pass 1: it is no logit or probability")
        if within_0_and_1:
            return "probabilities"
        return "log-probabilities" if highest <= 0 and not hidden else "logits"
    constant_sum = np.ptp(sums) <= 1e-3 * np.abs(outputs).max()
    if lowest < 0:
        if has_softmax and constant_sum:
            raise Unsupported("the model shifts its probabilities below zero, so its logits cannot be recovered")
        return "logits"
    if has_softmax or constant_sum:
        return "shares"
    return "probabilities" if within_0_and_1 else "logits"


def _head(graph: Graph) -> list[int]:
    """The nodes after which no layer comes. They may have weights, as a learnt temperature or mixture does."""
    head: list[int] = []
    for index in range(len(graph.nodes) - 1, 0, -1):
        node = graph.nodes[index]
        if node.kind not in ("layer", "unknown") and set(graph.readers[index]) <= set(head):
            head.append(index)
    return head[::-1]


def _hides_ending(graph: Graph, head: list[int]) -> bool:
    """Whether the last weights are in code that we cannot see into, which may end in anything."""
    before_head = {source for index in head for source in graph.nodes[index].inputs} | {len(graph.nodes) - 1}
    return any(graph.nodes[index].kind == "unknown" for index in before_head)


def _keeps_scores(node: Node) -> bool:
    return isinstance(node.operation, Reshape | Pool | GlobalPool | Add | Identity)


def _link_of(node: Node) -> str | None:
    operation = node.operation
    return operation.function if isinstance(operation, Activation) and operation.function in _LINKS else None


def _commutes(link: Node, scores: Array, outputs: Array) -> bool:
    """Whether the outputs are the link of `scores`, so that what follows it only moves, casts or selects."""
    scores = scores.astype(np.float64)
    if "sigmoid" in str(_link_of(link)):
        logs = -np.logaddexp(0, -scores)
    elif scores.shape[1] > 1:
        logs = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
    else:
        return False
    linked = logs if str(_link_of(link)).startswith("log") else np.exp(logs)
    return np.allclose(linked, outputs, rtol=1e-3, atol=1e-6, equal_nan=True)


def _stressed(graph: Graph, weights: Weights, probes: Array) -> Array:
    """Outputs of shape (trials, width), with every layer's output replaced by noise, from small to very large."""

    rng = np.random.default_rng(0)
    outputs = []
    for size, shaken in zip(_SCORE_SIZES, _shaken(graph, weights), strict=True):
        run = functools.partial(_with_noise_for_layers, size=size, rng=rng)
        outputs.append(Executor(graph, shaken).eagerly(run, probes).reshape(len(probes), -1))
    return np.concatenate(outputs)


def _with_noise_for_layers(f: Forward, x: Tensor, *, size: float, rng: np.random.Generator) -> Tensor:
    def noise_for_layers(site: Site, value: Tensor, _: Trace) -> Tensor:
        if site.kind != "layer":
            return value
        return ops.convert_to_tensor(size * rng.standard_normal(value.shape, np.float32))

    return f(x, noise_for_layers)


def _shaken(graph: Graph, weights: Weights) -> Iterator[Weights]:
    """With random signs and a growing gain on the kernels that we cannot see into."""
    hidden = {position for node in graph.nodes if node.kind == "unknown" for position in node.weights}
    rng = np.random.default_rng(0)
    for gain in _KERNEL_GAINS:
        others = list(weights.others)
        for number, position in enumerate(graph.other_weights):
            if position in hidden and (kernel := others[number]).ndim > 1:
                others[number] = kernel * rng.choice(np.array([-gain, gain], np.float32), kernel.shape)
        yield replace(weights, others=tuple(others))


def _without_link(graph: Graph, link: int) -> Graph:
    return replace(_bypassed(graph, link), ending=_LINKS[str(_link_of(graph.nodes[link]))])


def _bypassed(graph: Graph, link: int) -> Graph:
    source = graph.nodes[link].inputs[0]
    nodes = [replace(node, inputs=tuple(source if i == link else i for i in node.inputs)) for node in graph.nodes]
    return graph.rebuilt(nodes, source if link == len(nodes) - 1 else len(nodes) - 1)


def _with_complement(graph: Graph, links: list[int]) -> Graph:
    """Followed by its ending once more, on negated scores. For a mean of sigmoids, that gives 1 - p."""
    nodes = list(graph.nodes)
    twins: dict[int, int] = {}
    for index, node in enumerate(graph.nodes):
        inputs = tuple(twins.get(source, source) for source in node.inputs)
        if index in links:
            nodes.append(Node(node.name, "other", Activation("negative"), node.inputs, node.shape))
            inputs = (len(nodes) - 1,)
        if inputs != node.inputs:
            nodes.append(replace(node, inputs=inputs))
            twins[index] = len(nodes) - 1
    return replace(graph, nodes=tuple(nodes))


def _followed_by(graph: Graph, name: str, operation: Operation, shape: tuple[int, ...]) -> Graph:
    return replace(graph, nodes=(*graph.nodes, Node(name, "other", operation, (len(graph.nodes) - 1,), shape)))


def _log(p: Tensor) -> Tensor:
    return ops.log(ops.maximum(p, _TINY))
