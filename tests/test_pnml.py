import json

import keras
import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
import tensorflow as tf
from keras import layers

import pgdl
from helpers import randomized, run, run_json
from pgdl.tasks.specimens import clustered_data, fit_last_layer
from pgdl_measures import pnml
from pgdl_measures.pnml import experiments
from pgdl_measures.pnml.detection import separation
from pgdl_measures.pnml.learner import minibatches

DATA = clustered_data((4, 4, 2), 3, 22)
INPUTS = np.random.default_rng(1).random((2, 4, 4, 2), np.float32)


def residual():
    inputs = keras.Input((4, 4, 2))
    x = layers.Conv2D(3, 3, padding="same", activation="relu")(inputs)
    x = layers.Add()([x, layers.Conv2D(3, 3, padding="same", activation="tanh")(x)])
    return randomized(keras.Model(inputs, layers.Dense(3)(layers.Dense(5, "relu")(layers.Flatten()(x)))))


def test_conformance(conformance):
    root = conformance / "small_convnets"
    for case in json.loads((root / "expected_pnml.json").read_text()):
        task = root / "input_data/task_small"
        options = [f"--{key.replace('_', '-')}={case[key]}" for key in ("layers", "epochs", "learning_rate")]
        data = "--train", task, "--inputs", root / "pnml_inputs.npz", "--batch-size", 201
        rows = run_json("pnml", "predict", task / case["model"], *data, *options)["predictions"]
        for key in ("genie", "probabilities", "regret"):
            np.testing.assert_allclose([row[key] for row in rows], case[key], atol=1e-3)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_minibatches_match_a_plain_loop(count):
    keras.utils.set_random_seed(0)
    model, tuning = residual(), pnml.Tuning(2, 0.03, 0.8, 0.01, 10)
    start, found = model.get_weights(), pnml.predict(pgdl.Network(model), DATA, INPUTS, count, tuning)
    trained = model.weights[-2 * count :]
    for label in range(3):
        model.set_weights(start)
        x, y, velocities = np.vstack([DATA.x, INPUTS[1:]]), np.append(DATA.y, label), [0] * len(trained)
        for batch in minibatches(DATA, tuning):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y[batch], model(x[batch])))
            for index, (weight, slope) in enumerate(zip(trained, tape.gradient(loss, trained), strict=True)):
                velocities[index] = 0.8 * velocities[index] + slope + 0.01 * weight
                weight.assign_sub(0.03 * velocities[index])
        assert found.genie[1, label] == pytest.approx(float(tf.nn.softmax(model(INPUTS))[1, label]), abs=1e-5)


def test_erm_and_twice_universal():
    net = pgdl.Network(residual())
    erm, tuned, both = (pnml.predict(net, DATA, INPUTS, layers) for layers in (0, 1, (0, 1)))
    np.testing.assert_allclose(erm.probabilities, scipy.special.softmax(net.logits(INPUTS), axis=1), atol=1e-6)
    np.testing.assert_allclose(erm.regret, 0, atol=1e-12)
    best = np.maximum(erm.probabilities, tuned.probabilities)
    np.testing.assert_allclose(both.probabilities, best / best.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("width", [6, 40])
def test_the_closed_form(width):
    model = randomized(
        keras.Sequential([keras.Input((4, 4, 2)), layers.Flatten(), layers.Dense(width, "tanh"), layers.Dense(3)])
    )
    w1, b1, w2, b2 = (weights.astype(float) for weights in model.get_weights())

    def features(x):
        hidden = np.tanh(x.reshape(len(x), -1) @ w1 + b1)
        return np.hstack([hidden / np.linalg.norm(hidden, axis=1, keepdims=True), np.ones((len(x), 1))])

    training, expected = features(DATA.x), []
    for x in features(INPUTS):
        s = x @ np.linalg.pinv(training.T @ training, 1e-12) @ x
        h = max(s / (1 + s), x @ (np.eye(width + 1) - np.linalg.pinv(training) @ training) @ x)
        p = scipy.special.softmax(x[:-1] @ w2 + b2)
        expected.append(np.log(np.sum(p / (p + (1 - p) * p**h))))
    np.testing.assert_allclose(pnml.predict_analytic(pgdl.Network(model), DATA, INPUTS).regret, expected, rtol=1e-3)


def test_divergence_is_reported_and_never_returned(task):
    data = "--train", task, "--inputs", task
    result = run("pnml", "predict", task / "model_0", *data, "--learning-rate", 5, "--epochs", 1)
    assert (result.exit_code, result.stdout, "diverged" in result.stderr) == (1, "", True)
    assert run("pnml", "predict", task / "model_0", *data, "--layers", 9).exit_code == 2


def test_the_measure_at_a_given_rate_is_the_mean_regret_at_the_test_inputs(task):
    spec = "pnml-regret:inputs=test,learning_rate=0.01,probes=500,samples=all,epochs=1"
    result = pgdl.predict(task, [spec, "pnml-regret-analytic"], debug=True).groupby("measure", sort=False).first()
    net, data, inputs = pgdl.load_network(task / "model_0"), pgdl.load_data(task), pgdl.load_data(task, "test").x
    assert result.value[spec] == pytest.approx(pnml.predict(net, data, inputs, 1, pnml.Tuning(1, 0.01)).regret.mean())
    assert result.outside_rule.tolist() == [True, False]


def test_separation():
    rng = np.random.default_rng(0)
    usual, unusual = rng.normal(size=400), rng.normal(2, size=300)
    edges = np.linspace(usual.min(), unusual.max(), 21)
    p, q = (np.histogram(scores, edges)[0] + 0.5 for scores in (usual, unusual))
    p, q = p / p.sum(), q / q.sum()
    tilt = scipy.optimize.brentq(
        lambda t: np.subtract(*(scipy.stats.entropy(p**t * q ** (1 - t), r) for r in (p, q))), 0, 1
    )
    expected = {
        "d_kl": (scipy.stats.entropy(p, q) + scipy.stats.entropy(q, p)) / 2,
        "d_lrt": scipy.stats.entropy(p**tilt * q ** (1 - tilt), p),
        "auroc": np.mean(unusual[:, None] > usual),
    }
    assert separation(usual, unusual) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("name", "rows"), list(zip(experiments.EXPERIMENTS, [3, 2, 6, 6, 4], strict=True)))
def test_experiments_write_their_table_and_figure(tmp_path, monkeypatch, name, rows):
    monkeypatch.setattr(experiments, "RANDOM_SHARES", (0.0, 1.0))
    data = clustered_data((4, 4, 2), 3, 90)
    np.savez(tmp_path / "d.npz", x_train=data.x[:60], y_train=data.y[:60], x_test=data.x[60:], y_test=data.y[60:])
    np.savez(tmp_path / "other.npz", x=np.random.default_rng(0).integers(0, 256, (20, 9, 9), np.uint8))
    model = keras.Sequential([keras.Input((4, 4, 2)), layers.Flatten(), layers.Dense(16, "tanh"), layers.Dense(3)])
    fit_last_layer(model, data)
    model.save(tmp_path / "m.keras")
    files = "--model", tmp_path / "m.keras", "--data", tmp_path / "d.npz", "--other", tmp_path / "other.npz"
    table = run_json("pnml", "experiment", name, *files, "--training-epochs", 30, "--out", tmp_path / "out")[name]
    assert len(table) == rows
    assert {path.suffix for path in (tmp_path / "out").glob("[!.]*")} == {".json", ".csv", ".png", ".pdf", ".svg"}
    if name == "performance":
        assert table[2]["loss"] < table[1]["loss"] < 0.2
    if name == "random-labels":
        assert table[0]["erm_loss"] < table[1]["erm_loss"]
    if name == "adversarial":
        assert (table[0]["d_kl"], table[0]["auroc"]) == (0, 0.5)
        assert table[-1]["erm_loss"] > table[0]["erm_loss"]


def test_the_closed_form_is_shown_beside_the_models_own_prediction():
    model, inputs = "fashion-small/model_0", pgdl.load_data("fashion-small", "test").x
    rows = run_json("pnml", "predict", model, "--train", "fashion-small", "--inputs", "fashion-small", "--analytic")
    expected = keras.ops.softmax(pgdl.load_network(model).logits(inputs))
    np.testing.assert_allclose([row["probabilities"] for row in rows["predictions"]], expected, atol=1e-5)
