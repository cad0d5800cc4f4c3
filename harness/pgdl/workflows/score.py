"""`pgdl.score` and `pgdl.predict`."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Unpack

import pandas as pd

from pgdl.errors import InputError
from pgdl.formats.documents import a_few, children
from pgdl.report import files
from pgdl.running.entries import Specs
from pgdl.running.options import Options, Running
from pgdl.running.results import Result
from pgdl.running.runner import Runner
from pgdl.scoring.cmi import Metric
from pgdl.scoring.reference import Target
from pgdl.tasks.predictions import SUFFIX
from pgdl.tasks.task import Locations, find_tasks, task_folders
from pgdl.workflows.judging import Judge, provenance, results_from_files

DEFAULT_MEASURE = "geometric-mean-noise-stability"


def score(
    tasks: Locations = None,
    measures: Specs = (),
    *,
    predictions: Locations = None,
    metric: Metric = "cmi",
    target: Target = "gap",
    permutations: int | None = None,
    out: str | Path | None = None,
    **running: Unpack[Running],
) -> pd.DataFrame:
    """Score measures on tasks (by default the bundled one): a row for each measure and task.

    A measure is a name with optional parameters, "all", a path, or a function. `predictions` are folders of
    `.predict` files to score as well, or instead. `frame.attrs["overall"]` has the means over tasks.
    """
    start, options = time.monotonic(), Options(**running)
    folder = files.prepare(out)
    measures = measures or (() if predictions else DEFAULT_MEASURE)
    judge = Judge(task_folders(tasks, reference_suffices=not measures), metric, target, options.seed, permutations)
    results = _stored(predictions, list(judge.scorers)) if predictions else []
    if measures:
        opened = find_tasks(tasks)
        judge.require_entries(opened)
        with Runner(options, opened) as runner:
            entries = runner.entries(measures)
            if taken := {entry.label for entry in entries} & {result.measure for result in results}:
                raise InputError(f"a folder of predictions and a measure are both named {min(taken)}. Rename it.")
            results += runner.run(opened, entries)
    rows, overall = judge(results)
    frame = files.frame_of(rows, overall=overall, metric=metric, target=target, **provenance(options, results))
    if folder:
        files.write_results(folder, results)
        files.write_kit_scores_for(folder, rows, time.monotonic() - start)
        files.write_report(folder, "scores", frame, judge.chart_data(rows))
    return frame


def predict(
    tasks: Locations = None,
    measures: Specs = DEFAULT_MEASURE,
    *,
    out: str | Path | None = None,
    **running: Unpack[Running],
) -> pd.DataFrame:
    """Values alone, which needs no reference data: a row for each measure, task and model."""
    options, folder, opened = Options(**running), files.prepare(out), find_tasks(tasks)
    with Runner(options, opened) as runner:
        results = runner.run(opened, runner.entries(measures or DEFAULT_MEASURE))
    if folder:
        files.write_results(folder, results)
    return files.frame_of([vars(result) for result in results])


def _stored(locations: str | Path | Iterable[str | Path], tasks: Sequence[str]) -> list[Result]:
    """A folder of `.predict` files is one measure, and so is each such folder inside it."""
    found: dict[str, dict[str, Path]] = {}
    for path in map(Path, [locations] if isinstance(locations, str | Path) else locations):
        holders = [inner for inner in (path, *filter(Path.is_dir, children(path))) if _predict_files(inner)]
        if not holders:
            raise InputError(f"{path}: holds no {SUFFIX} file. Give the folder that `pgdl predict --out` wrote.")
        for holder in holders:
            if not any(file.stem in tasks for file in _predict_files(holder)):
                raise InputError(
                    f"{holder}: has {a_few(file.name for file in _predict_files(holder))}, and the tasks are "
                    f"{a_few(tasks)}. Give the task that they are for, or name each file <task>{SUFFIX}."
                )
            name = holder.resolve().name
            found[str(holder) if name in found else name] = {file.stem: file for file in _predict_files(holder)}
    return [result for name, paths in found.items() for result in results_from_files(name, paths, tasks)]


def _predict_files(path: Path) -> list[Path]:
    return [file for file in (children(path) if path.is_dir() else [path]) if file.suffix == SUFFIX and file.is_file()]
