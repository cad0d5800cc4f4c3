"""Whether a model fits the data that it is ranked on, and if not, why."""

from dataclasses import dataclass, replace

import numpy as np

from pgdl.arrays import Array
from pgdl.data.description import Description
from pgdl.data.examples import Data
from pgdl.data.rows import CHUNK_BYTES, Rows
from pgdl.data.scaling import AS_GIVEN, Scaling, usual_scalings
from pgdl.errors import InputError
from pgdl.formats.documents import a_few
from pgdl.network.fitting import conform, renumbers
from pgdl.network.forward import Forward
from pgdl.network.network import Network

LEAST_SAMPLES, SAMPLES, MOST_SAMPLES = 250, 5000, 200_000  # for the training accuracy
_CHEAP_PRODUCTS = 2e10  # more than the usual samples are taken while they need no more multiplications than this
_DEAR_PRODUCTS = 2e12  # and fewer where they need more than this, which is ten seconds of two cores
_COST_OF_READING = 200  # one number of an input, in multiplications
GUESSES = "does not fit the data: it is little better than guessing"
AS_DECLARED = "as the model declares"
_SCALE_SAMPLES = 256
_KAPPA_NOISE = 0.035  # a smaller difference on that many examples shows nothing
_CLASSES_SPELLED_OUT = 12


@dataclass(frozen=True)
class Fitness:
    accuracy: float
    counted: int  # how many examples the accuracy is of
    scaling: Scaling  # on top of that of the data as it was read
    misreading: str | None  # why the data is not what the model was trained on
    guesses: bool
    predictions: list[int] | None  # on the unlabelled inputs
    data: Description
    input_shape: tuple[int, ...]
    resized: bool

    @property
    def scaling_name(self) -> str:
        return AS_DECLARED if self.data.scaling == AS_DECLARED else self.scaling.name

    @property
    def fault(self) -> str | None:
        return self.misreading or (GUESSES if self.guesses else None)


def assess(network: Network, data: Data, *, scale_given: bool) -> Fitness:
    """Whole-number pixels have no scale of their own, so each model gets the one that it fits; other data is as given.

    `data` is not yet conformed. With `scale_given`, the user has said how it is scaled, and no other scale is tried.
    """
    scaling, misreading = AS_GIVEN, None
    scale, better = fitting_scale(network, data, scale_given=scale_given)
    if data.encoding.pixel_range:
        scaling = better
    elif scale:
        misreading = f"wrong scale: it fits the inputs {better.name}, not as given. Pass --scale={scale}"
    fed = conform(network, scaled(data, scaling))
    sample = fed.sample(sample_size(network))
    predicted = network.logits(sample.inputs).argmax(axis=1)
    if _guesses(predicted, sample.y) and len(sample) < min(SAMPLES, 5 * network.classes):
        sample = fed.sample(min(SAMPLES, 5 * network.classes))  # a wrong order shows only where classes recur
        predicted = network.logits(sample.inputs).argmax(axis=1)
    return Fitness(
        accuracy=float(np.mean(predicted == sample.y)),
        counted=len(sample),
        scaling=scaling,
        misreading=misreading or _wrong_order(predicted, sample.y, fed.encoding.class_names),
        guesses=_guesses(predicted, sample.y),
        predictions=None if fed.held_out is None else network.logits(fed.held_out).argmax(axis=1).tolist(),
        data=_as_the_model_sees_it(network, data, fed),
        input_shape=network.input_shape,
        resized=_was_resized(network, data, fed),
    )


def sample_size(network: Network) -> int:
    cost = network.products + _COST_OF_READING * network.sites[0].size
    usual = np.clip(_DEAR_PRODUCTS / cost, LEAST_SAMPLES, SAMPLES)
    return int(np.clip(_CHEAP_PRODUCTS / cost, usual, MOST_SAMPLES))


def fitting_scale(network: Network, data: Data, *, scale_given: bool) -> tuple[str | None, Scaling]:
    """The usual scale that the model fits, and what the user would call it; as given, where there is no choice."""
    is_declared = network.origin.declared.preprocessing_for(data) is not None
    if scale_given or is_declared or network.takes_tokens or data.fields:
        return None, AS_GIVEN
    return _best_scaling(network, data)


def scaled(data: Data, scaling: Scaling) -> Data:
    held_out = None if data.held_out is None else scaling.apply(data.held_out)
    return replace(data, inputs=scaling.apply(data.inputs), held_out=held_out)


def require_alike(train: Data, other: Rows, name: str) -> None:
    """Agreement on inputs of another shape or scale would say nothing about the models."""
    if train.kind == "text":
        return
    if np.prod(other.shape[1:]) != np.prod(train.shape) and other.resized(train.shape) is None:
        raise InputError(f"{name}: has inputs of shape {other.shape[1:]}. Give them as {train.shape}.")
    if train.kind == "tokens":
        return
    count = min(1000, max(32, CHUNK_BYTES // (train.inputs.nbytes // len(train))))
    ours, theirs = (rows.thumbnails()[:: max(1, len(rows) // count)] for rows in (train.inputs, other))
    alike_in_spread = ours.std() / 2.5 <= theirs.std() <= 2.5 * ours.std()
    alike_in_level = abs(theirs.mean() - ours.mean()) <= ours.std()
    if not (alike_in_spread and alike_in_level):
        raise InputError(
            f"{name}: its values are {theirs.mean():.3g} ± {theirs.std():.3g}, and the training set's "
            f"{ours.mean():.3g} ± {ours.std():.3g}. Preprocess both in the same way."
        )


def _was_resized(network: Network, data: Data, fed: Data) -> bool:
    """By us, and not by the model's own preprocessing."""
    are_image_files = data.inputs.resized(data.shape) is not None
    keeps_its_sides = set(data.shape[:2]) <= set(fed.stored_shape or ())
    return are_image_files and not keeps_its_sides and network.origin.declared.preprocessing_for(data) is None


def _as_the_model_sees_it(network: Network, data: Data, fed: Data) -> Description:
    description = replace(Description.of(data), kind=fed.kind)
    if fed.kind == "tokens":
        description = replace(description, scaling="as stored")
    declared = network.origin.declared
    if data.kind == "text":
        description = replace(description, shape=network.inputs[0].shape, scaling="from the model's own tokenizer")
    if declared.preprocessing_for(data):
        description = replace(description, shape=network.input_shape, scaling=AS_DECLARED)
    if outputs := declared.outputs_for(data):
        pairs = (f"{output} = {name}" for output, name in sorted(zip(outputs, data.encoding.class_names, strict=True)))
        description = replace(description, numbering=f"by the model's own names, {a_few(pairs)}")
    if renumbers(network, data):
        labels = a_few(map(str, data.encoding.label_values))
        description = replace(description, numbering=f"0, 1... for the labels {labels}")
    return description


@dataclass(frozen=True)
class _Trial:
    """How well a model does on a few examples at one scale."""

    loss: float
    kappa: float
    guesses: bool

    @classmethod
    def of(cls, network: Network, data: Data) -> "_Trial":
        """The cross-entropy, with a little label smoothing.

        Accuracy alone cannot tell scales apart: a ReLU network fed 255 times its scale keeps its predictions. Its
        logits grow absurdly, which the smoothing turns into a large loss.
        """
        logits = network.map(Forward.__call__, data.inputs).astype(np.float64)
        logits = np.nan_to_num(logits - logits.max(axis=1, keepdims=True), nan=-1e30, neginf=-1e30)
        log_probabilities = logits - np.log(np.maximum(np.exp(logits).sum(axis=1, keepdims=True), 1))
        loss = -np.mean(log_probabilities[np.arange(len(data)), data.y]) - 0.002 * log_probabilities.mean()
        predicted = logits.argmax(axis=1)
        return cls(float(loss), _kappa(predicted, data.y), _guesses(predicted, data.y))

    def clearly_beats(self, other: "_Trial") -> bool:
        more_accurate = self.kappa > other.kappa + _KAPPA_NOISE and self.loss < 0.8 * other.loss
        less_absurd = other.loss > 1 and self.loss < other.loss / 2 and self.kappa > other.kappa - _KAPPA_NOISE
        return not self.guesses and (more_accurate or less_absurd)


def _best_scaling(network: Network, data: Data) -> tuple[str | None, Scaling]:
    """As given, unless another usual scale is clearly better; and what the user would call that one."""
    data = replace(data, held_out=None, kind="features" if data.kind == "tokens" else data.kind)
    probe = data.sample(_SCALE_SAMPLES)
    as_given = _Trial.of(network, conform(network, probe))
    if as_given.loss < 0.15 and as_given.kappa > 0.97:
        return None, AS_GIVEN
    scalings, trials = usual_scalings(data), {}
    for scale, scaling in scalings.items():
        try:
            trials[scale] = _Trial.of(network, conform(network, scaled(probe, scaling)))
        except InputError:  # a scale for colour, and a model for grey
            continue
    better = {scale: trial for scale, trial in trials.items() if trial.clearly_beats(as_given)}
    if not better:
        return None, AS_GIVEN
    best_kappa = max(trial.kappa for trial in better.values())
    most_accurate = [scale for scale, trial in better.items() if trial.kappa >= best_kappa - _KAPPA_NOISE]
    scale = min(most_accurate, key=lambda scale: better[scale].loss)
    return scale, scalings[scale]


def _kappa(predicted: Array, labels: Array) -> float:
    """Cohen's (accuracy - chance) / (1 - chance), where chance is the accuracy of the same predictions, shuffled.

    It is 0 for any model that ignores its input, however unevenly the classes are filled.
    """
    classes = max(predicted.max(), labels.max()) + 1
    chance = np.bincount(predicted, minlength=classes) @ np.bincount(labels, minlength=classes) / len(labels) ** 2
    return float((np.mean(predicted == labels) - chance) / (1 - chance)) if chance < 1 else 1.0


def _guesses(predicted: Array, labels: Array) -> bool:
    """With many classes, a low accuracy can still be many times that of a guess."""
    commonest_share = np.bincount(labels).max() / len(labels)
    return bool(_kappa(predicted, labels) < 0.2 and np.mean(predicted == labels) < max(0.1, 3 * commonest_share))


def _wrong_order(predicted: Array, labels: Array, names: tuple[str, ...]) -> str | None:
    """The fault, if the model would be good, and clearly better, with its outputs matched to other classes."""
    from scipy.optimize import linear_sum_assignment

    classes, indices = np.unique([predicted, labels], return_inverse=True)
    predicted, labels = indices.reshape(2, -1)
    count = len(classes)
    confusion = np.bincount(predicted * count + labels, minlength=count**2).reshape(count, count)
    class_of_output = linear_sum_assignment(confusion, maximize=True)[1]
    accuracy, reordered = np.mean(predicted == labels), np.mean(class_of_output[predicted] == labels)
    luck = count / len(labels)  # the best matching can make about one example of each class right
    if reordered <= accuracy + max(0.05, luck) or _kappa(class_of_output[predicted], labels) < 0.45:
        return None
    fault = f"wrong class order: it would reach {reordered:.1%} with the classes numbered otherwise"
    if len(names) == count == classes[-1] + 1 and count <= _CLASSES_SPELLED_OUT:
        return f"{fault}. Pass --classes {','.join(names[index] for index in class_of_output)!r}"
    return fault
