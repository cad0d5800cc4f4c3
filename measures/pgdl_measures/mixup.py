"""Measures on mixtures of training examples: the competition's first and third places."""

import dataclasses
import math

import numpy as np

import pgdl
from pgdl import Array, Samples, Tensor, ops
from pgdl_measures.geometry import distances
from pgdl_measures.parameters import Count, Variant


@pgdl.measure
def mixup_error(net: pgdl.Network, data: pgdl.Data, *, samples: Samples = 1500, partners: Count = 3) -> float:
    """Error on midpoints of pairs of same-class training examples, averaged over classes.

    Each example of a class-balanced sample is mixed with `partners` others.
    """
    sample = data.sample(samples, balanced=True)
    wrong = np.mean([net.margins(midpoints(sample, turn)) <= 0 for turn in range(partners)], axis=0)
    return float(np.mean([wrong[members].mean() for members in sample.class_members()]))


@pgdl.measure
def dbi_mixup(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples = 1500, partners: Count = 3, draws: Count = 10
) -> float:
    """mixup-error times the Davies-Bouldin index of the first spatial layer's output (first place; Natekar and Sharma).

    The output is taken after its activation and max-pooled 4x4. The index is averaged over `draws` of twelve
    examples a class.
    """
    error = mixup_error(net, data, samples=samples, partners=partners)
    sample, rng = data.sample(samples, balanced=True), data.rng("clusters")
    chosen = [[rng.permutation(members)[:12] for members in sample.class_members()] for _ in range(draws)]
    used = np.unique(np.concatenate([members for classes in chosen for members in classes]))
    layer, site = _first_spatial(net)
    features = net.map(_pooled, sample.x[used], site=site, channels_first=layer.channels_first)
    indices = [davies_bouldin([features[np.searchsorted(used, members)] for members in classes]) for classes in chosen]
    return float(error * np.mean(indices))


@pgdl.measure
def mixup_margin(net: pgdl.Network, data: pgdl.Data, *, samples: Samples = 1500, variant: Variant = "paper") -> float:
    """Minus the mean first-order margin of same-class midpoints at the first layer's output, over its spread.

    The spread is the square root of the 5%-trimmed mean of that output's variances (Natekar and Sharma).
    `variant=submitted` follows their code, which pairs at random within batches of 50, so that about one example
    of each class in a batch is paired with itself.
    """
    sample, site = data.sample(samples), net.layers[0].activated
    mixed = midpoints(sample, 0)
    if variant == "submitted":
        rng, shares = data.rng("unmixed"), np.bincount(sample.y)[sample.y] / len(sample)
        alone = rng.integers(1 + rng.binomial(49, shares)) == 0
        mixed.x[alone] = sample.x[alone]
    margins, slopes = net.margin_gradients(mixed, site)
    sums, squares = net.total(_moments, mixed.x, shared=[net.activations(mixed.x[:1], site)], site=site)
    variances = np.sort(np.ravel(squares / len(mixed) - (sums / len(mixed)) ** 2))
    trim = int(0.05 * len(variances))
    if not (spread := variances[trim : len(variances) - trim].mean(dtype=float)) > 0:
        raise pgdl.Undefined("the network is dead: its first layer's output hardly varies")
    return -float(np.mean(margins[slopes > 0] / slopes[slopes > 0]) / np.sqrt(spread))


@pgdl.measure
def label_variation(net: pgdl.Network, data: pgdl.Data, *, samples: Samples = 500, graphs: Count = 25) -> float:
    """How much mixed labels differ between neighbours at the last layer's input (third place; Lassance et al.).

    The mean of y_i . (y_i - y_neighbour) over examples mixed with Beta(2, 2) weights; the median over `graphs`.
    """
    variations = []
    for graph in range(graphs):
        sample, rng = data.sample(samples, balanced=True, draw=graph), data.rng(f"graph {graph}")
        partner, weight = rng.permutation(len(sample)), rng.beta(2, 2, (len(sample), 1)).astype(np.float32)
        x, y = (
            weight * rows + (1 - weight) * rows[partner]
            for rows in (sample.x.reshape(len(sample), -1), np.eye(net.classes, dtype=np.float32)[sample.y])
        )
        features = net.activations(x.reshape(sample.x.shape), net.layers[-1].input).reshape(len(x), -1)
        if not (net.layers[-1].kernel.any() and np.ptp(features, axis=0).any()):
            raise pgdl.Undefined("the network is dead: its last layer gives the same output for every example")
        features /= np.maximum(np.sqrt(np.einsum("nd,nd->n", features, features)), 1e-12)[:, None]
        closeness = features @ features.T
        np.fill_diagonal(closeness, -np.inf)
        variations.append(np.mean(np.sum(y * (y - y[closeness.argmax(axis=1)]), axis=1)))
    return float(np.median(variations))


def midpoints(data: pgdl.Data, turn: int) -> pgdl.Data:
    """Each example halfway to another of its class, a different one each turn; itself if it is alone."""
    partner, rng = np.arange(len(data)), data.rng("partners")
    for members in map(rng.permutation, data.class_members()):
        partner[members] = np.roll(members, 1 + turn % max(1, len(members) - 1))
    x = data.x[partner]
    x += data.x
    x /= 2
    return dataclasses.replace(data, x=x)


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
    value = ops.moveaxis(f.trace(x)[site], 1, -1) if channels_first else f.trace(x)[site]
    if window := tuple(min(4, side) for side in value.shape[1:-1]):
        value = ops.max_pool(value, window, window, "valid", "channels_last")
    return ops.reshape(value, (-1, math.prod(value.shape[1:])))


def _moments(f: pgdl.Forward, x: Tensor, origin: Tensor, *, site: pgdl.Site) -> tuple[Tensor, Tensor]:
    """About a typical value, so that the variance does not drown in rounding."""
    centred = f.trace(x)[site] - origin
    return ops.sum(centred, axis=0), ops.sum(centred * centred, axis=0)
