"""What a table says of each model: its accuracies and its hyperparameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict, get_args

from pgdl.errors import InputError
from pgdl.formats.documents import a_few
from pgdl.tasks.importing.accuracies import (
    Accuracies,
    AccuracyColumn,
    Split,
    Units,
    could_be_accuracies,
    find_accuracy,
    read_accuracies,
)
from pgdl.tasks.importing.hyperparameters import Hyperparameters, find_hyperparameters
from pgdl.tasks.importing.matching import Matching
from pgdl.tasks.importing.run_table import INDEX, RunTable


class Columns(TypedDict, total=False):
    """What the user can say about the table, in place of our guesses."""

    model_column: str | None
    train_accuracy: str | None
    test_accuracy: str | None
    train_error: str | None
    test_error: str | None
    units: Units | None
    hyperparameters: str | Sequence[str] | None


@dataclass(frozen=True)
class Runs:
    """Every list has an item for each of `models`."""

    models: list[str]
    train: Accuracies | None
    test: Accuracies | None
    hyperparameters: Hyperparameters

    def stated(self, split: Split) -> dict[str, float]:
        """The table's accuracy, for each model for which it has one."""
        column = self.train if split == "train" else self.test
        pairs = zip(self.models, column.values, strict=True) if column else ()
        return {model: value for model, value in pairs if value is not None}


def read_runs(table: RunTable, matching: Matching, columns: Columns, *, has_test_data: bool) -> Runs:
    """With test data no column of accuracies is needed, and one that is found only serves to check the models."""
    if (units := columns.get("units")) not in (None, *get_args(Units)):
        raise InputError(f"the units are {units!r}. Give 'fraction' or 'percent'.")
    matched = table.only(list(matching.rows.values()))
    named = {
        "train": _named(matched, "train", columns.get("train_accuracy"), columns.get("train_error")),
        "test": _named(matched, "test", columns.get("test_accuracy"), columns.get("test_error")),
    }
    if has_test_data and named["test"]:
        raise InputError(f"the test accuracy is to come both from --test and from {named['test'].title!r}. Give one.")
    try:
        found = _accuracies(matched, named, units)
    except InputError:
        if named["train"] or not has_test_data:
            raise
        found = {}
    if "test" not in found and not has_test_data:
        vague = could_be_accuracies(matched)
        seen = f"The title of {a_few(vague)} does not say" if vague else f"The columns are {table.listed_titles()}"
        raise InputError(
            f"{table.name}: no column is plainly the test accuracy. {seen}. Name it with --test-accuracy or "
            "--test-error, or give --test DATA to have it computed."
        )
    used = [INDEX, matching.column or "", *(accuracies.column.title for accuracies in found.values())]
    chosen = columns.get("hyperparameters") or ()
    hyperparameters = find_hyperparameters(matched, used, _listed(matched, chosen))
    return Runs(list(matching.rows), found.get("train"), found.get("test"), hyperparameters)


def _accuracies(table: RunTable, named: dict[str, AccuracyColumn | None], units: Units | None) -> dict[str, Accuracies]:
    test = named["test"] or find_accuracy(table, "test")
    train = named["train"] or find_accuracy(table, "train")
    if train and test and train.title == test.title:  # the user has named the one that we took for the other
        train, test = named["train"], named["test"]
    columns = {split: column for split, column in (("train", train), ("test", test)) if column}
    return dict(zip(columns, read_accuracies(table, list(columns.values()), units), strict=True))


def _named(table: RunTable, split: Split, accuracy: str | None, error: str | None) -> AccuracyColumn | None:
    if accuracy and error:
        raise InputError(f"both --{split}-accuracy and --{split}-error were given. Give one.")
    title = accuracy or error
    return AccuracyColumn(table.title_of(title), is_error=bool(error)) if title else None


def _listed(table: RunTable, chosen: str | Sequence[str]) -> list[str]:
    """Each may be several, with commas between them."""
    items = [chosen] if isinstance(chosen, str) else chosen
    return [title.strip() for item in items for title in ([item] if item in table.columns else item.split(","))]
