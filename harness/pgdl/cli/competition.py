"""`pgdl rank` and `pgdl leaderboard`."""

from typing import Any

import click

import pgdl
from pgdl.cli.options import measure_option, out_option, running_options, scoring_options
from pgdl.cli.output import finish, report_failures, show
from pgdl.report import tables


@click.command()
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@click.option("--train", metavar="DATA", help="Their training set.  [default: that of the task that holds them]")
@measure_option(" [default: synthetic-holdout:predict=error]")
@click.option("--unlabelled", metavar="DATA", help="Also rank by the models' agreement on these inputs.")
@click.option("--repeats", type=int, default=3, show_default=True, help="Seeds to try, to find ties.")
@out_option
@running_options()
def rank(style: str, **arguments: Any) -> None:
    """Order models by predicted generalization, best first.

    MODEL is a PGDL model folder, a .keras or .h5 file, or a folder of these. DATA is a task folder, a folder of
    shards, an .npz, or class folders of images.
    """
    rows = show("ranking", pgdl.rank(**arguments), style, tables.ranking)
    finish([row for row in rows if row["status"] == "failed"])


@click.command()
@click.argument("submissions")
@click.option("--task", "tasks", multiple=True, metavar="TASK", help="Repeatable.  [default: the bundled task]")
@click.option("--trust", is_flag=True, help="Run entries unconfined, with all of your own access.")
@scoring_options
@out_option
@running_options()
def leaderboard(style: str, **arguments: Any) -> None:
    """Rank a folder of entries by their mean score.

    An entry is a kit folder or zip, a .py plugin, or ready .predict files. Each runs in a sandbox.
    """
    rows = show("leaderboard", pgdl.leaderboard(**arguments), style, tables.leaderboard)
    for row in rows:
        report_failures(row["submission"], (f | {"model": f"{f['task']}/{f['model']}"} for f in row["failures"]))
    finish([row for row in rows if row["status"] != "ok"])
