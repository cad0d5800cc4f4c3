"""`pgdl.score`, `pgdl.compare` and `pgdl.predict`."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from pgdl.errors import InputError
from pgdl.report import files
from pgdl.report.results_folder import ResultsFolder
from pgdl.report.rows import Sweep
from pgdl.report.stored import read_stored
from pgdl.running.options import Options, Running
from pgdl.running.results import Result
from pgdl.running.runner import Runner
from pgdl.running.specs import Specs, listed
from pgdl.scoring.cmi import Metric
from pgdl.scoring.reference import Target
from pgdl.tasks.task import Locations, find_tasks, task_folders
from pgdl.workflows.judging import Judge, Verdict, differences, provenance, score_rows
from pgdl.workflows.measuring import Measured, find_sweeps, measure_tasks

DEFAULT_MEASURE = "geometric-mean-noise-stability"


@dataclass(frozen=True)
class _Scored:
    judge: Judge
    results: list[Result]
    verdicts: list[Verdict]
    attributes: dict[str, Any]
    folder: ResultsFolder | None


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

    `metric` is "cmi" or "cmi-v1", and `target` is "gap" or "test-error". `permutations` is the number of shuffles
    and of resamples; 0 leaves out the chance level and the interval. `out` is a folder for the files and the report.
    """
    start = time.monotonic()
    measures = measures or (() if predictions else DEFAULT_MEASURE)
    with _scoring(tasks, measures, predictions, metric, target, permutations, Options(**running), out) as scored:
        rows, overall = score_rows(scored.verdicts), [verdict.mean for verdict in scored.verdicts]
        apart = differences(*scored.verdicts) if len(scored.verdicts) == 2 else []
        frame = files.frame_of(rows, overall=overall, differences=apart, **scored.attributes)
        if scored.folder:
            report = files.report_files("scores", frame, scored.judge.chart_data(scored.verdicts))
            scored.folder.write(scored.results, rows, report, time.monotonic() - start)
    return frame


def compare(
    tasks: Locations = None,
    measures: Specs = (),
    *,
    predictions: Locations = None,
    metric: Metric = "cmi",
    target: Target = "gap",
    permutations: int | None = None,
    **running: Unpack[Running],
) -> pd.DataFrame:
    """The first measure's score minus each other's, with the 95% interval of that difference.

    There is a row for each other measure and task, and with several tasks one for their mean. The arguments are those
    of `score`; `predictions` come before `measures`.
    """
    options = Options(**running)
    with _scoring(tasks, measures, predictions, metric, target, permutations, options, out=None, fewest=2) as scored:
        if len(scored.verdicts) < 2:
            raise InputError("fewer than two of the measures apply to these tasks. Choose others.")
    first, *others = scored.verdicts
    rows = [row for other in others for row in differences(first, other)]
    failures = [
        {"measure": row.measure, "task": row.task} | vars(failure)
        for row in score_rows(scored.verdicts)
        for failure in row.failures
    ]
    return files.frame_of(rows, failures=failures, **scored.attributes)


def predict(
    tasks: Locations = None,
    measures: Specs = DEFAULT_MEASURE,
    *,
    out: str | Path | None = None,
    **running: Unpack[Running],
) -> pd.DataFrame:
    """Values alone, which needs no reference data: a row for each measure, task and model."""
    options, opened, specs = Options(**running), find_tasks(tasks), listed(measures or DEFAULT_MEASURE)
    folder = None if out is None else ResultsFolder(out)
    with Runner(options) as runner:
        entries = runner.entries(specs)
        if folder:
            folder.reserve([entry.label for entry in entries], [task.name for task in opened])
        measured = measure_tasks(runner, opened, entries, specs)
        if folder:
            folder.write(measured.results)
    return files.frame_of(measured.results, passed_over=measured.passed_over)


@contextlib.contextmanager
def _scoring(
    tasks: Locations,
    measures: Specs,
    predictions: Locations,
    metric: Metric,
    target: Target,
    permutations: int | None,
    options: Options,
    out: str | Path | None,
    fewest: int = 1,
) -> Iterator[_Scored]:
    """The run stays open while the caller writes its files, so that it can be resumed if that fails."""
    specs = listed(measures)
    judge = Judge(task_folders(tasks, reference_suffices=not specs), metric, target, options.seed, permutations)
    stored = read_stored(predictions, judge.models) if predictions else []
    folder = None if out is None else ResultsFolder(out, stored)

    def check_before_running(labels: Sequence[str], sweeps: Sequence[Sweep]) -> None:
        if len(stored) + len(labels) < fewest:
            raise InputError("a comparison needs two measures. Give --measure or --predictions twice.")
        if taken := {measure.name for measure in stored}.intersection(labels):
            raise InputError(f"a folder of predictions and a measure are both named {min(taken)}. Rename it.")
        if folder:
            folder.reserve(labels, list(judge.scorers), files.report_names("scores", sweeps=bool(sweeps)))

    with contextlib.ExitStack() as run:
        if specs:
            opened = find_tasks(tasks)
            judge.require_entries(opened)
            runner = run.enter_context(Runner(options))
            entries = runner.entries(specs)
            sweeps = find_sweeps(entries)
            check_before_running([entry.label for entry in entries], sweeps)
            measured = measure_tasks(runner, opened, entries, specs)
        else:
            sweeps, measured = [], Measured([], [])
            check_before_running([], sweeps)
        results = [result for measure in stored for result in measure.results] + measured.results
        attributes = {
            "metric": metric,
            "target": target,
            "bins": judge.bins,
            "sweeps": sweeps,
            "passed_over": measured.passed_over,
            **provenance(options, results),
        }
        yield _Scored(judge, results, judge(results, measured.passed_over), attributes, folder)
