"""The pNML paper's experiments: Table 5 on MNIST as described, and the rest on a small residual network."""

from pathlib import Path

import click
import numpy as np

import pgdl
from pgdl import toolkit
from pgdl_measures import pnml

RECIPE = Path(__file__).parents[1] / "tasks/pnml-residual.toml"


def train_perceptron(data):
    """784-10-10, for 100 epochs at the paper's rates. Inputs are standardized."""
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    scaling = layers.Rescaling(float(1 / data.x.std()), float(-data.x.mean() / data.x.std()))
    model = keras.Sequential(
        [keras.Input((28, 28)), scaling, layers.Flatten(), layers.Dense(10, "relu"), layers.Dense(10)]
    )
    rate = keras.optimizers.schedules.PiecewiseConstantDecay([40 * 469, 80 * 469], [1e-2, 1e-3, 1e-4])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(rate, 0.9, weight_decay=1e-4), loss, steps_per_execution=469)
    model.fit(data.x, data.y, 128, 100, verbose=0)
    return pgdl.Network(model)


def show(name, frame):
    """With losses and regrets in base 10, as in the paper."""
    nats = [column for column in frame if "loss" in column or column == "regret"]
    frame[nats] /= np.log(10)
    print(f"\n{name}, {frame.attrs['inputs']} inputs\n{frame.round(3).to_string(index=False)}", flush=True)


@click.command()
@click.argument("parts", nargs=-1, required=True, type=click.Choice(["mnist", "cifar"]))
@click.option("--mnist", default="mnist", help="A path that stands in for the Keras data set.")
@click.option("--cifar", default="cifar10", help="Likewise.")
@click.option("--out", type=click.Path(path_type=Path), default="pnml-results")
def main(parts, mnist, cifar, out):
    toolkit.start_keras()
    if "mnist" in parts:
        net, tuning = train_perceptron(pgdl.load_data(mnist)), pnml.Tuning(learning_rate=1e-4)
        show("mnist", pnml.run_experiment("twice-universal", net, mnist, samples=1000, tuning=tuning, out=out))
    if "cifar" in parts:
        task = pgdl.build_task(RECIPE, out, data=cifar)
        for name, samples in {"performance": 1000, "ood": 300, "adversarial": 300, "random-labels": 300}.items():
            tuning = pnml.Tuning(epochs=6 if name == "random-labels" else 10, learning_rate=0.01)
            options = {"other": mnist, "samples": samples, "tuning": tuning, "training_epochs": 60, "out": out}
            show(name, pnml.run_experiment(name, task / "model_0", task, **options))


if __name__ == "__main__":
    main()
