"""Margins normalized by k-variance (Chuang et al., 2021)."""

import numpy as np

import pgdl
from pgdl import Array, Samples
from pgdl_measures.geometry import distances
from pgdl_measures.parameters import Count

_FEATURE_BYTES = 2**27  # for the classes of one pass, unless a single class has more


@pgdl.measure
def kv_margin(net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, layer: Count = 2) -> float:
    """Minus median(margin) / sum p_c V_c L_c, at phi, the input of layer `layer`.

    V_c is the mean cost of an optimal matching between random halves of class c, and L_c the largest
    |grad_phi margin| in it. `samples` defaults to 200 a class, and at most 2,400.
    """
    margins, _, weighted_variances, steepest = _terms(net, data, samples, layer)
    return -float(np.median(margins) / _total(weighted_variances * steepest))


@pgdl.measure
def kv_gn_margin(net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, layer: Count = 2) -> float:
    """Minus median(margin / |grad_phi margin|) / sum p_c V_c, with the terms of kv-margin."""
    margins, slopes, weighted_variances, _ = _terms(net, data, samples, layer)
    if np.mean(slopes == 0) >= 0.5:
        raise pgdl.Undefined("the network is dead: most margins have no gradient")
    return -float(np.median(margins / np.maximum(slopes, 1e-30)) / _total(weighted_variances))


def _terms(net: pgdl.Network, data: pgdl.Data, samples: Samples | None, layer: int) -> tuple[Array, ...]:
    """For each example its margin and |grad_phi margin|, and for each class p_c V_c and L_c."""
    if layer > len(net.layers):
        raise pgdl.Undefined(f"the model has no layer {layer}")
    sample, site = data.sample(samples or min(200 * net.classes, 2400), balanced=True), net.layers[layer - 1].input
    shares, rng = np.bincount(data.y) / len(data), data.rng("halves")
    classes = [rng.permutation(members) for members in sample.class_members()]
    at_once = max(1, _FEATURE_BYTES // (4 * site.size * max(map(len, classes))))
    margins, slopes, weighted_variances = np.empty(len(sample)), np.empty(len(sample)), []
    for start in range(0, len(classes), at_once):
        group = classes[start : start + at_once]
        some = sample.take(rows := np.concatenate(group))
        margins[rows], slopes[rows], phi = net.map(pgdl.Forward.margin_gradients, some.x, some.y, passes=3, site=site)
        for members, own in zip(group, np.split(phi, np.cumsum([*map(len, group)])), strict=False):
            weighted_variances.append(shares[sample.y[members[0]]] * _k_variance(own))
    return margins, slopes, np.array(weighted_variances), np.array([slopes[members].max() for members in classes])


def _k_variance(phi: Array) -> float:
    from scipy.optimize import linear_sum_assignment

    if not (half := len(phi) // 2):
        return 0.0
    costs = distances(*phi[: 2 * half].reshape(2, half, -1))
    return float(costs[linear_sum_assignment(costs)].mean())


def _total(terms: Array) -> float:
    if not terms.any():
        raise pgdl.Undefined("the network is dead at that layer, or no class has two examples that differ there")
    return float(terms.sum())
