"""What the plots of scores show, for the figures and for the page alike."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from pgdl.report.table import Row
from pgdl.report.tables import TARGET_NAMES, measure_order


@dataclass(frozen=True)
class Mark:
    """A score with its 95% interval, and what shuffled values score on average and one time in twenty."""

    name: str
    score: float | None
    low: float | None = None
    high: float | None = None
    chance: float | None = None
    chance_95: float | None = None
    partial: bool = False


@dataclass(frozen=True)
class Panel:
    title: str
    marks: list[Mark]


@dataclass(frozen=True)
class SweepPanel:
    title: str
    parameter: str
    values: list[str]  # as typed
    positions: list[float]  # of those, on the axis
    scale: Literal["linear", "log"]
    curves: list[Panel]  # each with a mark for every value


def score_axis(attributes: Row) -> str:
    return f"score ({attributes['metric']}) against {TARGET_NAMES[attributes['target']]}"


def score_panels(key: str, rows: Sequence[Row], attributes: Row) -> list[Panel]:
    """With several tasks, their mean comes first. Every panel has the same names in the same order."""
    if key == "leaderboard":
        several = len(rows[0]["tasks"]) > 1
        marks = [_mark(row["submission"], row["score"], row, row["status"] != "ok") for row in rows]
        return [Panel("mean over tasks" if several else next(iter(rows[0]["tasks"])), marks)]
    return _panels(measure_order(attributes), rows, attributes)


def by_task(key: str, rows: Sequence[Row], attributes: Row) -> list[Panel]:
    """The columns of the heat map; none where there is one task."""
    if key != "leaderboard":
        return score_panels(key, rows, attributes)[1:]

    def mark(row: Row, task: str) -> Mark:
        failed = any(failure["task"] == task for failure in row["failures"])
        return Mark(row["submission"], row["tasks"][task], partial=failed)

    panels = [Panel(task, [mark(row, task) for row in rows]) for task in rows[0]["tasks"]]
    return panels if len(panels) > 1 else []


def sweep_panels(rows: Sequence[Row], attributes: Row) -> list[SweepPanel]:
    """A panel for each measure, with a curve of the mean over tasks for each combination of its other settings."""
    scored = {mean["measure"] for mean in attributes.get("overall", ())}
    alike: dict[tuple[str, str, tuple[str, ...]], list[Panel]] = {}
    for sweep in attributes.get("sweeps", ()):
        if scored.issuperset(sweep["measures"]):
            marks = _panels(sweep["measures"], rows, attributes)[0].marks
            key = sweep["measure"], sweep["parameter"], tuple(sweep["values"])
            alike.setdefault(key, []).append(Panel(sweep["fixed"], marks))
    return [
        SweepPanel(measure, parameter, list(values), *_axis(values), curves)
        for (measure, parameter, values), curves in alike.items()
    ]


def _panels(measures: Sequence[str], rows: Sequence[Row], attributes: Row) -> list[Panel]:
    means = {mean["measure"]: mean for mean in attributes["overall"]}
    by_key = {(row["measure"], row["task"]): row for row in rows}
    names = {measure: measure + (" †" if means[measure]["outside_rule"] else "") for measure in measures}

    def on_task(measure: str, task: str) -> Mark:
        row = by_key.get((measure, task))
        return _mark(names[measure], row["cmi"], row, row["partial"]) if row else Mark(names[measure], None)

    tasks = dict.fromkeys(row["task"] for row in rows)
    panels = [Panel(task, [on_task(measure, task) for measure in measures]) for task in tasks]
    mean = [_mark(names[m], means[m]["score"], means[m], means[m]["partial"]) for m in measures]
    return [Panel("mean over tasks", mean), *panels] if len(tasks) > 1 else panels


def _mark(name: str, score: float | None, row: Row, partial: bool) -> Mark:
    return Mark(name, score, row["low"], row["high"], row["chance"], row.get("chance_95"), partial)


def _axis(values: Sequence[str]) -> tuple[list[float], Literal["linear", "log"]]:
    """Numbers lie where they belong, on the scale that spaces them more evenly. Other values are evenly spaced."""
    evenly = [float(place) for place in range(len(values))]
    try:
        numbers = list(map(float, values))
    except ValueError:
        return evenly, "linear"
    if not all(map(math.isfinite, numbers)) or len(set(numbers)) < len(numbers):
        return evenly, "linear"
    if min(numbers) > 0 and _unevenness(map(math.log, numbers)) < _unevenness(numbers):
        return numbers, "log"
    # 0, 0.001, 0.1 and 1 suit neither scale.
    return (numbers if _unevenness(numbers) < 8 else evenly), "linear"


def _unevenness(positions: Iterable[float]) -> float:
    """The widest step between neighbours, over the narrowest."""
    steps = [high - low for low, high in itertools.pairwise(sorted(positions))]
    return max(steps) / min(steps)
