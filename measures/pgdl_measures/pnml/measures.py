"""The mean pNML regret over probe inputs, as a complexity measure."""

from dataclasses import replace
from typing import Literal

import numpy as np

import pgdl
from pgdl import Array, Samples
from pgdl_measures.parameters import Count, Positive
from pgdl_measures.pnml.analytic import predict_analytic
from pgdl_measures.pnml.learner import Diverged, Tuning, fine_tune, minibatches
from pgdl_measures.stand_ins import affordable, stand_ins

Inputs = Literal["train", "test"]
FINE_TUNINGS = 12_000
MEDIAN_MARGIN = 50.0
REACH = 4.0  # how far, in logits, an added example can move its own margin
_HALVINGS = 5
_BISECTIONS = 7


@pgdl.measure(unlabelled={"inputs": "test"})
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
    the rate is one at which an added example can move its own margin by 4, halved if training diverges.
    """
    sample, (features, tail) = data.sample(samples), net.tail(layers)
    training = replace(sample, x=features(sample.x))
    at = features(_probes(net, data, inputs, probes or max(8, FINE_TUNINGS // max(net.classes, 10))))
    if learning_rate:
        return float(fine_tune(tail, training, at, Tuning(epochs, learning_rate)).regret.mean())
    tail = _at_common_temperature(tail, training)
    tuning = Tuning(epochs, _scaled_rate(tail, training, at, Tuning(epochs)))
    for _ in range(_HALVINGS):
        try:
            return float(fine_tune(tail, training, at, tuning).regret.mean())
        except Diverged:
            tuning = replace(tuning, learning_rate=tuning.learning_rate / 2)
    return float(fine_tune(tail, training, at, tuning).regret.mean())


@pgdl.measure(unlabelled={"inputs": "test"})
def pnml_regret_analytic(
    net: pgdl.Network, data: pgdl.Data, *, inputs: Inputs = "train", probes: Count = 1000, samples: Samples = 2000
) -> float:
    """Mean regret, in nats, of the closed-form pNML for the last layer, at the same probes as pnml-regret."""
    return float(predict_analytic(net, data.sample(samples), _probes(net, data, inputs, probes)).regret.mean())


def _probes(net: pgdl.Network, data: pgdl.Data, inputs: Inputs, count: int) -> Array:
    """From training data: the end of a walk from an example toward its stand-in, stopped at a decision boundary.

    Regret is blind to confident mistakes, so a walk is stopped where it becomes one.
    """
    if inputs == "test":
        return data.unlabelled[data.rng("probes").permutation(len(data.unlabelled))[:count]]
    pool = data.sample(affordable(data))
    altered = stand_ins(pool, affordable(data))
    chosen = data.rng("probes").permutation(len(altered))[:count]
    ends = altered.take(chosen)
    if len(crossed := np.flatnonzero(net.margins(ends) <= 0)):
        near, far = pool.x[chosen[crossed] % len(pool)], ends.x[crossed]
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
