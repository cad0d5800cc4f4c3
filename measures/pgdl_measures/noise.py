"""Noise stability (Morwani, Vashisht and Ramaswamy, 2020).

Noise on a vector a of d entries is sqrt(nu / d) |a| Y, with Y standard normal, and beta = |z' - z|^2 / (nu |z|^2).
An embedding is left out, since ids take no noise. `samples` defaults to 1,000, and to 2,500 for noise on the input.
"""

from collections.abc import Sequence

import numpy as np

import pgdl
from pgdl import Array, Samples, Tensor, ops
from pgdl_measures.parameters import Positive, Variant
from pgdl_measures.sampling import draw


@pgdl.measure(needs="layers")
def mean_noise_stability(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    samples: Samples | None = None,
    nu: Positive = 0.1,
    variant: Variant = "paper",
) -> float:
    """Mean over examples and layers of beta, a layer's response to noise on its input.

    E |z' - z|^2 = nu |a|^2 |W|_F^2 / d, so this takes one pass and no noise, and nu cancels. `variant=submitted`
    follows the authors' code: after the fused activation, without the last layer, and not divided by nu.
    """
    if variant == "submitted":
        return float(np.nanmean(_submitted_ratios(net, draw(net, data, samples, 1000), nu)))
    return float(np.nanmean(_expected_betas(net, draw(net, data, samples, 1000))))


@pgdl.measure(needs="layers")
def geometric_mean_noise_stability(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    samples: Samples | None = None,
    nu: Positive = 0.1,
    variant: Variant = "paper",
) -> float:
    """Mean over examples and layers of ln beta, a layer's response to noise on its input.

    ln beta = ln E beta + ln(|W Y|^2 / |W|_F^2), and the second term does not depend on the example, so noise is
    drawn for each layer and not for each example. `variant=submitted` is as for mean-noise-stability.
    """
    if variant == "submitted":
        return float(np.nanmean(np.log(_submitted_ratios(net, draw(net, data, samples, 1000), nu))))
    return float(np.nanmean(np.log(_expected_betas(net, draw(net, data, samples, 1000))) + _mean_log_gains(net, data)))


@pgdl.measure(needs="continuous-inputs")
def mean_noise_stability_output(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, nu: Positive = 0.1
) -> float:
    """Mean over examples of beta, with noise on the input alone and the logits in place of z."""
    return float(np.nanmean(_output_betas(net, draw(net, data, samples, 2500), nu)))


@pgdl.measure(needs="continuous-inputs")
def geometric_mean_noise_stability_output(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, nu: Positive = 0.1
) -> float:
    """Mean over examples of ln beta, with noise on the input alone and the logits in place of z."""
    return float(np.nanmean(np.log(_output_betas(net, draw(net, data, samples, 2500), nu))))


def log_betas_by_layer(net: pgdl.Network, data: pgdl.Data) -> dict[int, float]:
    """The mean over examples of ln beta, by the number of each layer that takes noise."""
    means = np.nanmean(np.log(_expected_betas(net, data)), axis=0) + _mean_log_gains(net, data)
    return dict(zip(_noisy(net), means.tolist(), strict=True))


def _noisy(net: pgdl.Network) -> dict[int, pgdl.Layer]:
    """The layers whose inputs can take noise, by their numbers."""
    if not (layers := {number: layer for number, layer in enumerate(net.layers) if not layer.embedding}):
        raise pgdl.Unsupported("the model's only layers are embeddings, and ids take no noise")
    return layers


def _expected_betas(net: pgdl.Network, data: pgdl.Data) -> Array:
    layers = _noisy(net)
    gains = np.array([layer.operator_frobenius**2 / layer.input.size for layer in layers.values()])
    inputs, outputs = net.map(_squared_lengths, data.inputs, layers=tuple(layers))
    return _ratios(gains * inputs, outputs, [layer.name for layer in layers.values()])


def _mean_log_gains(net: pgdl.Network, data: pgdl.Data) -> Array:
    """E ln q for each layer, where q = |W Y|^2 / |W|_F^2.

    E q = 1, so subtracting q - 1 keeps the mean and cancels most of the variance. What is left falls with the
    size of the layer: a large one needs two draws.
    """
    layers, noises = _noisy(net), []
    for number, layer in layers.items():
        draws = np.clip(min(2**13 // min(layer.input.size, layer.output.size), 2**21 // layer.input.size), 2, 512)
        noises.append(data.rng(f"layer {number}").standard_normal((draws, *layer.input.shape), np.float32))
    squares = net.run(_gains, *noises, layers=tuple(layers))
    gains = [square / layer.operator_frobenius**2 for square, layer in zip(squares, layers.values(), strict=True)]
    return np.array([np.mean(np.log(q) - (q - 1), dtype=np.float64) for q in gains])


def _submitted_ratios(net: pgdl.Network, data: pgdl.Data, nu: float) -> Array:
    layers = _noisy(net)
    layers.popitem()
    if not layers:
        raise pgdl.Undefined("variant=submitted leaves out the last layer, and the model has no other")
    noises = [data.noise(layer.input.shape, f"layer {number}") for number, layer in layers.items()]
    fused = tuple((number, layer.activated if layer.fused else None) for number, layer in layers.items())
    changes, outputs = net.map(_noisy_layers, data.inputs, *noises, passes=3, nu=nu, fused=fused)
    return _ratios(changes, outputs, [layer.name for layer in layers.values()])


def _output_betas(net: pgdl.Network, data: pgdl.Data, nu: float) -> Array:
    noise, lengths = data.noise(data.shape, "input"), np.concatenate([*map(_lengths, data.inputs.chunks())])

    def with_noise(indices: Array) -> Array:
        noisy = np.concatenate([noise[index : index + 1] for index in indices])
        noisy *= (np.sqrt(nu / noisy[0].size) * lengths[indices]).reshape(-1, *[1] * len(data.shape))
        return np.asarray(noisy + data.inputs[indices])

    noisy = pgdl.Rows.computed(len(data), data.shape, with_noise, identity=f"{data.identity} with noise {nu!r}")
    logits = net.logits(data.inputs).astype(np.float64)
    changes = np.sum((net.logits(noisy) - logits) ** 2, axis=1, keepdims=True) * (lengths > 0)[:, None]
    return _ratios(changes / nu, np.sum(logits**2, axis=1, keepdims=True), ["the logits"])


def _lengths(x: Array) -> Array:
    return np.asarray(np.linalg.norm(x.reshape(len(x), -1), axis=1))


def _ratios(changes: Array, sizes: Array, names: Sequence[str]) -> Array:
    """By example and layer, with NaN for a term that is left out."""
    if not (np.isfinite(changes).all() and np.isfinite(sizes).all()):
        raise pgdl.Undefined("the activations are not finite")
    kept = (changes > 0) & (sizes > 0)
    for name, column in zip(names, kept.T, strict=True):
        if not column.any():
            raise pgdl.Undefined(f"the network is dead: the input, kernel or output of {name} is zero throughout")
    return np.asarray(np.divide(changes, sizes, out=np.full(kept.shape, np.nan), where=kept, dtype=np.float64))


def _squared_lengths(f: pgdl.Forward, x: Tensor, *, layers: tuple[int, ...]) -> list[Tensor]:
    """|a|^2 and |z|^2, each of shape (examples, layers)."""
    trace, every_layer = f.trace(x), f.layers
    inputs, outputs = zip(*(every_layer[number] for number in layers), strict=True)
    return [ops.stack([ops.row_squares(trace[site]) for site in sites], axis=1) for sites in (inputs, outputs)]


def _gains(f: pgdl.Forward, *noises: Tensor, layers: tuple[int, ...]) -> list[Tensor]:
    return [ops.row_squares(f.linear(number, noise)) for number, noise in zip(layers, noises, strict=True)]


def _noisy_layers(
    f: pgdl.Forward, x: Tensor, *noises: Tensor, nu: float, fused: tuple[tuple[int, pgdl.Site | None], ...]
) -> tuple[Tensor, Tensor]:
    """`fused` has each layer's number, and the site of the activation inside it, if any."""
    trace, changes, sizes = f.trace(x), [], []
    for (number, activation), noise in zip(fused, noises, strict=True):
        a, z = f.layers[number]
        scale = ops.sqrt(nu / a.size * ops.row_squares(trace[a]))
        noisy, clean = trace[z] + f.linear(number, ops.row_scale(noise, scale)), trace[activation or z]
        changes.append(ops.row_squares((f.apply(activation, noisy) if activation else noisy) - clean))
        sizes.append(ops.row_squares(clean))
    return ops.stack(changes, axis=1), ops.stack(sizes, axis=1)
