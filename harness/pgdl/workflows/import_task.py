"""`pgdl.import_task`: a task from somebody's own models, table of runs and data."""

import functools
import json
import shlex
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from pgdl.data.options import DataOptions, Reading
from pgdl.data.scaling import AS_GIVEN
from pgdl.data.sources import DataLike
from pgdl.errors import InputError
from pgdl.formats.documents import a_few
from pgdl.formats.manifest import MANIFEST_FILE, ListedModel, Manifest
from pgdl.importers.live import Models
from pgdl.importers.loaders import LoaderFile
from pgdl.progress import note
from pgdl.report.folder import OutputFolder
from pgdl.running.options import Options, Running
from pgdl.running.runner import Runner
from pgdl.tasks import fingerprints
from pgdl.tasks.importing.gathering import GivenModels, PlacedData, Staging, gather_models, place_data
from pgdl.tasks.importing.matching import Matching, match_runs, names_in_order
from pgdl.tasks.importing.run_table import RunTable, read_run_table
from pgdl.tasks.importing.runs import Columns, Runs, read_runs
from pgdl.tasks.reference import reference_entry
from pgdl.tasks.task import REFERENCE_FILE
from pgdl.workflows.fitness import require_alike
from pgdl.workflows.importing.checking import Checked, check_models
from pgdl.workflows.importing.opening import Opened, open_models

_NAMES_SHOWN = 12


class _Keywords(Columns, Reading, Running, total=False):
    pass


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
    columns, running = _part(keywords, Columns), _part(keywords, Running)
    reading: Any = {key: value for key, value in keywords.items() if key not in columns | running}
    options, data_options = Options(**{"time_limit": 24 * 3600} | running), DataOptions.of(reading)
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
        train_data, test_data = place_data(train, test, data_options, staging)
        test_source = test_data.source if test_data else None
        if test_source:
            require_alike(train_data.source.open(), test_source.load_inputs(), test_source.name)
            test_size = len(test_source.open())
        opened = open_models(given, wanted, hypermodel, train_data.source, staging, options)
        trusts_table = bool(columns.get("train_accuracy") or columns.get("train_error"))
        with Runner(replace(options, loader=opened.loader)) as runner:
            checked = check_models(runner, opened, runs, train_data.source, test_source, tolerance, trusts_table)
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


def _manifest(
    opened: Opened, checked: Checked, train: PlacedData, test: PlacedData | None, table: Any, staging: Staging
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


def _reference_text(runs: Runs, checked: Checked, test_size: int | None) -> str:
    entries = {}
    for row, model in enumerate(runs.models):
        if model in checked.fitness:
            settings = {name: values[row] for name, values in runs.hyperparameters.values.items()}
            entries[model] = reference_entry(settings, checked.train[model], checked.test[model], test_size)
    return json.dumps(entries, indent=1, ensure_ascii=False) + "\n"
