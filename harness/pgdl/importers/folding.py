"""Rewrites that give one graph to all the ways of writing the same layers."""

from collections import defaultdict
from dataclasses import replace

from pgdl.network.graph import Graph, LayerArrays, Node
from pgdl.network.linear import Convolve
from pgdl.network.operations import BatchNorm, ZeroPad


def fold(graph: Graph) -> Graph:
    """With each zero padding before a layer, and each batch normalization after one, made part of that layer."""
    nodes = [_with_padding(graph, node) for node in graph.nodes]
    calls = defaultdict(list)
    for index, layer in graph.layer_at.items():
        calls[layer].append(index)
    absorbed: dict[int, int] = {}
    for indices in calls.values():
        # A layer has one kernel, so all its calls must be followed by the same normalization.
        foldings = {_with_normalization(graph, index) for index in indices}
        if len(foldings) == 1 and (stored := foldings.pop()):
            for index in indices:
                nodes[index] = replace(nodes[index], stored=stored)
                absorbed[graph.readers[index][0]] = index
    nodes = [replace(node, inputs=tuple(absorbed.get(source, source) for source in node.inputs)) for node in nodes]
    output = len(nodes) - 1
    return graph.rebuilt(nodes, absorbed.get(output, output))


def _with_padding(graph: Graph, node: Node) -> Node:
    layer = node.operation
    if not isinstance(layer, Convolve) or layer.channels_first:
        return node
    padding = graph.nodes[node.inputs[0]]
    if not isinstance(padding.operation, ZeroPad) or len(padding.operation.pads) != len(layer.geometry.taps):
        return node
    both = zip(layer.geometry.pads, padding.operation.pads, strict=True)
    pads = tuple((own[0] + more[0], own[1] + more[1]) for own, more in both)
    geometry = replace(layer.geometry, pads=pads, input_shape=graph.nodes[padding.inputs[0]].shape)
    return replace(node, operation=replace(layer, geometry=geometry), inputs=padding.inputs)


def _with_normalization(graph: Graph, index: int) -> LayerArrays | None:
    """The layer's arrays with those of the batch normalization that alone reads its channels, if there is one."""
    layer, readers = graph.nodes[index], graph.readers[index]
    if len(readers) != 1 or not layer.stored:
        return None
    reader = graph.nodes[readers[0]]
    channel_axis = 1 if layer.channels_first else len(layer.shape)
    if not isinstance(reader.operation, BatchNorm) or reader.operation.axis != channel_axis:
        return None
    return replace(layer.stored, normalization=reader.weights, epsilon=reader.operation.epsilon)
