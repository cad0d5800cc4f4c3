"""`pgdl pnml`."""

import functools
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

import pgdl
from pgdl import toolkit
from pgdl_measures.pnml.analytic import predict_analytic
from pgdl_measures.pnml.experiments import EXPERIMENTS, run_experiment
from pgdl_measures.pnml.learner import Tuning, predict


def _learner_options(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        tuning = Tuning(**{field.name: arguments.pop(field.name) for field in fields(Tuning)})
        toolkit.start_keras()
        try:
            command(tuning=tuning, **arguments)
        except (pgdl.Undefined, pgdl.Unsupported) as error:
            raise click.ClickException(str(error)) from None

    layers = "How many trailing layers to train; 0 is ERM. Repeat it for the twice universal learner."
    options: list[Any] = [click.option("--layers", type=click.IntRange(0), multiple=True, metavar="N", help=layers)]
    options += [
        click.option(f"--{f.name.replace('_', '-')}", default=f.default, show_default=True) for f in fields(Tuning)
    ]
    options += [click.option("--seed", type=click.IntRange(0), default=0, show_default=True), toolkit.format_option]
    options += [toolkit.loader_option, toolkit.data_options]
    return functools.reduce(lambda wrapped, option: option(wrapped), reversed(options), run)


@click.group()
def pnml() -> None:
    """Deep pNML: predictions with their regret, and the paper's experiments."""


@pnml.command("predict")
@click.argument("model")
@click.option("--train", required=True, metavar="DATA", help="The model's training set.")
@click.option("--inputs", required=True, metavar="DATA", help="What to predict; labels are ignored.")
@click.option("--analytic", is_flag=True, help="Use the closed form for the last layer, with no training.")
@_learner_options
def predict_command(
    model: str,
    train: str,
    inputs: str,
    analytic: bool,
    layers: tuple[int, ...],
    tuning: Tuning,
    seed: int,
    style: str,
    **reading: Any,
) -> None:
    """The pNML probabilities and the regret, in nats, of each input. By default the last layer is trained."""
    if analytic and layers not in ((), (1,)):
        raise click.UsageError("--analytic is for the last layer alone. Leave out --layers.")
    trained = toolkit.open_trained(model, train, seed=seed, test=inputs, **reading)
    arguments = trained.network, trained.data, trained.inputs(inputs)
    with toolkit.progress("Fine-tuning", len(arguments[2]) * max(1, len(layers))) as advance:
        prediction = predict_analytic(*arguments) if analytic else predict(*arguments, layers or 1, tuning, advance)
    frame, notes = prediction.to_frame(), ["Regrets are in nats. JSON and CSV have every probability."]
    if analytic:  # its softmax is of features scaled to unit length, and so predicts nothing
        own = predict(*arguments, layers=0).to_frame()
        frame = frame.assign(**{column: own[column] for column in ("label", "probability", "probabilities")})
        notes.append("The closed form scores how unfamiliar an input is; labels and probabilities are the model's own.")
    toolkit.show_frame("predictions", frame, style, notes)


@pnml.command()
@click.argument("name", type=click.Choice(list(EXPERIMENTS)))
@click.option("--model", metavar="MODEL", help="[default: one of the bundled task's, or one trained on DATA]")
@click.option("--data", metavar="DATA", help="With a training and a test split; a path, or a Keras data set's name.")
@click.option("--other", metavar="DATA", help="The second data set of `ood`.")
@click.option("--samples", type=click.IntRange(2), default=500, show_default=True, help="Test inputs.")
@click.option(
    "--training-epochs", type=click.IntRange(1), default=150, show_default=True, help="At most, for new models."
)
@click.option("--out", type=click.Path(path_type=Path), default="pnml-results", show_default=True, metavar="DIR")
@_learner_options
def experiment(style: str, **arguments: Any) -> None:
    """Run one of the paper's experiments, and write its table and figure."""
    name, out = arguments["name"], arguments["out"]
    notes = [f"Losses and regrets are in nats. The figure is {out / name}.png."]
    toolkit.show_frame(name, run_experiment(**arguments), style, notes)
