"""The mean pNML regret over probe inputs, as a complexity measure."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

import pgdl
from pgdl import Array, Samples
from pgdl_measures.holdout.tables import altered_rows
from pgdl_measures.parameters import Count, Positive
from pgdl_measures.pnml.analytic import fit_analytic
from pgdl_measures.pnml.learner import exactly, require_sound_regret, scaled_tuning
from pgdl_measures.pnml.prediction import Prediction
from pgdl_measures.pnml.tuning import Tuning
from pgdl_measures.sampling import MANY_CLASSES, affordable, draw
from pgdl_measures.softmax import log_softmax
from pgdl_measures.stand_ins import are_images, originals, stand_ins, usual_count

Inputs = Literal["train", "test"]
MEDIAN_MARGIN = 20.0
REACH = 1.0  # how far, in logits, an added example could move its own margin
MOST_DRAWS = 4
FINE_TUNINGS = 12_000
LIKELY_LABELS = 5  # of very many classes, only these can add to a probe's regret, and so only these are tried
_PRODUCTS_FOR_DRAWS = 10**9  # a network of half this many multiplications gets two draws
_NUMBERS_FOR_DRAWS = 2**27  # in all the stand-ins
_BISECTIONS = 7


@pgdl.measure(needs=["layers", "continuous-inputs"], unlabelled={"inputs": "test"})
def pnml_regret(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    inputs: Inputs = "train",
    probes: Count | None = None,
    samples: Samples | None = None,
    layers: Count = 1,
    epochs: Count = 2,
    learning_rate: Positive | None = None,
) -> float:
    """How much higher pNML's mean regret is, in nats, at stand-ins for test examples than at training examples.

    The logits are scaled to a median margin of 20. The last layer is fine-tuned on each probe with its two likeliest
    labels, at a rate at which it could move its own margin by 1. A probe that the model gets wrong counts as one on
    the boundary. There are up to four draws of stand-ins, each with 2,000 `samples` of the training set. `inputs=test`
    takes the task's test inputs without labels, which is outside the competition's rule. With a `learning_rate` or
    more `layers`, it is the plain mean regret of Algorithm 1, run exactly on 127 `samples` and 1,200 `probes`.
    """
    if learning_rate or layers > 1:
        sample = data.sample(samples or 127)
        tuning = Tuning(epochs, learning_rate) if learning_rate else scaled_tuning(net, sample, layers, Tuning(epochs))
        return _mean_exact_regret(net, data, sample, inputs, probes, layers, tuning)
    if inputs == "test":
        at_probes = _leads(net, _probes(net, data, inputs, probes or affordable(net, usual_count(data))))
        at_training = _leads(net, draw(net, data, samples, 2000).inputs)
    else:
        at_probes, at_training = map(np.concatenate, zip(*_margins_by_draw(net, data, probes, samples), strict=True))
    scale = MEDIAN_MARGIN / max(np.median(np.abs(at_training)), 1e-30)
    probed, trained = (two_label_regret(scale * np.maximum(m, 0), epochs).mean() for m in (at_probes, at_training))
    return float(probed - trained)


def two_label_regret(margins: Array, epochs: int) -> Array:
    """ln(p + q), where p and q are the genie's probabilities of two labels whose logits are `margins` apart.

    Each visit to the added pair raises its label's lead over the other by (REACH / epochs) (1 - its probability).
    """
    leads = np.stack([margins, -margins])
    for _ in range(epochs):
        leads = leads + REACH / epochs * np.exp(-np.logaddexp(0, leads))
    return np.asarray(np.logaddexp(*-np.logaddexp(0, -leads)))


@pgdl.measure(needs=["layers", "continuous-inputs"], unlabelled={"inputs": "test"})
def pnml_regret_analytic(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    inputs: Inputs = "train",
    probes: Count | None = None,
    samples: Samples | None = None,
) -> float:
    """Mean regret, in nats, of the closed-form pNML for the last layer, at probes near the decision boundary.

    There are 1,000 `probes` and 2,000 `samples` by default.
    """
    sample = draw(net, data, samples, 2000)
    at = _probes(net, data, inputs, probes or affordable(net, 1000))
    return float(np.logaddexp.reduce(fit_analytic(net, sample).log_genie(at), axis=1).mean())


def _margins_by_draw(
    net: pgdl.Network, data: pgdl.Data, probes: int | None, samples: Samples | None
) -> Iterator[tuple[Array, Array]]:
    """At stand-ins, and at some of the examples that they were made from."""
    each = usual_count(data)
    room = min(_PRODUCTS_FOR_DRAWS // max(net.products, 1), _NUMBERS_FOR_DRAWS // (each * math.prod(data.shape)))
    left = probes or affordable(net, each * int(np.clip(room, 1, MOST_DRAWS)), least=500)
    for number in range(math.ceil(left / each)):
        pool = originals(replace(data, seed=int(data.rng(f"draw {number}").integers(2**31))) if number else data)
        made = stand_ins(pool, each) if are_images(data) else altered_rows(pool, each, copy_only=False)
        altered = made.sample(left - number * each)
        yield net.margins(altered), net.margins(pool.sample(samples or affordable(net, 2000, least=200)))


def _leads(net: pgdl.Network, x: Array | pgdl.Rows) -> Array:
    """The largest logit less the next."""
    return np.asarray(np.diff(np.sort(net.logits(x), axis=1)[:, -2:])[:, 0], np.float64)


def _mean_exact_regret(
    net: pgdl.Network,
    data: pgdl.Data,
    sample: pgdl.Data,
    inputs: Inputs,
    probes: int | None,
    layers: int,
    tuning: Tuning,
) -> float:
    """Labels that are not tried keep the model's own probability."""
    features, tail = net.trained.tail(layers)
    tried = LIKELY_LABELS if net.classes > MANY_CLASSES else net.classes
    usual_probes = 400 if net.classes > MANY_CLASSES else FINE_TUNINGS // max(net.classes, 10)
    at = features(_probes(net, data, inputs, probes or affordable(net, usual_probes)))
    log_genie = log_softmax(tail.map(pgdl.Forward.__call__, at))
    rows, labels = np.arange(len(at))[:, None], np.argsort(-log_genie, axis=1)[:, :tried]
    logits = exactly(tail, replace(sample, x=features(sample.inputs)), tuning).logits(at, labels, lambda _: None)
    log_genie[rows, labels] = log_softmax(logits)[rows, np.arange(tried), labels]
    return float(require_sound_regret(Prediction(log_genie), tuning).regret.mean())


def _probes(net: pgdl.Network, data: pgdl.Data, inputs: Inputs, count: int) -> Array:
    """From training data: the end of a walk from an example toward its stand-in, stopped at a decision boundary.

    Regret is blind to confident mistakes, so a walk is stopped where it becomes one.
    """
    if inputs == "test":
        return data.unlabelled_inputs[data.rng("probes").permutation(len(data.unlabelled_inputs))[:count]]
    pool = originals(data)
    altered = stand_ins(pool, usual_count(data))
    chosen = data.rng("probes").permutation(len(altered))[:count]
    ends = altered.take(chosen)
    if len(crossed := np.flatnonzero(net.margins(ends) <= 0)):
        near, far = pool.inputs[chosen[crossed] % len(pool)], ends.x[crossed]
        for _ in range(_BISECTIONS):
            middle = (near + far) / 2
            right = net.map(pgdl.Forward.__call__, middle).argmax(axis=1) == ends.y[crossed]
            near[right], far[~right] = middle[right], middle[~right]
        ends.x[crossed] = (near + far) / 2
    return ends.x
