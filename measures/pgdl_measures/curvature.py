"""The curvature of the mean cross-entropy L in the space of the parameters.

`parameters=layers` takes the layers' kernels and biases, with batch normalization folded in, so that the value does
not depend on how a model is written. `parameters=own` takes all that the model was trained by, as PyHessian does.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

import pgdl
from pgdl import Array, Samples, Tensor, ops
from pgdl_measures.parameters import Count, Fraction, Positive
from pgdl_measures.sampling import PLAIN_COST, affordable, draw

Parameters = Literal["layers", "own"]
POOL, CHOSEN = 2000, 192
_MOST_STEPS = 40
_SHARES = 8  # of the sample, each with a probe of its own, so that their errors cancel
_STEP = 2.0**-4


@pgdl.measure(needs="layers")
def hessian_top_eigenvalue(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    samples: Samples | None = None,
    parameters: Parameters = "layers",
    tolerance: Fraction = 0.03,
) -> float:
    """The largest eigenvalue of the loss's Hessian, by Lanczos's method.

    It stops when |H v - lambda v| is within `tolerance` of lambda, and the error is about the square of that. The
    surest examples are left out, as long as their share of the sum of 1 - p_y is under that square too. By default 192
    examples stand for 2,000, each weighted by how unlikely its loss made it to be chosen; with `samples`, all count
    alike.
    """
    sample, net = _weighted_sample(net, data, samples).without_least(tolerance**2), _by(net, parameters)
    batched = sample.data.inputs, sample.data.y, sample.weights

    def hessian_times(vector: Array) -> Array:
        return _flat(net.total(_hessian_times, *batched, shared=[_shaped(vector, net.parameters)], passes=6))

    # The gradient lies mostly along the top eigenvectors; the noise makes sure that none is missed.
    gradient = _flat(net.total(pgdl.Forward.loss_gradients, *batched, passes=3))
    noise = data.rng("lanczos").standard_normal(gradient.size, np.float32)
    return top_eigenvalue(hessian_times, _unit(gradient) + _unit(noise), tolerance)


@pgdl.measure(needs="layers")
def hessian_trace(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    samples: Samples | None = None,
    parameters: Parameters = "layers",
    probes: Count = 3,
) -> float:
    """The trace of the loss's Hessian, estimated without bias.

    H = J' (diag p - p p') J + sum_k (p_k - y_k) Hess f_k, where J is the Jacobian of the logits f. The first trace is
    the mean of |J' u|^2 over `probes` vectors u of that covariance, drawn afresh for each example. The second is zero
    for a piecewise linear network, and else takes as many of Hutchinson's probes. Samples are as for
    hessian-top-eigenvalue.
    """
    sample, net = _weighted_sample(net, data, samples), _by(net, parameters)
    noise = sample.data.noise((probes, net.classes), "logits")
    trace = float(net.map(_gauss_newton_traces, sample.data.inputs, noise, passes=3) @ sample.weights)
    if _logits_curvature(net, sample.take(slice(2)), "trial"):  # else the network is piecewise linear
        shares = min(_SHARES, max(1, len(sample.data) // 4))
        for probe, share in itertools.product(range(probes), range(shares)):
            trace += _logits_curvature(net, sample.take(slice(share, None, shares)), f"{probe} {share}") / probes
    return trace


@pgdl.measure(needs="layers")
def fisher_rao_norm(net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None) -> float:
    """w' F w, the squared Fisher-Rao norm of the kernels and biases w (Liang et al., 2019), with the empirical Fisher.

    That is the mean over examples of (w . grad_w loss)^2. `samples` defaults to 3,000.
    """
    sample = draw(net, data, samples, 3000)
    net.logits(sample.inputs)  # refuses a dead network
    sites = tuple(site for site in net.sites if site.kind == "layer")
    return float(
        np.mean(np.square(net.map(_slopes_along_weights, sample.inputs, sample.y, passes=3, sites=sites), dtype=float))
    )


@pgdl.measure(needs="layers")
def adaptive_sharpness(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    samples: Samples | None = None,
    parameters: Parameters = "layers",
    rho: Positive = 0.5,
    steps: Count = 2,
) -> float:
    """The most that L rises when each parameter w moves by |w| u, with |u| at most `rho` (Kwon et al., 2021).

    u is sought by `steps` of normalized ascent, each of length rho and projected back on the ball. The first is
    ASAM's own. `samples` defaults to 1,024.
    """
    sample, net = data.sample(samples or affordable(net, 1024, up_to=PLAIN_COST)), _by(net, parameters)
    start, weights = float(net.losses(sample).mean()), _flat(net.parameters)
    u, rises = np.zeros_like(weights), []

    def at(program: Callable[..., Tensor], passes: int) -> Tensor:
        moved = _shaped(weights + np.abs(weights) * u, net.parameters)
        return net.total(program, sample.inputs, sample.y, shared=[moved], passes=passes)

    for step in range(steps):
        loss, gradients = at(_loss_and_gradients_at, passes=3)
        rises += [loss / len(sample) - start] * (step > 0)
        u = rho * _unit(u + rho * _unit(np.abs(weights) * _flat(gradients)))
    return float(max([*rises, at(_loss_at, passes=1) / len(sample) - start]))


def top_eigenvalue(times: Callable[[Array], Array], start: Array, tolerance: float) -> float:
    """Of the symmetric matrix whose product with a vector is `times`: the greatest, not the greatest in size."""
    current, previous, diagonal, beside = _unit(start), np.zeros_like(start), list[float](), [0.0]
    for _ in range(_MOST_STEPS):
        image = times(current)
        diagonal.append(float(image @ current))
        residual = image - diagonal[-1] * current - beside[-1] * previous
        values, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside[1:], -1))
        beside.append(_length(residual))
        if not math.isfinite(beside[-1]):
            raise pgdl.Undefined("the Hessian is not finite")
        if beside[-1] * abs(vectors[-1, -1]) <= tolerance * abs(values[-1]):
            break
        current, previous = residual / beside[-1], current
    return float(values[-1])


@dataclass(frozen=True)
class _WeightedSample:
    data: pgdl.Data
    weights: Array  # a weighted sum over `data` estimates a mean over the training set
    doubts: Array  # 1 - p_y

    def take(self, part: slice | Array) -> "_WeightedSample":
        return _WeightedSample(self.data.take(part), self.weights[part], self.doubts[part])

    def without_least(self, share: float) -> "_WeightedSample":
        """Less the surest examples, which together have this share of the weighted doubts."""
        stakes = self.weights * self.doubts
        order = np.argsort(stakes)
        return self.take(np.sort(order[np.cumsum(stakes[order]) > share * stakes.sum()]))


def _weighted_sample(net: pgdl.Network, data: pgdl.Data, samples: Samples | None) -> _WeightedSample:
    """An example's curvature is about in proportion to 1 - p_y, which is next to nothing for most of them."""
    pool, count = draw(net, data, samples, POOL), affordable(net, CHOSEN, least=8, up_to=PLAIN_COST)
    doubts = -np.expm1(-net.losses(pool)) + 1e-300
    if samples or len(pool) <= count:
        return _WeightedSample(pool, np.full(len(pool), 1 / len(pool)), doubts)
    order = np.argsort(-doubts)
    sizes = doubts[order] + 0.01 * doubts.mean()
    # The first few are sure to be chosen, and the rest share the remaining places in proportion to their sizes.
    scales = (count - np.arange(count)) / np.cumsum(sizes[::-1])[::-1][:count]
    chances = np.minimum(1, sizes * scales[np.argmax(sizes[:count] * scales <= 1)])
    chosen = np.searchsorted(np.cumsum(chances), np.arange(count) + 0.5)
    return _WeightedSample(pool.take(order[chosen]), 1 / (chances[chosen] * len(pool)), doubts[order[chosen]])


def _logits_curvature(net: pgdl.Network, sample: _WeightedSample, draw: str) -> float:
    """One estimate of the trace of the weighted sum of sum_k (p_k - y_k) Hess f_k, from a vector v of random signs."""
    data, rng = sample.data, sample.data.rng(f"hutchinson {draw}")
    v = [np.sign(rng.random(parameter.shape, np.float32) - 0.5) for parameter in net.parameters]
    batched = data.inputs, data.y, sample.weights
    if net.shares_weights:
        return float(net.total(_along_parameters, *batched, shared=[v], passes=6))
    sites = tuple(site for site in net.sites if site.weighted and not site.discrete)
    flips = data.noise((len(sites), max(map(_channels, sites))), f"flips {draw}")
    return float(net.total(_along_outputs, *batched, flips, shared=[v], passes=6, sites=sites))


def _channels(site: pgdl.Site) -> int:
    """Along its last axis, how many parts of a site's tensor have parameters of their own."""
    return site.shape[-1] if site.kind == "layer" and not site.channels_first else 1


def _by(net: pgdl.Network, parameters: Parameters) -> pgdl.Network:
    return net.unfolded if parameters == "own" else net


def _flat(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.ravel(array) for array in arrays])


def _shaped(vector: Array, like: Sequence[Array]) -> list[Array]:
    parts = np.split(vector, np.cumsum([array.size for array in like])[:-1])
    return [part.reshape(array.shape) for part, array in zip(parts, like, strict=True)]


def _length(vector: Array) -> float:
    """Scaled first, since the squares of a well fitted model's gradients vanish in single precision."""
    largest = float(np.abs(vector).max())
    return largest * float(np.linalg.norm(vector / largest)) if largest else 0.0


def _unit(vector: Array) -> Array:
    return vector / (_length(vector) or 1)


def _hessian_times(f: pgdl.Forward, x: Tensor, y: Tensor, weights: Tensor, vectors: list[Tensor]) -> list[Tensor]:
    return f.hessian_times(x, y, vectors, weights)


def _loss_at(f: pgdl.Forward, x: Tensor, y: Tensor, parameters: list[Tensor]) -> Tensor:
    return ops.sum(f.with_parameters(parameters).losses(x, y))


def _loss_and_gradients_at(
    f: pgdl.Forward, x: Tensor, y: Tensor, parameters: list[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    return ops.value_and_grad(lambda moved: _loss_at(f, x, y, moved), parameters)


def _loss_slopes(logits: Tensor, y: Tensor) -> Tensor:
    """p - y, the loss's gradient by the logits."""
    return ops.value_and_grad(lambda moved: ops.sum(ops.cross_entropy(moved, y)), logits)[1]


def _slopes_along_weights(f: pgdl.Forward, x: Tensor, y: Tensor, *, sites: tuple[pgdl.Site, ...]) -> Tensor:
    """w . grad_w loss. A layer's output z is linear in its weights, so their share of it is z . grad_z loss."""
    trace, gradients = f.linearize(x, sites)
    return sum(map(ops.row_dot, gradients(_loss_slopes(trace[-1], y)), (trace[site] for site in sites)))


def _gauss_newton_traces(f: pgdl.Forward, x: Tensor, noise: Tensor) -> Tensor:
    """For each example, the mean of |J' u|^2 over its probes. `noise` has the shape (examples, probes, classes).

    With random signs s, u = sqrt(p) s - p (sqrt(p) . s) has the covariance diag p - p p'.
    """

    def of_example(_: tuple[()], example: list[Tensor]) -> tuple[tuple[()], Tensor]:
        logits, pullback, _ = ops.vjp(lambda moved: (f.with_parameters(moved)(example[0][None]), ()), f.parameters)
        p, likeliest = ops.softmax(logits), ops.one_hot(ops.argmax(logits, axis=1), logits.shape[1])

        def of_probe(_: tuple[()], signs: Tensor) -> tuple[tuple[()], Tensor]:
            u = ops.sqrt(p) * signs - p * ops.sum(ops.sqrt(p) * signs)
            u = u * (1 - likeliest)  # its entries sum to zero, and so the likeliest class's is had without rounding
            return (), sum(ops.sum(part * part) for part in pullback(u - likeliest * ops.sum(u)))

        return (), ops.mean(ops.scan(of_probe, (), ops.sign(example[1]))[1])

    return ops.scan(of_example, (), [x, noise])[1]


def _along_parameters(f: pgdl.Forward, x: Tensor, y: Tensor, weights: Tensor, signs: list[Tensor]) -> Tensor:
    """v' (sum_k (p_k - y_k) Hess f_k) v, summed over the examples with their weights."""
    slopes = ops.row_scale(_loss_slopes(f(x), y), weights)

    def weighted_logits(parameters: list[Tensor]) -> Tensor:
        return ops.sum(slopes * f.with_parameters(parameters)(x))

    curvatures = ops.hvp(weighted_logits, f.parameters, signs)
    return sum(ops.sum(part * sign) for part, sign in zip(curvatures, signs, strict=True))


def _along_outputs(
    f: pgdl.Forward,
    x: Tensor,
    y: Tensor,
    weights: Tensor,
    flips: Tensor,
    signs: list[Tensor],
    *,
    sites: tuple[pgdl.Site, ...],
) -> Tensor:
    """The same expectation with far less variance, where no weights are shared.

    The output at each of `sites` moves as v would move it on its clean input. That leaves out the products of one
    layer's v with another's, whose mean is zero. `flips`, of shape (examples, sites, channels), turns the signs of v
    afresh for each example, so that their errors cancel.
    """
    clean = f.trace(x)
    slopes = ops.row_scale(_loss_slopes(clean[-1], y), weights)
    ahead, behind = (
        f.with_parameters([w + step * v for w, v in zip(f.parameters, signs, strict=True)]) for step in (_STEP, -_STEP)
    )

    moves = {}
    for number, site in enumerate(sites):
        inputs = [clean[source] for source in site.inputs]
        flip = ops.reshape(
            ops.sign(flips[:, number, : _channels(site)]), (-1, *[1] * len(site.shape[1:]), _channels(site))
        )
        moves[site] = flip * (ahead.apply(site, *inputs) - behind.apply(site, *inputs)) / (2 * _STEP)

    def weighted_logits(amount: list[Tensor]) -> Tensor:
        return ops.sum(
            slopes * f(x, lambda site, value, _: value + amount[0] * moves[site] if site in moves else value)
        )

    return ops.hvp(weighted_logits, [ops.zeros(())], [ops.ones(())])[0]
