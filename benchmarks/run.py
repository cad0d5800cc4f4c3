"""Time pgdl. Run `python benchmarks/run.py --help`, on an idle machine."""

import os
import tempfile
from pathlib import Path

import click

from pgdl import toolkit
from pgdl.running.machine import cores
from time_commands import commands, scale
from time_measures import authors, measures
from time_peers import peers
from time_pnml import pnml
from time_pretrained import pretrained

PARTS = {part.__name__: part for part in (commands, authors, measures, pnml, scale, pretrained, peers)}
USUAL = ("commands", "authors", "measures", "pnml", "scale")  # the others need files from elsewhere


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
@click.option("--cifar", metavar="DATA", help="For `pretrained` and `peers`: CIFAR-10.")
@click.option("--texts", metavar="CSV", help="For `pretrained`: a table with no header, whose last column is English.")
@click.option("--peers", "peer_folder", type=click.Path(path_type=Path), help="For `peers`: see time_peers.py.")
@click.option("--resnet", metavar="FILE", help="For `peers`: ResNet-20's weights, as safetensors.")
@click.option("--examples", type=int, help="For `pretrained`.")
@click.option("--only", help="For `pretrained` and `peers`: just the cases with this in their names.")
@click.option("--work", type=click.Path(path_type=Path), help="Keep the generated tasks here for the next run.")
def main(parts, work, **options):
    """Print the timings of these parts, or of all that need no other files, as Markdown tables."""
    if set(parts or USUAL) & set(USUAL):
        toolkit.start_keras()
    print(f"{cores()} cores")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        for part in parts or USUAL:
            PARTS[part](work=work or Path(scratch), **options)


if __name__ == "__main__":
    main()
