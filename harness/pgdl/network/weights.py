"""`Weights`: the numbers that go with a graph."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from pgdl.arrays import Array
from pgdl.errors import InputError, Undefined
from pgdl.network.graph import Graph, Stored


@dataclass(frozen=True, eq=False)
class Weights:
    """Read-only float32 arrays: a kernel and a bias for each layer, and those of `graph.other_weights`."""

    kernels: tuple[Array, ...]
    biases: tuple[Array, ...]
    others: tuple[Array, ...]
    unfolded: tuple[Array, ...] = ()  # the arrays that these were made from: the model's own, then any constants

    @classmethod
    def folded(cls, graph: Graph, arrays: Sequence[Array]) -> "Weights":
        """From a model's own arrays, which nobody else may change afterwards."""
        kernels, biases = [], []
        for index in graph.layers:
            stored = graph.nodes[index].stored
            assert stored
            kernel, bias = _fold(stored, arrays, graph.linear_map(index).geometry.kernel_shape)
            kernels.append(kernel)
            biases.append(bias)
        others = [arrays[position] for position in graph.other_weights]
        weights = cls(_read_only(kernels), _read_only(biases), _read_only(others), _read_only(arrays))
        if not all(np.isfinite(array).all() for array in (*weights.kernels, *weights.biases, *weights.others)):
            raise Undefined("some of the model's weights are NaN or infinite, as after training that diverged")
        return weights

    def refolded(self, graph: Graph, arrays: Sequence[Array]) -> "Weights":
        """From other values of the model's own arrays."""
        if [np.shape(array) for array in arrays] != [array.shape for array in self.unfolded[: len(arrays)]]:
            raise InputError("the initial weights must have the shapes and the order of the model's own.")
        return Weights.folded(graph, [*arrays, *self.unfolded[len(arrays) :]])

    def with_layers(self, kernels: Sequence[Array], biases: Sequence[Array]) -> "Weights":
        """With copies of these kernels and biases."""
        wanted = [array.shape for array in (*self.kernels, *self.biases)]
        if [np.shape(array) for array in (*kernels, *biases)] != wanted:
            raise InputError("with_weights takes a kernel and a bias for each of net.layers, of the same shapes.")
        return Weights(_read_only(map(np.array, kernels)), _read_only(map(np.array, biases)), self.others)


def _fold(stored: Stored, arrays: Sequence[Array], shape: tuple[int, ...]) -> tuple[Array, Array]:
    """With s = gamma / sqrt(variance + epsilon) for each output: W s, and (b - mean) s + beta."""
    kernel = np.asarray(arrays[stored.kernel], np.float32).reshape(shape)
    bias = np.zeros(shape[-1], np.float32) if stored.bias is None else np.ravel(arrays[stored.bias])
    if not stored.normalization:
        return kernel, bias
    gamma, beta, mean, variance = (np.asarray(arrays[position], np.float32) for position in stored.normalization)
    with np.errstate(invalid="ignore"):  # what is not finite is reported once all is folded
        scale = gamma / np.sqrt(variance + np.float32(stored.epsilon))
        return kernel * scale, (bias - mean) * scale + beta


def _read_only(arrays: Iterable[Array]) -> tuple[Array, ...]:
    views = tuple(np.asarray(array, np.float32).view() for array in arrays)
    for view in views:
        view.flags.writeable = False
    return views
