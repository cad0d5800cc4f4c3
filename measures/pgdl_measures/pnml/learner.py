"""Algorithms 1 and 2 of the paper, with all the fine-tunings of a chunk of inputs trained together."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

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
    return fine_tune(tail, pgdl.Data(features(data.inputs), data.y, data.seed), features(inputs), tuning, advance)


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
    *,
    likely_labels: int | None = None,
) -> Prediction:
    """Algorithm 1 on all the layers of `tail`.

    With `likely_labels`, only that many of each input's labels are trained on, and the rest keep their probability.
    """
    probe, stream = data.sample(_LOSS_SAMPLES), _Stream.of(data, tuning)
    rates = _Rates(tuning.learning_rate, tuning.momentum, tuning.weight_decay)
    dense = all(len(layer.output.shape) == 1 for layer in tail.layers)
    train = tail.bind(_train_copies, _Labelled(data.x, data.y), stream, rates, _Labelled(probe.x, probe.y), dense=dense)
    before = -log_softmax(tail.logits(probe.x))[np.arange(len(probe)), probe.y].mean()

    log_genie = log_softmax(tail.map(pgdl.Forward.__call__, inputs))
    agrees = np.zeros(log_genie.shape, bool)
    tried = np.sort(np.argsort(-log_genie, axis=1)[:, :likely_labels], axis=1)
    input_of_pair, label_of_pair = np.repeat(np.arange(len(inputs)), tried.shape[1]), tried.ravel()
    size = _copies_at_once(tail, tried.size, stream.rows.shape[1], dense=dense)
    for start in range(0, tried.size, size):
        chunk = np.minimum(np.arange(start, start + size), tried.size - 1)  # all of one size, for one trace
        rows, labels = input_of_pair[chunk], label_of_pair[chunk]
        logits, losses = train(_Labelled(inputs[rows], labels))
        if not (np.isfinite(logits).all() and losses.max() < 2 * before + 0.15 * np.log(tail.classes)):
            raise _diverged(tuning, f"the training loss went from {before:.3g} to {losses.max():.3g}")
        log_genie[rows, labels] = log_softmax(logits)[np.arange(size), labels]
        agrees[rows, labels] = logits.argmax(axis=1) == labels
        advance(min(size, tried.size - start) / tried.shape[1])
    prediction = Prediction(log_genie, agrees)
    # Training on a pair should not lower its probability, so the labels' probabilities sum to about 1 or more.
    if (lowest := prediction.regret.min()) < -0.1:
        raise _diverged(tuning, f"a regret came out as {lowest:.3g}")
    return prediction


def log_softmax(logits: Array) -> Array:
    logits = logits.astype(np.float64)
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


def _diverged(tuning: Tuning, sign: str) -> Diverged:
    return Diverged(f"fine-tuning diverged at a learning rate of {tuning.learning_rate:.3g}: {sign}. Lower the rate.")


def _copies_at_once(tail: pgdl.Network, pairs: int, batch_size: int, *, dense: bool) -> int:
    numbers = sum(2 * layer.kernel.size + batch_size * layer.output.size for layer in tail.layers)
    most = np.clip(_CHUNK_BYTES // (4 * numbers), 1, 1024 if dense else _MAX_UNROLLED)
    return math.ceil(pairs / math.ceil(pairs / int(most)))


class _Labelled(NamedTuple):
    x: Tensor
    y: Tensor


class _Rates(NamedTuple):
    learning_rate: Tensor
    momentum: Tensor
    weight_decay: Tensor


class _Copies(NamedTuple):
    """The kernels and then the biases. Each has the shape (copies, outputs, ...)."""

    weights: list[Tensor]
    velocities: list[Tensor]


class _Stream(NamedTuple):
    """A row for each step of SGD."""

    rows: Tensor  # the training examples of its batch
    shares: Tensor  # each one's weight in the mean; zero for those that only fill a short batch
    added_share: Tensor  # the added example's, which is zero in most steps

    @classmethod
    def of(cls, data: pgdl.Data, tuning: Tuning) -> "_Stream":
        batches = minibatches(data, tuning)
        rows = np.full((len(batches), len(batches[0])), -1)
        for row, batch in zip(rows, batches, strict=True):
            row[: len(batch)] = batch
        share = 1 / np.sum(rows >= 0, axis=1)
        trained = (rows >= 0) & (rows < len(data))
        return cls(rows * trained, trained * share[:, None], (rows == len(data)).any(axis=1) * share)


def _train_copies(
    f: pgdl.Forward,
    training: _Labelled,
    stream: _Stream,
    rates: _Rates,
    probe: _Labelled,
    added: _Labelled,
    *,
    dense: bool,
) -> tuple[Tensor, Tensor]:
    """One copy for each added pair: its logits at that input, (copies, classes), and its loss on `probe`, (copies,)."""
    layers = len(f.kernels)

    def logits_of(weights: list[Tensor], inputs: Tensor, *, shared: bool) -> Tensor:
        return f.copies(inputs, weights[:layers], weights[layers:], shared=shared)

    def gradients(weights: list[Tensor], pairs: _Labelled, share: Tensor, *, shared: bool) -> list[Tensor]:
        """Of the cross-entropy, whose gradient by the logits is the softmax less the one-hot label."""
        logits, pullback, _ = ops.vjp(lambda moved: (logits_of(moved, pairs.x, shared=shared), ()), weights)
        scores = ops.exp(logits - ops.max(logits, axis=1, keepdims=True))
        truth = ops.one_hot(pairs.y[None] if shared else pairs.y[:, None], logits.shape[1], axis=1)
        return list(pullback(scores * (share / ops.sum(scores, axis=1, keepdims=True)) - truth * share))

    def descend(copies: _Copies, batch: _Labelled, shares: Tensor, added_share: Tensor | None = None) -> _Copies:
        slopes = gradients(copies.weights, batch, shares, shared=True)
        if added_share is not None:
            slopes = list(map(ops.add, slopes, gradients(copies.weights, added, added_share, shared=False)))
        each = zip(copies.velocities, slopes, copies.weights, strict=True)
        velocities = [rates.momentum * v + g + rates.weight_decay * w for v, g, w in each]
        return _Copies(
            [w - rates.learning_rate * v for w, v in zip(copies.weights, velocities, strict=True)], velocities
        )

    usual_step = ops.fused(descend) if dense else descend

    def step(copies: _Copies, this: _Stream) -> tuple[_Copies, Tensor]:
        batch = _Labelled(ops.take(training.x, this.rows, axis=0), ops.take(training.y, this.rows))
        moved = ops.cond(
            this.added_share > 0,
            lambda: descend(copies, batch, this.shares, this.added_share),
            lambda: usual_step(copies, batch, this.shares),
        )
        return moved, this.added_share

    start = [ops.repeat(ops.moveaxis(w, -1, 0)[None], added.x.shape[0], axis=0) for w in (*f.kernels, *f.biases)]
    trained = ops.scan(step, _Copies(start, [ops.zeros_like(w) for w in start]), stream)[0].weights
    logs = ops.log_softmax(logits_of(trained, probe.x, shared=True), axis=1)
    losses = -ops.mean(ops.sum(logs * ops.one_hot(probe.y[None], logs.shape[1], axis=1), axis=1), axis=1)
    return logits_of(trained, added.x, shared=False)[:, :, 0], losses
