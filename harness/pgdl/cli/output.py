"""Results on stdout, and what went wrong on stderr."""

from collections import Counter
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
    if style in ("json", "csv"):
        click.echo(files.to_json(key, frame) if style == "json" else rows_to_csv(rows), nl=False)
    else:
        print_table(table(rows, frame.attrs), style)
    return rows


def print_table(table: Table, style: str = "table") -> None:
    from pgdl.report.markup import to_latex, to_markdown
    from pgdl.report.terminal import to_terminal

    click.echo({"table": to_terminal, "markdown": to_markdown, "latex": to_latex}[style](table), nl=False)
    for code in table.examples:
        click.echo(printable(f"A load.py has, for example:\n{code}"), err=True)


def report_failures(failures: Iterable[dict[str, Any]]) -> None:
    """Each has a measure, a task, a model, a status and a reason. Those that failed alike are reported together."""
    alike: dict[tuple[str, str], Rows] = {}
    for failure in failures:
        alike.setdefault((failure["status"], failure["reason"]), []).append(failure)
    reasons_shown: Counter[str] = Counter()
    rest = []
    for (status, reason), group in alike.items():
        reasons_shown[group[0]["measure"]] += 1
        if reasons_shown[group[0]["measure"]] <= _REASONS_SHOWN:
            click.echo(printable(f"{_who(group)}: {status}: {reason}"), err=True)
        else:
            rest += group
    if rest:
        click.echo(printable(f"{_who(rest)} also failed; --format json has every reason."), err=True)


def _who(failures: Rows) -> str:
    measures, tasks, models = (
        a_few(dict.fromkeys(f[key] for f in failures), 3) for key in ("measure", "task", "model")
    )
    return f"{measures} on {tasks}, {models}"


def finish(failed: Sequence[object] | bool) -> None:
    if failed:
        raise click.exceptions.Exit(1)
