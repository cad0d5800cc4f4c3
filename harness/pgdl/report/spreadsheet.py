"""Rows as CSV, with one value in each cell."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from pgdl.progress import printable

_LEFT_OUT = ("failures", "provenance")


def rows_to_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """An object becomes the columns `name.key`, and a list the columns `name.1`, `name.2` and so on."""
    flat: list[dict[str, Any]] = [{} for _ in rows]
    columns: dict[str, None] = {}
    for key in rows[0] if rows else ():
        if key in _LEFT_OUT or (key == "values" and "cmi" in rows[0]):  # a score's values are in results.csv
            continue
        cells = [dict(_cells(key, row[key])) for row in rows]
        names = dict.fromkeys(name for own in cells for name in own)
        if len(names) > 1:
            names.pop(key, None)  # from rows that have None where others have a list
        columns |= names
        for row, own in zip(flat, cells, strict=True):
            row |= own
    table = pd.DataFrame(flat, columns=list(columns), dtype=object)
    return table.rename(columns=spreadsheet_text).to_csv(index=False, lineterminator="\n")


def spreadsheet_text(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _cells(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple):
        value = dict(enumerate(value, 1))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _cells(f"{name}.{key}", item)
    else:
        yield name, spreadsheet_text(value)
