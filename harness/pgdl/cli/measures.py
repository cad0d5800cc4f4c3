"""`pgdl measures`."""

import json
from pathlib import Path
from typing import Any

import click

import pgdl
from pgdl.cli.options import format_option, running_options
from pgdl.cli.output import finish, print_table, show
from pgdl.plugins import catalogue as plugins
from pgdl.progress import printable
from pgdl.report import measure_tables, tables


@click.group()
def measures() -> None:
    """List, explain, create and check measures."""


@measures.command("list")
@format_option
def list_measures(style: str) -> None:
    """The installed measures."""
    for fault in plugins.faults():
        click.echo(printable(fault), err=True)
    rows = [plugins.summary(*claim) for claims in plugins.catalogue().values() for claim in claims]
    if style == "table":  # without pandas, which takes longer to import than all the rest
        print_table(measure_tables.measures(rows, {}))
    else:
        from pgdl.report.files import frame_of

        show("measures", frame_of(rows), style, measure_tables.measures)


@measures.command("show")
@click.argument("name", metavar="M")
@click.option("--format", "style", type=click.Choice(["text", "json"]), default="text", show_default=True)
def show_measure(name: str, style: str) -> None:
    """A measure's definition and parameters.

    M is a name from `pgdl measures list`, or a .py file.
    """
    from pgdl.workflows.describe import describe_measures

    found = describe_measures(name)
    if style == "json":
        click.echo(json.dumps({"measures": found}, indent=1))
        return
    for item in found:
        click.echo(printable(f"{item['name']} (from {item['plugin']})\n\n{item['doc']}\n"))
        if item["needs"]:
            click.echo(f"Needs: {', '.join(item['needs'])}.\n")
        if item["parameters"]:
            print_table(measure_tables.parameters(item))


@measures.command()
@click.argument("name")
@click.option("--out", type=click.Path(path_type=Path), default=".", metavar="DIR", help="Where to make its folder.")
def new(name: str, out: Path) -> None:
    """Write an installable plugin package, with a test."""
    from pgdl.plugins.scaffold import new_plugin

    folder = new_plugin(name, out)
    click.echo(f"Wrote {folder}. Its README.md has the commands that install, test and score it.")


@measures.command()
@click.argument("measure", metavar="M")
@running_options()
def check(style: str, **arguments: Any) -> None:
    """Try a measure on tiny models of every family.

    M is a .py file or an installed measure's name. To pass, it must give the same finite number twice, and again on
    each other back end that is installed, and leave the weights and the data alone.
    """
    rows = show("checks", pgdl.check_measure(**arguments), style, tables.measure_checks)
    finish([row for row in rows if not row["passed"]])
