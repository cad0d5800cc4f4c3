"""Power laws in the spectra of the kernels (Martin and Mahoney, 2021)."""

import numpy as np

import pgdl
from pgdl import Array

MIN_EIGENVALUES = 10
NEGLIGIBLE = 1e-5
_PLACES = 32


@pgdl.measure(needs="layers")
def alpha(net: pgdl.Network, data: pgdl.Data) -> float:
    """Mean over layers of the power-law exponent fitted to the tail of the squared singular values.

    A layer with fewer than ten of them above 1e-5 has no tail to fit, and is left out.
    """
    return float(np.mean([tail_exponent(spectrum) for spectrum in _spectra(net)]))


@pgdl.measure(needs="layers")
def alpha_hat(net: pgdl.Network, data: pgdl.Data) -> float:
    """Mean over layers of that exponent times log10 of the largest squared singular value."""
    return float(np.mean([tail_exponent(spectrum) * np.log10(spectrum[-1]) for spectrum in _spectra(net)]))


def tail_exponent(ascending: Array) -> float:
    """The maximum-likelihood exponent of the tail whose fit has the least Kolmogorov-Smirnov distance.

    A tail of n values from x_0 on has the exponent 1 + 1 / m, where m is the mean of ln(x_i / x_0). Its distance is
    the largest |1 - (x_i / x_0)^(-1 / m) - i / n|. A few places i bound that from below, which rules most tails out.
    """
    logs = np.log(ascending / ascending[-1])
    lengths = np.arange(len(logs), 0, -1)
    means = np.cumsum(logs[::-1])[::-1] / lengths - logs
    if not len(starts := np.flatnonzero(logs < 0)):
        raise pgdl.Undefined("all of a layer's singular values are equal")

    def distance(start: Array, places: Array) -> Array:
        fitted = 1 - np.exp((logs[start] - logs[start + places]) / means[start])
        return np.asarray(np.abs(fitted - places / lengths[start]).max(axis=-1))

    bounds = distance(starts[:, None], lengths[starts, None] * np.arange(_PLACES) // _PLACES)
    best, least = starts[0], np.inf
    for number in np.argsort(bounds):
        if bounds[number] >= least:
            break
        if (found := distance(starts[number], np.arange(lengths[starts[number]]))) < least:
            best, least = starts[number], float(found)
    return float(1 + 1 / means[best])


def layer_alpha(layer: pgdl.Layer) -> float | None:
    """None for a layer that has no tail to fit."""
    spectrum = _spectrum(layer)
    return tail_exponent(spectrum) if len(spectrum) >= MIN_EIGENVALUES else None


def _spectra(net: pgdl.Network) -> list[Array]:
    spectra = [spectrum for spectrum in map(_spectrum, net.layers) if len(spectrum) >= MIN_EIGENVALUES]
    if not spectra:
        raise pgdl.Undefined(f"no layer has {MIN_EIGENVALUES} singular values to fit a tail to")
    return spectra


def _spectrum(layer: pgdl.Layer) -> Array:
    """A convolution is one matrix for each tap, and its spectrum is halved, as in WeightWatcher."""
    spectrum = layer.spectrum(by_tap=True) * (0.5 if layer.kernel.ndim > 2 else 1)
    if not spectrum[-1]:
        raise pgdl.Undefined(f"the network is dead: the kernel of {layer.name} is zero")
    return np.asarray(spectrum[spectrum > NEGLIGIBLE])
