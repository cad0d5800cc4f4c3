"""The mean pNML regret over probe inputs, as a complexity measure."""

from dataclasses import replace
from typing import Literal

import numpy as np

import pgdl
from pgdl import Array, Samples
from pgdl_measures.parameters import Count, Positive
from pgdl_measures.pnml.analytic import predict_analytic
from pgdl_measures.pnml.learner import Diverged, Tuning, fine_tune
from pgdl_measures.stand_ins import affordable, stand_ins

Inputs = Literal["train", "test"]
FINE_TUNINGS = 3200
REACH = 0.5  # how far an added example can move its own margin, in median training margins
_HALVINGS = 5


@pgdl.measure(unlabelled={"inputs": "test"})
def pnml_regret(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    inputs: Inputs = "train",
    probes: Count | None = None,
    samples: Samples = 511,
    layers: Count = 1,
    epochs: Count = 10,
    learning_rate: Positive | None = None,
) -> float:
    """Mean regret, in nats, of Deep pNML (Algorithm 1) with the last `layers` layers fine-tuned on `samples`.

    The probes are synthetic-holdout's stand-ins, 3200 / classes of them by default. `inputs=test` takes the task's
    test inputs without labels, which is outside the competition's rule. By default the learning rate is set so that
    an added example can move its own margin by a fixed share of the median margin, and halved if training diverges.
    """
    sample, (features, tail) = data.sample(samples), net.tail(layers)
    training = replace(sample, x=features(sample.x))
    at = features(_probes(data, inputs, probes or max(8, FINE_TUNINGS // net.classes)))
    tuning = Tuning(epochs, learning_rate or _scaled_rate(tail, training, epochs))
    for _ in range(0 if learning_rate else _HALVINGS):
        try:
            return float(fine_tune(tail, training, at, tuning).regret.mean())
        except Diverged:
            tuning = replace(tuning, learning_rate=tuning.learning_rate / 2)
    return float(fine_tune(tail, training, at, tuning).regret.mean())


@pgdl.measure(unlabelled={"inputs": "test"})
def pnml_regret_analytic(
    net: pgdl.Network, data: pgdl.Data, *, inputs: Inputs = "train", probes: Count = 2000, samples: Samples = 3000
) -> float:
    """Mean regret, in nats, of the closed-form pNML for the last layer, at the same probes as pnml-regret."""
    return float(predict_analytic(net, data.sample(samples), _probes(data, inputs, probes)).regret.mean())


def _probes(data: pgdl.Data, inputs: Inputs, count: int) -> Array:
    if inputs == "test":
        return data.unlabelled[data.rng("probes").permutation(len(data.unlabelled))[:count]]
    return stand_ins(data.sample(affordable(data)), affordable(data)).sample(count).x


def _scaled_rate(tail: pgdl.Network, data: pgdl.Data, epochs: int) -> float:
    """One unit of rate moves an example's margin by |grad margin|^2, over the batch size, in each epoch."""
    tail.logits(data.x)  # refuses a dead network
    squared_gradient = 0.0
    for layer in tail.layers:
        margins, slopes = tail.margin_gradients(data, layer.output)
        mean_square = np.mean(np.square(tail.activations(data.x[:64], layer.input)), dtype=float)
        squared_gradient += np.mean(slopes**2) * (mean_square * layer.kernel[..., 0].size + 1)
    defaults = Tuning()
    movement = squared_gradient * epochs / (1 - defaults.momentum) / min(defaults.batch_size, len(data) + 1)
    return float(REACH * np.median(np.abs(margins)) / movement)
