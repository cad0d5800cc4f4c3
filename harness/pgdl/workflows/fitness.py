"""Whether a model fits the data that it is ranked on, and if not, why."""

from dataclasses import dataclass

import numpy as np

from pgdl.arrays import Array
from pgdl.data.examples import Data
from pgdl.data.rows import Rows
from pgdl.data.sources import as_float
from pgdl.errors import InputError
from pgdl.network.fitting import conform, conform_inputs
from pgdl.network.forward import Forward
from pgdl.network.network import Network

SAMPLES = 5000  # for the training accuracy
_SCALE_SAMPLES = 256


@dataclass(frozen=True)
class Scaling:
    """x -> factor x + offset, by channel."""

    name: str
    factor: tuple[float, ...] = (1.0,)
    offset: tuple[float, ...] = (0.0,)

    def __call__(self, x: Array) -> Array:
        return np.asarray(x * np.array(self.factor, np.float32) + np.array(self.offset, np.float32))


AS_GIVEN = Scaling("as given")


@dataclass(frozen=True)
class Fitness:
    accuracy: float
    scaling: Scaling
    fault: str | None
    predictions: list[int] | None


def assess(network: Network, data: Data, *, raw_pixels: bool) -> Fitness:
    """Eight-bit pixels have no scale of their own, so each model gets the one that it fits; other data is as given."""
    sample, probe = data.sample(SAMPLES), data.sample(_SCALE_SAMPLES)
    scaling, fault = _best_scaling(network, probe), None
    if scaling != AS_GIVEN and not raw_pixels:
        fault, scaling = f"wrong scale: it fits the inputs {scaling.name}, not as given", AS_GIVEN
    fed = conform(network, Data(scaling(sample.x), sample.y))
    predicted = network.logits(fed.x).argmax(axis=1)
    accuracy, reordered = (
        float(np.mean(predicted == fed.y)),
        _accuracy_in_best_order(predicted, fed.y, network.classes),
    )
    guessing = np.bincount(fed.y).max() / len(fed)
    if not fault and reordered > max(accuracy + 0.05, (1 + guessing) / 2):
        fault = f"wrong class order: it would reach {reordered:.1%} with the classes numbered otherwise"
    if not fault and accuracy < guessing + (1 - guessing) / 4:
        fault = "does not fit the data: it is little better than guessing"
    extra = None if data.held_out is None else data.unlabelled
    guesses = (
        None
        if extra is None
        else network.logits(conform_inputs(network, Rows.of(scaling(extra)), data)[:]).argmax(axis=1).tolist()
    )
    return Fitness(accuracy, scaling, fault, guesses)


def require_alike(train: Array, other: Array, name: str) -> None:
    """Agreement on inputs of another shape or scale would say nothing about the models."""
    if other[0].size != train[0].size:
        raise InputError(f"{name}: has inputs of shape {other.shape[1:]}. Give them as {train.shape[1:]}.")
    ours, theirs = (as_float(x[:: max(1, len(x) // 1000)]) for x in (train, other))
    if not (ours.std() / 2.5 <= theirs.std() <= 2.5 * ours.std() and abs(theirs.mean() - ours.mean()) <= ours.std()):
        raise InputError(
            f"{name}: its values are {theirs.mean():.3g} ± {theirs.std():.3g}, and the training set's "
            f"{ours.mean():.3g} ± {ours.std():.3g}. Preprocess both in the same way."
        )


def _best_scaling(network: Network, data: Data) -> Scaling:
    """As given, unless another usual scale is clearly better.

    Accuracy alone cannot tell: a ReLU network fed 255 times its scale keeps its predictions. Its logits grow
    absurdly, which a little label smoothing turns into a large loss.
    """

    def quality(scaling: Scaling) -> tuple[float, float]:
        logits = network.map(Forward.__call__, conform_inputs(network, Rows.of(scaling(data.x)), data)).astype(
            np.float64
        )
        logits = np.nan_to_num(logits - logits.max(axis=1, keepdims=True), nan=-1e30, neginf=-1e30)
        logs = logits - np.log(np.maximum(np.exp(logits).sum(axis=1, keepdims=True), 1))
        loss = -np.mean(logs[np.arange(len(data)), data.y]) - 0.002 * logs.mean()
        return float(loss), float(np.mean(logits.argmax(axis=1) == data.y))

    loss, accuracy = quality(AS_GIVEN)
    if loss < 0.15 and accuracy > 0.98:
        return AS_GIVEN
    qualities = {scaling: quality(scaling) for scaling in _usual_scalings(data.x)}
    best = min(qualities, key=qualities.__getitem__)
    best_loss, best_accuracy = qualities[best]
    clearly = best_accuracy > accuracy + 0.03 or (loss > 1 and best_loss < loss / 2 and best_accuracy > accuracy - 0.02)
    return best if clearly and best_loss < 0.8 * loss and best_accuracy > 0.4 else AS_GIVEN


def _usual_scalings(x: Array) -> list[Scaling]:
    low, high = (0.0, 255.0 if x.max() > 2 else 1.0) if x.min() >= 0 else (float(x.min()), float(x.max()))
    span = max(high - low, 1e-6)
    scalings = [
        Scaling(f"scaled to [{a}, {b}]", ((b - a) / span,), (a - low * (b - a) / span,))
        for a, b in ((0, 1), (0, 255), (-1, 1))
    ]
    axes = None if x.ndim == 3 else tuple(range(x.ndim - 1))
    mean, spread = np.ravel(x.mean(axes, np.float64)), np.maximum(np.ravel(x.std(axes, np.float64)), 1e-6)
    return [*scalings, Scaling("standardized", tuple(1 / spread), tuple(-mean / spread))]


def _accuracy_in_best_order(predicted: Array, labels: Array, classes: int) -> float:
    from scipy.optimize import linear_sum_assignment

    confusion = np.bincount(predicted * classes + labels, minlength=classes**2).reshape(classes, classes)
    return float(confusion[linear_sum_assignment(confusion, maximize=True)].sum() / len(labels))
