"""Norms of the weights: fast-log-spec, and the families of Jiang et al. (2020).

Kernels have batch normalization folded in, and biases are left out except from the path norm. `over_margin=true`
divides by gamma^2, taken on `samples` examples, by default 5,000.
"""

from typing import Literal

import numpy as np

import pgdl
from pgdl import Array, Samples, Tensor, ops
from pgdl_measures.sampling import draw

Norm = Literal["operator", "reshaped"]
SAMPLES = 5000


@pgdl.measure(needs="layers")
def fast_log_spec(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, margin_samples: Samples | None = None
) -> float:
    """(1 - 1/l) sum ln |W|_2^2 - ln gamma^2, with each layer's norm as an operator at its real input size."""
    squared_margin = _squared_margin(net, data, margin_samples or samples, over_margin=True)
    return float((1 - 1 / len(net.layers)) * np.log(_spectral_squares(net, "operator")).sum() - np.log(squared_margin))


@pgdl.measure(needs="layers")
def parameter_count(net: pgdl.Network, data: pgdl.Data) -> float:
    """The number of entries in the kernels."""
    return float(sum(layer.kernel.size for layer in net.layers))


@pgdl.measure
def inverse_margin(net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None) -> float:
    """1 / gamma^2, where gamma is the 10th percentile of the output margins."""
    return 1 / _squared_margin(net, data, samples, over_margin=True)


@pgdl.measure(needs="layers")
def parameter_norm(
    net: pgdl.Network, data: pgdl.Data, *, over_margin: bool = False, samples: Samples | None = None
) -> float:
    """sum |W|_F^2 over the kernels."""
    return sum(_square(layer.kernel) for layer in net.layers) / _squared_margin(net, data, samples, over_margin)


@pgdl.measure(needs=["layers", "initial-weights"])
def distance_from_init(
    net: pgdl.Network, data: pgdl.Data, *, over_margin: bool = False, samples: Samples | None = None
) -> float:
    """sum |W - W_0|_F^2 over the kernels, where W_0 is the kernel before training."""
    moves = [_square(now.kernel - then.kernel) for now, then in zip(net.layers, net.initial.layers, strict=True)]
    return sum(moves) / _squared_margin(net, data, samples, over_margin)


@pgdl.measure(needs="layers")
def path_norm(
    net: pgdl.Network, data: pgdl.Data, *, over_margin: bool = False, samples: Samples | None = None
) -> float:
    """The sum of the logits of an input of ones, with every weight squared and activations left out."""
    _frobenius_squares(net)  # refuses a dead kernel
    for site in net.sites:
        if site.kind in ("normalization", "attention"):
            raise pgdl.Unsupported(f"no fixed weight lies on a path through the {site.kind} {site.name!r}")
    # A path starts from every id of an embedding, so each of its rows is made the sum over all of them.
    squares = [np.square(layer.kernel) for layer in net.layers]
    squares = [
        np.broadcast_to(k.sum(axis=0), k.shape) if layer.embedding else k
        for k, layer in zip(squares, net.layers, strict=True)
    ]
    squared = net.with_weights(squares, [np.square(layer.bias) for layer in net.layers])
    total = squared.run(_paths, np.ones((1, *net.input_shape)))
    if not np.isfinite(total):
        raise pgdl.Undefined("the path norm is too large for single precision")
    return float(total) / _squared_margin(net, data, samples, over_margin)


@pgdl.measure(needs="layers")
def spectral_product(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    over_margin: bool = False,
    samples: Samples | None = None,
    norm: Norm = "operator",
) -> float:
    """ln of the product of |W|_2^2. `norm=reshaped` takes a convolution's kernel as a matrix with a row a filter."""
    return _log_product(_spectral_squares(net, norm), _squared_margin(net, data, samples, over_margin))


@pgdl.measure(needs="layers")
def spectral_sum(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    over_margin: bool = False,
    samples: Samples | None = None,
    norm: Norm = "operator",
) -> float:
    """ln of l (product of |W|_2^2)^(1/l): the sum of the squared norms, once they are balanced across layers."""
    return _log_balanced_sum(_spectral_squares(net, norm), _squared_margin(net, data, samples, over_margin))


@pgdl.measure(needs="layers")
def frobenius_product(
    net: pgdl.Network, data: pgdl.Data, *, over_margin: bool = False, samples: Samples | None = None
) -> float:
    """ln of the product of |W|_F^2 over the kernels."""
    return _log_product(_frobenius_squares(net), _squared_margin(net, data, samples, over_margin))


@pgdl.measure(needs="layers")
def frobenius_sum(
    net: pgdl.Network, data: pgdl.Data, *, over_margin: bool = False, samples: Samples | None = None
) -> float:
    """ln of l (product of |W|_F^2)^(1/l): the sum of the squared norms, once they are balanced across layers."""
    return _log_balanced_sum(_frobenius_squares(net), _squared_margin(net, data, samples, over_margin))


@pgdl.measure(needs="layers")
def frobenius_over_spectral(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    over_margin: bool = False,
    samples: Samples | None = None,
    norm: Norm = "operator",
) -> float:
    """sum |W|_F^2 / |W|_2^2 over the layers."""
    ratios = _frobenius_squares(net) / _spectral_squares(net, norm)
    return float(ratios.sum()) / _squared_margin(net, data, samples, over_margin)


def _squared_margin(net: pgdl.Network, data: pgdl.Data, samples: Samples | None, over_margin: bool) -> float:
    return net.output_margin(draw(net, data, samples, SAMPLES)) ** 2 if over_margin else 1.0


def _square(kernel: Array) -> float:
    return float(np.sum(np.square(kernel), dtype=np.float64))


def _frobenius_squares(net: pgdl.Network) -> Array:
    return _refuse_dead_kernels(net, np.array([_square(layer.kernel) for layer in net.layers]))


def _spectral_squares(net: pgdl.Network, norm: Norm) -> Array:
    if norm == "operator":
        return _refuse_dead_kernels(net, net.operator_norms() ** 2)
    return _refuse_dead_kernels(net, np.array([layer.largest_square for layer in net.layers]))


def _refuse_dead_kernels(net: pgdl.Network, squares: Array) -> Array:
    if not squares.all():
        raise pgdl.Undefined(f"the network is dead: the kernel of {net.layers[squares.argmin()].name} is zero")
    return squares


def _log_product(squares: Array, squared_margin: float) -> float:
    return float(np.log(squares).sum() - np.log(squared_margin))


def _log_balanced_sum(squares: Array, squared_margin: float) -> float:
    return float(np.log(len(squares)) + _log_product(squares, squared_margin) / len(squares))


def _paths(f: pgdl.Forward, ones: Tensor) -> Tensor:
    def squared(site: pgdl.Site, value: Tensor, trace: pgdl.Trace) -> Tensor:
        if site.kind == "affine":  # s a + t becomes s^2 a + t^2
            shift = f.apply(site, ops.zeros_like(value))
            return (f.apply(site, ops.ones_like(value)) - shift) ** 2 * trace[site.inputs[0]] + shift**2
        return trace[site.inputs[0]] if site.kind == "activation" else value

    return ops.sum(f(ones, squared))
