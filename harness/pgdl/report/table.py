"""`Table`: columns of text that every format renders alike."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pgdl.errors import BEFORE_EXAMPLE
from pgdl.progress import printable

Row = Mapping[str, Any]
OUTSIDE_RULE = "† saw unlabelled test inputs, which is outside the competition's rule."
_LONGEST_REPEATED = 20


@dataclass(frozen=True)
class Cell:
    text: str
    order: float | None = None  # what a numeric column sorts by


@dataclass(frozen=True)
class Column:
    title: str
    cell: Callable[[Row], Cell]
    numeric: bool = False
    prose: bool = False  # sentences, which may be wrapped; a table has at most one such column, its last
    spare: bool = False  # left out where the terminal is too narrow for it


class Table:
    """A column with nothing in it is left out. A long sentence that several rows share is said once, as a note."""

    def __init__(self, rows: Sequence[Row], columns: Iterable[Column], notes: Iterable[str | None] = ()) -> None:
        self.notes: list[str] = []
        self.examples: list[str] = []  # of code, which no cell could hold
        made = [(column, [column.cell(row) for row in rows]) for column in columns]
        made = [(column, list(map(self._without_example, cells)) if column.prose else cells) for column, cells in made]
        made = [(column, self._said_once(column, cells) if column.prose else cells) for column, cells in made]
        filled = [(column, cells) for column, cells in made if any(cell.text for cell in cells)] or made
        self.columns = [column for column, _ in filled]
        self.rows = list(zip(*(cells for _, cells in filled), strict=True))
        self.notes += [note for note in notes if note]
        if any(row.get("outside_rule") for row in rows):
            self.notes.append(OUTSIDE_RULE)

    def _without_example(self, cell: Cell) -> Cell:
        sentence, found, code = cell.text.partition(BEFORE_EXAMPLE)
        if found and code not in self.examples:
            self.examples.append(code)
        return Cell(f"{sentence}.") if found else cell

    def _said_once(self, column: Column, cells: list[Cell]) -> list[Cell]:
        counts = Counter(cell.text for cell in cells)
        shared = [text for text, count in counts.items() if count > 1 and len(text) > _LONGEST_REPEATED]
        if shared and len(counts) == 1:
            self.notes.append(f"{column.title.capitalize()}, in every row: {shared[0]}")
            return [Cell("")] * len(cells)
        marks = {text: f"({number})" for number, text in enumerate(shared, 1)}
        self.notes += [f"{mark} {text}" for text, mark in marks.items()]
        return [Cell(marks[cell.text]) if cell.text in marks else cell for cell in cells]


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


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
