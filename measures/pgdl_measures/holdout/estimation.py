"""From a model's mistakes on stand-ins to an estimate of its test error.

The estimate is the training error plus a share of the drop, which is how much more often the model is wrong on
stand-ins than on the examples that they were made from. Each kind of data has its own stand-ins, and its own share.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

import pgdl
from pgdl import Array, Samples
from pgdl_measures.holdout import tokens
from pgdl_measures.holdout.proxies import calibrate
from pgdl_measures.holdout.tables import altered_rows
from pgdl_measures.sampling import affordable, cost
from pgdl_measures.stand_ins import are_images, only_shifted, originals, stand_ins, usual_count

_CHEAP = 3e10  # multiplications; so many may be spent on more examples than the usual numbers
_COST_OF_READING, _MOST_EXAMPLES = 200, 200_000
_MOST_ROWS, _MOST_TABLE_STAND_INS, _TEXT_STAND_INS = 20_000, 150_000, 18_000
_LEAST_CHANGED = 0.5
_PLENTY_A_CLASS = 2000
_IMMUNE = 0.35  # a shift costs other models from 0.4 to 2 times the margin that stand-ins do

PRETRAINED = (
    "the model knows tokens that its training set lacks: it was pretrained, and swapped tokens say little of it"
)
FEW_RARE_TOKENS = "the inputs are ids, and too few of them are rare for stand-ins to be new to the model"
IGNORES_SHIFTS = "a model of few images ignores shifts, as after training with crops: stand-ins understate its error"
BLIND = "stand-ins do not reveal the gap: they showed little of that of a small network trained on this data"


@dataclass(frozen=True)
class Trial:
    """Stand-ins, of which number i was made from the original i modulo their number."""

    originals: pgdl.Data
    stand_ins: pgdl.Data
    share: Callable[[float, float], float]  # how much of the drop is gap, given the drop and the training error
    doubt: str | None = None
    hidden_gap: float = 0  # that stand-ins do not show, as far as is known from other models


@dataclass(frozen=True)
class Findings:
    training_error: float
    gap: float
    reach: float  # of the 90% interval, to each side
    doubt: str | None
    tried: pgdl.Data  # the stand-ins that the model was run on
    margin_lost: float  # on average, from their originals to them

    @property
    def error(self) -> float:
        return float(np.clip(self.training_error + self.gap, 0, 1))

    def estimate(self) -> pgdl.Estimate:
        interval = max(0, self.error - self.reach), min(1, self.error + self.reach)
        return pgdl.Estimate(self.error, interval, self.doubt)


def examine(net: pgdl.Network, data: pgdl.Data, samples: Samples | None, effort: float) -> Findings:
    """Unless `samples` is given, a costly network is run on part of the stand-ins, and a cheap one on all the data."""
    trial, rng = _trial(net, data, samples, effort), data.rng("tried")

    def how_many(usual: int, least: int) -> float:
        return math.inf if samples else max(affordable(net, usual, least), _cheap_count(net))

    def some_of(available: int, count: float) -> Array:
        return np.sort(rng.permutation(available)[: math.ceil(min(available, count * effort))])

    chosen = some_of(len(trial.stand_ins), how_many(usual=6000, least=500))
    sources, uses = np.unique(chosen % len(trial.originals), return_counts=True)
    if len(trial.originals) <= (most := how_many(usual=2000, least=200)):  # all of them, which other seeds may share
        before = net.margins(trial.originals)[sources]
    else:
        checked = some_of(len(sources), most)
        before, uses = net.margins(trial.originals.take(sources[checked])), uses[checked]
    tried = trial.stand_ins.take(chosen)
    after, wrong = net.margins(tried), before <= 0
    drop = float(np.mean(after <= 0) - np.average(wrong, weights=uses))
    margin_lost = float(np.average(before, weights=uses) - after.mean())
    if not samples and min(len(data), _cheap_count(net)) > len(wrong):
        wrong = net.margins(data.sample(_cheap_count(net))) <= 0

    training_error = float(wrong.mean())
    share = trial.share(drop, training_error)
    # Half an example keeps the variance of a model that makes no mistake above zero.
    variance = (training_error * (1 - training_error) + 0.5 / len(wrong)) / len(wrong)
    variance += share**2 * (abs(drop) + 0.5 / len(sources)) / len(sources)
    gap = share * drop + trial.hidden_gap
    # The method's own errors. With these sizes, the interval held for nine models in ten of the development tasks.
    errors = 0.25 * gap, 0.15 * drop, 0.5 * trial.hidden_gap, 0.1 * (training_error + gap)
    reach = math.hypot(*errors, 1.645 * math.sqrt(variance))
    return Findings(training_error, gap, reach, trial.doubt, tried, margin_lost)


def ignores_shifts(net: pgdl.Network, data: pgdl.Data, findings: Findings) -> bool:
    """Whether a model of few images is all but immune to a shift, as after training with crops.

    It has then memorized each image in many forms, and its error on stand-ins may be half that on a test set.
    """
    if net.takes_tokens or not are_images(data) or len(data) >= _PLENTY_A_CLASS * len(np.unique(data.y)):
        return False
    # Under seed 0, so that all seeds share these passes.
    sample = replace(data, seed=0).sample(min(usual_count(data) // 4, affordable(net, 300, least=60)))
    lost_by_shift = np.mean(net.margins(sample) - net.margins(only_shifted(sample)))
    return bool(lost_by_shift < _IMMUNE * findings.margin_lost)


def image_share(examples_per_class: float, drop: float, training_error: float) -> float:
    """Altered images are a few points harder than test images for any model, and that much of the drop is no gap.

    With 200 examples a class or fewer, most of a drop is gap: 0.72 + 0.28 drop^2 / (drop^2 + 0.2^2). With 5,000 or
    more, only a model that fits them all has memorized much: 0.1 + 0.6 u^3 drop / (drop + 0.04), where
    u = drop / (drop + training error). In between, the two are mixed by the logarithm of the number. The constants were
    fitted on the development tasks.
    """
    drop = max(drop, 1e-9)
    if_few = 0.72 + 0.28 * drop**2 / (drop**2 + 0.2**2)
    if_many = 0.1 + 0.6 * (drop / (drop + training_error)) ** 3 * drop / (drop + 0.04)
    return float(np.interp(math.log(examples_per_class), np.log([200, 5000]), [if_few, if_many]))


def _trial(net: pgdl.Network, data: pgdl.Data, samples: Samples | None, effort: float) -> Trial:
    if not net.takes_tokens:
        return _of_images(data, samples, effort) if are_images(data) else _of_table(data, samples, copy_only=False)
    if inputs := tokens.text_inputs(net):
        sample = data.sample(samples or _TEXT_STAND_INS)
        swapped = tokens.swapped_texts(data, sample, inputs, _count(sample, _TEXT_STAND_INS))
        if swapped.share_changed >= _LEAST_CHANGED:
            doubt = PRETRAINED if tokens.is_pretrained(net, swapped.unseen_ids) else None
            return Trial(sample, swapped.stand_ins, lambda *_: 1.0, doubt)
    return replace(_of_table(data, samples, copy_only=True), doubt=FEW_RARE_TOKENS)


def _of_images(data: pgdl.Data, samples: Samples | None, effort: float) -> Trial:
    sample, per_class = originals(data, samples), len(data) / len(np.unique(data.y))
    altered = stand_ins(sample, round(effort * usual_count(data)))
    return Trial(sample, altered, functools.partial(image_share, per_class))


def _of_table(data: pgdl.Data, samples: Samples | None, *, copy_only: bool) -> Trial:
    rows = samples or min(_MOST_ROWS, _fitting_memory(data))
    sample = originals(data, rows)
    # The calibration belongs to the data, so every seed uses the one that is found under seed 0.
    proxy = calibrate(originals(replace(data, seed=0), rows), copy_only=copy_only)
    altered = altered_rows(sample, _count(sample, _MOST_TABLE_STAND_INS), copy_only=copy_only)
    return Trial(sample, altered, lambda *_: proxy.share, BLIND if proxy.is_blind else None, proxy.hidden)


def _count(sample: pgdl.Data, wanted: int) -> int:
    """Of stand-ins: as many for each example, and no more than 100."""
    return len(sample) * int(np.clip(min(wanted, _fitting_memory(sample)) // len(sample), 1, 100))


def _fitting_memory(data: pgdl.Data) -> int:
    return max(100, 2**24 // math.prod(data.shape))


def _cheap_count(net: pgdl.Network) -> int:
    return min(_MOST_EXAMPLES, int(_CHEAP / (cost(net) + _COST_OF_READING * net.sites[0].size)))
