"""The all-layer margin (Wei and Ma, 2020)."""

import numpy as np

import pgdl
from pgdl import Array, Samples, Tensor
from pgdl_measures.parameters import Count
from pgdl_measures.perturbations import Effort, search
from pgdl_measures.sampling import affordable, draw

STRATA = 100
SETTLED = 0.05  # the doubt below which a second search is not worth its time
NEGLIGIBLE = 0.01  # of the mean: the sum of doubt times term that may be left as it is
# Each takes the examples that the one before leaves. Its steps are a multiple of the measure's `steps`.
SEARCHES = Effort(1, probes=3, ascent=False), Effort(6, probes=5, ascent=True), Effort(24, probes=32, ascent=True)


@pgdl.measure(needs="layers")
def all_layer_margin(net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, steps: Count = 4) -> float:
    """sqrt(mean 1 / m^2), where m is the smallest perturbation of all layers that changes a correct prediction.

    Layer j's output gains delta_j times the length of its input, and m^2 = sum |delta_j|^2. A search of `steps`
    heads for the nearest rival class. Where it finds the network far from linear, one of six times as many follows
    gradient ascent on the loss, and then shortens what that found. An example whose prediction has still not changed
    gets a third, and is never dropped.

    A few small margins make most of the mean. So by default, of 1,500 examples, the 100 with the least output margin
    are solved, and 100 evenly spaced others stand for the rest. With `samples`, every example is solved.
    """
    sample = draw(net, data, samples, 1500)
    margins = net.margins(sample)
    if not len(correct := np.argsort(margins)[np.sum(margins <= 0) :]):
        raise pgdl.Undefined("no example is classified correctly")
    strata = list(correct[:, None])
    if samples is None and len(correct) > 2 * (each := affordable(net, STRATA, least=8)):
        strata[each:] = np.array_split(correct[each:], each)
    chosen, weights = np.array([(stratum[len(stratum) // 2], len(stratum)) for stratum in strata]).T
    solved = all_layer_margins(net, sample.take(chosen), steps, weights)
    return float(np.sqrt(np.average(1 / solved**2, weights=weights)))


def all_layer_margins(net: pgdl.Network, data: pgdl.Data, steps: int, weights: Array | None = None) -> Array:
    """m, for examples that are classified correctly.

    Given their `weights` in the mean of 1 / m^2, those whose doubts hardly affect it are searched only once.
    """
    margins, left = np.full(len(data), np.inf), np.arange(len(data))
    for effort in SEARCHES:
        some = data.take(left)
        found, doubts = net.map(
            _lengths, some.inputs, some.y, shared=[effort._replace(steps=effort.steps * steps)], passes=6
        )
        margins[left] = np.fmin(margins[left], found)
        again = np.isinf(margins[left])
        if not effort.ascent:
            again |= (doubts > SETTLED) & (weights is None or _matter(doubts, weights / margins**2))
        if not len(left := left[again]):
            return margins
    raise pgdl.Undefined("no perturbation was found that changes the prediction on some examples")


def _matter(doubts: Array, terms: Array) -> Array:
    """False for the examples of least doubt times term, as many as add up to a negligible share of the mean."""
    stakes = doubts * terms
    order = np.argsort(stakes)
    return np.asarray(np.cumsum(stakes[order])[np.argsort(order)] > NEGLIGIBLE * terms.sum())


def _lengths(f: pgdl.Forward, x: Tensor, y: Tensor, effort: Effort) -> tuple[Tensor, Tensor]:
    found = search(f, x, y, effort)
    return found.length, found.doubt
