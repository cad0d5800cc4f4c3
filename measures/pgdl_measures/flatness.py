"""How far the weights can be moved before the training accuracy falls (Jiang et al., 2020)."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

import pgdl
from pgdl import Array, Samples, Tensor, ops
from pgdl_measures.parameters import Count, Fraction
from pgdl_measures.sampling import affordable, draw

MAGNITUDE_FLOOR = 1e-3
_REFINEMENTS = 4
_NEAR_ENOUGH = 0.15  # in the logarithm of the cost; what is left is interpolated
_EXPANSIONS = 12
_EXAMPLES_AT_ONCE = 16
_WINDOWS = 2**20


@pgdl.measure(needs="layers")
def pac_bayes_flatness(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    samples: Samples | None = None,
    draws: Count | None = None,
    drop: Fraction = 0.1,
) -> float:
    """1 / sigma^2, where Gaussian noise of deviation sigma on every weight costs `drop` of the training accuracy.

    Each of the `draws` of noise (192) is tried on its own share of the `samples` (1,536).
    """
    cost = _cost_of_noise(net, draw(net, data, samples, 1536), draws, relative=False)
    return _radius(cost, drop, start=0.3 * _typical_weight(net)) ** -2


@pgdl.measure(needs="layers")
def pac_bayes_magnitude_flatness(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    samples: Samples | None = None,
    draws: Count | None = None,
    drop: Fraction = 0.1,
) -> float:
    """As pac-bayes-flatness, with a deviation of sqrt(sigma^2 w^2 + 0.001^2) on each weight w."""
    return _radius(_cost_of_noise(net, draw(net, data, samples, 1536), draws, relative=True), drop, start=0.25) ** -2


@pgdl.measure(needs="layers")
def sharpness(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, steps: Count = 2, drop: Fraction = 0.1
) -> float:
    """1 / alpha^2, where the worst change of at most alpha in each weight costs `drop` of the training accuracy.

    The worst change is sought by `steps` of projected ascent on the sign of the loss's gradient. `samples`
    defaults to 128.
    """
    sample, weights = data.sample(samples or affordable(net, 128, least=16)), _weights(net)
    accuracy = float(np.mean(net.margins(sample) > 0))

    def uphill(moved: pgdl.Network) -> list[Array]:
        return [np.sign(part) for part in moved.total(_loss_gradient, sample.inputs, sample.y, passes=3)]

    first = uphill(net)

    def cost(alpha: float) -> float:
        change, costs = first, []
        for step in range(steps):
            moved = _with(net, [w + alpha * part for w, part in zip(weights, change, strict=True)])
            costs.append(accuracy - moved.accuracy(sample))
            if step + 1 < steps:
                change = [np.clip(part + more, -1, 1) for part, more in zip(change, uphill(moved), strict=True)]
        return max(costs)

    return _radius(cost, drop, start=0.01 * _typical_weight(net)) ** -2


def _cost_of_noise(
    net: pgdl.Network, data: pgdl.Data, draws: int | None, *, relative: bool
) -> Callable[[float], float]:
    """The same draws serve every sigma, so that the cost is a smooth function to search.

    A draw is a window on one long row of noise: drawing afresh for every weight would take longer than the passes.
    """
    draws = draws or affordable(net, 192, least=8)
    rng, shares = data.rng("weights"), max(min(draws, len(data)), math.ceil(len(data) / _EXAMPLES_AT_ONCE))
    starts = np.resize(rng.integers(_WINDOWS, size=draws), shares)
    # A share in each row, filled up with repeats that do not count.
    places = np.arange(shares * math.ceil(len(data) / shares)).reshape(-1, shares).T
    members, counted = rng.permutation(len(data))[places % len(data)], places < len(data)
    noise = rng.standard_normal(sum(w.size for w in _weights(net)) + _WINDOWS, np.float32)
    accuracy = float(np.mean(net.margins(data) > 0))
    by_share = pgdl.Rows.computed(shares, (members.shape[1], *data.shape), lambda rows: data.inputs[members[rows]])
    x = by_share[:] if by_share.nbytes < 2**27 else by_share  # every sigma reads it again

    def cost(sigma: float) -> float:
        logits = net.map(_noisy_logits, x, starts, shared=(noise, sigma), relative=relative)
        return accuracy - float(np.mean(logits.argmax(axis=2) == data.y[members], where=counted))

    return cost


def _noisy_logits(
    f: pgdl.Forward, shares: Tensor, starts: Tensor, noise: Tensor, sigma: Tensor, *, relative: bool
) -> Tensor:
    weights = [*f.kernels, *f.biases]
    deviations = [ops.sqrt((sigma * w) ** 2 + MAGNITUDE_FLOOR**2) if relative else sigma for w in weights]

    def of_share(_: tuple[()], share: list[Tensor]) -> tuple[tuple[()], Tensor]:
        (x, start), noisy = share, []
        for w, deviation in zip(weights, deviations, strict=True):
            noisy.append(w + deviation * ops.reshape(ops.slice(noise, [start], [size := math.prod(w.shape)]), w.shape))
            start = start + size
        return (), f.with_weights(noisy[: len(f.kernels)], noisy[len(f.kernels) :])(x)

    return ops.scan(of_share, (), [shares, starts])[1]


class _Probe(NamedTuple):
    position: float  # the logarithm of a radius
    excess: float  # about the logarithm of its cost over the one that is sought


def _radius(cost: Callable[[float], float], drop: float, start: float) -> float:
    """Where `cost` reaches `drop`: bracketed, and then narrowed by the secant rule.

    A cost grows about as a power of the radius, so both are taken in logarithms.
    """
    ends: dict[bool, _Probe] = {}  # by whether they cost too much

    def probe(position: float) -> float:
        floor = drop / 10  # a small radius may cost nothing, or less
        excess = math.log((max(cost(math.exp(position)), 0) + floor) / (drop + floor))
        ends[excess >= 0] = _Probe(position, excess)
        return excess

    def between_ends(keep_off: float) -> float:
        near, far = ends[False], ends[True]
        share = float(np.clip(near.excess / (near.excess - far.excess), keep_off, 1 - keep_off))
        return near.position + share * (far.position - near.position)

    position = math.log(start)
    for _ in range(_EXPANSIONS):
        position += math.log(1 / 3 if probe(position) >= 0 else 3)
        if len(ends) == 2:
            break
    else:
        raise pgdl.Undefined(f"{'every' if True in ends else 'no'} change of the weights costs {drop} of the accuracy")
    for _ in range(_REFINEMENTS):
        if abs(probe(between_ends(keep_off=0.1))) < _NEAR_ENOUGH:
            break
    return math.exp(between_ends(keep_off=0))


def _weights(net: pgdl.Network) -> list[Array]:
    return [layer.kernel for layer in net.layers] + [layer.bias for layer in net.layers]


def _with(net: pgdl.Network, weights: Sequence[Array]) -> pgdl.Network:
    return net.with_weights(weights[: len(weights) // 2], weights[len(weights) // 2 :])


def _typical_weight(net: pgdl.Network) -> float:
    return float(np.median([np.sqrt(np.mean(np.square(layer.kernel))) for layer in net.layers])) or 1.0


def _loss_gradient(f: pgdl.Forward, x: Tensor, y: Tensor) -> list[Tensor]:
    logits, pullback, _ = ops.vjp(lambda w: (f.with_weights(*w)(x), ()), [list(f.kernels), list(f.biases)])
    # The label's entry is minus the sum of the others: 1 - p would round to zero on a well fitted example.
    own = ops.one_hot(y, logits.shape[1])
    others = ops.softmax(logits) * (1 - own)
    kernels, biases = pullback(others - own * ops.sum(others, axis=1, keepdims=True))
    return [*kernels, *biases]
