"""The paper's five experiments. Losses and regrets are in nats."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np

import pgdl
from pgdl import Array, Tensor, ops, toolkit
from pgdl_measures.pnml import figures
from pgdl_measures.pnml.detection import separation
from pgdl_measures.pnml.learner import PAPER_TUNING, Prediction, Tuning, predict, twice_universal
from pgdl_measures.pnml.retraining import retrain, small_network

if TYPE_CHECKING:
    import pandas as pd

RANDOM_SHARES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
STRENGTHS = (0.0, 0.001, 0.005, 0.01, 0.05, 0.1)  # for inputs that span [-1, 1]


class Findings(NamedTuple):
    rows: list[dict[str, Any]]  # of the table
    figure: Any


@dataclass(frozen=True)
class Setup:
    net: pgdl.Network
    train: pgdl.Data
    test: pgdl.Data
    layers: Sequence[int]
    tuning: Tuning
    training_epochs: int
    other: Array | None

    def learn(self, title: str, x: Array, layers: int | Sequence[int] | None = None) -> Prediction:
        """By default it trains the last two layers if both are dense, and else the last."""
        dense = sum(layer.kernel.ndim == 2 for layer in self.net.layers[-2:])
        layers = (self.layers or max(1, dense)) if layers is None else layers
        with toolkit.progress(title, len(x) * np.size(layers)) as advance:
            return predict(self.net, self.train, x, layers, self.tuning, advance)

    def erm(self, x: Array) -> Prediction:
        return predict(self.net, self.train, x, 0)


def run_experiment(
    name: str,
    model: str | Path | pgdl.Network | None = None,
    data: str | Path | None = None,
    *,
    other: str | Path | None = None,
    samples: int = 500,
    layers: Sequence[int] = (),
    tuning: Tuning = PAPER_TUNING,
    training_epochs: int = 150,
    seed: int = 0,
    out: str | Path | None = None,
    loader: toolkit.Loader | None = None,
    **reading: Unpack[toolkit.Reading],
) -> "pd.DataFrame":
    """The experiment's table, on `samples` test inputs. With `out`, also its JSON, CSV and figure there.

    `data` has a training and a test split. With neither it nor a model, a model of the bundled task is used; with
    data alone, a small network is trained first.
    """
    import pandas as pd

    if name not in EXPERIMENTS:
        raise pgdl.InputError(f"unknown experiment {name!r}; known: {', '.join(EXPERIMENTS)}.")
    if out is not None:
        toolkit.reserve_files(out, name, figure=True)
    if data is None:
        task = pgdl.open_task(
            Path(model).absolute().parent if isinstance(model, str | Path) and Path(model).is_dir() else None
        )
        model, data = model or task.models[max(task.models, key=lambda key: _size(task.models[key]))], task.path
    model = model or _trained_on(pgdl.load_data(data, seed=seed, **reading), training_epochs)
    trained = toolkit.open_trained(model, data, seed=seed, loader=loader, test=data, **reading)
    test = trained.examples(data)
    if np.array_equal(test.x, trained.data.x):
        raise pgdl.InputError(f"{data}: has no test split. Add x_test and y_test, or keep folders train and test.")
    unusual = None if other is None else _resized(toolkit.read_inputs(other), trained, samples, seed)
    setup = Setup(trained.network, trained.data, test.sample(samples), layers, tuning, training_epochs, unusual)
    rows, figure = EXPERIMENTS[name](setup)
    frame = pd.DataFrame(rows)
    frame.attrs.update(unit="nats", inputs=len(setup.test), layers=list(layers), seed=seed, **vars(tuning))
    if out is not None:
        toolkit.save_frame(out, name, frame, figure)
    return frame


def performance(setup: Setup) -> Findings:
    """Table 1, and figures 1 and 2."""
    x, y = setup.test.x, setup.test.y
    erm, pnml = setup.erm(x), setup.learn("pNML", x)
    learners = {"ERM": erm.log_genie, "pNML": pnml.log_probabilities}
    rows = [{"learner": name} | quality for name, quality in _qualities(erm, pnml, y).items()]
    losses = {name: _losses(logs, y) for name, logs in learners.items()}
    right = {name: logs.argmax(axis=1) == y for name, logs in learners.items()}
    return Findings(rows, figures.performance(losses, right, pnml.regret))


def random_labels(setup: Setup) -> Findings:
    """Table 2: the architecture is trained anew for each share of random labels."""
    rng, train, rows = setup.train.rng("random labels"), setup.train, []
    draws, random = rng.random(len(train)), rng.integers(0, setup.net.classes, len(train))
    for share in RANDOM_SHARES:
        noisy = replace(train, y=np.where(draws < share, random, train.y))
        net = retrain(setup.net, noisy, setup.training_epochs, f"Training with {share:.0%} random labels")
        row = _comparison(replace(setup, net=net, train=noisy), setup.test.x)[0]
        rows.append({"random_share": share, "train_accuracy": net.accuracy(noisy)} | row)
    return Findings(rows, figures.trends(rows, "random_share", "share of random training labels"))


def ood(setup: Setup) -> Findings:
    """Table 3 and figure 3. With no second data set, the test inputs turned upside down and inverted stand in."""
    x, train = setup.test.x, setup.train.x
    sets = {"test": x, "noise": setup.train.rng("noise").normal(train.mean(), train.std(), x.shape).astype(np.float32)}
    sets |= {"inverted": train.max() + train.min() - x[:, ::-1]} if setup.other is None else {"other": setup.other}
    scores = {}
    for name, inputs in sets.items():
        second, first = np.sort(setup.erm(inputs).probabilities, axis=1)[:, -2:].T
        regret = setup.learn(name, inputs).regret
        scores[name] = {"max probability": first, "1 - p2/p1": 1 - second / first, "regret": regret}
    rows = [
        {"inputs": name, "score": score} | separation(sign * scores["test"][score], sign * scores[name][score])
        for name in list(sets)[1:]
        for score, sign in zip(scores[name], (-1, -1, 1), strict=True)
    ]
    return Findings(rows, figures.detection(scores))


def adversarial(setup: Setup) -> Findings:
    """Table 4: FGSM with the gradients of a second, independently trained model."""
    surrogate = retrain(setup.net, setup.train, setup.training_epochs, "Training the attacker's model")
    low, high = setup.train.x.min(), setup.train.x.max()
    directions = np.sign(surrogate.map(_loss_slope, setup.test.x, setup.test.y, passes=3, site=surrogate.sites[0]))
    rows, regrets = [], []
    for strength in STRENGTHS:
        row, regret = _comparison(setup, np.clip(setup.test.x + strength * (high - low) / 2 * directions, low, high))
        regrets.append(regret)
        rows.append({"epsilon": strength} | row | separation(regrets[0], regret))
    return Findings(rows, figures.trends(rows, "epsilon", "strength of the attack"))


def twice_universality(setup: Setup) -> Findings:
    """Table 5. By default the classes are no layer, the last one and the last two."""
    counts = list(setup.layers) or list(range(min(2, len(setup.net.layers)) + 1))
    learners = {f"{n} layer{'s' * (n != 1)}": setup.learn(f"{n} trained", setup.test.x, n) for n in counts}
    learners["twice universal"] = twice_universal(list(learners.values()))
    rows = [{"learner": name} | _quality(p.log_probabilities, setup.test.y) for name, p in learners.items()]
    return Findings(rows, figures.learners(rows))


EXPERIMENTS: dict[str, Callable[[Setup], Findings]] = {
    "performance": performance,
    "random-labels": random_labels,
    "ood": ood,
    "adversarial": adversarial,
    "twice-universal": twice_universality,
}


def _losses(logs: Array, y: Array) -> Array:
    return np.asarray(-logs[np.arange(len(y)), y])


def _quality(logs: Array, y: Array, agrees: Array | None = None) -> dict[str, float]:
    losses, right = _losses(logs, y), logs.argmax(axis=1) == y if agrees is None else agrees[np.arange(len(y)), y]
    return {"accuracy": float(right.mean()), "loss": float(losses.mean()), "loss_spread": float(losses.std())}


def _qualities(erm: Prediction, pnml: Prediction, y: Array) -> dict[str, dict[str, float]]:
    genie = _quality(pnml.log_genie, y, pnml.genie_agrees)
    return {"ERM": _quality(erm.log_genie, y), "pNML": _quality(pnml.log_probabilities, y), "genie": genie}


def _comparison(setup: Setup, x: Array) -> tuple[dict[str, float], Array]:
    pnml = setup.learn("pNML", x)
    qualities = _qualities(setup.erm(x), pnml, setup.test.y)
    row = {f"{name.lower()}_{key}": qualities[name][key] for key in ("accuracy", "loss") for name in qualities}
    return row | {"regret": float(pnml.regret.mean())}, pnml.regret


def _loss_slope(f: pgdl.Forward, x: Tensor, y: Tensor, *, site: pgdl.Site) -> Tensor:
    trace, gradients = f.linearize(x, [site])
    own = ops.one_hot(y, trace[-1].shape[1])
    # The direction of softmax - own, which itself rounds to zero on a confident example.
    return gradients(ops.softmax(trace[-1] - 1e30 * own) - own)[0]


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.iterdir())


def _trained_on(data: pgdl.Data, epochs: int) -> pgdl.Network:
    shape = data.x.shape[1:] + (1,) * (data.x.ndim == 3)
    toolkit.start_keras(hurry=False)
    untrained = pgdl.Network(small_network(shape, int(data.y.max()) + 1))
    return retrain(untrained, toolkit.conform(untrained, data), epochs, "Training a small network")


def _resized(x: Array, trained: toolkit.Trained, samples: int, seed: int) -> Array:
    """A second data set, at the size and in the colours of the first."""
    x, shape = x[np.random.default_rng(seed).permutation(len(x))[:samples]], trained.network.input_shape
    if len(shape) == 3 and x.ndim in (3, 4):
        images = x.reshape(*x.shape[:3], -1).astype(np.float32)
        images = images if images.shape[3] == shape[2] else images.mean(axis=3, keepdims=True).repeat(shape[2], axis=3)
        x = ops.convert_to_numpy(ops.image.resize(images, shape[:2], antialias=True)).astype(x.dtype)
    return trained.prepare(x)
