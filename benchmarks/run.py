"""Time pgdl. Run `python benchmarks/run.py --help`, on an idle machine."""

import os
import tempfile
from pathlib import Path

import click

from pgdl import toolkit
from pgdl.running.machine import cores
from time_commands import commands, scale
from time_measures import authors, measures
from time_pnml import pnml

PARTS = {part.__name__: part for part in (commands, authors, measures, pnml, scale)}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option(
    "--shape", "shapes", multiple=True, default=["small", "vgg", "nin", "batch-norm", "102-classes"], help="Or largest."
)
@click.option("--measure", "chosen", multiple=True, help="For `measures`; by default every one.")
@click.option("--beside", multiple=True, metavar="MEASURE=PATH", help="For `authors`: a kit submission to time too.")
@click.option(
    "--kit",
    nargs=2,
    metavar="PYTHON INGESTION_PROGRAM",
    help="Run those with this Python and the starting kit's loader.",
)
@click.option("--work", type=click.Path(path_type=Path), help="Keep the generated tasks here for the next run.")
def main(parts, work, **options):
    """Print the timings of these parts, or of all, as Markdown tables."""
    toolkit.start_keras()
    print(f"{cores()} cores")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        for part in parts or PARTS:
            PARTS[part](work=work or Path(scratch), **options)


if __name__ == "__main__":
    main()
