"""`pgdl leaderboard`."""

from typing import Any

import click

import pgdl
from pgdl.cli.options import out_option, running_options, scoring_options
from pgdl.cli.output import finish, report_failures, show
from pgdl.report import tables


@click.command()
@click.argument("submissions")
@click.option("--task", "tasks", multiple=True, metavar="TASK", help="Repeatable.  [default: the bundled task]")
@click.option("--trust", is_flag=True, help="Run entries unconfined, with all of your own access.")
@click.option("--organizer", is_flag=True, help="Show the answers and the entries' errors. Not for publishing.")
@scoring_options
@out_option
@running_options()
def leaderboard(style: str, **arguments: Any) -> None:
    """Rank a folder of entries by their mean score.

    An entry is a kit folder or zip, a .py plugin, or ready .predict files. Each runs in a sandbox.
    """
    rows = show("leaderboard", pgdl.leaderboard(**arguments), style, tables.leaderboard)
    report_failures({"measure": row["submission"]} | failure for row in rows for failure in row["failures"])
    if not arguments["organizer"] and any(row["failures"] for row in rows):
        click.echo("Add --organizer to see the entries' own error messages.", err=True)
    finish([row for row in rows if row["status"] != "ok"])
