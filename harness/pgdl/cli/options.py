"""Options that several commands share."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pgdl.errors import InputError

Command = Callable[..., Any]


def _all_of(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda wrapped, option: option(wrapped), reversed(options), command)


def _post_mortem(command: Command) -> Command:
    @functools.wraps(command)
    def run(**arguments: Any) -> Any:
        try:
            return command(**arguments)
        except (InputError, click.exceptions.Exit):
            raise
        except Exception as error:
            if not (arguments["debug"] and sys.stdin.isatty()):
                raise
            import pdb
            import traceback

            traceback.print_exc()
            pdb.post_mortem(error.__traceback__)
            raise click.exceptions.Exit(1) from None

    return run


def measure_option(default: str) -> Callable[[Command], Command]:
    help = (
        "A name from `pgdl measures list`, all, a .py file, or a folder or zip with a complexity.py. Repeatable. "
        f"Parameters follow as name:key=value,...; key=1/2/3 sweeps one. {default}"
    )
    return click.option("-m", "--measure", "measures", multiple=True, metavar="M", help=help)


format_option = click.option(
    "--format",
    "style",
    type=click.Choice(["table", "json", "csv", "markdown", "latex"]),
    default="table",
    show_default=True,
)
out_option = click.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", help="Also write JSON, CSV and a report here."
)
scoring_options = _all_of(
    click.option(
        "--metric",
        type=click.Choice(["cmi", "cmi-v1"]),
        default="cmi",
        show_default=True,
        help="The competition's final scorer, or that of July 2020.",
    ),
    click.option(
        "--target",
        type=click.Choice(["gap", "test-error"]),
        default="gap",
        show_default=True,
        help="What a measure should predict. The gap is training minus test accuracy.",
    ),
    click.option(
        "--permutations",
        type=int,
        metavar="N",
        help="Draws for chance levels and intervals; 0 for none.  [default: 1000, or fewer on large tasks]",
    ),
)


def running_options(time_limit: float = 300) -> Callable[[Command], Command]:
    seed_option = click.option("--seed", type=int, default=0, show_default=True, help="For samples and noise.")
    return _all_of(format_option, seed_option, worker_options(time_limit))


def worker_options(time_limit: float) -> Callable[[Command], Command]:
    return _all_of(
        click.option("-j", "--jobs", type=int, metavar="N", help="Worker processes.  [default: to suit the machine]"),
        click.option(
            "--time-limit",
            type=float,
            default=time_limit,
            show_default=True,
            metavar="SECONDS",
            help="For a measure on a model.",
        ),
        click.option("--memory-limit", metavar="SIZE", help="For each worker, such as 4GB.  [default: 80% of memory]"),
        click.option(
            "--no-cache",
            "cache",
            is_flag=True,
            callback=lambda _context, _option, given: not given,
            help="Neither read nor store results.",
        ),
        click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
        click.option("--debug", is_flag=True, help="Run in this process, uncached and with no limits, for pdb."),
        _post_mortem,
    )
