"""`pgdl tasks import`."""

from typing import Any

import click

import pgdl
from pgdl.cli.data_options import data_options
from pgdl.cli.model_options import loader_option
from pgdl.cli.options import worker_options
from pgdl.cli.output import finish
from pgdl.formats.manifest import read_manifest


@click.command("import")
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@click.option("--table", metavar="RUNS.csv", help="A row for each run.  [default: that of a KerasTuner folder]")
@click.option("--train", required=True, metavar="DATA", help="Just the examples that the models were trained on.")
@click.option(
    "--test",
    metavar="DATA",
    help="Compute both accuracies, the test accuracy on this. Of data with splits, its test or validation split.",
)
@click.option("--out", required=True, metavar="DIR", help="The task's folder.")
@loader_option
@click.option("--hypermodel", metavar="FILE.py:FUNCTION", help="What KerasTuner built its models with.")
@click.option("--model-column", metavar="COLUMN", help="The column that names the models.")
@click.option("--train-accuracy", metavar="COLUMN", help="Keep this column, even where the models give other values.")
@click.option("--test-accuracy", metavar="COLUMN", help="[default: one of test accuracy, or else of validation]")
@click.option("--train-error", metavar="COLUMN", help="In place of --train-accuracy.")
@click.option("--test-error", metavar="COLUMN", help="In place of --test-accuracy.")
@click.option("--units", type=click.Choice(["fraction", "percent"]), help="Of those columns.  [default: by the values]")
@click.option(
    "--hyperparameter",
    "hyperparameters",
    metavar="COLUMN",
    multiple=True,
    help="Repeatable.  [default: all that vary, but for ids, times, states, seeds and results]",
)
@click.option("--test-size", type=int, metavar="N", help="Examples behind the table's test accuracy.  [default: 10000]")
@click.option(
    "--tolerance",
    type=float,
    default=0.05,
    show_default=True,
    help="How far below the table a model's accuracy may be.",
)
@data_options
@worker_options(time_limit=86400)
def import_task(**arguments: Any) -> None:
    """Make a task of your own models and table of runs.

    MODEL is a .keras, .h5 or .onnx file, a PGDL, timm, Hugging Face or KerasTuner folder, any file that --loader opens,
    or a folder of these, such as runs for runs/NAME/model.keras. DATA is an .npz, class folders of images, a CSV or
    Parquet table, or a task folder. Models and data stay where they are.

    The table is a CSV, TSV, Parquet or Excel file, as pandas, Weights & Biases, MLflow, Optuna or a spreadsheet exports
    it. It has a column that names the models, their hyperparameters, and a test or validation accuracy.
    """
    task = pgdl.import_task(**arguments)
    click.echo(task)
    manifest = read_manifest(task)
    finish(bool(manifest and manifest.unusable))
