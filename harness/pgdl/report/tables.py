"""What each table shows, for the terminal and for the HTML page alike."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pgdl.formats.documents import a_few
from pgdl.report.table import Cell, Column, Row, Table, inner, name_column, number_column, runs, text_column

TARGET_NAMES = {"gap": "the generalization gap", "test-error": "the test error"}


def measure_order(attributes: Row) -> list[str]:
    """Best first; but with a sweep, the order in which the measures were given."""
    means = attributes["overall"]
    return [
        mean["measure"] for mean in (means if attributes.get("sweeps") else sorted(means, key=lambda m: -m["score"]))
    ]


def scores(rows: Sequence[Row], attributes: Row) -> Table:
    several_tasks = len({row["task"] for row in rows}) > 1
    means = [mean | {"task": "mean", "cmi": mean["score"]} for mean in attributes["overall"]]
    order = measure_order(attributes)
    shown = sorted([*rows, *(means if several_tasks else [])], key=lambda row: order.index(row["measure"]))
    columns = [
        name_column("measure"),
        text_column("task", lambda row: row["task"] if several_tasks else ""),
        number_column(attributes["metric"], "cmi", ".2f"),
        _INTERVAL,
        number_column("chance", "chance", ".2f"),
        number_column("p", "p_value", ".3f"),
        number_column("tau", "tau", "+.2f"),
        replace(text_column("minimum at", lambda row: ", ".join(row.get("pair") or ())), spare=True),
        text_column("status", _partial, prose=True),
    ]
    task = "" if several_tasks else f"Task {rows[0]['task']}, {rows[0]['models'] + rows[0]['missing']} models. "
    zero = several_tasks and any(mean["partial"] for mean in means)
    notes = [
        f"{task}{_target(attributes)}",
        "Scores run from 0 to 100; chance is what random numbers score.",
        "A task that is partial or passed over counts as zero in the mean." if zero else None,
        *_conditioning_notes(rows, attributes),
        *(_difference_note(row) for row in attributes.get("differences", ())[-1:] if row["low"] is not None),
    ]
    return Table(shown, columns, notes)


def passed_over_notes(passed_over: Sequence[Row]) -> list[str]:
    alike: dict[tuple[str, str], list[str]] = {}
    for item in passed_over:
        alike.setdefault((item["task"], item["reason"]), []).append(item["measure"])
    return [f"Passed over on {task}: {', '.join(measures)}: {reason}" for (task, reason), measures in alike.items()]


def differences(rows: Sequence[Row], attributes: Row) -> Table:
    several_tasks = len({row["task"] for row in rows}) > 1
    columns = [
        text_column("against"),
        text_column("task", lambda row: row["task"] if several_tasks else ""),
        number_column("its score", "score_against", ".2f"),
        number_column("difference", "difference", "+.2f"),
        _interval_column("+.1f"),
        text_column("verdict", _verdict),
    ]
    subject = rows[-1]
    notes = [
        f"Each difference is the score of {subject['measure']} ({subject['score']:.2f} "
        f"{'on average' if several_tasks else 'on ' + subject['task']}) minus the row's.",
        f"{_target(attributes)} Two scores are tied where the interval holds zero.",
        "A partial task counts as zero." if any(row["partial"] for row in rows) else None,
    ]
    return Table(rows, columns, notes)


def results(rows: Sequence[Row], _: Row) -> Table:
    numbers = [number_column("value", "value", ".6g"), number_column("seconds", "seconds", ".2f")]
    return Table(
        rows, [name_column("measure"), text_column("task"), text_column("model"), *numbers, text_column("status")]
    )


def leaderboard(rows: Sequence[Row], attributes: Row) -> Table:
    tasks = list(rows[0]["tasks"])
    ready = any(row["kind"] == "predictions" for row in rows)
    seconds = number_column("seconds", lambda row: row["seconds"] if row["kind"] != "predictions" else None, ".1f")
    binned = a_few(attributes.get("binned_tasks", ()))
    places = {row["submission"]: row["rank"] for row in rows}
    columns = [
        number_column("rank", "rank", "d"),
        name_column("submission"),
        number_column("score", "score", ".2f"),
        _INTERVAL,
        number_column("chance", "chance", ".2f"),
        text_column("tied with", lambda row: runs(places[name] for name in row["tied_with"])),
        *(number_column(task, inner("tasks", task), ".2f") for task in tasks if len(tasks) > 1),
        replace(seconds, spare=True),
        replace(text_column("kind"), spare=not ready),
        text_column("status"),
    ]
    notes = [
        _target(attributes),
        "Tied entries cannot be told apart on these models. A failed task counts as zero.",
        f"In {binned}, continuous hyperparameters are held fixed in bins." if binned else None,
        "predictions: ready .predict files. Nothing was run, so no rule was enforced." if ready else None,
        None if attributes["confined"] else "The entries ran unconfined (--trust).",
        "This is the organizer's view, which is not for publishing." if attributes.get("organizer") else None,
    ]
    return Table(rows, columns, notes)


def submission(rows: Sequence[Row], _: Row) -> Table:
    """One entry of a leaderboard, as its author sees it."""
    by_task = [number_column(task, inner("tasks", task), ".2f") for task in rows[0]["tasks"]]
    columns = [number_column("score", "score", ".2f"), _INTERVAL, number_column("chance", "chance", ".2f")]
    return Table(rows, [*columns, *by_task, text_column("status")], ["A failed task counts as zero."])


def measure_checks(rows: Sequence[Row], _: Row) -> Table:
    several = len({row["measure"] for row in rows}) > 1
    measure = text_column("measure", lambda row: row["measure"] if several else "")
    columns = [
        measure,
        text_column("case"),
        _PASSED,
        number_column("value", "value", ".6g"),
        text_column("reason", prose=True),
    ]
    return Table(rows, columns, [_tally(rows)])


def task_checks(rows: Sequence[Row], _: Row) -> Table:
    accuracies = [
        number_column("train acc.", "train_accuracy", ".4f"),
        number_column("reference", "reference_accuracy", ".4f"),
    ]
    unchecked = any(row["passed"] and row["reference_accuracy"] is None for row in rows)
    notes = [_tally(rows), "With no reference data, the accuracies were not compared." if unchecked else None]
    return Table(
        rows,
        [text_column("task"), text_column("model"), _PASSED, *accuracies, text_column("reason", prose=True)],
        notes,
    )


def tasks(rows: Sequence[Row], _: Row) -> Table:
    def accuracies(row: Row) -> str:
        known = row["hyperparameters"] is not None
        return "{lowest_test_accuracy:.1%} to {highest_test_accuracy:.1%}".format(**row) if known else "no reference"

    names = text_column("hyperparameters", lambda row: ", ".join(row["hyperparameters"] or ()), prose=True)
    columns = [
        text_column("task"),
        number_column("models", "models", "d"),
        text_column("test accuracy", accuracies),
        names,
    ]
    return Table(rows, columns, [f"{row['task']} is in {row['path']}" for row in rows])


def plain(rows: Sequence[Row], notes: Sequence[str], digits: int = 4) -> Table:
    """Every column that holds single values."""
    columns = [
        text_column(key)
        if isinstance(value, str)
        else number_column(key, key, "d" if isinstance(value, int) else f".{digits}f")
        for key, value in rows[0].items()
        if not isinstance(value, list | dict)
    ]
    return Table(rows, columns, notes)


def _target(attributes: Row) -> str:
    return f"Target: {TARGET_NAMES[attributes['target']]}."


def _conditioning_notes(rows: Sequence[Row], attributes: Row) -> Iterator[str]:
    binned = attributes.get("bins", {})
    for task, bins in binned.items():
        counts = ", ".join(f"{name} in {len(ranges)} bins" for name, ranges in bins.items())
        yield f"Continuous in {task}, and so held fixed by quantile: {counts}."
    if free := dict.fromkeys(row["task"] for row in rows if row["pair"] == [] and row["task"] not in binned):
        yield f"In {a_few(free)}, too few hyperparameters vary for any to be held fixed."


def _verdict(row: Row) -> str:
    if row["partial"] or row["low"] is None:
        return "partial" if row["partial"] else ""
    return "tied" if row["tied"] else "first is better" if row["difference"] > 0 else "first is worse"


def _difference_note(row: Row) -> str:
    return (
        f"{row['measure']} minus {row['against']}: {row['difference']:+.2f}, with a 95% interval of "
        f"{row['low']:+.1f} to {row['high']:+.1f}{', so they are tied' if row['tied'] else ''}."
    )


def _interval_column(style: str) -> Column:
    def cell(row: Row) -> Cell:
        return Cell("" if row["low"] is None else f"{row['low']:{style}} to {row['high']:{style}}", row["low"])

    return Column("95% interval", cell, numeric=True)


def _partial(row: Row) -> str:
    if row.get("missing"):
        return f"partial: {row['models']} of {row['models'] + row['missing']} models"
    return str(row.get("note") or ("partial" if row["partial"] else ""))


def _tally(rows: Sequence[Row]) -> str:
    return f"{sum(row['passed'] for row in rows)} of {len(rows)} passed."


_PASSED = text_column("result", lambda row: "ok" if row["passed"] else "FAILED")
_INTERVAL = _interval_column(".1f")
