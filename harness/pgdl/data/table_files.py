"""CSV, TSV and Parquet files as data frames, however a spreadsheet or a person laid them out."""

import csv
import gzip
import io
import itertools
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from pgdl.data.texts import TEXT_NAMES, has_words
from pgdl.data.unread import identify_contents
from pgdl.errors import InputError

MAX_TABLE_BYTES = 2 * 2**30
MAX_CELLS = 500_000_000
_HEAD_LINES, _HEAD_BYTES = 100, 16 * 2**20
_SEPARATORS = ("\t", ";", "|", ",")  # a comma comes last, since it may be a decimal mark
_NO_SEPARATOR = "\x1f"  # for a column of texts alone, whose commas separate nothing
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
POINTS_AS_THOUSANDS = re.compile(r"[1-9]\d{0,2}(\.\d{3})+(,\d+)?")
_TOO_LARGE = "Keep a sample of its rows, or save it as an .npz, which has no such limit."


@dataclass(frozen=True)
class _Heading:
    separator: str
    header_row: int  # from 0, after any title
    names: list[str]
    kept_as_text: frozenset[int] = frozenset()  # columns in which 2.000 may not be 2


def read_parquet(paths: list[Path]) -> pd.DataFrame:
    import pyarrow.parquet

    for path in paths:
        if (other := identify_contents(path)) not in (None, "a Parquet file"):
            raise InputError(f"{path}: is {other}, not a Parquet file. Replace it.")
    described = [pyarrow.parquet.read_metadata(path) for path in paths]
    groups = [file.row_group(number) for file in described for number in range(file.num_row_groups)]
    # Each entry of a list counts.
    if sum(group.column(number).num_values for group in groups for number in range(group.num_columns)) > MAX_CELLS:
        raise InputError(f"{paths[0]}: has more than the limit of {MAX_CELLS:,} cells. {_TOO_LARGE}")
    frame = pd.concat([pd.read_parquet(path) for path in paths])
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def read_delimited(path: Path) -> pd.DataFrame:
    """The table under its header, indexed by line. A column that is not plainly numbers is left as text."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    if opener is open and (other := identify_contents(path)):
        raise InputError(f"{path}: is {other}, not a table of text. Replace it, or correct its name.")
    # Under a wrong separator, the whole line of a wide table is one cell.
    csv.field_size_limit(max(csv.field_size_limit(), _HEAD_BYTES))
    try:
        with opener(path, "rb") as file:
            file.seek(MAX_TABLE_BYTES)
            if file.read(1):
                raise InputError(f"{path}: is larger than the limit of {MAX_TABLE_BYTES >> 30} GB. {_TOO_LARGE}")
        with opener(path, "rt", encoding="utf-8-sig") as text:
            heading = _find_heading(text.read(_HEAD_BYTES), path)
            has_stray_quotes = heading.separator in ("\t", _NO_SEPARATOR) and _has_stray_quotes(text, heading.separator)
            quoting: Any = csv.QUOTE_NONE if has_stray_quotes else csv.QUOTE_MINIMAL
            text.seek(0)
            for _ in range(heading.header_row + 1):
                next(csv.reader(text, delimiter=heading.separator))
            frame = pd.read_csv(
                text,
                sep=heading.separator,
                names=range(len(heading.names)),
                dtype=dict.fromkeys(heading.kept_as_text, str),
                quoting=quoting,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,  # "NA" and "None" can be classes
                na_values=[""],
                low_memory=False,
            )
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not text in UTF-8. Save it as CSV UTF-8.") from None
    except (pd.errors.ParserError, csv.Error) as error:
        if "out of memory" in str(error):
            raise MemoryError from None
        raise InputError(f"{path}: its rows under the header do not line up ({error}). Correct that row.") from None
    frame.index = pd.RangeIndex(len(frame), name="line") + heading.header_row + 2
    return frame.set_axis(heading.names, axis="columns")


def _has_stray_quotes(text: TextIO, separator: str) -> bool:
    """Tab-separated text is often written without quoting. Read with it, a lone quote would swallow the next lines."""
    text.seek(0)
    if not any('"' in line for line in text):
        return False
    text.seek(0)
    try:
        for _ in csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True):
            pass
    except csv.Error:
        return True
    return False


def _find_heading(head: str, path: Path) -> _Heading:
    """The separator is the one that cuts the most rows into the same number of cells."""
    if "\0" in head:
        raise InputError(f"{path}: is not text in UTF-8. Save it as CSV UTF-8.")
    cuts = {
        separator: [
            [cell.strip() for cell in row]
            for row in itertools.islice(csv.reader(io.StringIO(head), delimiter=separator), _HEAD_LINES)
        ]
        for separator in _SEPARATORS
    }
    widths = {mark: Counter(len(row) for row in rows if len(row) > 1) for mark, rows in cuts.items()}
    separator = max(_SEPARATORS, key=lambda mark: max(widths[mark].values(), default=0))
    rows = cuts[separator]
    filled = [sum(map(bool, row)) for row in rows]
    title, *lines = [row[0] for row in rows if row] or [""]
    is_one_column = max(filled, default=0) == 1 or (rows[:1] == [[title]] and title in TEXT_NAMES)
    if is_one_column and " " not in title and (title.casefold() in TEXT_NAMES or any(map(has_words, lines))):
        first_filled = next(number for number, row in enumerate(rows) if row)
        return _Heading(_NO_SEPARATOR, first_filled, [title])
    if max(filled, default=0) < 2:
        raise InputError(f"{path}: has no columns with commas, semicolons, tabs or bars between them. Save it as CSV.")
    # A title fills fewer cells than the rows do. A header may leave one unnamed, over an index.
    usual = Counter(count for count in filled if count > 1).most_common(1)[0][0]
    header_row = next(
        number for number, row in enumerate(rows) if filled[number] > 1 and filled[number] + (not row[0]) >= usual
    )
    header = rows[header_row]
    if _is_data(header):
        raise InputError(
            f"{path}: line {header_row + 1} holds numbers, and no line above it names all {usual} columns. Add a "
            "header, and put quotes around any value with the separator in it."
        )
    width = max(map(len, rows[header_row:]))
    names = header + [""] * (width - len(header))
    return _Heading(separator, header_row, names, _with_doubtful_points(rows[header_row + 1 :]))


def _with_doubtful_points(rows: list[list[str]]) -> frozenset[int]:
    """The columns with a number such as 2.000, in a table that may have decimal commas."""
    if not any("," in cell for row in rows for cell in row):
        return frozenset()
    return frozenset(column for row in rows for column, cell in enumerate(row) if POINTS_AS_THOUSANDS.fullmatch(cell))


def _is_data(row: list[str]) -> bool:
    """Whether it is mostly numbers, other than the 0, 1, 2... with which pandas names the columns of an array."""
    numbers = [cell for cell in row if _NUMBER.fullmatch(cell)]
    counting = any(numbers == [str(start + step) for step in range(len(numbers))] for start in (0, 1))
    is_header_of_wavelengths = len(set(numbers)) == len(numbers) > 20 and len(numbers) < sum(map(bool, row))
    return 2 * len(numbers) >= sum(map(bool, row)) and not counting and not is_header_of_wavelengths
