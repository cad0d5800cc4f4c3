"""Results on stdout, and what went wrong on stderr."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from pgdl.formats.documents import a_few
from pgdl.progress import printable
from pgdl.report.table import Table

if TYPE_CHECKING:
    import pandas as pd

Rows = list[dict[str, Any]]
_REASONS_SHOWN = 3


def show(key: str, frame: "pd.DataFrame", style: str, table: Callable[[Rows, Any], Table]) -> Rows:
    """Print the frame in that style, and return its rows."""
    from pgdl.report import files
    from pgdl.report.spreadsheet import rows_to_csv

    rows = files.records(frame)
    if style == "table":
        print_table(table(rows, frame.attrs))
    else:
        click.echo(files.to_json(key, frame) if style == "json" else rows_to_csv(rows), nl=False)
    return rows


def print_table(table: Table) -> None:
    """Names and numbers are never cut or folded: only a last column of prose wraps, and only on a terminal."""
    import rich.box
    import rich.cells
    import rich.console
    import rich.table

    cells = [[printable(cell.text).replace("\n", " ") for cell in row] for row in table.rows]
    headings = [printable(column.title) for column in table.columns]
    widths = [max(map(rich.cells.cell_len, column)) + 2 for column in zip(headings, *cells, strict=True)]
    console = rich.console.Console(markup=False, highlight=False, emoji=False)
    wraps = table.columns[-1].prose and sys.stdout.isatty()
    console.width = max(console.width, sum(widths[:-1]) + 24) if wraps else sum(widths) + 2
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for column, heading in zip(table.columns, headings, strict=True):
        grid.add_column(heading, justify="right" if column.numeric else "left", no_wrap=not column.prose)
    for row in cells:
        grid.add_row(*row)
    with console.capture() as captured:
        console.print(grid)
    notes = ["", *map(printable, table.notes)] if table.notes else []
    click.echo(
        "\n".join([*(re.sub("(─{120})─+", r"\1", line.rstrip()) for line in captured.get().splitlines()), *notes])
    )


def report_failures(title: str, failures: Iterable[dict[str, Any]]) -> None:
    """Models that failed alike are reported together."""
    alike: dict[tuple[str, str], list[str]] = {}
    for failure in failures:
        alike.setdefault((failure["status"], failure["reason"]), []).append(failure["model"])
    for (status, reason), models in list(alike.items())[:_REASONS_SHOWN]:
        click.echo(printable(f"{title}, {a_few(models, 3)}: {status}: {reason}"), err=True)
    if rest := [model for models in list(alike.values())[_REASONS_SHOWN:] for model in models]:
        click.echo(printable(f"{title}, {a_few(rest, 3)} also failed; --format json has every reason."), err=True)


def finish(failed: Sequence[object] | bool) -> None:
    if failed:
        raise click.exceptions.Exit(1)
