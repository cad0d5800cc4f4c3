"""A percentile of the margins from a first pass in bfloat16, with the examples that decide it done again exactly."""

from collections.abc import Callable
from dataclasses import fields

import numpy as np

from pgdl.arrays import Array
from pgdl.backends.tensors import Tensor, ops
from pgdl.network.forward import Forward
from pgdl.network.graph import Graph, Site
from pgdl.network.linear import Convolve
from pgdl.network.operations import Activation, Add, Operation, Pool, ZeroPad

_LEAST_PRODUCTS = 10**11  # of a whole pass. With fewer, a second trace costs more than is saved
_LEAST_EXAMPLES = 200
_LEAST_CHANNELS = 32
_LEAST_HEAVY_SHARE = 0.8
_FIRST_REDONE = 32
_SAFETY = 3  # no rough margin is taken to be further off than this many times the worst that was seen


def pays(graph: Graph, examples: int) -> bool:
    """On a processor that multiplies bfloat16 faster than float32."""
    layers = [(graph.linear_map(index), graph.nodes[index].shape) for index in graph.layer_at]
    heavy_products = sum(layer.products(shape) for layer, shape in layers if _is_heavy(layer))
    is_long = examples >= _LEAST_EXAMPLES and examples * graph.products >= _LEAST_PRODUCTS
    return is_long and heavy_products >= _LEAST_HEAVY_SHARE * graph.products


def logits(f: Forward, x: Tensor) -> Tensor:
    """To two or three digits."""
    return _in_float32(_RoughForward(*(getattr(f, field.name) for field in fields(f)))(x))


def percentile(rough: Array, exact: Callable[[Array], Array], share: float) -> float:
    """Of the values that `exact(indices)` gives, from `rough` ones.

    A value matters only by which side of the percentile it lies on, unless it is next to it. So those are made exact
    whose errors could carry them across.
    """
    values, is_exact = rough.copy(), np.zeros(len(rough), bool)
    in_doubt = np.argsort(np.abs(rough - np.percentile(rough, share)))[:_FIRST_REDONE]
    while len(in_doubt):
        values[in_doubt], is_exact[in_doubt] = exact(in_doubt), True
        reach = _SAFETY * np.abs(values - rough).max()
        below, above = (np.percentile(values, share, method=side) for side in ("lower", "higher"))
        in_doubt = np.flatnonzero(~is_exact & (values >= below - reach) & (values <= above + reach))
    return float(np.percentile(values, share))


class _RoughForward(Forward):
    def apply(self, site: Site, *inputs: Tensor) -> Tensor:
        operation = self.graph.nodes[site.index].operation
        if _is_heavy(operation):
            layer = self.graph.layer_at[site.index]
            a, kernel, bias = (ops.cast(t, "bfloat16") for t in (inputs[0], self.kernels[layer], self.biases[layer]))
            return operation([a], [kernel, bias])
        stays_rough = _takes_bfloat16(operation) and all(map(_is_bfloat16, inputs))
        return super().apply(site, *(inputs if stays_rough else map(_in_float32, inputs)))


def _is_heavy(operation: Operation) -> bool:
    if not isinstance(operation, Convolve):
        return False
    geometry = operation.geometry
    is_plain = len(geometry.taps) in (0, 2) and geometry.groups == 1 and set(geometry.dilation) <= {1}
    return is_plain and geometry.kernel_shape[-1] >= _LEAST_CHANNELS


def _takes_bfloat16(operation: Operation) -> bool:
    """These come between the layers of most networks, and converting for them would take as long as they do."""
    if isinstance(operation, Pool):
        return operation.statistic == "max" and len(operation.window) == 2
    return isinstance(operation, Add | ZeroPad) or operation == Activation("relu")


def _is_bfloat16(tensor: Tensor) -> bool:
    return "bfloat16" in str(getattr(tensor, "dtype", ""))


def _in_float32(tensor: Tensor) -> Tensor:
    return ops.cast(tensor, "float32") if _is_bfloat16(tensor) else tensor
