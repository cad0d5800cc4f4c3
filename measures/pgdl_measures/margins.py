"""Margins in the space of the inputs, to first order."""

import math
from collections.abc import Callable

import numpy as np

import pgdl
from pgdl import Array, Samples, Tensor, ops
from pgdl_measures.parameters import Count
from pgdl_measures.sampling import MANY_CLASSES, affordable

# An example may take a backward pass for each class. This many fit the time limit on the competition's largest models.
PASSES = 12_000
RIVALS = 9  # of very many classes
PERCENTILE = 10
_PILOT = 24  # examples on which every rival is tried, to learn how steep a weaker one can be
_SAFETY = 1.5
_PAIRS_AT_ONCE = 128  # fewer sizes of batch mean less compiling

# From examples, and the places of some rivals of each in the order of their logits: all the gaps, and those slopes.
_Slopes = Callable[[pgdl.Data, Array], tuple[Array, Array]]


@pgdl.measure(needs="continuous-inputs")
def input_layer_margin(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, rivals: Count | None = None
) -> float:
    """Minus the 10th percentile of the first-order distance from an input to the decision boundary.

    The distance is min over k != y of (f_y - f_k) / |grad_x (f_y - f_k)|. k runs over the `rivals` of largest logit:
    by default all, and past 128 classes nine. `samples` defaults to 12,000 / (rivals + 1). Unless it is `all`, a rival
    is passed over where its logit is too low for its distance to reach the percentile.
    """
    return -_low_distance(net, data, samples, rivals)


@pgdl.measure(needs="continuous-inputs")
def constrained_margin(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    samples: Samples | None = None,
    components: Count = 5,
    rivals: Count | None = None,
) -> float:
    """The input-layer margin with gradients projected on the data's leading principal components.

    Our reading of the abstract of Mouton, Theunissen and Davel (2024). Defaults are those of input-layer-margin.
    """
    spanning = data.sample(min(2000, max(100, 2**26 // math.prod(data.shape))))
    return -_low_distance(net, data, samples, rivals, principal_axes(spanning, components))


@pgdl.per_task
def principal_axes(data: pgdl.Data, components: int) -> Array:
    """Unit columns, largest variance first."""
    x = data.inputs[:].reshape(len(data), -1)
    x -= x.mean(axis=0)
    variances, mixtures = np.linalg.eigh((x @ x.T if len(x) < x.shape[1] else x.T @ x).astype(np.float64))
    leading = mixtures[:, variances > 1e-6 * variances[-1]][:, ::-1][:, :components].astype(np.float32)
    if not leading.size:
        raise pgdl.Undefined("all of the inputs are the same")
    axes = x.T @ leading if len(x) < x.shape[1] else leading
    return np.asarray(axes / np.linalg.norm(axes, axis=0))


def _low_distance(
    net: pgdl.Network, data: pgdl.Data, samples: Samples | None, rivals: int | None, *axes: Array
) -> float:
    rivals = min(rivals or (RIVALS if net.classes > MANY_CLASSES else net.classes), net.classes - 1)
    sample = data.sample(samples or affordable(net, max(PASSES // (rivals + 1), 4), least=16))

    def gaps_and_slopes(some: pgdl.Data, places: Array) -> tuple[Array, Array]:
        gaps, squares = net.map(
            _gaps_and_squares, some.inputs, some.y, places, shared=axes, passes=3, site=net.sites[0], rivals=rivals
        )
        return gaps, np.sqrt(squares, dtype=float)

    if samples == "all" or rivals < 3 or len(sample) < 4 * _PILOT:
        gaps, slopes = gaps_and_slopes(sample, _every_place(len(sample), rivals))
    else:
        gaps, slopes = _screened(gaps_and_slopes, sample, rivals)
    with np.errstate(invalid="ignore"):
        low = np.percentile(_nearest(gaps, slopes), PERCENTILE)
    if not (np.nansum(slopes) and abs(low) < 1e300):
        raise pgdl.Undefined("the network is dead: its logits have no gradient at most inputs")
    return float(low)


def _screened(gaps_and_slopes: _Slopes, sample: pgdl.Data, rivals: int) -> tuple[Array, Array]:
    """Each of shape (examples, rivals), with NaN for the slopes of rivals that are too far to affect the percentile.

    The strongest rival's distances give a bound b on the percentile. Another rival matters only if its gap is under b
    times its slope. That slope is taken to be at most c times the strongest rival's, or the median of those if it is
    larger, where c is 1.5 times the largest such ratio on a few examples.
    """
    gaps, first = gaps_and_slopes(sample, _every_place(len(sample), 1))
    slopes = np.hstack([first, np.full((len(sample), rivals - 1), np.nan)])

    def try_every_rival(rows: Array) -> None:
        slopes[rows] = gaps_and_slopes(sample.take(rows), _every_place(len(rows), rivals))[1]

    try_every_rival(pilot := sample.rng("pilot").permutation(len(sample))[:_PILOT])
    usual_slopes = np.maximum(first, max(np.median(first), 1e-30))
    steepest = _SAFETY * np.max(slopes[pilot] / usual_slopes[pilot], initial=1) * usual_slopes
    bound = max(np.percentile(_nearest(gaps, slopes), PERCENTILE, method="higher"), 0)
    least_distances = np.where(np.isnan(slopes), gaps / steepest, np.inf)
    in_doubt = least_distances <= bound
    if 2 * in_doubt.sum() > (rivals + 1) * in_doubt.any(axis=1).sum():  # each pair would repeat the forward pass
        try_every_rival(np.flatnonzero(in_doubt.any(axis=1)))
    elif count := _PAIRS_AT_ONCE * math.ceil(in_doubt.sum() / _PAIRS_AT_ONCE):
        rows, places = np.unravel_index(np.argsort(least_distances, axis=None)[:count], gaps.shape)
        slopes[rows, places] = gaps_and_slopes(sample.take(rows), places[:, None])[1][:, 0]
    return gaps, slopes


def _every_place(examples: int, rivals: int) -> Array:
    return np.tile(np.arange(rivals), (examples, 1))


def _nearest(gaps: Array, slopes: Array) -> Array:
    """Each example's least distance, among the rivals whose slopes are known."""
    with np.errstate(divide="ignore", invalid="ignore"):
        distances = np.nan_to_num(gaps / slopes, posinf=np.inf)
    return np.asarray(np.where(np.isnan(slopes), np.inf, distances).min(axis=1))


def _gaps_and_squares(
    f: pgdl.Forward, x: Tensor, y: Tensor, places: Tensor, *axes: Tensor, site: pgdl.Site, rivals: int
) -> tuple[Tensor, Tensor]:
    """f_y - f_k for all rivals, strongest first; and the squared length of its gradient for those at `places`."""
    trace, gradients = f.linearize(x, [site])
    logits, own = trace[-1], ops.one_hot(y, trace[-1].shape[1])
    rival_logits, strongest = ops.top_k(ops.where(own > 0, -1e30, logits), rivals)

    def against(_: tuple[()], rival: Tensor) -> tuple[tuple[()], Tensor]:
        slope = ops.reshape(gradients(own - ops.one_hot(rival, logits.shape[1]))[0], (-1, site.size))
        return (), ops.row_squares(slope @ axes[0] if axes else slope)

    squares = ops.scan(against, (), ops.transpose(ops.take_along_axis(strongest, places, axis=1)))[1]
    return ops.row_dot(own, logits)[:, None] - rival_logits, ops.transpose(squares)
