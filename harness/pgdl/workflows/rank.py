"""`pgdl.rank`: models in order of predicted generalization, with no test labels."""

import functools
import itertools
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from pgdl.data.sources import Source, as_float, find_source, is_raw_pixels
from pgdl.errors import InputError
from pgdl.importers.files import find_models
from pgdl.progress import note
from pgdl.report import files
from pgdl.running.entries import Specs
from pgdl.running.options import Options, Running
from pgdl.running.plan import ModelGroup
from pgdl.running.results import Result
from pgdl.running.runner import Runner
from pgdl.scoring.ranking import AGREEMENT, disagreement, order_models, ranking_quality
from pgdl.tasks.reference import load_reference
from pgdl.tasks.task import reference_file
from pgdl.workflows.fitness import AS_GIVEN, Fitness, Scaling, assess, require_alike
from pgdl.workflows.judging import provenance

DEFAULT_MEASURE = "synthetic-holdout:predict=error"
UNDERFIT = 0.05  # this far below the best training accuracy, a small gap says nothing good of a model


def rank(
    models: str | Path | Iterable[str | Path],
    train: str | Path | None = None,
    measures: Specs = DEFAULT_MEASURE,
    *,
    unlabelled: str | Path | None = None,
    repeats: int = 3,
    out: str | Path | None = None,
    **running: Unpack[Running],
) -> pd.DataFrame:
    """Order models, best first. Those that do not fit the data come after the others, and those that fail last.

    Values are those of the given seed; `repeats` seeds in all show which neighbours are tied.
    """
    options, folder = Options(**running), files.reserve_report(out, "ranking")
    paths = find_models([models] if isinstance(models, str | Path) else list(models))
    homes = {path.absolute().parent for path in paths.values()}
    home = homes.pop() if len(homes) == 1 else None
    if train is None and not (home and (home / "dataset_1").is_dir()):
        raise InputError("the models are not those of one task. Give their training data with --train.")
    if repeats < 1:
        raise InputError(f"repeats is {repeats}. Give 1 or more.")
    reference = load_reference(home) if home and reference_file(home) else None
    source = _read_once(find_source(train or home or ""))
    extra = None if unlabelled is None else _read_once(find_source(unlabelled, "test"))
    with Runner(options) as runner:
        entries = runner.entries(measures or DEFAULT_MEASURE)
        if extra:
            require_alike(source.inputs(), extra.inputs(), extra.name)
        everyone = _group(paths, source, extra, AS_GIVEN)
        assessed = runner.apply(assess, everyone, "Checking models", raw_pixels=is_raw_pixels(source.inputs()))
        fitness = {model: found.value for model, found in assessed.items() if found.value}
        failures = {model: found.reason for model, found in assessed.items() if found.reason}
        groups = [
            _group(
                {model: paths[model] for model in fitness if fitness[model].scaling == scaling}, source, extra, scaling
            )
            for scaling in dict.fromkeys(found.scaling for found in fitness.values())
        ]
        runs = [runner.run(groups, entries, (options.seed + repeat) % 2**31) for repeat in range(repeats)]
    rows, attributes = _ranking(paths, fitness, failures, runs, [entry.label for entry in entries])
    quality = ranking_quality(rows, reference) if reference else None
    named = [replace(result, task="training data") for result in runs[0]]
    frame = files.frame_of(rows, **attributes, quality=quality, **provenance(options, named))
    if folder:
        truth = quality and quality["test_accuracy"]
        charts = {"ranking": rows, "measures": attributes["measures"], "test_accuracy": truth}
        files.write_report(folder, "ranking", frame, charts)
    return frame


def _read_once(source: Source) -> Source:
    return replace(source, reader=functools.cache(source.reader))


def _scaled(source: Source, scaling: Scaling) -> Source:
    def read() -> Any:
        return scaling(as_float(source.inputs())), source.reader()[1]

    return source if scaling == AS_GIVEN else replace(source, reader=read, variant=f"{source.variant} {scaling}")


def _group(models: dict[str, Path], train: Source, extra: Source | None, scaling: Scaling) -> ModelGroup:
    unlabelled = functools.partial(_scaled, extra, scaling) if extra else None
    return ModelGroup(str(scaling), models, _scaled(train, scaling), unlabelled)


def _ranking(
    paths: dict[str, Path],
    fitness: dict[str, Fitness],
    failures: dict[str, str],
    runs: list[list[Result]],
    labels: list[str],
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    best = max((found.accuracy for found in fitness.values() if not found.fault), default=0)
    faults = {model: found.fault for model, found in fitness.items() if found.fault}
    for model, found in fitness.items():
        if found.accuracy < best - UNDERFIT:
            faults.setdefault(
                model, f"did not fit its training data: {found.accuracy:.1%}, where others reach {best:.1%}"
            )
    if usable := [label for label in labels if any(r.measure == label and r.value is not None for r in runs[0])]:
        for label in (label for label in labels if label not in usable):
            reason = next(result.reason for result in runs[0] if result.measure == label)
            note(f"{label} has no value on any model, and is left out: {reason}")
        labels, runs = usable, [[result for result in run if result.measure in usable] for run in runs]
    for result in runs[0]:
        if result.value is None:
            failures.setdefault(result.model, f"{result.measure}: {result.reason}")
    measured = [model for model in fitness if model not in failures]
    values = [pd.DataFrame(np.nan, measured, labels) for _ in runs]
    for table, result in ((table, result) for table, run in zip(values, runs, strict=True) for result in run):
        if result.model in measured and result.value is not None:
            table.loc[result.model, result.measure] = result.value
    guesses = {model: np.array(labelled) for model in measured if (labelled := fitness[model].predictions) is not None}
    if guesses and (apart := disagreement(guesses, [model for model in guesses if model not in faults])):
        values = [table.assign(**{AGREEMENT: pd.Series(apart)}) for table in values]
    ordered, taus = order_models(values, faults)
    rows: list[dict[str, Any]] = []
    for model, placing in itertools.chain(ordered.items(), ((model, None) for model in paths if model in failures)):
        found_fit = fitness.get(model)
        reasons = [reason for reason in (faults.get(model), failures.get(model)) if reason]
        rows.append(
            {"rank": None, "model": model, "value": None, "tied_with": [], "values": {}, "ranks": {}}
            | (placing or {})
            | {
                "train_accuracy": found_fit and found_fit.accuracy,
                "inputs": found_fit and found_fit.scaling.name,
                "status": "failed" if model in failures else "unfit" if model in faults else "ok",
                "reason": "; ".join(reasons) or None,
                "outside_rule": AGREEMENT in values[0] or any(result.outside_rule for result in runs[0]),
                "path": str(paths[model]),
            }
        )
    return rows, {"measures": list(values[0].columns), "taus_between_measures": taus}
