"""Power laws in the spectra of the kernels (Martin and Mahoney, 2021)."""

import numpy as np

import pgdl
from pgdl import Array

MIN_EIGENVALUES = 10
NEGLIGIBLE = 1e-5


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
    """The maximum-likelihood exponent of the tail whose fit has the least Kolmogorov-Smirnov distance."""
    logs, best = np.log(ascending), (np.inf, np.nan)
    positions = np.arange(len(logs))
    for start in range(len(logs) - 1):
        excess = logs[start:] - logs[start]
        if (mean := excess.mean()) > 0:
            distance = np.abs(1 - np.exp(-excess / mean) - positions[: len(excess)] / len(excess)).max()
            best = min(best, (distance, 1 + 1 / mean))
    if np.isinf(best[0]):
        raise pgdl.Undefined("all of a layer's singular values are equal")
    return float(best[1])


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
