"""The all-layer margin (Wei and Ma, 2020)."""

from typing import Any

import numpy as np

import pgdl
from pgdl import Array, Samples, Tensor, ops
from pgdl_measures.parameters import Count

RIVALS = 3
STRATA = 100
_PAST_THE_BOUNDARY = 1.001


@pgdl.measure
def all_layer_margin(net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, steps: Count = 6) -> float:
    """sqrt(mean 1 / m^2), where m is the smallest perturbation of all layers that changes a correct prediction.

    Layer j's output gains delta_j times the length of its input, and m^2 = sum |delta_j|^2. Each of `steps` moves
    toward the nearest point of the linearized boundary; a line search then finds a perturbation that crosses it.

    A few small margins make most of the mean. So by default, of 1,500 examples, the 100 with the least output margin
    are solved, and 100 evenly spaced others stand for the rest. With `samples`, every example is solved.
    """
    sample = data.sample(samples or 1500)
    margins = net.margins(sample)
    if not len(correct := np.argsort(margins)[np.sum(margins <= 0) :]):
        raise pgdl.Undefined("no example is classified correctly")
    strata = list(correct[:, None])
    if samples is None and len(correct) > 2 * STRATA:
        strata[STRATA:] = np.array_split(correct[STRATA:], STRATA)
    solved = all_layer_margins(net, sample.take(np.array([stratum[len(stratum) // 2] for stratum in strata])), steps)
    return float(np.sqrt(np.average(1 / solved**2, weights=list(map(len, strata)))))


def all_layer_margins(net: pgdl.Network, data: pgdl.Data, steps: int) -> Array:
    margins = net.map(_lengths, data.x, data.y, passes=6, steps=steps, searches=4).astype(np.float64)
    if len(stubborn := np.flatnonzero(~np.isfinite(margins))):
        again = data.take(stubborn)
        margins[stubborn] = net.map(_lengths, again.x, again.y, passes=6, steps=4 * steps, searches=32)
    if not np.isfinite(margins).all():
        raise pgdl.Undefined("no perturbation was found that changes the prediction on some examples")
    return np.asarray(margins)


def perturbed_logits(f: pgdl.Forward, x: Tensor, deltas: list[Tensor]) -> Tensor:
    at = {z: (a, delta) for (a, z), delta in zip(f.layers, deltas, strict=True)}

    def perturb(site: pgdl.Site, value: Tensor, trace: pgdl.Trace) -> Tensor:
        if site not in at:
            return value
        a, delta = at[site]
        return value + ops.row_scale(delta, ops.sqrt(ops.row_squares(trace[a]) + 1e-30))

    return f(x, perturb)


def smallest_perturbations(f: pgdl.Forward, x: Tensor, y: Tensor, *, steps: int, searches: int) -> list[Tensor]:
    """Each layer's delta; not finite for an example whose prediction never changed."""

    def linearized(deltas: list[Tensor]) -> tuple[Tensor, Any]:
        return ops.vjp(lambda moved: (perturbed_logits(f, x, moved), ()), deltas)[:2]

    zeros = [ops.zeros((ops.shape(x)[0], *z.shape)) for _, z in f.layers]
    logits, pullback = linearized(zeros)
    own = ops.one_hot(y, logits.shape[1])
    rivals = ops.top_k(ops.where(own > 0, -1e30, logits), min(RIVALS, logits.shape[1] - 1))[1]

    def nearer(best: Any, rival: Tensor) -> tuple[Any, Tensor]:
        contrast = own - ops.one_hot(rival, logits.shape[1])
        nearest = _nearest_on_plane(ops.row_dot(contrast, logits), pullback(contrast))
        return _shorter([*nearest, contrast], _dot(nearest, nearest), best), contrast

    never = ops.full_like(logits[:, 0], np.inf)
    ((*deltas, contrast), length), _ = ops.scan(nearer, ([*zeros, own], never), ops.transpose(rivals))
    gap = ops.row_dot(contrast, logits)

    def refine(state: Any, stride: Tensor) -> tuple[Any, Tensor]:
        deltas, best = state
        logits, pullback = linearized(deltas)
        left, slope = ops.row_dot(contrast, logits), pullback(contrast)
        reach = gap / (gap - left)  # where the ray through these deltas meets the boundary, if the gap is linear
        squared = ops.where(left < gap, reach**2 * _dot(deltas, deltas), np.inf)
        nearest = _nearest_on_plane(left - _dot(slope, deltas), slope)
        moved = [delta + stride * (goal - delta) for delta, goal in zip(deltas, nearest, strict=True)]
        return (moved, _shorter(_scaled(deltas, reach), squared, best)), stride

    strides = ops.convert_to_tensor(np.linspace(0.7, 0.3, steps, dtype=np.float32))  # full ones jump across kinks
    (_, (deltas, length)), _ = ops.scan(refine, (deltas, (deltas, length + np.inf)), strides)
    return _scaled(deltas, _crossing(f, x, y, deltas, ops.row_dot(ops.margin_weights(logits, y), logits), searches))


def _crossing(f: pgdl.Forward, x: Tensor, y: Tensor, deltas: list[Tensor], margin: Tensor, searches: int) -> Tensor:
    """The smallest multiple of `deltas` that was seen to change the prediction, by the secant rule."""

    def probe(state: Any, _: Tensor) -> tuple[Any, Tensor]:
        at, near, near_margin, far, far_margin = state
        logits = perturbed_logits(f, x, _scaled(deltas, at))
        margin = ops.row_dot(ops.margin_weights(logits, y), logits)
        crossed = ops.logical_and(margin < 0, at < far)
        far, far_margin = ops.where(crossed, at, far), ops.where(crossed, margin, far_margin)
        # With nothing beyond the boundary yet, go past where the last two probes point, and at most twice as far.
        ahead = (at - near) * margin / ops.maximum(near_margin - margin, 1e-30)
        outward = ops.minimum(at + 1.5 * ahead, 2 * at)
        near, near_margin = ops.where(margin < 0, near, at), ops.where(margin < 0, near_margin, margin)
        between = near + (far - near) * near_margin / (near_margin - far_margin)
        at = ops.where(ops.isfinite(far), between, outward) * _PAST_THE_BOUNDARY
        return (at, near, near_margin, far, far_margin), at

    zero = ops.zeros_like(margin)
    return ops.scan(probe, (zero + _PAST_THE_BOUNDARY, zero, margin, zero + np.inf, zero), ops.arange(searches))[0][3]


def _lengths(f: pgdl.Forward, x: Tensor, y: Tensor, *, steps: int, searches: int) -> Tensor:
    deltas = smallest_perturbations(f, x, y, steps=steps, searches=searches)
    return ops.sqrt(_dot(deltas, deltas))


def _nearest_on_plane(offset: Tensor, slope: list[Tensor]) -> list[Tensor]:
    """The shortest deltas with offset + slope . deltas = 0."""
    return _scaled(slope, -offset / ops.maximum(_dot(slope, slope), 1e-30))


def _shorter(tensors: list[Tensor], squared: Tensor, best: tuple[list[Tensor], Tensor]) -> tuple[list[Tensor], Tensor]:
    better = squared < best[1]
    chosen = [
        ops.where(ops.reshape(better, (-1,) + (1,) * (len(new.shape) - 1)), new, old)
        for new, old in zip(tensors, best[0], strict=True)
    ]
    return chosen, ops.where(better, squared, best[1])


def _dot(first: list[Tensor], second: list[Tensor]) -> Tensor:
    return sum(map(ops.row_dot, first, second))


def _scaled(deltas: list[Tensor], factors: Tensor) -> list[Tensor]:
    return [ops.row_scale(delta, factors) for delta in deltas]
