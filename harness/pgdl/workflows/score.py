"""`pgdl.score` and `pgdl.predict`."""

import time
from pathlib import Path
from typing import Unpack

import pandas as pd

from pgdl.errors import InputError
from pgdl.report import files
from pgdl.report.results_folder import ResultsFolder
from pgdl.report.stored import read_stored
from pgdl.running.entries import Specs
from pgdl.running.options import Options, Running
from pgdl.running.runner import Runner
from pgdl.scoring.cmi import Metric
from pgdl.scoring.reference import Target
from pgdl.tasks.task import Locations, find_tasks, task_folders
from pgdl.workflows.judging import Judge, provenance, score_rows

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
    measures = measures or (() if predictions else DEFAULT_MEASURE)
    judge = Judge(task_folders(tasks, reference_suffices=not measures), metric, target, options.seed, permutations)
    stored = read_stored(predictions, list(judge.scorers)) if predictions else []
    results = [result for measure in stored for result in measure.results]
    folder = None if out is None else ResultsFolder(out, stored)
    if folder and not measures:
        folder.reserve([], list(judge.scorers), files.report_names("scores"))
    if measures:
        opened = find_tasks(tasks)
        judge.require_entries(opened)
        with Runner(options) as runner:
            entries = runner.entries(measures)
            if taken := {entry.label for entry in entries} & {result.measure for result in results}:
                raise InputError(f"a folder of predictions and a measure are both named {min(taken)}. Rename it.")
            if folder:
                folder.reserve([entry.label for entry in entries], list(judge.scorers), files.report_names("scores"))
            results += runner.run([task.group() for task in opened], entries)
    verdicts = judge(results)
    rows, overall = score_rows(verdicts), [verdict.mean for verdict in verdicts]
    frame = files.frame_of(rows, overall=overall, metric=metric, target=target, **provenance(options, results))
    if folder:
        report = files.report_files("scores", frame, judge.chart_data(verdicts))
        folder.write(results, rows, report, time.monotonic() - start)
    return frame


def predict(
    tasks: Locations = None,
    measures: Specs = DEFAULT_MEASURE,
    *,
    out: str | Path | None = None,
    **running: Unpack[Running],
) -> pd.DataFrame:
    """Values alone, which needs no reference data: a row for each measure, task and model."""
    options, opened = Options(**running), find_tasks(tasks)
    folder = None if out is None else ResultsFolder(out)
    with Runner(options) as runner:
        entries = runner.entries(measures or DEFAULT_MEASURE)
        if folder:
            folder.reserve([entry.label for entry in entries], [task.name for task in opened])
        results = runner.run([task.group() for task in opened], entries)
    if folder:
        folder.write(results)
    return files.frame_of(results)
