"""Where results meet the reference data."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from pgdl.errors import InputError
from pgdl.formats.documents import a_few
from pgdl.running import digests
from pgdl.running.options import Options
from pgdl.running.results import Result
from pgdl.scoring.cmi import Metric
from pgdl.scoring.reference import Target
from pgdl.scoring.score import Overall, Score, TaskScorer
from pgdl.tasks.predictions import is_outside_rule, read_predictions
from pgdl.tasks.reference import load_reference
from pgdl.tasks.task import Task, reference_file

Row = dict[str, Any]


class Judge:
    def __init__(
        self, folders: Mapping[str, Path], metric: Metric, target: Target, seed: int, permutations: int | None
    ) -> None:
        if metric not in get_args(Metric) or target not in get_args(Target):
            raise InputError(f"the metric must be one of {get_args(Metric)}, and the target of {get_args(Target)}.")
        if permutations is not None and not 0 <= permutations <= 100_000:
            raise InputError(f"permutations is {permutations}. Give a number from 0 to 100,000.")
        self._folders, self._target = folders, target
        self.scorers = {
            name: TaskScorer(
                name, load_reference(folder), metric=metric, target=target, seed=seed, permutations=permutations
            )
            for name, folder in folders.items()
        }
        self.overall: dict[str, Overall] = {}

    def require_entries(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            self.require_known(task.name, task.models, f"which {task.path} holds")

    def require_known(self, task: str, models: Iterable[str], whence: str) -> None:
        known = set(self.scorers[task].reference.models)
        if unknown := [model for model in models if model not in known]:
            raise InputError(
                f"{reference_file(self._folders[task])}: has no entry for {a_few(unknown)}, {whence}. Add the "
                "entries, or remove those models."
            )

    def __call__(self, results: Sequence[Result]) -> tuple[list[Row], list[Row]]:
        """A row for each measure and task, and a row with each measure's mean over the tasks."""
        grouped: dict[str, dict[str, dict[str, Result]]] = {}
        for result in results:
            grouped.setdefault(result.measure, {}).setdefault(result.task, {})[result.model] = result
        rows, means = [], []
        for measure, by_task in grouped.items():
            judged = [self._row(measure, task, by_task.get(task, {})) for task in self.scorers]
            self.overall[measure] = overall = Overall.of([score for score, _ in judged])
            low, high = overall.interval
            marks = {key: any(row[key] for _, row in judged) for key in ("partial", "outside_rule")}
            means.append({"measure": measure, "score": overall.score, "low": low, "high": high} | marks)
            rows += [row for _, row in judged]
        return rows, means

    def chart_data(self, rows: list[Row]) -> dict[str, Any]:
        """What the report plots the values against."""
        tasks = {
            name: {
                "models": s.reference.models,
                "gaps": s.gaps.tolist(),
                "hyperparameters": s.reference.hyperparameters,
            }
            for name, s in self.scorers.items()
        }
        return {"scores": rows, "tasks": tasks, "target": self._target}

    def _row(self, measure: str, task: str, results: dict[str, Result]) -> tuple[Score, Row]:
        self.require_known(task, results, f"for which {measure} gives a value")
        reason = "the reference lists it, and it has no folder or prediction"
        models = self.scorers[task].reference.models
        every = [results.get(model) or Result(measure, task, model, "missing", reason=reason) for model in models]
        values = {result.model: result.value for result in every}
        score = self.scorers[task](values)
        figures = {key: value for key, value in vars(score).items() if key not in ("resampled", "models", "missing")}
        return score, {"measure": measure, "task": task} | figures | {
            "pair": None if score.pair is None else list(score.pair),
            "models": score.models,
            "missing": score.missing,
            "partial": score.partial,
            "counted": score.counted,
            "outside_rule": any(result.outside_rule for result in every),
            "seconds": sum(result.seconds for result in every),
            "values": values,
            "failures": [{"model": r.model, "status": r.status, "reason": r.reason} for r in every if r.value is None],
        }


def results_from_files(measure: str, paths: Mapping[str, Path], tasks: Sequence[str]) -> list[Result]:
    results = []
    for task, path in paths.items():
        if task in tasks:
            if not (values := read_predictions(path)):
                raise InputError(f"{path}: gives no values. Write one for each model.")
            marks: Any = {"outside_rule": is_outside_rule(path), "provenance": {"source": digests.of_file(path)}}
            for model, value in values.items():
                status, reason = ("missing", f"no number in {path.name}") if value is None else ("ok", None)
                results.append(Result(measure, task, model, status, value, reason, **marks))
    return results


def provenance(options: Options, results: Iterable[Result]) -> Row:
    measures, data = {}, {}
    for result in results:
        measures[result.measure] = {key: result.provenance.get(key) for key in ("source", "parameters", "backend")}
        if "data" in result.provenance and not result.outside_rule:
            data[result.task] = result.provenance["data"]
    return {
        "provenance": {
            "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "seed": options.seed,
            "time_limit": options.time_limit,
            "versions": digests.versions(),
            "measures": measures,
            "data": data,
        }
    }
