"""`Table`: columns of text that every format renders alike."""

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


def text_column(title: str, read: str | Callable[[Row], Any] = "", *, prose: bool = False) -> Column:
    return Column(
        title, lambda row: Cell(str((read(row) if callable(read) else row[read or title]) or "")), prose=prose
    )


def name_column(key: str) -> Column:
    return text_column(key, lambda row: row[key] + (" †" if row.get("outside_rule") else ""))


def number_column(title: str, read: str | Callable[[Row], Any], style: str) -> Column:
    def cell(row: Row) -> Cell:
        value = read(row) if callable(read) else row.get(read)
        return Cell("" if value is None else format(value, style), value)

    return Column(title, cell, numeric=True)


def inner(key: str, name: str) -> Callable[[Row], Any]:
    return lambda row: row[key].get(name)


def runs(numbers: Iterable[int]) -> str:
    """As in "2-5, 7"."""
    present = set(numbers)
    starts, ends = (sorted(n for n in present if n + step not in present) for step in (-1, 1))
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))
