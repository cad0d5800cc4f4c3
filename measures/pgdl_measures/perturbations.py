"""The search for the smallest perturbation of all layers that changes a prediction.

Layer j's output gains delta_j times the length of its input, and the perturbation's length is sqrt(sum |delta_j|^2).
"""

from typing import Any

import numpy as np

import pgdl
from pgdl import Tensor, ops

RIVALS = 3
_PAST_THE_BOUNDARY = 1.001
_NEAR = 0.02  # of the first gap: further from the boundary than this, an ascent walks on and does not slide


def perturbed_logits(f: pgdl.Forward, x: Tensor, deltas: list[Tensor], multiple: Tensor = 1.0) -> Tensor:
    at = {z: (a, delta) for (a, z), delta in zip(f.layers, deltas, strict=True)}

    def perturb(site: pgdl.Site, value: Tensor, trace: pgdl.Trace) -> Tensor:
        if site not in at:
            return value
        a, delta = at[site]
        return value + ops.row_scale(delta, multiple * ops.sqrt(ops.row_squares(trace[a]) + 1e-30))

    return f(x, perturb)


def search(
    f: pgdl.Forward, x: Tensor, y: Tensor, steps: Tensor, probes: Tensor, ascent: Tensor
) -> tuple[list[Tensor], Tensor, Tensor]:
    """Each layer's delta, their length, and a doubt from 0 to 1: how far the network was from linear on the way.

    Of the `steps`, some walk to the boundary and the rest slide along it; `probes` then look for the crossing. The
    walk heads for the rival class that is nearest to first order, or with `ascent` follows the gradient of the loss.
    The length is infinite where the prediction never changed. The options are tensors, so that one trace serves all.
    """

    def linearized(deltas: list[Tensor]) -> tuple[Tensor, Any]:
        return ops.vjp(lambda moved: (perturbed_logits(f, x, moved), ()), deltas)[:2]

    zeros = [ops.zeros((ops.shape(x)[0], *z.shape)) for _, z in f.layers]
    clean, pullback = linearized(zeros)
    own, rivals = ops.one_hot(y, clean.shape[1]), ops.where(ascent > 0, 1, min(RIVALS, clean.shape[1] - 1))
    (*slope, rival), nearest, runner_up = _nearest_rival(clean, own, pullback, zeros, rivals)
    excluded, first_gap = ops.where(ascent > 0, own, 1 - rival), ops.row_dot(own - rival, clean)

    def step(number: Tensor, state: Any) -> Any:
        (deltas, length, slope, steepness, along, gap), best = state
        gap_left, shrink, stride = _plan(number, steps)
        shrink = ops.where(ops.logical_and(ascent > 0, gap > _NEAR * first_gap), 0.0, shrink)
        # Shrink, then follow the slope to the goal: not far, as kinks make it mislead. Steps tend to fall short,
        # so the goal lies beyond the boundary by as much as the last one missed it.
        expected, beyond = gap - shrink * along, ops.relu(gap) + (shrink**2 / 2 + 1e-3) * first_gap
        goal = ops.where(gap_left > 0, ops.minimum(gap_left * first_gap, expected), -beyond)
        limit = 2 * stride * ops.maximum(length, nearest)
        move = ops.clip((goal - expected) / steepness, -limit, limit) / steepness
        deltas = [ops.row_scale(d, 1 - shrink) + ops.row_scale(s, move) for d, s in zip(deltas, slope, strict=True)]
        length = ops.sqrt(((1 - shrink) * length) ** 2 + 2 * (1 - shrink) * move * along + (move * steepness) ** 2)

        logits, pullback = linearized(deltas)
        others = ops.where(excluded > 0, -1e30, logits)
        gap = ops.row_dot(own, logits) - ops.max(others, axis=1)
        strongest = ops.one_hot(ops.argmax(others, axis=1), others.shape[1])
        slope = pullback(own - ops.where(gap_left > 0, ops.softmax(others), strongest))
        reach = first_gap / ops.maximum(first_gap - gap, 1e-6 * first_gap)  # the multiple that closes a linear gap
        # A ray from short of the boundary may never meet it.
        penalty = ops.where(gap > 0, 1 + 9 * (gap / first_gap + ops.cast(ascent, "float32")), 1.0)
        best = _shorter([*deltas, reach], penalty * reach * length, best)
        return (deltas, length, slope, _length(slope), _dot(slope, deltas), gap), best

    zero = ops.zeros_like(first_gap)
    start = (zeros, zero, slope, first_gap / nearest, zero, first_gap), ([*zeros, zero + 1], zero + np.inf)
    (_, last, _, steepness, along, _), ((*deltas, reach), _) = ops.fori_loop(0, steps, step, start)
    multiple = _crossing(f, x, y, deltas, ops.minimum(reach, 2), clean, probes)
    multiple = ops.where(reach < 1, ops.minimum(multiple, 1.0), multiple)  # a step has seen 1 to cross
    length = multiple * _length(deltas)
    # At the shortest perturbation of a linear network, the slope points straight back and no rival is nearer.
    beside = ops.stack([1 + along / (steepness * last), (length / nearest - 1) / 2, length / runner_up - 1])
    return [ops.row_scale(delta, multiple) for delta in deltas], length, ops.clip(ops.max(beside, axis=0), 0, 1)


def _plan(number: Tensor, steps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For a step: the share of the first gap to leave, the share of the deltas to give up, and the stride."""
    done, steps = ops.cast(number + 1, "float32"), ops.cast(steps, "float32")
    walks = ops.ceil(ops.minimum(steps / 2, 1.5 * ops.sqrt(steps)))
    shrink = ops.where(done > walks, 1 / (ops.sqrt(steps) + done - walks - 0.5), 0.0)
    return ops.relu(1 - done / walks), shrink, ops.where(done > walks, shrink, 1 / walks)


def _nearest_rival(
    logits: Tensor, own: Tensor, pullback: Any, zeros: list[Tensor], count: Tensor
) -> tuple[list[Tensor], Tensor, Tensor]:
    """The nearest of the `count` strongest, to first order: [*slope, one-hot class], its distance, and the next's."""
    order = ops.argsort(ops.where(own > 0, 1e30, -logits), axis=1)

    def against(place: Tensor, state: Any) -> Any:
        best, runner_up = state
        rival = ops.one_hot(ops.take(order, place, axis=1), logits.shape[1])
        slope = pullback(own - rival)
        distance = ops.row_dot(own - rival, logits) / _length(slope)
        return _shorter([*slope, rival], distance, best), ops.minimum(runner_up, ops.maximum(distance, best[1]))

    never = ops.full_like(logits[:, 0], np.inf)
    (tensors, nearest), runner_up = ops.fori_loop(0, count, against, (([*zeros, own], never), never))
    return tensors, nearest, runner_up


def _crossing(
    f: pgdl.Forward, x: Tensor, y: Tensor, deltas: list[Tensor], guess: Tensor, clean: Tensor, probes: Tensor
) -> Tensor:
    """The smallest multiple of `deltas` that was seen to change the prediction, by the secant rule."""

    def margin_of(logits: Tensor) -> Tensor:
        return ops.row_dot(ops.margin_weights(logits, y), logits)

    def probe(_: Tensor, state: Any) -> Any:
        at, near, near_margin, far, far_margin = state
        margin = margin_of(perturbed_logits(f, x, deltas, at))
        crossed = ops.logical_and(margin < 0, at < far)
        far, far_margin = ops.where(crossed, at, far), ops.where(crossed, margin, far_margin)
        # With nothing beyond the boundary yet, go past where the last two probes point, and at most twice as far.
        ahead = (at - near) * margin / ops.maximum(near_margin - margin, 1e-30)
        outward = ops.minimum(at + 1.5 * ahead, 2 * at)
        near, near_margin = ops.where(margin < 0, near, at), ops.where(margin < 0, near_margin, margin)
        between = near + (far - near) * near_margin / (near_margin - far_margin)
        at = ops.where(ops.isfinite(far), between, outward) * _PAST_THE_BOUNDARY
        return at, near, near_margin, far, far_margin

    zero = ops.zeros_like(guess)
    start = guess * _PAST_THE_BOUNDARY, zero, margin_of(clean), zero + np.inf, zero
    return ops.fori_loop(0, probes, probe, start)[3]


def _shorter(tensors: list[Tensor], length: Tensor, best: tuple[list[Tensor], Tensor]) -> tuple[list[Tensor], Tensor]:
    better = length < best[1]
    chosen = [
        ops.where(ops.reshape(better, (-1,) + (1,) * (len(new.shape) - 1)), new, old)
        for new, old in zip(tensors, best[0], strict=True)
    ]
    return chosen, ops.where(better, length, best[1])


def _dot(first: list[Tensor], second: list[Tensor]) -> Tensor:
    return sum(map(ops.row_dot, first, second))


def _length(tensors: list[Tensor]) -> Tensor:
    return ops.sqrt(_dot(tensors, tensors) + 1e-30)
