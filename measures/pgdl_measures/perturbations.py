"""The search for the smallest perturbation of all layers that changes a prediction.

Layer j's output gains delta_j times the length of its input, and the perturbation's length is sqrt(sum |delta_j|^2).
The *gap* is the label's logit less its rival's, and a *slope* is the gap's gradient by the deltas. Deltas and slopes
are lists with a tensor for each layer, in the shape of its output; all else has one number for each example.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import pgdl
from pgdl import Tensor, ops

RIVALS = 3
_PAST_THE_BOUNDARY = 1.001
_NEAR = 0.02  # of the first gap: further from the boundary than this, an ascent walks on and does not slide
Layers = list[Tensor]


class Effort(NamedTuple):
    """In a program these are tensors, so that one trace serves every search."""

    steps: Tensor  # some walk to the boundary, and the rest slide along it
    probes: Tensor  # which then look for the crossing
    ascent: Tensor  # whether the walk follows the loss's gradient, or heads for the rival that is nearest at first


class Perturbation(NamedTuple):
    deltas: Layers
    length: Tensor  # infinite where the prediction never changed
    doubt: Tensor  # from 0 to 1: how far the network was from linear on the way


class _Rival(NamedTuple):
    """The class whose boundary is nearest, to first order."""

    one_hot: Tensor
    slope: Layers
    distance: Tensor
    next_distance: Tensor  # of the second nearest


class _Position(NamedTuple):
    deltas: Layers
    length: Tensor
    gap: Tensor
    slope: Layers
    steepness: Tensor  # the slope's length
    along: Tensor  # the inner product of the slope and the deltas


class _Ray(NamedTuple):
    """The direction that has promised the shortest way to the boundary so far."""

    deltas: Layers
    reach: Tensor  # the multiple of the deltas that would close the gap, were it linear along them
    promise: Tensor  # the length of that multiple, with a penalty if the deltas fell short


class _Plan(NamedTuple):
    """For one step."""

    gap_left: Tensor  # the share of the first gap to leave
    shrink: Tensor  # the share of the deltas to give up
    stride: Tensor  # the longest move, as a share of twice the length


class _Bracket(NamedTuple):
    """Multiples of the deltas: the next to try, and the closest seen on either side of the boundary."""

    trial: Tensor
    near: Tensor
    near_margin: Tensor
    far: Tensor  # infinite until one has crossed
    far_margin: Tensor


def perturbed_logits(f: pgdl.Forward, x: Tensor, deltas: Layers, multiple: Tensor = 1.0) -> Tensor:
    at = {z: (a, delta) for (a, z), delta in zip(f.layers, deltas, strict=True)}

    def perturb(site: pgdl.Site, value: Tensor, trace: pgdl.Trace) -> Tensor:
        if site not in at:
            return value
        a, delta = at[site]
        # An embedding's input stands for a one-hot row for each id.
        squares = ops.full_like(ops.row_squares(value), a.size) if a.discrete else ops.row_squares(trace[a])
        return value + ops.row_scale(delta, multiple * ops.sqrt(squares + 1e-30))

    return f(x, perturb)


def search(f: pgdl.Forward, x: Tensor, y: Tensor, effort: Effort) -> Perturbation:
    """For examples that are classified correctly."""

    def linearized(deltas: Layers) -> tuple[Tensor, Callable[[Tensor], Layers]]:
        return ops.vjp(lambda moved: (perturbed_logits(f, x, moved), ()), deltas)[:2]

    zeros = [ops.zeros((ops.shape(x)[0], *z.shape)) for _, z in f.layers]
    clean, pullback = linearized(zeros)
    own, ascent = ops.one_hot(y, clean.shape[1]), effort.ascent > 0
    rival = _nearest_rival(clean, own, pullback, zeros, ops.where(ascent, 1, min(RIVALS, clean.shape[1] - 1)))
    no_rivals = ops.where(ascent, own, 1 - rival.one_hot)
    first_gap = ops.row_dot(own - rival.one_hot, clean)

    def position_at(deltas: Layers, length: Tensor, plan: _Plan) -> _Position:
        logits, pullback = linearized(deltas)
        others = ops.where(no_rivals > 0, -1e30, logits)
        gap = ops.row_dot(own, logits) - ops.max(others, axis=1)
        strongest = ops.one_hot(ops.argmax(others, axis=1), others.shape[1])
        slope = pullback(own - ops.where(plan.gap_left > 0, ops.softmax(others), strongest))
        return _Position(deltas, length, gap, slope, _length(slope), _dot(slope, deltas))

    def step(number: Tensor, state: tuple[_Position, _Ray]) -> tuple[_Position, _Ray]:
        here, best = state
        plan = _plan(number, effort.steps)
        still_walking = ops.logical_and(ascent, here.gap > _NEAR * first_gap)
        plan = plan._replace(shrink=ops.where(still_walking, 0.0, plan.shrink))
        there = position_at(*_moved(here, plan, first_gap, rival.distance), plan)
        return there, _better_ray(best, there, first_gap, effort.ascent)

    zero = ops.zeros_like(first_gap)
    start = _Position(zeros, zero, first_gap, rival.slope, first_gap / rival.distance, zero)
    last, ray = ops.fori_loop(0, effort.steps, step, (start, _Ray(zeros, zero + 1, zero + np.inf)))
    multiple = _crossing(f, x, y, ray.deltas, ops.minimum(ray.reach, 2), clean, effort.probes)
    multiple = ops.where(ray.reach < 1, ops.minimum(multiple, 1.0), multiple)  # a step has seen 1 to cross
    length = multiple * _length(ray.deltas)
    return Perturbation([ops.row_scale(delta, multiple) for delta in ray.deltas], length, _doubt(last, length, rival))


def _plan(number: Tensor, steps: Tensor) -> _Plan:
    done, steps = ops.cast(number + 1, "float32"), ops.cast(steps, "float32")
    walks = ops.ceil(ops.minimum(steps / 2, 1.5 * ops.sqrt(steps)))
    shrink = ops.where(done > walks, 1 / (ops.sqrt(steps) + done - walks - 0.5), 0.0)
    return _Plan(ops.relu(1 - done / walks), shrink, ops.where(done > walks, shrink, 1 / walks))


def _moved(here: _Position, plan: _Plan, first_gap: Tensor, first_distance: Tensor) -> tuple[Layers, Tensor]:
    """The deltas after shrinking them and then following the slope to a goal, and their length."""
    kept = 1 - plan.shrink
    gap_when_shrunk = here.gap - plan.shrink * here.along
    # Steps tend to fall short, so the goal lies beyond the boundary by as much as the last one missed it.
    overshoot = ops.relu(here.gap) + (plan.shrink**2 / 2 + 1e-3) * first_gap
    goal = ops.where(plan.gap_left > 0, ops.minimum(plan.gap_left * first_gap, gap_when_shrunk), -overshoot)
    longest = 2 * plan.stride * ops.maximum(here.length, first_distance)  # further off, kinks make the slope mislead
    move = ops.clip((goal - gap_when_shrunk) / here.steepness, -longest, longest) / here.steepness
    deltas = [ops.row_scale(d, kept) + ops.row_scale(s, move) for d, s in zip(here.deltas, here.slope, strict=True)]
    return deltas, ops.sqrt((kept * here.length) ** 2 + 2 * kept * move * here.along + (move * here.steepness) ** 2)


def _better_ray(best: _Ray, here: _Position, first_gap: Tensor, ascent: Tensor) -> _Ray:
    reach = first_gap / ops.maximum(first_gap - here.gap, 1e-6 * first_gap)
    # A ray from short of the boundary may never meet it.
    penalty = ops.where(here.gap > 0, 1 + 9 * (here.gap / first_gap + ops.cast(ascent, "float32")), 1.0)
    promise = penalty * reach * here.length
    better = promise < best.promise
    deltas = [_either(better, new, old) for new, old in zip(here.deltas, best.deltas, strict=True)]
    return _Ray(deltas, _either(better, reach, best.reach), _either(better, promise, best.promise))


def _doubt(last: _Position, length: Tensor, rival: _Rival) -> Tensor:
    """At the shortest perturbation of a linear network, the slope points straight back and no rival is nearer."""
    askew = 1 + last.along / (last.steepness * last.length)
    longer_than_expected = (length / rival.distance - 1) / 2
    past_another_rival = length / rival.next_distance - 1
    return ops.clip(ops.max(ops.stack([askew, longer_than_expected, past_another_rival]), axis=0), 0, 1)


def _nearest_rival(
    logits: Tensor, own: Tensor, pullback: Callable[[Tensor], Layers], zeros: Layers, count: Tensor
) -> _Rival:
    """Among the `count` classes of largest logit."""
    strongest_first = ops.argsort(ops.where(own > 0, 1e30, -logits), axis=1)

    def against(place: Tensor, nearest: _Rival) -> _Rival:
        one_hot = ops.one_hot(ops.take(strongest_first, place, axis=1), logits.shape[1])
        slope = pullback(own - one_hot)
        distance = ops.row_dot(own - one_hot, logits) / _length(slope)
        nearer = distance < nearest.distance
        return _Rival(
            _either(nearer, one_hot, nearest.one_hot),
            [_either(nearer, new, old) for new, old in zip(slope, nearest.slope, strict=True)],
            _either(nearer, distance, nearest.distance),
            ops.minimum(nearest.next_distance, ops.maximum(distance, nearest.distance)),
        )

    never = ops.full_like(logits[:, 0], np.inf)
    return ops.fori_loop(0, count, against, _Rival(own, zeros, never, never))  # type: ignore[no-any-return]


def _crossing(
    f: pgdl.Forward, x: Tensor, y: Tensor, deltas: Layers, guess: Tensor, clean: Tensor, probes: Tensor
) -> Tensor:
    """The smallest multiple of `deltas` that was seen to change the prediction, by the secant rule."""

    def margin_of(logits: Tensor) -> Tensor:
        return ops.row_dot(ops.margin_weights(logits, y), logits)

    def probe(_: Tensor, seen: _Bracket) -> _Bracket:
        margin = margin_of(perturbed_logits(f, x, deltas, seen.trial))
        crossed = ops.logical_and(margin < 0, seen.trial < seen.far)
        far, far_margin = ops.where(crossed, seen.trial, seen.far), ops.where(crossed, margin, seen.far_margin)
        near, near_margin = (
            ops.where(margin < 0, seen.near, seen.trial),
            ops.where(margin < 0, seen.near_margin, margin),
        )
        between = near + (far - near) * near_margin / (near_margin - far_margin)
        # With nothing beyond the boundary yet, go past where the last two probes point, and at most twice as far.
        ahead = (seen.trial - seen.near) * margin / ops.maximum(seen.near_margin - margin, 1e-30)
        outward = ops.minimum(seen.trial + 1.5 * ahead, 2 * seen.trial)
        trial = ops.where(ops.isfinite(far), between, outward) * _PAST_THE_BOUNDARY
        return _Bracket(trial, near, near_margin, far, far_margin)

    zero = ops.zeros_like(guess)
    start = _Bracket(guess * _PAST_THE_BOUNDARY, zero, margin_of(clean), zero + np.inf, zero)
    return ops.fori_loop(0, probes, probe, start).far


def _either(choice: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    """Example by example."""
    return ops.where(ops.reshape(choice, (-1,) + (1,) * (len(if_true.shape) - 1)), if_true, if_false)


def _dot(first: Layers, second: Layers) -> Tensor:
    return sum(map(ops.row_dot, first, second))


def _length(tensors: Layers) -> Tensor:
    return ops.sqrt(_dot(tensors, tensors) + 1e-30)
