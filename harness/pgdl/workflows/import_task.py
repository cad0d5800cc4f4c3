"""`pgdl.import_task`: a task from somebody's own models, table of runs and data."""

import functools
import json
import shlex
import tempfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from pgdl.data.options import DataOptions, Reading
from pgdl.data.scaling import AS_GIVEN
from pgdl.data.sources import DataLike, Source
from pgdl.errors import InputError
from pgdl.formats.documents import a_few
from pgdl.formats.manifest import MANIFEST_FILE, ListedModel, Manifest
from pgdl.importers.live import Models
from pgdl.importers.loaders import Loader, LoaderFile
from pgdl.progress import note
from pgdl.report.folder import OutputFolder
from pgdl.running.options import Options, Running
from pgdl.running.plan import ModelGroup
from pgdl.running.runner import Applied, Runner
from pgdl.tasks import fingerprints
from pgdl.tasks.importing import keras_tuner, storing
from pgdl.tasks.importing.gathering import STORED, GivenModels, PlacedData, Staging, gather_models, place_data
from pgdl.tasks.importing.matching import Matching, match_runs, names_in_order
from pgdl.tasks.importing.run_table import RunTable, read_run_table
from pgdl.tasks.importing.runs import Columns, Runs, read_runs
from pgdl.tasks.reference import reference_entry
from pgdl.tasks.task import REFERENCE_FILE
from pgdl.workflows import reproduction
from pgdl.workflows.fitness import SAMPLES, Fitness, require_alike

_MOST_EXAMPLES_RECOUNTED = 100_000  # of a larger training set, a sample that agrees with the table is check enough
_NAMES_SHOWN = 12


class _Keywords(Columns, Reading, Running, total=False):
    pass


@dataclass(frozen=True)
class _Opened:
    """The models as files, and what a worker made of each."""

    paths: dict[str, Path]
    loader: Loader | None
    assessed: dict[str, Applied[Fitness]]


@dataclass(frozen=True)
class _Checked:
    """The models that the task will hold are the keys of the first three."""

    fitness: dict[str, Fitness]
    train: dict[str, float]
    test: dict[str, float]
    unusable: dict[str, str]


def import_task(
    models: Models,
    table: str | Path | pd.DataFrame | None = None,
    *,
    train: DataLike,
    out: str | Path,
    test: DataLike = None,
    hypermodel: Any = None,
    test_size: int | None = None,
    tolerance: float = 0.05,
    **keywords: Unpack[_Keywords],
) -> Path:
    """Make a task in the folder `out`, which refers to the models and the data where they lie. Returns that folder.

    `models` are paths, a KerasTuner folder, live Keras or PyTorch models in the order of the table's rows, or a dict
    of paths or live models by name. `table` has a row for each run. `train` and `test` are whatever `load_data` takes;
    with `test`, both accuracies are computed. A model is left out if its accuracy on `train` is more than `tolerance`
    below the table's. What was decided is printed, and the keywords overrule it.
    """
    columns, reading, running = (_part(keywords, kind) for kind in (Columns, Reading, Running))
    DataOptions.of({key: value for key, value in keywords.items() if key not in columns | running})  # type: ignore[arg-type]
    options = Options(**{"time_limit": 24 * 3600} | running)
    if not tolerance >= 0 or (test_size is not None and test_size < 1):
        raise InputError("the tolerance cannot be negative, and the size of the test set must be positive.")
    given = gather_models(models, loader=options.loader is not None)
    if (table := given.tuner if table is None else table) is None:
        raise InputError("no table of runs was given. Give --table, with a row for each model.")
    run_table = read_run_table(table)
    given, matching = _match(given, run_table, columns.get("model_column"))
    runs = read_runs(run_table, matching, columns, has_test_data=test is not None)
    _say_what_was_read(given, run_table, matching, runs)
    if test is None and (unknown := [model for model in runs.models if model not in runs.stated("test")]):
        note(f"Left out, with no test accuracy in the table: {a_few(unknown, _NAMES_SHOWN)}.")
    wanted = runs.models if test is not None else list(runs.stated("test"))

    folder = _reserve(Path(out).expanduser())
    with tempfile.TemporaryDirectory(prefix="pgdl-import-") as scratch:
        staging = Staging(Path(scratch), folder.path)
        train_data, test_data = place_data(train, test, DataOptions.of(reading), staging)
        test_source = test_data.source if test_data else None
        if test_source:
            require_alike(train_data.source.open(), test_source.load_inputs(), test_source.name)
            test_size = len(test_source.open())
        opened = _open(given, wanted, hypermodel, train_data.source, staging, options)
        trusts_table = bool(columns.get("train_accuracy") or columns.get("train_error"))
        with Runner(replace(options, loader=opened.loader)) as runner:
            checked = _check(runner, opened, runs, train_data.source, test_source, tolerance, trusts_table)
        manifest = _manifest(opened, checked, train_data, test_data, table, staging)
        documents = {MANIFEST_FILE: manifest.text(), REFERENCE_FILE: _reference_text(runs, checked, test_size)}
        folder.write({"task": {**staging.files(), **documents}})
    loader = f" --loader {hint}" if (hint := manifest.loader_hint(folder.path)) else ""
    note(f"Imported {len(manifest.models)} models. Next: pgdl score {shlex.quote(str(folder.path))}{loader}")
    return folder.path


def _part(keywords: Mapping[str, Any], kind: Any) -> Any:
    return {key: value for key, value in keywords.items() if key in kind.__annotations__}


def _reserve(out: Path) -> OutputFolder:
    if (out / "dataset_1").exists():
        raise InputError(f"{out}: is a task in the competition's format. Choose another --out.")
    folder = OutputFolder(out, replaces=["task"])
    folder.require_free([MANIFEST_FILE, REFERENCE_FILE])
    return folder


def _match(given: GivenModels, table: RunTable, column: str | None) -> tuple[GivenModels, Matching]:
    if not given.unnamed:
        return given, match_runs(table, given.paths | dict.fromkeys(given.live), column)
    column, names = names_in_order(table, len(given.live), column)
    named = replace(given, live=dict(zip(names, given.live.values(), strict=True)))
    return named, Matching(column, {name: row for row, name in enumerate(names)}, [])


def _say_what_was_read(given: GivenModels, table: RunTable, matching: Matching, runs: Runs) -> None:
    how = "in the order of the rows" if given.unnamed else f"by the column {matching.column!r}"
    note(f"Matched {len(runs.models)} of the {len(table.places)} runs in {table.name} to models, {how}.")
    if matching.runs_without_model:
        note(f"Runs with no model: {a_few(matching.runs_without_model, _NAMES_SHOWN)}.")
    if spare := [model for model in given.paths | given.live if model not in matching.rows]:
        note(f"Models with no run: {a_few(spare, _NAMES_SHOWN)}.")
    swept = [f"{name} ({len(set(map(str, values)))} values)" for name, values in runs.hyperparameters.values.items()]
    note(f"Hyperparameters: {', '.join(swept) or 'none; name them with --hyperparameter'}.")
    if left_out := [f"{a_few(titles, 8)} ({reason})" for reason, titles in runs.hyperparameters.left_out.items()]:
        note(f"Other columns: {'; '.join(left_out)}.")


def _open(
    given: GivenModels, wanted: list[str], hypermodel: Any, train: Source, staging: Staging, options: Options
) -> _Opened:
    """A live model is stored with its code only if it cannot be read without."""
    stems = {name: staging.stem(number, name) for number, name in enumerate(wanted, 1)}
    paths = {name: given.paths[name] for name in wanted if name in given.paths}
    live = {name: given.live[name] for name in wanted if name in given.live}
    data, loader = train.open(), options.loader
    for name, model in live.items():
        if path := storing.store_model(name, model, stems[name], data):
            paths[name] = path
    with Runner(options) as runner:
        faults = _build_trials(runner, paths, hypermodel, stems)
        assessed = reproduction.assess_all(runner, {m: path for m, path in paths.items() if m not in faults}, train)
    assessed |= {name: Applied(None, reason) for name, reason in faults.items()}
    if with_code := [name for name in live if name not in assessed or assessed[name].value is None]:
        if loader:
            raise InputError(f"{with_code[0]} needs its own code. Save it, and let your loader open that file.")
        pickled = {name: storing.store_with_code(name, live[name], stems[name]) for name in with_code}
        (file := staging.folder / STORED / storing.LOADER_FILE).write_text(storing.LOADER_TEXT)
        paths, loader = paths | pickled, f"{file}:{storing.LOADER_FUNCTION}"
        with Runner(replace(options, loader=loader)) as runner:
            assessed |= reproduction.assess_all(runner, pickled, train)
    return _Opened({name: paths[name] for name in wanted}, loader, {name: assessed[name] for name in wanted})


def _build_trials(runner: Runner, paths: dict[str, Path], hypermodel: Any, stems: dict[str, Path]) -> dict[str, str]:
    """Replaces each of KerasTuner's trials in `paths` by a whole model. Returns why any could not be built."""
    trials = {name: path for name, path in paths.items() if (path / keras_tuner.TRIAL_FILE).is_file()}
    if hypermodel is None:
        if trials and not runner.options.loader:
            raise InputError(
                f"{min(trials.values()).parent}: KerasTuner keeps only the weights of its trials. Name the function "
                "that builds a model from hp, as in --hypermodel tune.py:build_model."
            )
        return {}
    if not trials:
        raise InputError("a hypermodel builds KerasTuner's trials, and there are none. Give the tuner's folder.")
    targets = {trial: Path(f"{stems[name]}.keras") for name, trial in trials.items()}
    if isinstance(hypermodel, str | Path):
        faults = runner.call(keras_tuner.rebuild, LoaderFile.of(hypermodel), targets)
    else:
        faults = keras_tuner.rebuild(hypermodel, targets)
    paths.update({name: targets[trial] for name, trial in trials.items()})
    return {name: faults[trial] for name, trial in trials.items() if trial in faults}


def _check(
    runner: Runner,
    opened: _Opened,
    runs: Runs,
    train: Source,
    test: Source | None,
    tolerance: float,
    trusts_table: bool,
) -> _Checked:
    stated_train, stated_test = runs.stated("train"), runs.stated("test")
    unusable = {model: str(found.reason) for model, found in opened.assessed.items() if found.value is None}
    fitness = {model: found.value for model, found in opened.assessed.items() if found.value}
    fitness = reproduction.with_scales_of_table(runner, ModelGroup("", opened.paths, train), fitness, stated_train)
    for model, found in fitness.items():
        if fault := reproduction.fault_of(found, stated_train.get(model), stated_test.get(model), tolerance):
            unusable[model] = fault
    fitness = {model: found for model, found in fitness.items() if model not in unusable}
    _require_enough(unusable, len(opened.paths))

    def accuracies(source: Source, title: str, models: Mapping[str, Fitness]) -> dict[str, float]:
        scalings = {model: found.scaling for model, found in models.items()}
        group = ModelGroup(title, {model: opened.paths[model] for model in models}, source, scalings=scalings)
        applied = runner.apply(reproduction.accuracy, group, title)
        unusable.update({model: str(found.reason) for model, found in applied.items() if found.value is None})
        return {model: found.value for model, found in applied.items() if found.value is not None}

    examples = len(train.open())
    measured = {model: found.accuracy for model, found in fitness.items()}
    sample_agrees = all(
        model in stated_train and reproduction.reproduces(value, stated_train[model], examples)
        for model, value in measured.items()
    )
    if examples > _MOST_EXAMPLES_RECOUNTED and sample_agrees and test is None:
        measured = {model: stated_train[model] for model in fitness}
    elif examples > SAMPLES:
        measured = accuracies(train, "Training accuracy", fitness)
    on_test = accuracies(test, "Test accuracy", fitness) if test else stated_test
    _require_enough(unusable, len(opened.paths))
    fitness = {model: found for model, found in fitness.items() if model not in unusable}
    measured, on_test = ({model: values[model] for model in fitness} for values in (measured, on_test))

    _say_scales(fitness)
    on_train = _training_accuracies(runs, measured, keep_table=trusts_table, may_keep_table=test is None)
    origin = f"computed on {len(test.open()):,} examples" if test else str(runs.test)
    if test and (apart := _largest_difference(stated_test, on_test)) > reproduction.ROUNDING:
        origin += f", in place of {runs.test}, which is up to {100 * apart:.1f} points off"
    note(f"Test accuracy: {origin}; from {min(on_test.values()):.1%} to {max(on_test.values()):.1%}.")
    for model, reason in unusable.items():
        note(f"Left out {model}: {reason.rstrip('.')}.")
    return _Checked(fitness, on_train, on_test, unusable)


def _require_enough(unusable: Mapping[str, str], count: int) -> None:
    """Where half the models fail, the fault is more likely the data's, and the rest cannot be trusted either."""
    if 2 * len(unusable) >= count > 0 and unusable:
        reasons = [f"\n  {model}: {reason.rstrip('.')}." for model, reason in unusable.items()]
        raise InputError(f"{len(unusable)} of the {count} models cannot be used, such as:{''.join(reasons[:3])}")
    if count - len(unusable) < 2:
        raise InputError(f"a task needs two or more models with a test accuracy, and there are {count}. Give more.")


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


def _manifest(
    opened: _Opened, checked: _Checked, train: PlacedData, test: PlacedData | None, table: Any, staging: Staging
) -> Manifest:
    models = {}
    for model, found in checked.fitness.items():
        link = staging.link(opened.paths[model], functools.partial(fingerprints.of_model, opened.paths[model]))
        models[model] = ListedModel(link, None if found.scaling == AS_GIVEN else asdict(found.scaling))
    loader = opened.loader
    file = LoaderFile.of(loader) if isinstance(loader, str | Path) else None
    return Manifest(
        models,
        train=staging.link_to_data(train),
        test=staging.link_to_data(test) if test else None,
        reading={key: value for key, value in asdict(train.source.options).items() if value},
        table=staging.link(Path(table).expanduser()) if isinstance(table, str | Path) else None,
        loader=staging.link(file.path) if file else None,
        loader_function=file.function if file else getattr(loader, "__name__", "FUNCTION") if loader else None,
        unusable=checked.unusable,
    )


def _reference_text(runs: Runs, checked: _Checked, test_size: int | None) -> str:
    entries = {}
    for row, model in enumerate(runs.models):
        if model in checked.fitness:
            settings = {name: values[row] for name, values in runs.hyperparameters.values.items()}
            entries[model] = reference_entry(settings, checked.train[model], checked.test[model], test_size)
    return json.dumps(entries, indent=1, ensure_ascii=False) + "\n"
