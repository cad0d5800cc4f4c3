"""Noise stability (Morwani, Vashisht and Ramaswamy, 2020).

Noise on a vector a of d entries is sqrt(nu / d) |a| Y, with Y standard normal, and beta = |z' - z|^2 / (nu |z|^2).
"""

from collections.abc import Sequence

import numpy as np

import pgdl
from pgdl import Array, Samples, Tensor, ops
from pgdl_measures.parameters import Positive, Variant


@pgdl.measure
def mean_noise_stability(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples = 1000, nu: Positive = 0.1, variant: Variant = "paper"
) -> float:
    """Mean over examples and layers of beta, a layer's response to noise on its input.

    E |z' - z|^2 = nu |a|^2 |W|_F^2 / d, so this takes one pass and no noise, and nu cancels. `variant=submitted`
    follows the authors' code: after the fused activation, without the last layer, and not divided by nu.
    """
    if variant == "submitted":
        return float(np.nanmean(_submitted_ratios(net, data.sample(samples), nu)))
    return float(np.nanmean(_expected_betas(net, data.sample(samples))))


@pgdl.measure
def geometric_mean_noise_stability(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples = 1000, nu: Positive = 0.1, variant: Variant = "paper"
) -> float:
    """Mean over examples and layers of ln beta, a layer's response to noise on its input.

    ln beta = ln E beta + ln(|W Y|^2 / |W|_F^2), and the second term does not depend on the example, so noise is
    drawn for each layer and not for each example. `variant=submitted` is as for mean-noise-stability.
    """
    if variant == "submitted":
        return float(np.nanmean(np.log(_submitted_ratios(net, data.sample(samples), nu))))
    return float(np.nanmean(np.log(_expected_betas(net, data.sample(samples))) + _mean_log_gains(net, data)))


@pgdl.measure
def mean_noise_stability_output(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples = 2500, nu: Positive = 0.1
) -> float:
    """Mean over examples of beta, with noise on the input alone and the logits in place of z."""
    return float(np.nanmean(_output_betas(net, data.sample(samples), nu)))


@pgdl.measure
def geometric_mean_noise_stability_output(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples = 2500, nu: Positive = 0.1
) -> float:
    """Mean over examples of ln beta, with noise on the input alone and the logits in place of z."""
    return float(np.nanmean(np.log(_output_betas(net, data.sample(samples), nu))))


def _expected_betas(net: pgdl.Network, data: pgdl.Data) -> Array:
    gains = np.array([layer.operator_frobenius**2 / layer.input.size for layer in net.layers])
    inputs, outputs = net.map(_squared_lengths, data.x)
    return _ratios(gains * inputs, outputs, [layer.name for layer in net.layers])


def _mean_log_gains(net: pgdl.Network, data: pgdl.Data) -> Array:
    """E ln q for each layer, where q = |W Y|^2 / |W|_F^2.

    E q = 1, so subtracting q - 1 keeps the mean and cancels most of the variance. What is left falls with the
    size of the layer: a large one needs two draws.
    """
    noises = []
    for number, layer in enumerate(net.layers):
        draws = np.clip(min(2**13 // min(layer.input.size, layer.output.size), 2**21 // layer.input.size), 2, 512)
        noises.append(data.rng(f"layer {number}").standard_normal((draws, *layer.input.shape), np.float32))
    gains = [q / layer.operator_frobenius**2 for q, layer in zip(net.run(_gains, *noises), net.layers, strict=True)]
    return np.array([np.mean(np.log(q) - (q - 1), dtype=np.float64) for q in gains])


def _submitted_ratios(net: pgdl.Network, data: pgdl.Data, nu: float) -> Array:
    if not (layers := net.layers[:-1]):
        raise pgdl.Undefined("variant=submitted leaves out the last layer, and the model has no other")
    noises = [data.noise(layer.input.shape, f"layer {number}") for number, layer in enumerate(layers)]
    fused = tuple(layer.activated if layer.fused else None for layer in layers)
    changes, outputs = net.map(_noisy_layers, data.x, *noises, passes=3, nu=nu, fused=fused)
    return _ratios(changes, outputs, [layer.name for layer in layers])


def _output_betas(net: pgdl.Network, data: pgdl.Data, nu: float) -> Array:
    noisy = data.noise(net.input_shape, "input")[:]
    lengths = np.linalg.norm(data.x.reshape(len(data), -1), axis=1)
    noisy *= (np.sqrt(nu / noisy[0].size) * lengths).reshape(-1, *[1] * len(net.input_shape))
    noisy += data.x
    logits = net.logits(data.x).astype(np.float64)
    changes = np.sum((net.logits(noisy) - logits) ** 2, axis=1, keepdims=True) * (lengths > 0)[:, None]
    return _ratios(changes / nu, np.sum(logits**2, axis=1, keepdims=True), ["the logits"])


def _ratios(changes: Array, sizes: Array, names: Sequence[str]) -> Array:
    """By example and layer, with NaN for a term that is left out."""
    if not (np.isfinite(changes).all() and np.isfinite(sizes).all()):
        raise pgdl.Undefined("the activations are not finite")
    kept = (changes > 0) & (sizes > 0)
    for name, column in zip(names, kept.T, strict=True):
        if not column.any():
            raise pgdl.Undefined(f"the network is dead: the input, kernel or output of {name} is zero throughout")
    return np.asarray(np.divide(changes, sizes, out=np.full(kept.shape, np.nan), where=kept, dtype=np.float64))


def _squared_lengths(f: pgdl.Forward, x: Tensor) -> list[Tensor]:
    trace = f.trace(x)
    return [
        ops.stack([ops.row_squares(trace[site]) for site in sites], axis=1) for sites in zip(*f.layers, strict=True)
    ]


def _gains(f: pgdl.Forward, *noises: Tensor) -> list[Tensor]:
    return [ops.row_squares(f.linear(number, noise)) for number, noise in enumerate(noises)]


def _noisy_layers(
    f: pgdl.Forward, x: Tensor, *noises: Tensor, nu: float, fused: tuple[pgdl.Site | None, ...]
) -> tuple[Tensor, Tensor]:
    trace, changes, sizes = f.trace(x), [], []
    for number, ((a, z), noise, activation) in enumerate(zip(f.layers, noises, fused, strict=False)):
        scale = ops.sqrt(nu / a.size * ops.row_squares(trace[a]))
        noisy, clean = trace[z] + f.linear(number, ops.row_scale(noise, scale)), trace[activation or z]
        changes.append(ops.row_squares((f.apply(activation, noisy) if activation else noisy) - clean))
        sizes.append(ops.row_squares(clean))
    return ops.stack(changes, axis=1), ops.stack(sizes, axis=1)
