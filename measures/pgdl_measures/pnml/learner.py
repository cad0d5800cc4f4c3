"""Algorithms 1 and 2 of the paper, with all the fine-tunings of a chunk of inputs trained together."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

import pgdl
from pgdl import Array, Tensor, ops

if TYPE_CHECKING:
    import pandas as pd

_CHUNK_BYTES = 2**23  # the weights and activations of the copies in training: about what a processor's cache holds
_MAX_UNROLLED = 10  # convolutions are not batched across copies, so each adds to the trace
_LOSS_SAMPLES = 512


class Diverged(pgdl.Undefined):
    """A fine-tuning left the fit to the training set far worse than it found it."""


@dataclass(frozen=True)
class Tuning:
    """SGD on the mean cross-entropy: v <- momentum v + gradient + weight_decay w; w <- w - learning_rate v."""

    epochs: int = 10
    learning_rate: float = 1e-3
    momentum: float = 0.9
    weight_decay: float = 1e-4
    batch_size: int = 128

    def __post_init__(self) -> None:
        rates = 0 < self.learning_rate < math.inf and 0 <= self.momentum < 1 and 0 <= self.weight_decay < math.inf
        if not (rates and self.epochs >= 1 and self.batch_size >= 1):
            raise pgdl.InputError(
                f"{self}: epochs, learning rate and batch size must be positive, momentum from 0 to below 1, and "
                "weight decay not negative."
            )


PAPER_TUNING = Tuning()


@dataclass(frozen=True)
class Prediction:
    """`log_genie[i, y]` is the log-probability of label y at input i, after training on that very pair."""

    log_genie: Array
    genie_agrees: Array | None = None  # whether that fine-tuned network then predicts y

    @property
    def genie(self) -> Array:
        return np.asarray(np.exp(self.log_genie))

    @property
    def regret(self) -> Array:
        """In nats."""
        return np.asarray(np.logaddexp.reduce(self.log_genie, axis=1))

    @property
    def log_probabilities(self) -> Array:
        return np.asarray(self.log_genie - self.regret[:, None])

    @property
    def probabilities(self) -> Array:
        return np.asarray(np.exp(self.log_probabilities))

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        probabilities = self.probabilities
        return pd.DataFrame({
            "input": np.arange(len(probabilities)),
            "label": probabilities.argmax(axis=1),
            "probability": probabilities.max(axis=1),
            "regret": self.regret,
            "probabilities": probabilities.tolist(),
            "genie": self.genie.tolist(),
        })  # fmt: skip


def predict(
    net: pgdl.Network,
    data: pgdl.Data,
    inputs: Array,
    layers: int | Sequence[int] = 1,
    tuning: Tuning = PAPER_TUNING,
    advance: Callable[[float], None] = lambda _: None,
) -> Prediction:
    """Algorithm 1, fine-tuning the last `layers` layers (0 is ERM); with several counts, Algorithm 2 over them.

    The order of the minibatches follows `data.seed`. `advance` is told of each input as a learner finishes it.
    """
    if not isinstance(layers, int | np.integer):
        learners = [predict(net, data, inputs, count, tuning, advance) for count in layers]
        return learners[0] if len(learners) == 1 else twice_universal(learners)
    if layers == 0:
        advance(len(inputs))
        return Prediction(log_softmax(net.logits(inputs)))
    features, tail = net.tail(int(layers))
    return fine_tune(tail, pgdl.Data(features(data.x), data.y, data.seed), features(inputs), tuning, advance)


def twice_universal(learners: Sequence[Prediction]) -> Prediction:
    """Each label's best probability among the learners, normalized again."""
    return Prediction(np.max([learner.log_probabilities for learner in learners], axis=0))


def minibatches(data: pgdl.Data, tuning: Tuning) -> list[Array]:
    """The stream that every copy is trained on. The index `len(data)` stands for the added example."""
    rng, count = data.rng("pnml order"), len(data) + 1
    cuts = range(tuning.batch_size, count, tuning.batch_size)
    return [batch for _ in range(tuning.epochs) for batch in np.split(rng.permutation(count), cuts)]


def fine_tune(
    tail: pgdl.Network,
    data: pgdl.Data,
    inputs: Array,
    tuning: Tuning,
    advance: Callable[[float], None] = lambda _: None,
) -> Prediction:
    """Algorithm 1 on all the layers of `tail`."""
    stream, probe = _Stream.of(data, tuning), data.sample(_LOSS_SAMPLES)
    rates = np.array([tuning.learning_rate, tuning.momentum, tuning.weight_decay])
    dense = all(len(layer.output.shape) == 1 for layer in tail.layers)
    numbers = sum(2 * layer.kernel.size + stream.rows.shape[1] * layer.output.size for layer in tail.layers)
    pairs = np.arange(len(inputs) * tail.classes)
    most = np.clip(_CHUNK_BYTES // (4 * numbers), 1, 1024 if dense else _MAX_UNROLLED)
    size = math.ceil(len(pairs) / math.ceil(len(pairs) / most))
    train = tail.bind(_train_copies, data.x, data.y, *vars(stream).values(), rates, probe.x, probe.y, dense=dense)
    before = -log_softmax(tail.logits(probe.x))[np.arange(len(probe)), probe.y].mean()
    log_genie, agrees = np.empty(len(pairs)), np.empty(len(pairs), bool)
    for start in range(0, len(pairs), size):
        chunk = np.minimum(np.arange(start, start + size), pairs[-1])  # all of one size, for one trace
        logits, losses = train(inputs[chunk // tail.classes], chunk % tail.classes)
        if not (np.isfinite(logits).all() and losses.max() < 2 * before + 0.15 * np.log(tail.classes)):
            raise _diverged(tuning, f"the training loss went from {before:.3g} to {losses.max():.3g}")
        log_genie[chunk] = log_softmax(logits)[np.arange(size), chunk % tail.classes]
        agrees[chunk] = logits.argmax(axis=1) == chunk % tail.classes
        advance(min(size, len(pairs) - start) / tail.classes)
    prediction = Prediction(log_genie.reshape(len(inputs), -1), agrees.reshape(len(inputs), -1))
    # Training on a pair should not lower its probability, so the labels' probabilities sum to about 1 or more.
    if (lowest := prediction.regret.min()) < -0.1:
        raise _diverged(tuning, f"a regret came out as {lowest:.3g}")
    return prediction


def log_softmax(logits: Array) -> Array:
    logits = logits.astype(np.float64)
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


def _diverged(tuning: Tuning, sign: str) -> Diverged:
    return Diverged(f"fine-tuning diverged at a learning rate of {tuning.learning_rate:.3g}: {sign}. Lower the rate.")


@dataclass(frozen=True)
class _Stream:
    """By step: the training rows, each one's weight in the mean, and the added example's weight."""

    rows: Array
    shares: Array
    added_share: Array

    @classmethod
    def of(cls, data: pgdl.Data, tuning: Tuning) -> "_Stream":
        batches = minibatches(data, tuning)
        rows = np.full((len(batches), len(batches[0])), -1)
        for row, batch in zip(rows, batches, strict=True):
            row[: len(batch)] = batch
        share = 1 / np.sum(rows >= 0, axis=1)
        trained = (rows >= 0) & (rows < len(data))
        return cls(rows * trained, trained * share[:, None], (rows == len(data)).any(axis=1) * share)


def _train_copies(f: pgdl.Forward, *arrays: Tensor, dense: bool) -> tuple[Tensor, Tensor]:
    """One copy for each added pair: its logits at that input, and its training loss at the end."""
    x, y, rows, shares, added_share, rates, probe_x, probe_y, added_x, added_y = arrays
    rate, momentum, weight_decay = ops.unstack(rates)
    layers = len(f.kernels)

    def logits_of(weights: list[Tensor], inputs: Tensor, shared: bool) -> Tensor:
        return f.copies(inputs, weights[:layers], weights[layers:], shared=shared)

    def gradient(weights: list[Tensor], inputs: Tensor, labels: Tensor, share: Tensor, shared: bool) -> Any:
        logits, pullback, _ = ops.vjp(lambda w: (logits_of(w, inputs, shared), ()), weights)
        scores = ops.exp(logits - ops.max(logits, axis=1, keepdims=True))
        truth = ops.one_hot(labels, logits.shape[1], axis=1)
        return pullback(scores * (share / ops.sum(scores, axis=1, keepdims=True)) - truth * share)

    def descend(state: Any, inputs: Tensor, labels: Tensor, share: Tensor, added: Tensor | None = None) -> Any:
        weights, velocities = state
        slopes = gradient(weights, inputs, labels[None], share, True)
        if added is not None:
            slopes = map(ops.add, slopes, gradient(weights, added_x, added_y[:, None], added, False))
        velocities = [momentum * v + g + weight_decay * w for v, g, w in zip(velocities, slopes, weights, strict=True)]
        return [[w - rate * v for w, v in zip(weights, velocities, strict=True)], velocities]

    usual = ops.fused(descend) if dense else descend

    def step(state: Any, batch: Any) -> tuple[Any, Tensor]:
        rows, share, added = batch
        common = ops.take(x, rows, axis=0), ops.take(y, rows), share
        return ops.cond(added > 0, lambda: descend(state, *common, added), lambda: usual(state, *common)), added

    start = [ops.repeat(ops.moveaxis(w, -1, 0)[None], added_x.shape[0], axis=0) for w in (*f.kernels, *f.biases)]
    (weights, _), _ = ops.scan(step, [start, [ops.zeros_like(w) for w in start]], [rows, shares, added_share])
    logs = ops.log_softmax(logits_of(weights, probe_x, True), axis=1)
    losses = -ops.mean(ops.sum(logs * ops.one_hot(probe_y[None], logs.shape[1], axis=1), axis=1), axis=1)
    return logits_of(weights, added_x, False)[:, :, 0], losses
