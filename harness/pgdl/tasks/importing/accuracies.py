"""The columns of a table of runs that hold the accuracies, and their values as fractions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pgdl.errors import InputError
from pgdl.formats.documents import a_few
from pgdl.tasks.importing.run_table import RunTable, words_of

Units = Literal["fraction", "percent"]
Split = Literal["train", "test"]
_ACCURACY = {"acc", "accuracy", "accu", "trainacc", "testacc", "valacc"}
_ERROR = {"err", "error", "misclassification"}
_SPLITS = {
    "train": {"train", "training", "tr", "trn", "trainacc"},
    "test": {"test", "testing", "te", "tst", "holdout", "heldout", "held", "testacc"},
    "validation": {"val", "valid", "validation", "dev", "eval", "evaluation", "valacc"},
}
_OTHER_METRIC = {
    *("k", "balanced", "class", "std", "stdev", "sd", "var", "squared", "absolute", "calibration", "gap", "diff"),
    *("message", "target", "threshold", "params", "config", "hparams", "adv", "adversarial", "robust"),
}
_NOT_OF_THE_FINAL_WEIGHTS = {"best", "max", "min", "batch", "step", "running", "ema", "initial"}
_PERCENT = {"%", "percent", "percentage", "pct"}


@dataclass(frozen=True)
class AccuracyColumn:
    title: str
    is_error: bool = False


@dataclass(frozen=True)
class Accuracies:
    column: AccuracyColumn
    units: Units
    values: list[float | None]  # as fractions that are right

    def __str__(self) -> str:
        units = "percent" if self.units == "percent" else "fractions"
        return f"the column {self.column.title!r} ({'errors, in ' if self.column.is_error else ''}{units})"


def find_accuracy(table: RunTable, split: Split) -> AccuracyColumn | None:
    """A test column goes before one of validation. As in Keras's logs, `accuracy` beside either is of training."""
    found: dict[str | None, list[AccuracyColumn]] = {"train": [], "test": [], "validation": [], None: []}
    for title in table.columns:
        if column := _as_accuracy(title, table.columns[title]):
            named = [name for name, words in _SPLITS.items() if words & set(words_of(title))]
            if len(named) < 2:
                found[named[0] if named else None].append(column)
    held_out = found["test"] or found["validation"]
    if split == "train":
        candidates = found["train"] or (found[None] if held_out else [])
    else:
        candidates = held_out or (found[None] if found["train"] else [])
    return _one_of(table, candidates, split) if candidates else None


def could_be_accuracies(table: RunTable) -> list[str]:
    """For a message: results whose titles do not say what they are, such as Optuna's `value`."""
    vague = _ACCURACY | _ERROR | {"value", "values", "score", "objective", "result", "metric"}
    return [title for title, cells in table.columns.items() if vague & set(words_of(title)) and _has_numbers(cells)]


def read_accuracies(table: RunTable, columns: Sequence[AccuracyColumn], units: Units | None) -> list[Accuracies]:
    """Errors of under 1% look like fractions, so a column of errors is in percent if another beside it is."""
    stated = [units or _evident_units(table, column) for column in columns]
    in_percent = "percent" in stated
    return [
        _read(table, column, own or ("percent" if column.is_error and in_percent else "fraction"))
        for column, own in zip(columns, stated, strict=True)
    ]


def number_in(cell: str) -> float | None:
    """No accuracy runs to thousands, so a comma marks decimals. The spread in "93.1 ± 0.2" is left out."""
    found = re.fullmatch(r"\+?((?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?)\s*%?(?:\s*(?:±|\+/-).*)?", _unwrapped(cell))
    return float(found[1].replace(",", ".")) if found else None


def _unwrapped(cell: str) -> str:
    """As a logged tensor prints."""
    found = re.match(r"(?:tensor|np\.float\d+)\(([^,)]+)", cell)
    return found[1] if found else cell


def _has_numbers(cells: Sequence[str]) -> bool:
    return any(number_in(cell) is not None for cell in cells)


def _as_accuracy(title: str, cells: Sequence[str]) -> AccuracyColumn | None:
    words = words_of(title)
    rank = re.search(r"(?:top|acc|accuracy|err|error) (\d+)\b", " ".join(words))
    is_top_one = "top" in words and rank and "loss" not in words
    if not (is_top_one or (_ACCURACY | _ERROR) & set(words)) or _OTHER_METRIC & set(words) or not _has_numbers(cells):
        return None
    if rank and rank[1] != "1" and not title.endswith(" (2)"):
        return None
    return AccuracyColumn(title, is_error=bool(_ERROR & set(words)))


def _one_of(table: RunTable, candidates: list[AccuracyColumn], split: Split) -> AccuracyColumn:
    final = [column for column in candidates if not _NOT_OF_THE_FINAL_WEIGHTS & set(words_of(column.title))]
    candidates = final or candidates
    candidates = [column for column in candidates if not column.is_error] or candidates
    if len({tuple(table.columns[column.title]) for column in candidates}) > 1:
        option = f"--{split}-{'error' if candidates[0].is_error else 'accuracy'}"
        raise InputError(
            f"{table.name}: any of {a_few((column.title for column in candidates), 8)} could be the {split} accuracy. "
            f"Choose with {option}, or give --test DATA to have both accuracies computed."
        )
    return candidates[0]


def _evident_units(table: RunTable, column: AccuracyColumn) -> Units | None:
    cells = table.columns[column.title]
    bare = {row: number for row, cell in enumerate(cells) if "%" not in cell and (number := number_in(cell))}
    says_percent = bool(_PERCENT & set(words_of(column.title)))
    if not bare:
        return "percent" if any("%" in cell for cell in cells) else None
    if max(bare.values()) <= 1:
        # A spreadsheet stores 93% as 0.93, under a title that still says percent.
        return "percent" if says_percent and column.is_error else None
    low = min(bare, key=bare.__getitem__)
    if 0.2 < bare[low] <= 1 and not (says_percent or column.is_error):
        raise InputError(
            f"{table.name}: {column.title!r} has {cells[low]} at {table.places[low]}, and values up to "
            f"{max(bare.values()):g}. Write all as fractions or all in percent; if they are, pass --units percent."
        )
    return "percent"


def _read(table: RunTable, column: AccuracyColumn, units: Units) -> Accuracies:
    values: list[float | None] = []
    for place, cell in zip(table.places, table.columns[column.title], strict=True):
        if not re.search(r"\d", cell):  # empty, or a word such as "diverged"
            values.append(None)
            continue
        number = number_in(cell)
        share = None if number is None else number / (100 if units == "percent" or "%" in cell else 1)
        if share is None or share > 1:
            raise InputError(
                f"{table.name}: {place} has {cell[:40]!r} in {column.title!r}, which is not from 0 to "
                f"{100 if units == 'percent' else 1}. Correct it, or name another column."
            )
        values.append(round(1 - share if column.is_error else share, 12))
    return Accuracies(column, units, values)
