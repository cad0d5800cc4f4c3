"""Measures on mixtures of training examples: the competition's first and third places."""

import dataclasses
import hashlib
import math

import numpy as np

import pgdl
from pgdl import Array, Samples, Tensor, ops
from pgdl_measures.geometry import distances
from pgdl_measures.parameters import Count, Variant
from pgdl_measures.sampling import affordable, with_classmates

SAMPLES = 1500
CLASSMATES = 12


@pgdl.measure(needs="continuous-inputs")
def mixup_error(net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, partners: Count = 3) -> float:
    """Error on midpoints of pairs of same-class training examples, averaged over classes.

    Each example of a class-balanced sample is mixed with `partners` others. `samples` defaults to 1,500.
    """
    sample = _balanced(data, samples)
    count = samples or affordable(net, SAMPLES)
    mixed = [midpoints(sample, turn).sample(count, balanced=True) for turn in range(partners)]
    wrong = np.mean([net.margins(turn) <= 0 for turn in mixed], axis=0)
    return float(np.mean([wrong[members].mean() for members in mixed[0].class_members()]))


@pgdl.measure(needs=["layers", "continuous-inputs"])
def dbi_mixup(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, partners: Count = 3, draws: Count = 10
) -> float:
    """mixup-error times the Davies-Bouldin index of the first spatial layer's output (first place; Natekar and Sharma).

    The output is taken after its activation and max-pooled 4x4. The index is averaged over `draws` of twelve
    examples a class.
    """
    error = mixup_error(net, data, samples=samples, partners=partners)
    sample, rng = _balanced(data, samples), data.rng("clusters")
    chosen = [[rng.permutation(members)[:CLASSMATES] for members in sample.class_members()] for _ in range(draws)]
    used = np.unique(np.concatenate([members for classes in chosen for members in classes]))
    layer, site = _first_spatial(net)
    features = net.map(_pooled, sample.inputs.take(used), site=site, channels_first=layer.channels_first)
    indices = [davies_bouldin([features[np.searchsorted(used, members)] for members in classes]) for classes in chosen]
    return float(error * np.mean(indices))


@pgdl.measure(needs=["layers", "continuous-inputs"])
def mixup_margin(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, variant: Variant = "paper"
) -> float:
    """Minus the mean first-order margin of same-class midpoints at the first layer's output, over its spread.

    The spread is the square root of the 5%-trimmed mean of that output's variances (Natekar and Sharma).
    `variant=submitted` follows their code, which pairs at random within batches of 50, so that about one example
    of each class in a batch is paired with itself.
    """
    sample = with_classmates(data, samples or SAMPLES, CLASSMATES).sample(samples or SAMPLES)
    site, alone = net.layers[0].activated, None
    if variant == "submitted":
        rng, shares = data.rng("unmixed"), np.bincount(sample.y)[sample.y] / len(sample)
        alone = rng.integers(1 + rng.binomial(49, shares)) == 0
    mixed = midpoints(sample, 0, alone).sample(samples or affordable(net, SAMPLES))
    margins, slopes = net.margin_gradients(mixed, site)
    sums, squares = net.total(_moments, mixed.inputs, shared=[net.activations(mixed.inputs[:1], site)], site=site)
    variances = np.sort(np.ravel(squares / len(mixed) - (sums / len(mixed)) ** 2))
    trim = int(0.05 * len(variances))
    if not (spread := variances[trim : len(variances) - trim].mean(dtype=float)) > 0:
        raise pgdl.Undefined("the network is dead: its first layer's output hardly varies")
    return -float(np.mean(margins[slopes > 0] / slopes[slopes > 0]) / np.sqrt(spread))


@pgdl.measure(needs=["layers", "continuous-inputs"])
def label_variation(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples = 500, graphs: Count | None = None
) -> float:
    """How much mixed labels differ between neighbours at the last layer's input (third place; Lassance et al.).

    The mean of y_i . (y_i - y_neighbour) over examples mixed with Beta(2, 2) weights; the median over `graphs`,
    by default 25.
    """
    variations = []
    data = with_classmates(data, samples, 4)
    for graph in range(graphs or affordable(net, 25, least=1)):
        sample, rng = data.sample(samples, balanced=True, draw=graph), data.rng(f"graph {graph}")
        partner, weight = rng.permutation(len(sample)), rng.beta(2, 2, (len(sample), 1)).astype(np.float32)
        one_hot = (sample.y[:, None] == np.arange(net.classes)).astype(np.float32)
        y = weight * one_hot + (1 - weight) * one_hot[partner]
        features = net.activations(_mixed(sample.inputs, partner, weight), net.layers[-1].input).reshape(len(y), -1)
        if not (net.layers[-1].kernel.any() and np.ptp(features, axis=0).any()):
            raise pgdl.Undefined("the network is dead: its last layer gives the same output for every example")
        features /= np.maximum(np.sqrt(np.einsum("nd,nd->n", features, features)), 1e-12)[:, None]
        closeness = features @ features.T
        np.fill_diagonal(closeness, -np.inf)
        variations.append(np.mean(np.sum(y * (y - y[closeness.argmax(axis=1)]), axis=1)))
    return float(np.median(variations))


def midpoints(data: pgdl.Data, turn: int, alone: Array | None = None) -> pgdl.Data:
    """Each example halfway to another of its class, a different one each turn; itself if it has none, or is `alone`."""
    partner, rng = np.arange(len(data)), data.rng("partners")
    for members in map(rng.permutation, data.class_members()):
        partner[members] = np.roll(members, 1 + turn % max(1, len(members) - 1))
    if alone is not None:
        partner[alone] = np.flatnonzero(alone)
    return dataclasses.replace(data, inputs=_mixed(data.inputs, partner, np.full(len(data), 0.5, np.float32)))


def _mixed(inputs: pgdl.Rows, partner: Array, weight: Array) -> pgdl.Rows:
    """Row i is weight_i x_i + (1 - weight_i) x_partner_i."""
    weight = weight.reshape(-1, *[1] * (len(inputs.shape) - 1))

    def mix(rows: Array) -> Array:
        mixed, others = inputs[rows], inputs[partner[rows]]
        mixed *= weight[rows]
        others *= 1 - weight[rows]
        return np.add(mixed, others, out=mixed)

    recipe = hashlib.sha256(partner.tobytes() + weight.tobytes()).hexdigest()
    return pgdl.Rows.computed(len(inputs), inputs.shape[1:], mix, identity=f"{inputs.identity} mixed by {recipe}")


def _balanced(data: pgdl.Data, samples: Samples | None) -> pgdl.Data:
    return with_classmates(data, samples or SAMPLES, CLASSMATES).sample(samples or SAMPLES, balanced=True)


def davies_bouldin(classes: list[Array]) -> float:
    centres = np.stack([members.mean(axis=0) for members in classes])
    scatter = np.array([np.linalg.norm(m - centre, axis=1).mean() for m, centre in zip(classes, centres, strict=True)])
    apart = distances(centres, centres)
    np.fill_diagonal(apart, 0)
    if not apart.any():
        raise pgdl.Undefined("the classes have one centre at the first spatial layer")
    return float(np.mean(np.max(np.add.outer(scatter, scatter) / np.where(apart > 0, apart, np.inf), axis=1)))


def _first_spatial(net: pgdl.Network) -> tuple[pgdl.Site, pgdl.Site]:
    """The layer, and where its output is read. A model with no spatial layer offers its first dense one."""
    spatial = {site: site for site in net.sites if site.kind == "pooling"}
    spatial |= {layer.output: layer.activated for layer in net.layers if layer.kernel.ndim > 2}
    spatial = spatial or {net.layers[0].output: net.layers[0].activated}
    layer = min(spatial, key=lambda site: site.index)
    return layer, spatial[layer]


def _pooled(f: pgdl.Forward, x: Tensor, *, site: pgdl.Site, channels_first: bool) -> Tensor:
    value = f.trace(x, until=site)[site]
    value = ops.moveaxis(value, 1, -1) if channels_first else value
    if window := tuple(min(4, side) for side in value.shape[1:-1]):
        value = ops.max_pool(value, window, window, "valid", "channels_last")
    return ops.reshape(value, (-1, math.prod(value.shape[1:])))


def _moments(f: pgdl.Forward, x: Tensor, origin: Tensor, *, site: pgdl.Site) -> tuple[Tensor, Tensor]:
    """About a typical value, so that the variance does not drown in rounding."""
    centred = f.trace(x, until=site)[site] - origin
    return ops.sum(centred, axis=0), ops.sum(centred * centred, axis=0)
