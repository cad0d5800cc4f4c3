"""Margins normalized by k-variance (Chuang et al., 2021)."""

import numpy as np

import pgdl
from pgdl import Array, Samples
from pgdl_measures.geometry import distances
from pgdl_measures.parameters import Count


@pgdl.measure
def kv_margin(net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, layer: Count = 2) -> float:
    """Minus median(margin) / sum p_c V_c L_c, at phi, the input of layer `layer`.

    V_c is the mean cost of an optimal matching between random halves of class c, and L_c the largest
    |grad_phi margin| in it. `samples` defaults to 200 a class, and at most 2,400.
    """
    sample, site = _sample_and_site(net, data, samples, layer)
    margins, slopes = net.margin_gradients(sample, site)
    steepest = np.array([slopes[members].max() for members in sample.class_members()])
    return -float(np.median(margins) / _total(_weighted_k_variances(net, data, sample, site) * steepest))


@pgdl.measure
def kv_gn_margin(net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, layer: Count = 2) -> float:
    """Minus median(margin / |grad_phi margin|) / sum p_c V_c, with the terms of kv-margin."""
    sample, site = _sample_and_site(net, data, samples, layer)
    margins, slopes = net.margin_gradients(sample, site)
    if np.mean(slopes == 0) >= 0.5:
        raise pgdl.Undefined("the network is dead: most margins have no gradient")
    normalized = margins / np.maximum(slopes, 1e-30)
    return -float(np.median(normalized) / _total(_weighted_k_variances(net, data, sample, site)))


def _sample_and_site(
    net: pgdl.Network, data: pgdl.Data, samples: Samples | None, layer: int
) -> tuple[pgdl.Data, pgdl.Site]:
    if layer > len(net.layers):
        raise pgdl.Undefined(f"the model has no layer {layer}")
    return data.sample(samples or min(200 * net.classes, 2400), balanced=True), net.layers[layer - 1].input


def _weighted_k_variances(net: pgdl.Network, data: pgdl.Data, sample: pgdl.Data, site: pgdl.Site) -> Array:
    """p_c V_c for each class of the sample; zero for one with a single example."""
    from scipy.optimize import linear_sum_assignment

    shares, rng, terms = np.bincount(data.y) / len(data), data.rng("halves"), []
    for members in map(rng.permutation, sample.class_members()):
        half, variance = len(members) // 2, 0.0
        if half:
            phi = net.activations(sample.x[members[: 2 * half]], site).reshape(2, half, -1)
            costs = distances(*phi)
            variance = costs[linear_sum_assignment(costs)].mean()
        terms.append(shares[sample.y[members[0]]] * variance)
    return np.array(terms)


def _total(terms: Array) -> float:
    if not terms.any():
        raise pgdl.Undefined("no class has two examples that differ at that layer")
    return float(terms.sum())
