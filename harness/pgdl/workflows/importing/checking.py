"""Which models of a sweep a task can hold, and their accuracies."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pgdl.data.examples import Samples
from pgdl.data.scaling import AS_GIVEN
from pgdl.data.sources import Source
from pgdl.errors import BEFORE_EXAMPLE, InputError
from pgdl.formats.documents import a_few
from pgdl.progress import note
from pgdl.running.plan import ModelGroup
from pgdl.running.runner import Runner
from pgdl.tasks.importing.runs import Runs
from pgdl.workflows.fitness import SAMPLES, Fitness
from pgdl.workflows.importing import reproduction
from pgdl.workflows.importing.opening import Opened

_NAMES_SHOWN = 12
_MOST_EXAMPLES_RECOUNTED = 100_000  # of a larger training set, a sample that agrees with the table is check enough
_WHY_LOGS_DIFFER = (
    "A logged training accuracy is often off, since it averages over an epoch, with dropout on. If the models were "
    "saved at another epoch than the table's, the test accuracy is off too: --test DATA computes it."
)


@dataclass(frozen=True)
class Checked:
    """The models that the task will hold are the keys of the first three."""

    fitness: dict[str, Fitness]
    train: dict[str, float]
    test: dict[str, float]
    unusable: dict[str, str]


def check_models(
    runner: Runner,
    opened: Opened,
    runs: Runs,
    train: Source,
    test: Source | None,
    tolerance: float,
    trusts_table: bool,
) -> Checked:
    stated_train, stated_test = runs.stated("train"), runs.stated("test")
    unusable = {model: str(found.reason) for model, found in opened.assessed.items() if found.value is None}
    fitness = {model: found.value for model, found in opened.assessed.items() if found.value}
    everything = ModelGroup("", opened.paths, train)
    fitness = reproduction.with_scales_of_table(runner, everything, fitness, stated_train)
    fitness = reproduction.with_scale_of_most(runner, everything, fitness)
    for model, found in fitness.items():
        if fault := reproduction.fault_of(found, stated_train.get(model), stated_test.get(model), tolerance):
            unusable[model] = fault
    fitness = {model: found for model, found in fitness.items() if model not in unusable}
    _require_enough(unusable, opened.paths)

    def accuracies(
        source: Source, title: str, models: Mapping[str, Fitness], samples: Samples = "all"
    ) -> dict[str, float]:
        scalings = {model: found.scaling for model, found in models.items()}
        group = ModelGroup(title, {model: opened.paths[model] for model in models}, source, scalings=scalings)
        applied = runner.apply(reproduction.accuracy, group, title, samples=samples)
        unusable.update({model: str(found.reason) for model, found in applied.items() if found.value is None})
        return {model: found.value for model, found in applied.items() if found.value is not None}

    def samples_agree_with_table() -> bool:
        """A costly model was assessed on too few examples to vouch for the table, so it is run on more."""
        if not fitness.keys() <= stated_train.keys():
            return False
        costly = {model: found for model, found in fitness.items() if found.counted < SAMPLES}
        recounted = accuracies(train, "Checking the table", costly, SAMPLES)
        sampled = fitness | {m: replace(fitness[m], accuracy=value, counted=SAMPLES) for m, value in recounted.items()}
        return all(reproduction.reproduces(found.accuracy, stated_train[m], found) for m, found in sampled.items())

    examples = len(train.open())
    measured = {model: found.accuracy for model, found in fitness.items()}
    if examples > _MOST_EXAMPLES_RECOUNTED and test is None and samples_agree_with_table():
        measured = {model: stated_train[model] for model in fitness}
    elif any(examples > found.counted for found in fitness.values()):
        measured = accuracies(train, "Training accuracy", fitness)
    on_test = accuracies(test, "Test accuracy", fitness) if test else stated_test
    _require_enough(unusable, opened.paths)
    fitness = {model: found for model, found in fitness.items() if model not in unusable}
    measured, on_test = ({model: values[model] for model in fitness} for values in (measured, on_test))

    _say_scales(fitness)
    on_train = _training_accuracies(runs, measured, keep_table=trusts_table, may_keep_table=test is None)
    origin = f"computed on {len(test.open()):,} examples" if test else str(runs.test)
    if test and (apart := _largest_difference(stated_test, on_test)) > reproduction.ROUNDING:
        origin += f", in place of {runs.test}, which is up to {100 * apart:.1f} points off"
    note(f"Test accuracy: {origin}; from {min(on_test.values()):.1%} to {max(on_test.values()):.1%}.")
    if test is None and _largest_difference(stated_train, measured) > reproduction.ROUNDING:
        note(_WHY_LOGS_DIFFER)
    for line in _by_reason(unusable, opened.paths):
        note(f"Left out {line}")
    return Checked(fitness, on_train, on_test, unusable)


def _require_enough(unusable: Mapping[str, str], paths: Mapping[str, Path]) -> None:
    """Where half the models fail, the fault is more likely the data's, and the rest cannot be trusted either."""
    count = len(paths)
    if 2 * len(unusable) >= count > 0 and unusable:
        reasons = [f"\n  {line}" for line in _by_reason(unusable, paths)]
        raise InputError(f"{len(unusable)} of the {count} models cannot be used, such as:{''.join(reasons[:3])}")
    if count - len(unusable) < 2:
        raise InputError(f"a task needs two or more models with a test accuracy, and there are {count}. Give more.")


def _by_reason(unusable: Mapping[str, str], paths: Mapping[str, Path]) -> list[str]:
    """Each reason once, after the names of its models. One that ends in the code of a loader gets no full stop."""
    models: dict[str, list[str]] = {}
    for model, reason in unusable.items():
        text = reason.removeprefix(f"{paths[model].absolute()}: ")
        models.setdefault(text if BEFORE_EXAMPLE in text else f"{text.rstrip('.')}.", []).append(model)
    return [f"{a_few(names, _NAMES_SHOWN)}: {reason}" for reason, names in models.items()]


def _training_accuracies(
    runs: Runs, measured: dict[str, float], *, keep_table: bool, may_keep_table: bool
) -> dict[str, float]:
    """A log's accuracy is often an average over the last epoch, under dropout, and then not that of the model."""
    stated = {model: value for model, value in runs.stated("train").items() if model in measured}
    largest = _largest_difference(stated, measured)
    agree = largest <= reproduction.ROUNDING
    difference = "which the models reproduce" if agree else f"which is up to {100 * largest:.1f} points off"
    if stated and (keep_table or (agree and may_keep_table)):
        chosen = measured | stated
        gaps = f", and computed for {len(measured) - len(stated)} that it lacks" if len(stated) < len(measured) else ""
        origin = f"{runs.train}, {difference}{gaps}"
    else:
        chosen = measured
        origin = f"computed, in place of {runs.train}, {difference}" if stated else "computed"
    note(f"Training accuracy: {origin}; from {min(chosen.values()):.1%} to {max(chosen.values()):.1%}.")
    return chosen


def _largest_difference(stated: Mapping[str, float], measured: Mapping[str, float]) -> float:
    return max((abs(stated[model] - measured[model]) for model in stated.keys() & measured.keys()), default=0)


def _say_scales(fitness: Mapping[str, Fitness]) -> None:
    def scale_of(found: Fitness) -> str:
        return found.data.scaling if found.scaling == AS_GIVEN else found.scaling.name

    (usual, _), *others = Counter(map(scale_of, fitness.values())).most_common()
    exceptions = [
        f"; {scale} for {a_few(model for model, found in fitness.items() if scale_of(found) == scale)}"
        for scale, _ in others
    ]
    data = next(iter(fitness.values())).data
    note(f"Inputs: {data.examples:,} examples, {usual}{''.join(exceptions)}. Classes: {data.numbering}.")
