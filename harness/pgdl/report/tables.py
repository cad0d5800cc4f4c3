"""What each table shows, for the terminal and for the HTML page alike."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Row = Mapping[str, Any]
OUTSIDE_RULE = "† saw unlabelled test inputs, which is outside the competition's rule."


@dataclass(frozen=True)
class Cell:
    text: str
    order: float | None = None  # what a numeric column sorts by


@dataclass(frozen=True)
class Column:
    title: str
    cell: Callable[[Row], Cell]
    numeric: bool = False
    prose: bool = False


class Table:
    """A column with nothing in it is left out."""

    def __init__(self, rows: Sequence[Row], columns: Iterable[Column], notes: Iterable[str | None] = ()) -> None:
        filled = [(column, [column.cell(row) for row in rows]) for column in columns]
        filled = [pair for pair in filled if any(cell.text for cell in pair[1])] or filled
        self.columns = [column for column, _ in filled]
        self.rows = list(zip(*(cells for _, cells in filled), strict=True))
        self.notes = [note for note in notes if note]
        if any(row.get("outside_rule") for row in rows):
            self.notes.append(OUTSIDE_RULE)


def scores(rows: Sequence[Row], attributes: Row) -> Table:
    several_tasks = len({row["task"] for row in rows}) > 1
    means = [mean | {"task": "mean", "cmi": mean["score"]} for mean in attributes["overall"]]
    best_first = [mean["measure"] for mean in sorted(means, key=lambda mean: -mean["score"])]
    shown = sorted([*rows, *(means if several_tasks else [])], key=lambda row: best_first.index(row["measure"]))
    columns = [
        _name("measure"),
        _text("task", lambda row: row["task"] if several_tasks else ""),
        _number(attributes["metric"], "cmi", ".2f"),
        _INTERVAL,
        _number("chance", "chance", ".2f"),
        _number("p", "p_value", ".3f"),
        _number("tau", "tau", "+.2f"),
        _text("minimum at", lambda row: ", ".join(row.get("pair") or ())),
        _text("status", _partial),
    ]
    task = "" if several_tasks else f"Task {rows[0]['task']}, {rows[0]['models'] + rows[0]['missing']} models. "
    legend = f"{task}Scores run from 0 to 100; chance is what random numbers score."
    zero = several_tasks and any(row["partial"] for row in rows)
    return Table(shown, columns, [legend, "A partial task counts as zero in the mean." if zero else None])


def results(rows: Sequence[Row], _: Row) -> Table:
    numbers = [_number("value", "value", ".6g"), _number("seconds", "seconds", ".2f")]
    return Table(rows, [_name("measure"), _text("task"), _text("model"), *numbers, _text("status")])


def leaderboard(rows: Sequence[Row], attributes: Row) -> Table:
    tasks = list(rows[0]["tasks"])
    places = {row["submission"]: row["rank"] for row in rows}
    columns = [
        _number("rank", "rank", "d"),
        _name("submission"),
        _number("score", "score", ".2f"),
        _INTERVAL,
        _number("chance", "chance", ".2f"),
        _text("tied with", lambda row: _runs(places[name] for name in row["tied_with"])),
        *(_number(task, _inner("tasks", task), ".2f") for task in tasks if len(tasks) > 1),
        _number("seconds", lambda row: row["seconds"] if row["kind"] != "predictions" else None, ".1f"),
        _text("kind"),
        _text("status"),
    ]
    ready = any(row["kind"] == "predictions" for row in rows)
    notes = [
        "Tied entries cannot be told apart on these models. A failed task counts as zero.",
        "predictions: ready .predict files. Nothing was run, so no rule was enforced." if ready else None,
        None if attributes["confined"] else "The entries ran unconfined (--trust).",
    ]
    return Table(rows, columns, notes)


def ranking(rows: Sequence[Row], attributes: Row) -> Table:
    names, quality = attributes["measures"], attributes["quality"]
    places = {row["model"]: row["rank"] for row in rows}
    columns = [
        _number("rank", "rank", "d"),
        _text("model"),
        _number("value" if len(names) == 1 else "mean rank", "value", ".4g"),
        *(_number(f"by {name}", _inner("ranks", name), "g") for name in names if len(names) > 1),
        _text("tied with", lambda row: _runs(places[name] for name in row["tied_with"])),
        _number("train acc.", "train_accuracy", ".1%"),
        _number("test acc.", lambda row: quality and quality["test_accuracy"].get(row["model"]), ".1%"),
        _text("inputs", lambda row: "" if row["inputs"] == "as given" else row["inputs"]),
        _text("problem", "reason", prose=True),
    ]
    notes = [f"By {' and '.join(names)}{' †' if rows[0]['outside_rule'] else ''}; lower is better."]
    least_alike = sorted(attributes["taus_between_measures"], key=lambda pair: pair["tau"])[:5]
    notes += [f"{' and '.join(pair['measures'])} agree with tau {pair['tau']:+.2f}." for pair in least_alike]
    if quality:
        lost, at_random = 100 * quality["accuracy_lost"], 100 * quality["accuracy_lost_at_random"]
        notes.append(
            f"Against the reference: tau {quality['tau']:+.2f}; the first choice loses {lost:.2f} points of test "
            f"accuracy, and a random one {at_random:.2f}."
        )
    return Table(rows, columns, notes)


def measures(rows: Sequence[Row], _: Row) -> Table:
    several = len({row["plugin"] for row in rows}) > 1
    origin = _text("plugin", lambda row: row["plugin"] if several else "")
    return Table(rows, [_name("name"), origin, _text("summary", lambda row: row["doc"].partition("\n")[0], prose=True)])


def parameters(measure: Row) -> Table:
    rows = [{"parameter": name} | details for name, details in measure["parameters"].items()]
    return Table(rows, [_text("parameter"), _text("default"), _text("type")])


def measure_checks(rows: Sequence[Row], _: Row) -> Table:
    several = len({row["measure"] for row in rows}) > 1
    measure = _text("measure", lambda row: row["measure"] if several else "")
    columns = [measure, _text("case"), _PASSED, _number("value", "value", ".6g"), _text("reason", prose=True)]
    return Table(rows, columns, [_tally(rows)])


def task_checks(rows: Sequence[Row], _: Row) -> Table:
    accuracies = [_number("train acc.", "train_accuracy", ".4f"), _number("reference", "reference_accuracy", ".4f")]
    unchecked = any(row["passed"] and row["reference_accuracy"] is None for row in rows)
    notes = [_tally(rows), "With no reference data, the accuracies were not compared." if unchecked else None]
    return Table(rows, [_text("task"), _text("model"), _PASSED, *accuracies, _text("reason", prose=True)], notes)


def tasks(rows: Sequence[Row], _: Row) -> Table:
    def accuracies(row: Row) -> str:
        known = row["hyperparameters"] is not None
        return "{lowest_test_accuracy:.1%} to {highest_test_accuracy:.1%}".format(**row) if known else "no reference"

    names = _text("hyperparameters", lambda row: ", ".join(row["hyperparameters"] or ()), prose=True)
    columns = [_text("task"), _number("models", "models", "d"), _text("test accuracy", accuracies), names]
    return Table(rows, columns, [f"{row['task']} is in {row['path']}" for row in rows])


def plain(rows: Sequence[Row], notes: Sequence[str]) -> Table:
    """Every column that holds single values."""
    columns = [
        _text(key) if isinstance(value, str) else _number(key, key, "d" if isinstance(value, int) else ".4f")
        for key, value in rows[0].items()
        if not isinstance(value, list | dict)
    ]
    return Table(rows, columns, notes)


def _text(title: str, read: str | Callable[[Row], Any] = "", *, prose: bool = False) -> Column:
    return Column(
        title, lambda row: Cell(str((read(row) if callable(read) else row[read or title]) or "")), prose=prose
    )


def _name(key: str) -> Column:
    return _text(key, lambda row: row[key] + (" †" if row.get("outside_rule") else ""))


def _number(title: str, read: str | Callable[[Row], Any], style: str) -> Column:
    def cell(row: Row) -> Cell:
        value = read(row) if callable(read) else row.get(read)
        return Cell("" if value is None else format(value, style), value)

    return Column(title, cell, numeric=True)


def _inner(key: str, name: str) -> Callable[[Row], Any]:
    return lambda row: row[key].get(name)


def _partial(row: Row) -> str:
    if row.get("missing"):
        return f"partial: {row['models']} of {row['models'] + row['missing']} models"
    return str(row.get("note") or ("partial" if row["partial"] else ""))


def _runs(numbers: Iterable[int]) -> str:
    """As in "2-5, 7"."""
    present = set(numbers)
    starts, ends = (sorted(n for n in present if n + step not in present) for step in (-1, 1))
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))


def _tally(rows: Sequence[Row]) -> str:
    return f"{sum(row['passed'] for row in rows)} of {len(rows)} passed."


_PASSED = _text("result", lambda row: "ok" if row["passed"] else "FAILED")
_INTERVAL = Column(
    "95% interval",
    lambda row: Cell("" if row["low"] is None else f"{row['low']:.1f} to {row['high']:.1f}", row["low"]),
    numeric=True,
)
