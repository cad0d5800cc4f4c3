"""`pgdl layers`."""

from pathlib import Path
from typing import Any

import click

import pgdl
from pgdl import toolkit
from pgdl_measures.layerwise.figure import plot_layers
from pgdl_measures.layerwise.terms import MEANINGS, by_layer


@click.command()
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@click.option("--train", metavar="DATA", help="Their training set.  [default: that of the task that holds them]")
@click.option("--samples", type=click.IntRange(1), metavar="N", help="Examples to use.  [default: 1000]")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="Also write the table and a figure here.")
@toolkit.loader_option
@toolkit.data_options
@toolkit.format_option
def layers(
    models: tuple[str, ...], train: str | None, samples: int | None, out: Path | None, style: str, **options: Any
) -> None:
    """Noise stability, norms, alpha and margins, layer by layer."""
    import pandas as pd

    if out:
        toolkit.reserve_files(out, "layers", figure=True)
    tables = {}
    for model in models:
        try:
            trained = toolkit.open_trained(model, train or _task_of(model), **options)
            tables[model] = by_layer(trained.network, trained.data, samples=samples)
        except (pgdl.Undefined, pgdl.Unsupported) as error:
            raise click.ClickException(toolkit.printable(f"{model}: {error}")) from None
    table = pd.concat(tables, names=["model"]).reset_index(level=0).reset_index(drop=True)
    table = table if len(tables) > 1 else table.drop(columns="model")
    if out:
        toolkit.save_frame(out, "layers", table, plot_layers(table))
    notes = [f"{term}: {meaning}." for term, meaning in MEANINGS.items() if table[term].notna().any()]
    toolkit.show_frame("layers", table, style, notes, digits=3)


def _task_of(model: str) -> Path:
    try:
        return pgdl.open_task(Path(model).parent).path
    except pgdl.InputError:
        raise pgdl.InputError(f"{model}: is not in a task's folder. Give its training data with --train.") from None
