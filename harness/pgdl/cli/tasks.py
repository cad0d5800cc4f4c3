"""`pgdl tasks` and `pgdl cache`."""

import json
from typing import Any

import click

import pgdl
from pgdl.cli.model_options import loader_option
from pgdl.cli.options import format_option, running_options
from pgdl.cli.output import finish, show
from pgdl.cli.task_import import import_task
from pgdl.report import tables

_root_option = click.option(
    "--out", default=".", metavar="DIR", show_default=True, help="The folder for input_data and reference_data."
)


@click.group()
def tasks() -> None:
    """List, check, import, train, download and export tasks."""


tasks.add_command(import_task)


@tasks.command("list")
@click.argument("tasks", nargs=-1, metavar="[TASK]...")
@format_option
def list_tasks(tasks: tuple[str, ...], style: str) -> None:
    """The tasks in these folders, or the bundled one."""
    show("tasks", pgdl.list_tasks(tasks), style, tables.tasks)


@tasks.command()
@click.argument("tasks", nargs=-1, metavar="[TASK]...")
@click.option("--tolerance", type=float, default=0.005, show_default=True, help="On the training accuracy.")
@loader_option
@running_options(time_limit=86400)
def check(style: str, **arguments: Any) -> None:
    """Read every file, and recompute each training accuracy."""
    rows = show("checks", pgdl.check_task(**arguments), style, tables.task_checks)
    finish([row for row in rows if not row["passed"]])


@tasks.command()
@click.argument("recipe")
@_root_option
@click.option("--data", metavar="DATA", help="A path that stands in for the recipe's data set.")
@click.option("-j", "--jobs", type=click.IntRange(1), metavar="N", help="Models at once.  [default: one a core]")
def build(**arguments: Any) -> None:
    """Train the grid of models in a TOML recipe; run it again to resume."""
    click.echo(pgdl.build_task(**arguments))


@tasks.command()
@click.argument("name")
@_root_option
@click.option("--url", help="A mirror: the address of a folder that holds the archives.")
def fetch(**arguments: Any) -> None:
    """Download one of the competition's tasks, such as task1_v4."""
    click.echo(pgdl.fetch_task(**{key: value for key, value in arguments.items() if value}))


@tasks.command()
@click.argument("tasks", nargs=-1, metavar="[TASK]...")
@click.option("--out", metavar="PATH", help="A .zip, or a folder for <task>-codabench.zip.  [default: .]")
@click.option("--title")
@click.option(
    "--docker-image", metavar="NAME", help="Built from the bundle's Dockerfile.  [default: pgdl-worker:latest]"
)
@click.option("--time-limit", type=float, default=300, show_default=True, metavar="SECONDS", help="For each model.")
@click.option("--queue", metavar="VHOST", help="A Codabench queue of your own. The default one stops a run at 600 s.")
def export(**arguments: Any) -> None:
    """Write a Codabench competition bundle."""
    click.echo(pgdl.export_task(**{key: value for key, value in arguments.items() if value is not None}))


@click.group()
def cache() -> None:
    """Inspect or empty the store of results."""


@cache.command()
@click.option("--format", "style", type=click.Choice(["text", "json"]), default="text", show_default=True)
def info(style: str) -> None:
    """Where the cache is, and how much it holds."""
    from pgdl.running.cache import cache_info

    found = cache_info()
    click.echo(
        json.dumps(found) if style == "json" else "{folder}: {results:,} results, {bytes:,} bytes".format(**found)
    )


@cache.command()
@click.option("--failures", is_flag=True, help="Only forget leaderboard entries' failures, so that they run again.")
def clear(failures: bool) -> None:
    """Delete every stored result."""
    from pgdl.running.cache import clear_cache, clear_shelf

    if failures:
        clear_shelf("failures")
    else:
        clear_cache()
    click.echo("No failure is remembered." if failures else "The cache is empty.")
