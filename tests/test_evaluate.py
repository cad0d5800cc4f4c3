import copy
import csv
import math
import random
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import layers

import pgdl
from helpers import measure_file
from pgdl.backends.choice import keras_backend
from pgdl.tasks.specimens import clustered_data

DATA = clustered_data((6, 4), classes=3, count=96)
XY = DATA.x, DATA.y
SETTINGS = {"sharpness": 1.0}


def margin_gradient(net, data):
    return net.margin_gradients(data, net.sites[0])[1].mean()


def mean_logit(net, data):
    logits = net.logits(data.x)
    return np.mean(logits[:, 0] - logits[:, 1])


def noise(net, data):
    return random.random() + np.random.rand() + float(keras.random.normal(()))


class Gate(layers.Layer):
    """It cannot be seen into, since it computes with a variable alone."""

    def __init__(self):
        super().__init__()
        self._temperature = 1.0

    def build(self, shape):
        self.gate = self.add_weight(shape=shape[-1:], initializer="ones")

    def call(self, x):
        return x * keras.ops.sigmoid(self.gate) * SETTINGS["sharpness"] / self._temperature


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.flatten, self.dropout, self.head = layers.Flatten(), layers.Dropout(0.2), layers.Dense(3)
        self.gain = self.add_weight(shape=(), initializer="ones")

    def call(self, x, training=False):
        return self.head(self.dropout(self.flatten(x), training=training)) * keras.ops.exp(self.gain)


def around(*middle):
    return keras.Sequential([keras.Input(DATA.shape), *middle, layers.Flatten(), layers.Dense(3)])


def compiled(model):
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.03), loss, metrics=["accuracy"], jit_compile=False)
    return model


def on_tensors_alone(x):
    if keras.backend.is_keras_tensor(x):
        raise TypeError("as a function of TensorFlow's own does")
    return keras.ops.tanh(x)


MODELS = {
    "lambda": lambda: around(layers.Dense(4), layers.Lambda(on_tensors_alone, output_shape=DATA.shape)),
    "custom layer": lambda: around(layers.Dense(4), Gate()),
    "lstm": lambda: around(layers.LSTM(4, dropout=0.1)),
    "normalization": lambda: around(layers.Normalization(mean=0.5, variance=0.1), layers.BatchNormalization()),
    "subclassed": Subclassed,
}


@pytest.fixture
def traces(monkeypatch):
    made, compile_it = [], keras_backend().compiled
    monkeypatch.setattr(keras_backend(), "compiled", lambda *a, **k: made.append(1) or compile_it(*a, **k))
    return made


@pytest.mark.parametrize("kind", MODELS)
def test_only_the_first_epoch_is_traced_and_every_value_is_of_its_own_weights(kind, traces):
    model, counts, expected = compiled(MODELS[kind]()), [], []

    def look(epoch, logs):
        logits = np.asarray(model(DATA.x))
        counts.append(len(traces))
        expected.append(np.mean(logits[:, 0] - logits[:, 1]))

    callbacks = [
        keras.callbacks.LambdaCallback(on_epoch_end=look),
        pgdl.MeasureCallback(XY, [margin_gradient, mean_logit]),
    ]
    history = model.fit(*XY, epochs=3, verbose=0, callbacks=callbacks).history
    assert counts[0] > 0
    assert counts == [counts[0]] * 3
    np.testing.assert_allclose(history["mean-logit"], expected, atol=1e-4)
    assert pgdl.evaluate(model, XY, margin_gradient) == {"margin-gradient": history["margin-gradient"][-1]}
    assert len(traces) == counts[0]


def test_a_layer_whose_attribute_or_global_changes_is_traced_again(monkeypatch):
    model = around(gate := Gate())
    first = pgdl.evaluate(model, XY, mean_logit)["mean-logit"]
    gate._temperature = 2.0
    assert pgdl.evaluate(model, XY, mean_logit)["mean-logit"] == pytest.approx(first / 2, rel=1e-4)
    monkeypatch.setitem(SETTINGS, "sharpness", 6.0)
    assert pgdl.evaluate(model, XY, mean_logit)["mean-logit"] == pytest.approx(first * 3, rel=1e-4)


def test_a_measure_in_a_file_is_traced_once_and_follows_edits(tmp_path, traces):
    prelude = "def program(f, x):\n    return f(x)"
    file = measure_file(tmp_path / "mine.py", "return net.map(program, data.x).shape[1]", prelude)
    model = around()
    assert pgdl.evaluate(model, XY, file) == {"mine": 3}
    before = len(traces)
    assert (pgdl.evaluate(model, XY, file), len(traces)) == ({"mine": 3}, before)
    assert pgdl.evaluate(model, XY, measure_file(file, "return 7")) == {"mine": 7}
    measure_file(file, "return helper_of_mine.VALUE", "import helper_of_mine")
    for value in (1, 2):
        (tmp_path / "helper_of_mine.py").write_text(f"VALUE = {value}")
        assert pgdl.evaluate(model, XY, file) == {"mine": value}


@pytest.mark.parametrize("kind", ["subclassed", "always in training mode"])
def test_training_goes_as_it_would_without_the_callback(kind):
    def train(*, measured):
        keras.utils.set_random_seed(3)
        if kind == "subclassed":
            model = Subclassed()
        else:
            inputs = keras.Input(DATA.shape)
            hidden = layers.Dropout(0.3)(layers.BatchNormalization()(inputs, training=True), training=True)
            model = keras.Model(inputs, layers.Dense(3)(layers.Flatten()(hidden)))
        callbacks = [pgdl.MeasureCallback(XY, [noise, margin_gradient])] if measured else []
        history = compiled(model).fit(*XY, epochs=2, verbose=0, callbacks=callbacks).history
        return history["loss"], history["accuracy"], [w.tolist() for w in model.get_weights()], noise(None, None)

    assert train(measured=True) == train(measured=False)


def test_callbacks_before_it_see_the_values_and_pass_over_undefined_ones(tmp_path):
    values = iter([None, None, 5.0, 4.0, None, 4.5, 4.6, 1.0])

    def scripted(net, data):
        if (value := next(values)) is None:
            raise pgdl.Undefined("not yet")
        return value

    model, kept = compiled(around()), {}
    callbacks = [
        stopping := keras.callbacks.EarlyStopping("scripted", patience=2),
        keras.callbacks.ModelCheckpoint(
            tmp_path / "best.weights.h5", "scripted", save_best_only=True, save_weights_only=True
        ),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: kept.update({epoch: model.get_weights()})),
        pgdl.MeasureCallback(XY, scripted),
    ]
    history = model.fit(*XY, epochs=8, verbose=0, callbacks=callbacks).history
    logged = [float(row["scripted"]) for row in csv.DictReader((tmp_path / "log.csv").read_text().splitlines())]
    np.testing.assert_equal([history["scripted"], logged], [[math.nan, math.nan, 5, 4, math.nan, 4.5, 4.6]] * 2)
    assert stopping.best_epoch == 3
    model.load_weights(tmp_path / "best.weights.h5")
    np.testing.assert_equal(model.get_weights(), kept[3])


def test_tensorboard_gets_the_values(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    callbacks = [keras.callbacks.TensorBoard(tmp_path), pgdl.MeasureCallback(XY, "inverse-margin:samples=50")]
    compiled(around()).fit(*XY, epochs=2, verbose=0, callbacks=callbacks)
    logged = events.EventAccumulator(str(tmp_path / "train")).Reload().Tensors("epoch_inverse-margin:samples=50")
    assert [event.step for event in logged] == [0, 1]


def test_the_initial_weights_are_those_before_the_first_step_of_each_model():
    def moved(net, data):
        return np.abs(net.layers[0].kernel - net.initial.layers[0].kernel).sum()

    callback = copy.deepcopy(pgdl.MeasureCallback(XY, moved, every=2))
    for _ in range(2):
        model = compiled(around())
        start = model.get_weights()
        model.fit(*XY, epochs=1, verbose=0, callbacks=[callback])
        history = model.fit(*XY, epochs=2, verbose=0, callbacks=[callback]).history
        assert math.isnan(history["moved"][0])
        assert history["moved"][1] == pytest.approx(np.abs(model.get_weights()[0] - start[0]).sum())
    late = model.fit(*XY, epochs=1, verbose=0, callbacks=[pgdl.MeasureCallback(XY, moved)]).history
    assert math.isnan(late["moved"][0])


def test_values_are_those_of_predict(task):
    specs = ["distance-from-init", "inverse-margin:samples=100"]
    stored = pgdl.predict(task, specs, seed=4, debug=True).query("model == 'model_5'")
    net = pgdl.open_task(task).load_network("model_5")
    live = pgdl.evaluate(net.origin.model(), task, specs, initial_weights=net.origin.initial_weights(), seed=4)
    assert live == pytest.approx(dict(zip(stored["measure"], stored["value"], strict=True)), rel=1e-4, nan_ok=True)


def test_pixels_get_the_scale_that_the_model_was_trained_on():
    images = clustered_data((4, 4, 3), classes=3, count=96)
    pixels = np.rint(255 * images.x.clip(0, 1)).astype(np.uint8)
    model = keras.Sequential([keras.Input((4, 4, 3)), layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(3)])
    compiled(model).fit(pixels, images.y, epochs=10, verbose=0)
    assert pgdl.evaluate(model, (pixels, images.y), lambda net, data: data.x.max()) == {
        "lambda": pytest.approx(pixels.max())
    }


def test_a_diverged_model_gives_nan_and_a_mistyped_measure_fails_before_training(capsys):
    model = around()
    model.set_weights([np.full_like(weight, np.nan) for weight in model.get_weights()])
    assert math.isnan(pgdl.evaluate(model, XY, "inverse-margin")["inverse-margin"])
    assert "value" in capsys.readouterr().err
    with pytest.raises(pgdl.InputError, match="did you mean 'inverse-margin'"):
        pgdl.MeasureCallback(XY, "inverse-margn")


def test_a_pytorch_loop_is_not_disturbed():
    torch = pytest.importorskip("torch")
    from torch import nn

    def train(*, measured):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Flatten(), nn.Linear(24, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 3))
        dataset = torch.utils.data.TensorDataset(torch.tensor(DATA.x), torch.tensor(DATA.y))
        batches = torch.utils.data.DataLoader(dataset, 32, shuffle=True)
        optimizer, initial = torch.optim.SGD(model.parameters(), 0.1), copy.deepcopy(model.state_dict())
        for x, y in [*batches, *batches]:
            nn.functional.cross_entropy(model(x), y).backward()
            if measured:  # between the gradients and their use
                values = pgdl.evaluate(model, batches, [margin_gradient, "distance-from-init"], initial_weights=initial)
                assert values["margin-gradient"] > 0
            optimizer.step()
            optimizer.zero_grad()
        return {key: value.tolist() for key, value in model.state_dict().items()}, model.training, torch.rand(1).item()

    assert train(measured=True) == train(measured=False)


def test_importing_pgdl_does_not_import_keras():
    code = "import sys, pgdl; pgdl.evaluate, pgdl.import_task; sys.exit('keras' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_each_file_keeps_its_own_helper_and_follows_edits_to_a_shared_one(tmp_path):
    def beside_a_helper(path, value):
        file = measure_file(tmp_path / path, "import twin_helper\nreturn twin_helper.VALUE", "import twin_helper")
        file.with_name("twin_helper.py").write_text(f"VALUE = {value}")
        return file

    model, old, new = around(), beside_a_helper("v1/old.py", 1), beside_a_helper("v2/new.py", 2)
    assert pgdl.evaluate(model, XY, [old, new]) == {"old": 1, "new": 2}
    sibling = beside_a_helper("v1/sibling.py", 1)
    assert pgdl.evaluate(model, XY, [old, sibling]) == {"old": 1, "sibling": 1}
    old.with_name("twin_helper.py").write_text("VALUE = 3")
    assert pgdl.evaluate(model, XY, sibling) == {"sibling": 3}
