"""The paper's five experiments. Losses and regrets are in nats."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

import pgdl
from pgdl import Array, Tensor, ops
from pgdl_measures.pnml import figures
from pgdl_measures.pnml.detection import separation
from pgdl_measures.pnml.prediction import Prediction, twice_universal
from pgdl_measures.pnml.retraining import retrain
from pgdl_measures.pnml.setup import Setup
from pgdl_measures.softmax import log_softmax

RANDOM_SHARES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
STRENGTHS = (0.0, 0.001, 0.005, 0.01, 0.05, 0.1)  # for inputs that span [-1, 1]
_TEMPERATURES = np.geomspace(0.1, 1000, 401)


class Findings(NamedTuple):
    rows: list[dict[str, Any]]  # of the table
    figure: Any


class _Outcome(NamedTuple):
    """Of one learner, at each test input."""

    losses: Array
    right: Array

    @classmethod
    def of(cls, logs: Array, y: Array, agrees: Array | None = None) -> "_Outcome":
        rows = np.arange(len(y))
        return cls(-logs[rows, y], logs.argmax(axis=1) == y if agrees is None else agrees[rows, y])

    def row(self) -> dict[str, float]:
        loss, spread = float(self.losses.mean()), float(self.losses.std())
        return {"accuracy": float(self.right.mean()), "loss": loss, "loss_spread": spread}


def performance(setup: Setup) -> Findings:
    """Table 1, and figures 1 and 2."""
    pnml = setup.learn("pNML", setup.test.x)
    outcomes = _outcomes(setup, setup.test.x, pnml)
    rows = [{"learner": name} | outcome.row() for name, outcome in outcomes.items()]
    losses, right = ({name: outcomes[name][part] for name in ("ERM", "pNML")} for part in range(2))
    return Findings(rows, figures.performance(losses, right, pnml.regret))


def random_labels(setup: Setup) -> Findings:
    """Table 2: the architecture is trained anew for each share of random labels."""
    rng, train, rows = setup.train.rng("random labels"), setup.train, []
    draws, random = rng.random(len(train)), rng.integers(0, setup.net.classes, len(train))
    for share in setup.random_shares:
        noisy = replace(train, y=np.where(draws < share, random, train.y))
        net = retrain(setup.net, noisy, setup.training, f"Training with {share:.0%} random labels")
        row = _comparison(replace(setup, net=net, train=noisy), setup.test.x)[0]
        rows.append({"random_share": share, "train_accuracy": net.accuracy(noisy)} | row)
    return Findings(rows, figures.trends(rows, "random_share", "share of random training labels"))


def ood(setup: Setup) -> Findings:
    """Table 3 and figure 3. With no second data set, the test inputs turned upside down and inverted stand in."""
    _require_continuous_inputs(setup)
    x, train = setup.test.x, setup.train.x
    sets = {"test": x, "noise": setup.train.rng("noise").normal(train.mean(), train.std(), x.shape).astype(np.float32)}
    sets |= {"inverted": train.max() + train.min() - x[:, ::-1]} if setup.other is None else {"other": setup.other}
    scores = {}
    for name, inputs in sets.items():
        logits = setup.net.logits(inputs).astype(np.float64)
        second, first = np.sort(np.exp(log_softmax(logits)), axis=1)[:, -2:].T
        scores[name] = {
            "max probability": first,
            "1 - p2/p1": 1 - second / first,
            "regret": setup.learn(name, inputs).regret,
            "max logit": logits.max(axis=1),
            "energy": -np.logaddexp.reduce(logits, axis=1),
        }
    signs = {score: 1 if score in ("regret", "energy") else -1 for score in scores["test"]}  # unfamiliar is then higher
    rows = [
        {"inputs": name, "score": score} | separation(sign * scores["test"][score], sign * scores[name][score])
        for name in list(sets)[1:]
        for score, sign in signs.items()
    ]
    return Findings(rows, figures.detection(scores))


def adversarial(setup: Setup) -> Findings:
    """Table 4: FGSM with the gradients of a second, independently trained model."""
    _require_continuous_inputs(setup)
    attacker = setup.attacker or retrain(setup.net, setup.train, setup.training, "Training the attacker's model")
    low, high = setup.train.x.min(), setup.train.x.max()
    directions = np.sign(attacker.map(_loss_slope, setup.test.x, setup.test.y, passes=3, site=attacker.sites[0]))
    rows, regrets = [], []
    for strength in sorted({0.0, *setup.strengths}):
        attacked = np.clip(setup.test.x + strength * (high - low) / 2 * directions, low, high)
        row, regret = _comparison(setup, attacked if strength else setup.test.x)
        regrets.append(regret)
        rows.append({"epsilon": strength} | row | separation(regrets[0], regret))
    return Findings(rows, figures.trends(rows, "epsilon", "strength of the attack"))


def twice_universality(setup: Setup) -> Findings:
    """Table 5. By default the classes are no layer, the last one and the last two."""
    counts = list(setup.layers) or list(range(min(2, len(setup.net.layers)) + 1))
    learners = {f"{n} layer{'s' * (n != 1)}": setup.learn(f"{n} trained", setup.test.x, n) for n in counts}
    learners["twice universal"] = twice_universal(list(learners.values()))
    rows = [{"learner": name} | _Outcome.of(p.log_probabilities, setup.test.y).row() for name, p in learners.items()]
    return Findings(rows, figures.learners(rows))


EXPERIMENTS: dict[str, Callable[[Setup], Findings]] = {
    "performance": performance,
    "random-labels": random_labels,
    "ood": ood,
    "adversarial": adversarial,
    "twice-universal": twice_universality,
}


def temperatures(logits: Array, y: Array) -> Array:
    """For each example, the temperature that gives all the others the least log-loss."""
    losses = np.array([_Outcome.of(log_softmax(logits / temperature), y).losses for temperature in _TEMPERATURES])
    return np.asarray(_TEMPERATURES[np.argmin(losses.sum(axis=1, keepdims=True) - losses, axis=0)])


def _outcomes(setup: Setup, x: Array, pnml: Prediction) -> dict[str, _Outcome]:
    """`x` is the test inputs, or an attack on them. The temperature is fitted to the clean ones."""
    logits, y = setup.net.logits(x), setup.test.y
    scaled = logits / temperatures(setup.net.logits(setup.test.x), y)[:, None]
    return {
        "ERM": _Outcome.of(log_softmax(logits), y),
        "pNML": _Outcome.of(pnml.log_probabilities, y),
        "genie": _Outcome.of(pnml.log_genie, y, pnml.genie_agrees),
        "tempered": _Outcome.of(log_softmax(scaled), y),
    }


def _comparison(setup: Setup, x: Array) -> tuple[dict[str, float], Array]:
    pnml = setup.learn("pNML", x)
    rows = {name.lower(): outcome.row() for name, outcome in _outcomes(setup, x, pnml).items()}
    row = {f"{name}_{key}": rows[name][key] for key in ("accuracy", "loss") for name in rows}
    del row["tempered_accuracy"]  # it is ERM's
    return row | {"regret": float(pnml.regret.mean())}, pnml.regret


def _require_continuous_inputs(setup: Setup) -> None:
    if setup.net.takes_tokens:
        raise pgdl.Unsupported("this experiment perturbs the inputs, and the model takes ids")


def _loss_slope(f: pgdl.Forward, x: Tensor, y: Tensor, *, site: pgdl.Site) -> Tensor:
    trace, gradients = f.linearize(x, [site])
    own = ops.one_hot(y, trace[-1].shape[1])
    # The direction of softmax - own, which itself rounds to zero on a confident example.
    return gradients(ops.softmax(trace[-1] - 1e30 * own) - own)[0]
