"""Whether each model of a sweep, on the data that we were given, is as accurate as its table says."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pgdl.data.examples import Data, Samples
from pgdl.data.scaling import AS_GIVEN, Scaling, usual_scalings
from pgdl.data.sources import Source
from pgdl.errors import InputError
from pgdl.network.fitting import conform
from pgdl.network.forward import Forward
from pgdl.network.network import Network
from pgdl.running.plan import ModelGroup
from pgdl.running.runner import Applied, Runner
from pgdl.workflows.fitness import AS_DECLARED, GUESSES, Fitness, assess, sample_size, scaled

ROUNDING = 0.005  # accuracies that are closer than this are the same, as for `pgdl tasks check`


@dataclass(frozen=True)
class Trial:
    """A model on a sample of the training set, at one scale."""

    scaling: Scaling
    accuracy: float
    loss: float


def assess_all(runner: Runner, paths: Mapping[str, Path], train: Source) -> dict[str, Applied[Fitness]]:
    group = ModelGroup("training data", paths, train)
    return runner.apply(assess, group, "Checking models", scale_given=train.options.scale is not None)


def reproduces(measured: float, stated: float, found: Fitness) -> bool:
    """`measured` is on as many examples as `found` counted; if that is not all, three standard errors allow for it."""
    sampling_noise = 3 * math.sqrt(stated * (1 - stated) / found.counted) if found.data.examples > found.counted else 0
    return abs(measured - stated) <= ROUNDING + sampling_noise


def with_scales_of_table(
    runner: Runner, group: ModelGroup, fitness: Mapping[str, Fitness], stated: Mapping[str, float]
) -> dict[str, Fitness]:
    """A model that falls short of its stated training accuracy gets the scale, if any, at which it reaches just that.

    The scale must lower the loss too, so that none is chosen for a lucky accuracy.
    """
    short = {
        model: group.models[model]
        for model, found in fitness.items()
        if found.accuracy < stated.get(model, 0) and not reproduces(found.accuracy, stated[model], found)
        if found.data.scaling != AS_DECLARED and found.data.kind in ("images", "features")
    }
    if not short or group.train.options.scale is not None:
        return dict(fitness)
    improved = dict(fitness)
    for model, tried in runner.apply(try_scales, replace(group, models=short), "Trying other scales").items():
        found, trials = fitness[model], tried.value or []
        present_loss = next((trial.loss for trial in trials if trial.scaling == found.scaling), 0)
        fitting = [
            trial for trial in trials if trial.loss < present_loss and reproduces(trial.accuracy, stated[model], found)
        ]
        if best := min(fitting, key=lambda trial: trial.loss, default=None):
            improved[model] = _at_scale(found, best)
    return improved


def with_scale_of_most(runner: Runner, group: ModelGroup, fitness: Mapping[str, Fitness]) -> dict[str, Fitness]:
    """A robust model does well at several scales, but the runs of a sweep are mostly fed alike.

    So a model gets the scale of more than half of the sweep, unless it is less accurate there, or its loss is higher.
    """
    undeclared = {model: found for model, found in fitness.items() if found.data.scaling != AS_DECLARED}
    usual, count = next(iter(Counter(found.scaling for found in undeclared.values()).most_common()), (AS_GIVEN, 0))
    others = {model: group.models[model] for model, found in undeclared.items() if found.scaling != usual}
    if not 0 < len(others) < count:
        return dict(fitness)
    alike = dict(fitness)
    for model, tried in runner.apply(try_scales, replace(group, models=others), "Trying other scales").items():
        trials = {trial.scaling: trial for trial in tried.value or []}
        own, shared = trials.get(fitness[model].scaling), trials.get(usual)
        if own and shared and shared.accuracy >= own.accuracy - ROUNDING and shared.loss <= own.loss:
            alike[model] = _at_scale(fitness[model], shared)
    return alike


def _at_scale(found: Fitness, trial: Trial) -> Fitness:
    return replace(found, scaling=trial.scaling, accuracy=trial.accuracy, misreading=None)


def fault_of(found: Fitness, train: float | None, test: float | None, tolerance: float) -> str | None:
    """Why the model cannot be the one that the table describes, or the data not the one that it was trained on.

    A log's training accuracy is often lower than the model's, as under dropout; it is seldom much higher.
    """
    if train is not None and reproduces(found.accuracy, train, found):
        return None
    measured = f"it is {found.accuracy:.1%} accurate on the training data"
    stated = test if train is None else train
    if found.misreading:
        return f"{measured}; {found.misreading}"
    if stated is None:
        return f"{measured}, so it {GUESSES}. Check --train, --scale and --classes" if found.guesses else None
    if found.accuracy < stated - tolerance and not reproduces(found.accuracy, stated, found):
        return (
            f"{measured}, and the table says {stated:.1%}{' on the test data' if train is None else ''}. Check "
            "--train, --scale and --classes, and that the file is of that run; or allow it with --tolerance"
        )
    return None


def accuracy(network: Network, data: Data, samples: Samples = "all") -> float:
    return network.accuracy(conform(network, data).sample(samples))


def try_scales(network: Network, data: Data) -> list[Trial]:
    sample, trials = data.sample(sample_size(network)), []
    for scaling in () if data.fields else (AS_GIVEN, *usual_scalings(data).values()):
        try:
            fed = conform(network, scaled(sample, scaling))
        except InputError:  # a scale for colour, and a model for grey
            continue
        logits = network.map(Forward.__call__, fed.inputs).astype(np.float64)
        if np.isfinite(logits).all():
            loss = np.mean(np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(fed)), fed.y])
            trials.append(Trial(scaling, float(np.mean(logits.argmax(axis=1) == fed.y)), float(loss)))
    return trials
