"""The pNML learner: fitted once to a network and its training set, and then asked about any inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

import pgdl
from pgdl import Array, Tensor, ops
from pgdl_measures.pnml.approximate import Linearized, require_small_enough
from pgdl_measures.pnml.descent import Advance, Descent, Diverged, logits_at
from pgdl_measures.pnml.exact import OneByOne
from pgdl_measures.pnml.keeping import Arrays, kept
from pgdl_measures.pnml.kronecker import pulled_back
from pgdl_measures.pnml.prediction import Prediction, twice_universal
from pgdl_measures.pnml.together import Together
from pgdl_measures.pnml.tuning import PAPER_TUNING, Tuning, Visits
from pgdl_measures.softmax import log_softmax

DEFAULT_REACH = 0.25  # in nats; more helps an overconfident model, and harms a calibrated one
_RATE_SAMPLES = 64
_FEATURE_NUMBERS = 2**26  # of the inputs that are worked on at once
_LEAST_REGRET = -0.1


class FineTunings(Protocol):
    def logits(self, inputs: Array, labels: Array, advance: Advance) -> Array:
        """At each input, after training on it with each of its `labels`: shape (inputs, labels, classes)."""


@dataclass(frozen=True)
class _ModelClass:
    """Algorithm 1 for one number of trained layers."""

    features: Callable[[Array | pgdl.Rows], Array]
    tail: pgdl.Network
    fine_tunings: FineTunings
    drifted: list[Array] | None  # the parameters after a fine-tuning with nothing added, if that is to be taken off

    def predict(self, inputs: Array | pgdl.Rows, own: Array, tuning: Tuning, advance: Advance) -> Prediction:
        size, labels = max(1, _FEATURE_NUMBERS // self.tail.sites[0].size), np.arange(own.shape[1])
        log_genie, agrees = np.empty(own.shape), np.empty(own.shape, bool)
        for start in range(0, len(own), size):
            at, rows = self.features(inputs[start : start + size]), slice(start, start + size)
            logits = self.fine_tunings.logits(at, np.tile(labels, (len(at), 1)), advance)
            if self.drifted:
                before, after = (self.tail.map(logits_at, at, shared=[w]) for w in (self.tail.parameters, self.drifted))
                logits = logits - (after - before)[:, None]
            log_genie[rows], agrees[rows] = log_softmax(logits)[:, labels, labels], logits.argmax(axis=2) == labels
        return require_sound_regret(Prediction(log_genie, agrees, own), tuning)


@dataclass(frozen=True)
class Learner:
    """What `fit` gives. `tuning` has the settings that it fine-tunes with."""

    tuning: Tuning
    _net: pgdl.Network
    _classes: Sequence[_ModelClass | None]  # None trains nothing

    def predict(self, inputs: Array | pgdl.Rows, advance: Advance = lambda _: None) -> Prediction:
        """`advance` is told of each input as it is finished, once for each count of layers."""
        own, predictions = log_softmax(self._net.logits(inputs)), []
        for model_class in self._classes:
            if model_class is None:
                advance(len(own))
                predictions.append(Prediction(own, log_model=own))
            else:
                predictions.append(model_class.predict(inputs, own, self.tuning, advance))
        return predictions[0] if len(predictions) == 1 else twice_universal(predictions)


def fit(
    net: pgdl.Network,
    data: pgdl.Data,
    layers: int | Sequence[int] = 1,
    tuning: Tuning | None = None,
    advance: Advance = lambda _: None,
    *,
    approximate: bool = False,
    keep: str | Path | None = None,
) -> Learner:
    """The learner of Algorithm 1 on the last `layers` layers (0 is ERM); with several counts, Algorithm 2 over them.

    It trains the model's own parameters, and the order of the minibatches follows `data.seed`. With no `tuning`, the
    settings are those of `scaled_tuning`. `approximate` follows the fine-tunings to first
    order instead of running them. The work on the training set is stored in the folder `keep`, and found there again.
    `advance` is told how much of that work is done, up to 1 for each count of layers.
    """
    counts = [int(count) for count in np.atleast_1d(layers)]
    if not counts:
        raise pgdl.InputError("layers is empty. Give how many layers to train, or several such counts.")
    for count in filter(None, counts):  # what will be refused is refused before any work
        tail = net.trained.tail(count)[1]
        if approximate:
            require_small_enough(tail)
    data = replace(data, y=data.labels_for(net.classes))
    settled = tuning or scaled_tuning(net, data, max(counts))

    def model_class(count: int) -> _ModelClass:
        features, tail = net.trained.tail(count)

        def compute() -> Arrays:
            if net.takes_tokens:
                net.logits(data.inputs)  # refuses ids that the model does not know
            x = features(data.inputs)
            if approximate:
                return Linearized.of(tail, pgdl.Data(x, data.y, data.seed), settled, advance).to_arrays()
            return {"features": x}

        arrays = kept(keep, net, data, (count, settled if approximate else "exact"), compute)
        if approximate:
            linearized = Linearized.from_arrays(tail, settled, Visits.of(data, settled), arrays)
            return _ModelClass(features, tail, linearized, linearized.path[-1] if settled.anchored else None)
        training, drifted = pgdl.Data(arrays["features"], data.y, data.seed), None
        if settled.anchored:
            drifted = Descent(tail, training, settled).path(advance)[-1]
        else:
            advance(1)
        return _ModelClass(features, tail, exactly(tail, training, settled), drifted)

    return Learner(settled, net, [model_class(count) if count else None for count in counts])


def predict(
    net: pgdl.Network,
    data: pgdl.Data,
    inputs: Array | pgdl.Rows,
    layers: int | Sequence[int] = 1,
    tuning: Tuning | None = None,
    advance: Advance = lambda _: None,
    *,
    approximate: bool = False,
) -> Prediction:
    """`fit`, and then `Learner.predict`, to which `advance` goes."""
    return fit(net, data, layers, tuning, approximate=approximate).predict(inputs, advance)


def scaled_tuning(net: pgdl.Network, data: pgdl.Data, layers: int = 1, tuning: Tuning = PAPER_TUNING) -> Tuning:
    """`tuning` at the rate at which an added example, if nothing pulled it back, would move its margin by 0.25.

    A step on an example moves its margin by the squared length of the margin's gradient, over the batch's size, and
    momentum repeats that. The length is the mean over some training examples. The result is `anchored`, since a model
    that was stopped early would otherwise just go on to overfit.
    """
    if not layers:
        return tuning
    (features, tail), sample = net.trained.tail(layers), data.sample(_RATE_SAMPLES)
    rival, likeliest = np.argsort(net.logits(sample.inputs), axis=1)[:, -2:].T
    contrasts = np.zeros((len(sample), 1, net.classes))
    contrasts[np.arange(len(sample)), 0, likeliest], contrasts[np.arange(len(sample)), 0, rival] = 1, -1
    squares = tail.total(_squared_gradients, features(sample.inputs), contrasts) / len(sample)
    visits = Visits.of(data, tuning)
    carried = (1 - tuning.momentum ** (visits.steps - np.array(visits.times[:-1]))) / (1 - tuning.momentum)
    if not 0 < squares < np.inf:
        raise pgdl.Undefined("the margins have no finite gradient by the trained layers")
    rate = DEFAULT_REACH / (squares * (carried @ visits.shares))
    return replace(tuning, learning_rate=float(f"{rate:.2g}"), anchored=True)  # so that the rate shown is the rate used


def exactly(tail: pgdl.Network, data: pgdl.Data, tuning: Tuning) -> FineTunings:
    """The quickest way to run Algorithm 1 on all the `parameters` of `tail`."""
    return Together(tail, data, tuning) if tail.all_dense else OneByOne(tail, data, tuning)


def require_sound_regret(prediction: Prediction, tuning: Tuning) -> Prediction:
    """Training on a pair should not lower its probability, so the genie's sum to about 1 or more."""
    if not (lowest := prediction.regret.min()) >= _LEAST_REGRET:
        raise Diverged.at(tuning, f"a regret came out as {lowest:.3g}")
    return prediction


def _squared_gradients(f: pgdl.Forward, x: Tensor, contrasts: Tensor) -> Tensor:
    def of_example(_: tuple[()], example: list[Tensor]) -> tuple[tuple[()], Tensor]:
        return (), ops.sum(pulled_back(f, example[0][None], example[1][None], f.parameters) ** 2)

    return ops.sum(ops.scan(of_example, (), [x, contrasts])[1])
