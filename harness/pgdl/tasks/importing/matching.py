"""Which column of the table names the models, and so which run is which model."""

import contextlib
import itertools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pgdl.errors import InputError
from pgdl.formats.documents import a_few
from pgdl.tasks.importing.run_table import INDEX, RunTable, words_of

_SUFFIX = re.compile(r"(\.(weights|keras|h5|hdf5|pt|pth|pt2|ckpt|safetensors|onnx|bin|th|tar|pkl|pickle|index))+$")
_NAME_WORDS = {"name", "id", "uuid", "number", "no", "nr", "trial", "run", "model", "idx", "exp", "experiment", "job"}
_FINISHED = ("finished", "complete", "completed", "done", "success", "succeeded")
_LONGEST_RUN = 40
Tokens = tuple[str, ...]
T = TypeVar("T")


@dataclass(frozen=True)
class Matching:
    column: str | None  # None where the models were paired with the rows in order
    rows: dict[str, int]  # by model
    runs_without_model: list[str]


@dataclass(frozen=True)
class _Reading:
    """One column, taken for that of the names."""

    title: str
    models: dict[int, set[str]]  # that each row could mean
    exact: bool  # its cells are names or paths, and not only parts of them

    @property
    def pairs(self) -> set[tuple[int, str]]:
        return {(row, min(models)) for row, models in self.models.items() if len(models) == 1}

    @property
    def strength(self) -> tuple[bool, bool, bool, int]:
        """Row numbers and seeds fit numbered files by accident, so they come last."""
        count = len({model for _, model in self.pairs})
        return count > 1, self.exact, self.exact or not _is_incidental(self.title), count


def match_runs(table: RunTable, models: Mapping[str, Path | None], column: str | None) -> Matching:
    """`models` are by name, with a path unless they are live."""
    index = _Index(models, table.folder)
    titles = [table.title_of(column)] if column else table.columns
    readings = [index.read(title, table.columns[title], chosen=bool(column)) for title in titles]
    best = max(readings, key=lambda reading: (reading.strength, len(reading.models)))
    if not best.pairs:
        _refuse_shared_runs(table, best)
        some = f"no column names the models ({a_few(models, 3)}). The columns are {table.listed_titles()}"
        fault = f"nothing in {best.title!r} names a model ({a_few(models, 3)})" if column else some
        raise InputError(f"{table.name}: {fault}. Add one with each model's file name, and give it as --model-column.")
    rivals = [other.title for other in readings if other.strength == best.strength and other.pairs != best.pairs]
    if rivals:
        raise InputError(
            f"{table.name}: any of {a_few([best.title, *rivals])} could name the models, and they pair the runs with "
            "different ones. Choose with --model-column."
        )
    _refuse_shared_runs(table, best)
    candidates = defaultdict(list)
    for row, model in sorted(best.pairs):
        candidates[model].append(row)
    rows = {model: _one_run(table, model, candidates[model]) for model in models if model in candidates}
    cells = table.columns[best.title]
    unmatched = [cell or table.places[row] for row, cell in enumerate(cells) if row not in best.models]
    return Matching(best.title, rows, unmatched)


def names_in_order(table: RunTable, count: int, column: str | None) -> tuple[str | None, list[str]]:
    """For models that have no names and come in the order of the rows: a column that has some, and the names."""
    if len(table.places) != count:
        raise InputError(
            f"{table.name}: has {len(table.places)} rows for {count} models with no names. Give one model for each "
            "row, in order, or a dict of the models by name."
        )
    titles = [table.title_of(column)] if column else [t for t in table.columns if set(words_of(t)) & _NAME_WORDS]
    for title in titles:
        if len(set(table.columns[title]) - {""}) == count:
            return title, table.columns[title]
    if column:
        raise InputError(f"{table.name}: {column!r} does not give each model a name of its own. Correct it.")
    return None, [f"model {number + 1}" for number in range(count)]


class _Index:
    """The models by all that a cell could call them."""

    def __init__(self, models: Mapping[str, Path | None], folder: Path | None) -> None:
        self._folder = folder
        self._by_name = {name: {name} for name in models}
        self._by_path = {os.path.realpath(path): {name} for name, path in models.items() if path}
        self._by_parts: dict[tuple[Tokens, ...], set[str]] = defaultdict(set)
        self._by_tokens: dict[Tokens, set[str]] = defaultdict(set)
        places = {name: _parts(str(path.absolute()) if path else name) for name, path in models.items()}
        for name, parts in places.items():
            for run in (*_runs_in(parts), _parts(name)):
                self._by_parts[run].add(name)
        for name, tokens in _telling_tokens(places).items():
            for piece in _runs_in(tokens):
                self._by_tokens[piece].add(name)

    def read(self, title: str, cells: Sequence[str], *, chosen: bool) -> _Reading:
        """A number names `model_007` only in a column whose title says that it is an id."""
        is_numbers = all(re.fullmatch(r"[-+.,\deE%]*", cell) for cell in cells)
        words = set(words_of(title))
        if is_numbers and not (chosen or words & _NAME_WORDS or _is_incidental(title)):
            return _Reading(title, {}, exact=False)
        exact = {row: found for row, cell in enumerate(cells) if cell and (found := self._named(cell))}
        if any(len(found) == 1 for found in exact.values()):
            reading = _Reading(title, exact, exact=not is_numbers)
        else:
            loose = {row: found for row, cell in enumerate(cells) if (found := self._by_tokens.get(_tokens(cell)))}
            reading = _Reading(title, exact | loose, exact=False)
        # Rows 0 to 11 fit all but one of the models 1 to 12, and every pair is wrong.
        is_one_to_one = len(reading.pairs) == len(cells) == len(self._by_name)
        is_accident = is_numbers and _is_incidental(title) and not (chosen or is_one_to_one)
        return _Reading(title, {}, exact=False) if is_accident else reading

    def _named(self, cell: str) -> set[str] | None:
        """By the model's name or path; else by the longest stretch of the cell's path that is in just one of theirs."""
        if found := self._by_name.get(cell):
            return found
        for folder in filter(None, (self._folder, Path())):
            with contextlib.suppress(ValueError):  # the cell has characters that no path can have
                if found := self._by_path.get(os.path.realpath(folder / cell)):
                    return found
        parts = _parts(cell)
        if found := self._by_parts.get(parts):
            return found
        for run in sorted(_runs_in(parts), key=len, reverse=True):
            # What follows the stretch must not be some other run's name: `runs/b/model` is not `runs/a/model`.
            is_end = parts[-len(run) :] == run or parts[-len(run) - 1 : -1] == run
            if is_end and len(found := self._by_parts.get(run, set())) == 1:
                return found
        return None


def _is_incidental(title: str) -> bool:
    return title == INDEX or bool({"seed", "index", "column"} & set(words_of(title)))


def _parts(path: str) -> tuple[Tokens, ...]:
    return tuple(filter(None, map(_tokens, re.split(r"[/\\]", _SUFFIX.sub("", path.casefold())))))


def _tokens(text: str) -> Tokens:
    """`Run-007` and `run_7` give the same. The digits after a point keep their zeros, so 0.01 is not 0.1."""
    found = re.findall(r"\d+\.\d+|\d+|[^\W\d_]+", unicodedata.normalize("NFKC", text).casefold())
    return tuple((token.lstrip("0") or "0") if token.isdecimal() else token for token in found)


def _runs_in(items: tuple[T, ...]) -> set[tuple[T, ...]]:
    items = items[-_LONGEST_RUN:]
    return {items[start:end] for end in range(len(items) + 1) for start in range(end)}


def _telling_tokens(places: Mapping[str, tuple[Tokens, ...]]) -> dict[str, Tokens]:
    """Without the start and the end that all the paths share: the 10 of `cifar10_run_3` names no run."""
    flat = {name: [token for part in parts for token in part] for name, parts in places.items()}
    start = _shared_length(flat.values())
    end = _shared_length(tokens[start:][::-1] for tokens in flat.values())
    # A shared word may still be part of the run's name, as in `best-run_3` for the run `run_3`.
    return {
        name: tuple(
            token for at, token in enumerate(tokens) if start <= at < len(tokens) - end or not token.isdecimal()
        )
        for name, tokens in flat.items()
    }


def _shared_length(lists: Iterable[list[str]]) -> int:
    """Of the start that they have in common."""
    return len(list(itertools.takewhile(lambda column: len(set(column)) == 1, zip(*lists, strict=False))))


def _refuse_shared_runs(table: RunTable, reading: _Reading) -> None:
    """A cell that fits every model, such as a shared folder, names none."""
    cells = table.columns[reading.title]
    taken = {model for _, model in reading.pairs}
    for row, models in reading.models.items():
        if len(open_ones := models - taken) > 1 and cells.count(cells[row]) == 1:
            raise InputError(
                f"{table.name}: {table.places[row]} has {cells[row]!r} in {reading.title!r}, which fits "
                f"{a_few(sorted(open_ones), 3)}. Give one model for each run, or name another --model-column."
            )


def _one_run(table: RunTable, model: str, rows: list[int]) -> int:
    """A run that crashed and was started again under its name has two rows."""
    distinct = list({tuple(c[row] for t, c in table.columns.items() if t != INDEX): row for row in rows}.values())
    states = [cells for title, cells in table.columns.items() if words_of(title) in (["state"], ["status"])]
    finished = [row for row in distinct if any(cells[row].casefold() in _FINISHED for cells in states)]
    if len(chosen := finished or distinct) > 1:
        raise InputError(
            f"{table.name}: {a_few(table.places[row] for row in chosen)} all name {model}. Keep one row for each "
            "model, or name another --model-column."
        )
    return chosen[0]
