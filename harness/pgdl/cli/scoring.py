"""`pgdl score`, `pgdl compare` and `pgdl predict`."""

from pathlib import Path
from typing import Any

import click

import pgdl
from pgdl.cli.model_options import loader_option
from pgdl.cli.options import measure_option, out_option, running_options, scoring_options
from pgdl.cli.output import finish, report_failures, show
from pgdl.report import tables

_DEFAULT = " [default: geometric-mean-noise-stability]"
_predictions_option = click.option(
    "--predictions", multiple=True, metavar="DIR", help="Score existing .predict files. Repeatable."
)


@click.command()
@click.argument("tasks", nargs=-1, metavar="[TASK]...")
@measure_option(_DEFAULT)
@_predictions_option
@scoring_options
@out_option
@loader_option
@running_options()
def score(style: str, **arguments: Any) -> None:
    """Score measures against the models' generalization.

    TASK is a task's folder, an input_data folder or an archive's root. With none, the bundled task. `pgdl tasks import`
    makes a task of your own models.
    """
    rows = show("scores", pgdl.score(**arguments), style, tables.scores)
    report_failures(row | failure for row in rows for failure in row["failures"])
    finish([row for row in rows if row["partial"]])


@click.command()
@click.argument("tasks", nargs=-1, metavar="[TASK]...")
@measure_option("")
@_predictions_option
@scoring_options
@loader_option
@running_options()
def compare(style: str, **arguments: Any) -> None:
    """Tell whether one measure scores better than another.

    Gives the first measure's score minus each other's, with the 95% interval of that difference.
    """
    frame = pgdl.compare(**arguments)
    show("differences", frame, style, tables.differences)
    report_failures(frame.attrs["failures"])
    finish(frame.attrs["failures"])


@click.command()
@click.argument("tasks", nargs=-1, metavar="[TASK]...")
@measure_option(_DEFAULT)
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="Write <task>.predict files here.")
@loader_option
@running_options()
def predict(style: str, **arguments: Any) -> None:
    """Compute a measure's values; needs no reference data."""
    failed = [row for row in show("results", pgdl.predict(**arguments), style, tables.results) if row["value"] is None]
    report_failures(failed)
    finish(failed)
