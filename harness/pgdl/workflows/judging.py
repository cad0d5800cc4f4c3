"""Where results meet the reference data."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, get_args

from pgdl.errors import InputError
from pgdl.formats.documents import a_few
from pgdl.report.rows import DifferenceRow, Failure, MeanRow, PassedOver, ScoreRow
from pgdl.running import digests
from pgdl.running.options import Options
from pgdl.running.results import Result
from pgdl.scoring.cmi import Metric
from pgdl.scoring.reference import Target
from pgdl.scoring.score import Overall, Score, TaskScorer
from pgdl.tasks.reference import load_reference
from pgdl.tasks.task import Task, reference_file


@dataclass(frozen=True)
class Verdict:
    """One measure on all the tasks."""

    measure: str
    rows: list[ScoreRow]
    scores: dict[str, Score]  # by task

    @property
    def overall(self) -> Overall:
        return Overall.of(list(self.scores.values()))

    @property
    def mean(self) -> MeanRow:
        overall, scores = self.overall, self.scores.values()
        low, high = overall.interval
        partial = any(score.partial for score in scores)
        chances = [score.chance for score in scores if score.chance is not None]
        return MeanRow(
            measure=self.measure,
            score=overall.score,
            low=low,
            high=high,
            partial=partial,
            outside_rule=any(row.outside_rule for row in self.rows),
            chance=sum(chances) / len(chances) if chances and not partial else None,
        )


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

    def __call__(self, results: Sequence[Result], passed_over: Sequence[PassedOver] = ()) -> list[Verdict]:
        """A verdict for each measure, in the order of the results."""
        by_measure: dict[str, list[Result]] = {}
        for result in results:
            by_measure.setdefault(result.measure, []).append(result)
        return [
            self._verdict(measure, own, {item.task for item in passed_over if item.measure == measure})
            for measure, own in by_measure.items()
        ]

    @property
    def models(self) -> dict[str, tuple[str, ...]]:
        """By task."""
        return {name: scorer.reference.models for name, scorer in self.scorers.items()}

    @property
    def bins(self) -> dict[str, dict[str, list[str]]]:
        """For each task that has continuous hyperparameters, the ranges into which each was put."""
        return {name: bins for name, scorer in self.scorers.items() if (bins := scorer.reference.bins())}

    def chart_data(self, verdicts: Sequence[Verdict]) -> dict[str, Any]:
        """What the report plots the values against. It holds the answers."""
        tasks = {
            name: {
                "models": scorer.reference.models,
                "gaps": scorer.gaps.tolist(),
                "hyperparameters": scorer.reference.hyperparameters,
            }
            for name, scorer in self.scorers.items()
        }
        return {"scores": score_rows(verdicts), "tasks": tasks, "target": self._target}

    def _verdict(self, measure: str, results: list[Result], tasks_passed_over: set[str]) -> Verdict:
        rows, scores = [], {}
        for task, scorer in self.scorers.items():
            if task in tasks_passed_over:  # it gets no row, and counts as zero in the mean
                scores[task] = Score(models=0, missing=len(scorer.reference.models))
                continue
            given = {result.model: result for result in results if result.task == task}
            self.require_known(task, given, f"for which {measure} gives a value")
            reason = "the reference lists it, and it has no folder or prediction"
            every = [
                given.get(model) or Result(measure, task, model, "missing", reason=reason)
                for model in scorer.reference.models
            ]
            scores[task] = scorer({result.model: result.value for result in every})
            rows.append(_score_row(scores[task], every))
        return Verdict(measure, rows, scores)


def score_rows(verdicts: Iterable[Verdict]) -> list[ScoreRow]:
    return [row for verdict in verdicts for row in verdict.rows]


def differences(first: Verdict, second: Verdict) -> list[DifferenceRow]:
    """A row for each task, and with several one for their mean."""

    def row(task: str, tasks: Sequence[str]) -> DifferenceRow:
        ours, theirs = ([verdict.scores[name] for name in tasks] for verdict in (first, second))
        one, other = Overall.of(ours), Overall.of(theirs)
        difference = one.minus(other)
        return DifferenceRow(
            measure=first.measure,
            against=second.measure,
            task=task,
            score=one.score,
            score_against=other.score,
            difference=difference.score,
            low=difference.low,
            high=difference.high,
            tied=difference.tied,
            partial=any(score.partial for score in ours + theirs),
        )

    rows = [row(task, [task]) for task in first.scores]
    return [*rows, row("mean", list(first.scores))] if len(rows) > 1 else rows


def _score_row(score: Score, results: list[Result]) -> ScoreRow:
    figures = {field.name: getattr(score, field.name) for field in fields(ScoreRow) if hasattr(score, field.name)}
    return ScoreRow(
        measure=results[0].measure,
        task=results[0].task,
        outside_rule=any(result.outside_rule for result in results),
        seconds=sum(result.seconds for result in results),
        values={result.model: result.value for result in results},
        failures=[Failure(result.model, result.status, result.reason) for result in results if result.value is None],
        **figures,
    )


def provenance(options: Options, results: Iterable[Result]) -> dict[str, Any]:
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
