"""The mean pNML regret over probe inputs, as a complexity measure."""

from dataclasses import replace
from typing import Literal

import numpy as np

import pgdl
from pgdl import Array, Samples
from pgdl_measures.parameters import Count, Positive
from pgdl_measures.pnml.analytic import predict_analytic
from pgdl_measures.pnml.learner import Diverged, Tuning, fine_tune, minibatches
from pgdl_measures.sampling import MANY_CLASSES, affordable, draw
from pgdl_measures.stand_ins import originals, stand_ins, usual_count

Inputs = Literal["train", "test"]
FINE_TUNINGS = 12_000
LIKELY_LABELS = 5  # of very many classes, only these can add to a probe's regret, and so only these are tried
MEDIAN_MARGIN = 50.0
REACH = 4.0  # how far, in logits, an added example can move its own margin
_HALVINGS = 5
_BISECTIONS = 7


@pgdl.measure(needs=["layers", "continuous-inputs"], unlabelled={"inputs": "test"})
def pnml_regret(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    inputs: Inputs = "train",
    probes: Count | None = None,
    samples: Samples = 127,
    layers: Count = 1,
    epochs: Count = 2,
    learning_rate: Positive | None = None,
) -> float:
    """Mean regret, in nats, of Deep pNML (Algorithm 1) with the last `layers` layers fine-tuned on `samples`.

    Each probe (by default 12,000 / classes, at most 1,200) is the end of a walk from a training example toward its
    stand-in, which stops at a decision boundary. `inputs=test` takes the task's test inputs without labels, which is
    outside the competition's rule. With no `learning_rate`, the logits are first scaled to a median margin of 50, and
    the rate is one at which an added example can move its own margin by 4, halved if training diverges. Past 128
    classes there are 400 probes, and only the five likeliest labels of each are fine-tuned on.
    """
    sample, (features, tail) = data.sample(samples), net.tail(layers)
    training = replace(sample, x=features(sample.inputs))
    labels = LIKELY_LABELS if net.classes > MANY_CLASSES else None
    usual_probes = 400 if labels else FINE_TUNINGS // max(net.classes, 10)
    at = features(_probes(net, data, inputs, probes or affordable(net, usual_probes)))

    def mean_regret(tail: pgdl.Network, tuning: Tuning) -> float:
        return float(fine_tune(tail, training, at, tuning, likely_labels=labels).regret.mean())

    if learning_rate:
        return mean_regret(tail, Tuning(epochs, learning_rate))
    tail = _at_common_temperature(tail, training)
    tuning = Tuning(epochs, _scaled_rate(tail, training, at, Tuning(epochs)))
    for _ in range(_HALVINGS):
        try:
            return mean_regret(tail, tuning)
        except Diverged:
            tuning = replace(tuning, learning_rate=tuning.learning_rate / 2)
    return mean_regret(tail, tuning)


@pgdl.measure(needs=["layers", "continuous-inputs"], unlabelled={"inputs": "test"})
def pnml_regret_analytic(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    inputs: Inputs = "train",
    probes: Count | None = None,
    samples: Samples | None = None,
) -> float:
    """Mean regret, in nats, of the closed-form pNML for the last layer, at the same probes as pnml-regret.

    There are 1,000 `probes` and 2,000 `samples` by default.
    """
    sample = draw(net, data, samples, 2000)
    at = _probes(net, data, inputs, probes or affordable(net, 1000))
    return float(predict_analytic(net, sample, at).regret.mean())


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


def _at_common_temperature(tail: pgdl.Network, data: pgdl.Data) -> pgdl.Network:
    """The same classifier. Regret otherwise follows the size of the logits, which says little about the gap."""
    factor = MEDIAN_MARGIN / max(np.median(np.abs(tail.margins(data))), 1e-6)
    *earlier, last = tail.layers
    kernels, biases = [layer.kernel for layer in earlier], [layer.bias for layer in earlier]
    return tail.with_weights([*kernels, factor * last.kernel], [*biases, factor * last.bias])


def _scaled_rate(tail: pgdl.Network, data: pgdl.Data, probes: Array, tuning: Tuning) -> float:
    """A step on an example moves its margin by |grad margin|^2 over the batch's size, and momentum repeats that."""
    squared_gradient = 0.0
    for layer in tail.layers:
        slopes = tail.margin_gradients(data, layer.output)[1]
        mean_square = np.median(np.square(tail.activations(probes, layer.input).reshape(len(probes), -1)).mean(axis=1))
        squared_gradient += np.mean(slopes**2) * (mean_square * layer.kernel[..., 0].size + 1)
    repeats = sum(
        (1 - tuning.momentum**left) / (1 - tuning.momentum) / len(batch)
        for left, batch in enumerate(reversed(minibatches(data, tuning)), 1)
        if len(data) in batch
    )
    return float(REACH / (squared_gradient * repeats))
