"""Margins normalized by k-variance (Chuang et al., 2021)."""

import math
import weakref
from collections.abc import Hashable
from dataclasses import dataclass

import cachetools
import numpy as np

import pgdl
from pgdl import Array, Samples
from pgdl_measures.geometry import distances
from pgdl_measures.parameters import Count
from pgdl_measures.sampling import with_classmates

_FEATURE_BYTES = 2**27  # for the classes of one pass, unless a single class has more
_USUAL_SIZE = 3 * 72 * 72  # of an example; a token counts as 256 numbers


@dataclass(frozen=True)
class _Terms:
    margins: Array  # by example
    slopes: Array  # by example: |grad_phi margin|
    weighted_variances: Array  # by class: p_c V_c
    steepest: Array  # by class: L_c


@pgdl.measure(needs="layers")
def kv_margin(net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, layer: Count = 2) -> float:
    """Minus median(margin) / sum p_c V_c L_c, at phi, the input of layer `layer`.

    V_c is the mean cost of an optimal matching between random halves of class c, and L_c the largest
    |grad_phi margin| in it. `samples` defaults to 200 a class, at most 2,400, and fewer
    for very large inputs. Where that layer is an embedding, the next that is not serves.
    """
    terms = _terms(net, data, samples, layer)
    return -float(np.median(terms.margins) / _total(terms.weighted_variances * terms.steepest))


@pgdl.measure(needs="layers")
def kv_gn_margin(net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, layer: Count = 2) -> float:
    """Minus median(margin / |grad_phi margin|) / sum p_c V_c, with the terms of kv-margin."""
    terms = _terms(net, data, samples, layer)
    if np.mean(terms.slopes == 0) >= 0.5:
        raise pgdl.Undefined("the network is dead: most margins have no gradient")
    return -float(np.median(terms.margins / np.maximum(terms.slopes, 1e-30)) / _total(terms.weighted_variances))


def _usual_samples(net: pgdl.Network, data: pgdl.Data) -> int:
    """By the data alone, since V_c falls as its sample grows, and models must be compared on equal terms."""
    size = math.prod(data.shape) * (256 if net.takes_tokens else 1)
    return min(200 * net.classes, max(240, int(2400 * min(1, _USUAL_SIZE / size))))


def _same_work(net: pgdl.Network, data: pgdl.Data, samples: Samples | None, layer: int) -> Hashable:
    return weakref.ref(net.weights), data.identity, samples, layer


@cachetools.cached(cachetools.LRUCache(1), key=_same_work)  # the two measures are usually asked for together
def _terms(net: pgdl.Network, data: pgdl.Data, samples: Samples | None, layer: int) -> _Terms:
    site = next((later.input for later in net.layers[layer - 1 :] if not later.embedding), None)
    if site is None:
        raise pgdl.Undefined(f"the model has no layer {layer}")
    samples = samples or _usual_samples(net, data)
    data = with_classmates(data, samples, 20)
    sample = data.sample(samples, balanced=True)
    shares, rng = np.bincount(data.y) / len(data), data.rng("halves")
    classes = [rng.permutation(members) for members in sample.class_members()]
    at_once = max(1, _FEATURE_BYTES // (4 * site.size * max(map(len, classes))))
    margins, slopes, weighted_variances = np.empty(len(sample)), np.empty(len(sample)), []
    for start in range(0, len(classes), at_once):
        group = classes[start : start + at_once]
        some = sample.take(rows := np.concatenate(group))
        margins[rows], slopes[rows], phi = net.map(
            pgdl.Forward.margin_gradients, some.inputs, some.y, passes=3, site=site
        )
        for members, own in zip(group, np.split(phi, np.cumsum([*map(len, group)])), strict=False):
            weighted_variances.append(shares[sample.y[members[0]]] * _k_variance(own))
    steepest = np.array([slopes[members].max() for members in classes])
    return _Terms(margins, slopes, np.array(weighted_variances), steepest)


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
