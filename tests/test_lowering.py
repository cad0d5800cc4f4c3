"""A model means what it means in Keras, however it is written and whatever it ends in."""

import gc
import sys

import keras
import numpy as np
import pytest
import scipy.special
import tf_keras
from keras import layers, ops

import pgdl
from helpers import randomized, run_json, write
from pgdl.importers.keras_models import rules
from pgdl.network import importing

RNG = np.random.default_rng(0)


def probabilities(net, x):
    return scipy.special.softmax(net.logits(x).astype(float), axis=1)


def by_hand(z):
    return ops.exp(z) / ops.sum(ops.exp(z), axis=1, keepdims=True)


def scores(width=3, activation=None):
    return lambda h: layers.Dense(width, activation)(h)


class LearntMixture(layers.Layer):
    def build(self, _):
        self.first, self.second = (self.add_weight((), keras.initializers.Constant(share)) for share in (0.3, 0.7))

    def call(self, parts):
        return self.first * parts[0] + self.second * parts[1]


class LearntTemperature(layers.Layer):
    def build(self, _):
        self.temperature = self.add_weight((), keras.initializers.Constant(2))

    def call(self, z):
        return ops.softmax(z / self.temperature)


soft, one = scores(3, "softmax"), scores(1, "sigmoid")
# Each ending, and how its output gives the probability of each class.
SHARES, LOGITS, BINARY = (
    lambda p: p / p.sum(axis=1, keepdims=True),
    lambda z: scipy.special.softmax(z, axis=1),
    lambda p: np.hstack([1 - p, p]),
)
ENDINGS = {
    "logits": (scores(), LOGITS),
    "relu": (scores(3, "relu"), LOGITS),
    "temperature": (lambda h: scores()(h) / 3, LOGITS),
    "softmax": (soft, SHARES),
    "softmax operation": (lambda h: ops.softmax(scores()(h)), SHARES),
    "softmax layer, reshaped": (
        lambda h: layers.Flatten()(layers.Softmax(1)(layers.Reshape((3, 1))(scores()(h)))),
        SHARES,
    ),
    "log softmax": (scores(3, "log_softmax"), LOGITS),
    "log of softmax": (lambda h: ops.log(soft(h) + 1e-9), LOGITS),
    "softmax by hand": (lambda h: by_hand(scores()(h)), SHARES),
    "softmax in a lambda": (lambda h: layers.Lambda(lambda z: keras.activations.softmax(z))(scores()(h)), SHARES),
    "cast": (lambda h: ops.cast(soft(h), "float64"), SHARES),
    "percent": (lambda h: 100 * soft(h), SHARES),
    "reordered": (lambda h: ops.take(soft(h), [2, 0, 1], axis=1), SHARES),
    "weighted ensemble": (lambda h: 0.3 * soft(h) + 0.7 * soft(h), SHARES),
    "summed ensemble": (lambda h: layers.Add()([soft(h), soft(h)]), SHARES),
    "product of experts": (lambda h: layers.Multiply()([soft(h), soft(h)]), SHARES),
    "greatest of two": (lambda h: layers.Maximum()([soft(h), soft(h)]), SHARES),
    "stacked": (lambda h: scores()(soft(h)), LOGITS),
    "softmax of a softmax": (lambda h: layers.Softmax()(soft(h)), SHARES),
    "one logit": (scores(1), lambda z: BINARY(scipy.special.expit(z))),
    "sigmoid": (one, BINARY),
    "sigmoid, squeezed": (lambda h: ops.squeeze(one(h), 1), BINARY),
    "sigmoid by hand": (lambda h: 1 / (1 + ops.exp(-scores(1)(h))), BINARY),
    "log sigmoid": (lambda h: ops.log_sigmoid(scores(1)(h)), lambda z: BINARY(np.exp(z))),
    "hard sigmoid": (scores(1, "hard_sigmoid"), BINARY),
    "tanh as a probability": (lambda h: (scores(1, "tanh")(h) + 1) / 2, BINARY),
    "complement": (lambda h: 1 - one(h), BINARY),
    "both sides": (lambda h: ops.concatenate([1 - (p := one(h)), p], axis=1), SHARES),
    "mean of sigmoids": (lambda h: layers.Average()([one(h), one(h)]), BINARY),
    "one of several sigmoids": (lambda h: scores(3, "sigmoid")(h)[:, 1:2], BINARY),
    "one side of a softmax": (lambda h: scores(2, "softmax")(h)[:, 1:], BINARY),
    "learnt mixture": (lambda h: LearntMixture()([soft(h), soft(h)]), SHARES),
    "learnt temperature": (lambda h: LearntTemperature()(scores()(h)), SHARES),
}


def random_body(x, rng, kit=layers):
    def width():
        return int(rng.integers(2, 5))

    def activation():
        return str(rng.choice(["relu", "tanh", "gelu", "elu", "swish", "hard_sigmoid", "softplus", "linear"]))

    def twice(x):
        shared = kit.Conv2D(x.shape[-1], 3, padding="same")
        return kit.BatchNormalization()(shared(kit.ReLU()(shared(x))))

    steps = [
        lambda x: kit.Conv2D(width(), width() - 1, int(rng.integers(1, 3)), "same", activation=activation())(x),
        lambda x: kit.Conv2D(width(), 3, use_bias=False)(kit.ZeroPadding2D(((1, 1), (2, 0)))(x)),
        lambda x: kit.SeparableConv2D(width(), 2, padding="same", depth_multiplier=2)(x),
        lambda x: kit.DepthwiseConv2D(3, padding="same", dilation_rate=2)(x),
        lambda x: kit.BatchNormalization(center=bool(rng.integers(2)), scale=bool(rng.integers(2)))(x),
        lambda x: kit.Add()([x, kit.Dense(x.shape[-1], activation())(x)]),
        lambda x: kit.Concatenate()([x, kit.LeakyReLU(0.2)(x)]),
        lambda x: kit.Multiply()([x, kit.Dense(x.shape[-1], "sigmoid")(kit.GlobalAveragePooling2D(keepdims=True)(x))]),
        lambda x: (kit.MaxPooling2D if rng.integers(2) else kit.AveragePooling2D)(3, 2, "same")(x),
        lambda x: kit.Dropout(0.5)(kit.RandomFlip()(kit.Rescaling(0.5, 0.1)(x))),
        lambda x: kit.PReLU()(kit.LayerNormalization()(x)),
        twice,
    ]
    for step in rng.integers(len(steps), size=4):
        x = steps[step](x)
    return kit.Flatten()(x) if rng.integers(2) else kit.GlobalMaxPooling2D()(x)


@pytest.mark.parametrize(("seed", "ending"), list(enumerate(ENDINGS)))
def test_a_random_architecture_with_each_ending(seed, ending):
    keras.utils.set_random_seed(seed)
    end, reading = ENDINGS[ending]
    inputs, x = keras.Input((6, 7, 2)), RNG.normal(size=(6, 6, 7, 2)).astype(np.float32)
    model = randomized(keras.Model(inputs, end(random_body(inputs, np.random.default_rng(seed)))), seed)
    net, expected = pgdl.Network(model), reading(np.array(model(x, training=False), float).reshape(6, -1))
    assert net.layers
    np.testing.assert_allclose(probabilities(net, x), expected, atol=2e-5)
    own = np.array(net.model(x, training=False), float).reshape(6, -1)
    np.testing.assert_allclose(LOGITS(np.pad(own, [(0, 0), (int(own.shape[1] == 1), 0)])), expected, atol=2e-5)


@pytest.mark.parametrize("seed", range(6))
def test_a_random_architecture_of_keras_2(seed):
    tf_keras.utils.set_random_seed(seed)
    inputs, x = tf_keras.Input((6, 7, 2)), RNG.normal(size=(6, 6, 7, 2)).astype(np.float32)
    body = random_body(inputs, np.random.default_rng(100 + seed), tf_keras.layers)
    model = tf_keras.Model(inputs, tf_keras.layers.Dense(3, "softmax")(body))
    model.set_weights(
        [
            RNG.uniform(0.1, 0.6, weight.shape) * RNG.choice([-1, 1], weight.shape) ** (weight.ndim > 1)
            for weight in model.get_weights()
        ]
    )
    net, expected = pgdl.Network(model), np.array(model(x, training=False))
    model.set_weights([1 + 0 * weight for weight in model.get_weights()])
    assert net.layers
    np.testing.assert_allclose(probabilities(net, x), expected, atol=2e-5)


@pytest.mark.parametrize("ending", ["sigmoid", "cast", "one of several sigmoids", "mean of sigmoids", "reordered"])
def test_large_margins_are_not_lost_to_rounding(ending):
    inputs = keras.Input((1,))
    model = keras.Model(inputs, ENDINGS[ending][0](inputs))
    model.set_weights(
        [np.linspace(1, 1 + w.size - 1, w.size).reshape(w.shape) * (w.ndim > 1) for w in model.get_weights()]
    )
    logits = pgdl.Network(model).logits(np.array([[30.0]]))
    assert np.ptp(logits) == pytest.approx(30 if ending in ("sigmoid", "mean of sigmoids") else 60, rel=1e-5)


@pytest.mark.parametrize("end", [scores(1, "softmax"), scores(1, "relu"), lambda h: 2 * soft(h) - 1])
def test_an_output_that_is_no_prediction_is_refused(end):
    inputs = keras.Input((4,))
    with pytest.raises(pgdl.Unsupported, match="the model"):
        pgdl.Network(keras.Model(inputs, end(inputs)))


class Closed(keras.Model):
    """Python's control flow on a tensor's shape cannot be followed symbolically."""

    def __init__(self, width, link):
        super().__init__()
        self.head, self.link = layers.Dense(width), link

    def call(self, x):
        return self.link(self.head(x + 0 * ops.cast(ops.shape(x)[0], "float32")))


@pytest.mark.parametrize(
    ("width", "link", "reading"),
    [(3, by_hand, SHARES), (3, ops.relu, LOGITS), (1, ops.sigmoid, BINARY), (1, lambda z: z, ENDINGS["one logit"][1])],
)
def test_an_ending_in_code_that_we_cannot_see_into(width, link, reading):
    model, x = Closed(width, link), RNG.normal(size=(5, 4)).astype(np.float32)
    net = pgdl.Network(model, input_shape=(4,))
    np.testing.assert_allclose(probabilities(net, x), reading(np.array(model(x), float)), atol=1e-6)
    with pytest.raises(pgdl.Unsupported, match="Closed"):
        net.operator_norms()


class Patches(layers.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.projection, self.positions = layers.Dense(4), layers.Embedding(4, 4)

    def call(self, images):
        patches = ops.reshape(ops.image.extract_patches(images, 2), (ops.shape(images)[0], -1, 12))
        return self.projection(patches) + self.positions(ops.arange(4))


class ClassToken(layers.Layer):
    def build(self, shape):
        self.token = self.add_weight((1, 1, shape[-1]))

    def call(self, x):
        return ops.concatenate([ops.tile(self.token, (ops.shape(x)[0], 1, 1)), x], axis=1)


def test_a_vision_transformers_parts_keep_their_layers_and_its_copy_what_was_adapted():
    normalization, x = layers.Normalization(), RNG.normal(3, 2, size=(5, 5, 4, 3)).astype(np.float32)
    normalization.adapt(x)
    inputs = keras.Input((5, 4, 3))
    tokens = ClassToken()(Patches()(normalization(inputs[:, 1:] - inputs[:, :-1])))
    smoothed = 0.9 * soft(layers.Flatten()(layers.TimeDistributed(layers.Dense(2, "tanh"))(tokens))) + 0.1 / 3
    model = keras.Model(inputs, {"p": smoothed})
    net = pgdl.Network(model)
    assert len(net.layers) == 4
    assert not net.takes_tokens
    np.testing.assert_allclose(probabilities(net, x), model(x)["p"], atol=1e-6)
    np.testing.assert_allclose(LOGITS(net.model(x)), model(x)["p"], atol=1e-6)


class StepsAsExamples(layers.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.dense = layers.Dense(2, "relu")

    def call(self, x):
        return ops.reshape(self.dense(ops.reshape(x, (-1, 3))), (-1, 8))


@pytest.mark.parametrize("in_a_layer", [True, False])
def test_steps_that_are_merged_into_the_batch_leave_no_site_of_a_wrong_shape(in_a_layer):
    inputs, merging = keras.Input((4, 3)), StepsAsExamples()
    model = keras.Model(inputs, layers.Dense(3)(merging(inputs) if in_a_layer else merging.call(inputs)))
    net, x = pgdl.Network(model), RNG.normal(size=(5, 4, 3)).astype(np.float32)
    assert [site.shape for site in net.graph.sites] == [(4, 3), *[(8,)] * in_a_layer, (3,)]
    np.testing.assert_allclose(net.logits(x), model(x), atol=1e-6)


def test_a_copy_that_would_differ_is_refused():
    class Scaling(layers.Layer):
        factor = 1

        def call(self, x):
            return self.factor * x

    scaling = Scaling()
    scaling.factor = 2
    net = pgdl.Network(keras.Sequential([keras.Input((4,)), scaling, layers.Dense(3)]))
    with pytest.raises(pgdl.Unsupported, match="get_config"):
        _ = net.model


def test_a_misread_layer_cannot_pass(monkeypatch):
    monkeypatch.setitem(rules.UNMASKED, "LeakyReLU", rules.UNMASKED["Relu"])
    model = keras.Sequential([keras.Input((4,)), layers.Dense(9), layers.LeakyReLU(), layers.Dense(3, "softmax")])
    net, x = pgdl.Network(model), RNG.normal(size=(5, 4))
    np.testing.assert_allclose(probabilities(net, x), model(x), atol=1e-6)
    with pytest.raises(pgdl.Unsupported, match="cannot see into"):
        net.operator_norms()


@pytest.mark.parametrize(
    "step", [lambda x: x - ops.mean(x, axis=0), lambda x: x + np.random.default_rng().normal(size=4)]
)
def test_a_model_that_is_not_a_function_of_one_example_is_refused(step):
    class Odd(layers.Layer):
        def call(self, x):
            return step(x)

    with pytest.raises(pgdl.Unsupported, match="cannot be read faithfully"):
        pgdl.Network(keras.Sequential([keras.Input((4,)), Odd(), layers.Dense(3)]))


def test_dropout_that_is_forced_on_is_off():
    inputs, dense, x = keras.Input((4,)), layers.Dense(3), RNG.normal(size=(5, 4))
    net = pgdl.Network(keras.Model(inputs, dense(layers.Dropout(0.5)(inputs, training=True))))
    np.testing.assert_allclose(net.logits(x), dense(x), atol=1e-6)


def test_a_shared_layer_counts_once_and_moves_as_one():
    inputs, shared, x = keras.Input((4,)), layers.Dense(4, "tanh"), RNG.normal(size=(5, 4))
    model = keras.Model(inputs, layers.Dense(2)(shared(shared(inputs))))
    net = pgdl.Network(model)
    assert pgdl.get_measure("parameter-count")(net, None) == 24
    doubled = net.with_weights([2 * layer.kernel for layer in net.layers], [layer.bias for layer in net.layers])
    model.set_weights([2 * weights for weights in model.get_weights()])
    np.testing.assert_allclose(doubled.logits(x), model(x), atol=1e-5)


def test_models_that_differ_only_deep_inside_a_constant_share_no_trace():
    x = np.ones((1, 2000), np.float32)
    for value in (0, 5):
        constant, inputs = np.zeros(2000, np.float32), keras.Input((2000,))
        constant[1000] = value
        model = keras.Model(inputs, layers.Dense(2, kernel_initializer="ones")(inputs + constant))
        np.testing.assert_allclose(pgdl.Network(model).logits(x), model(x), rtol=1e-6)


@pytest.mark.parametrize("policy", ["float64", "float16", "bfloat16", "mixed_bfloat16"])
def test_any_precision(policy):
    body = [layers.Dense(5, dtype=policy), layers.LayerNormalization(dtype=policy), layers.Dense(3, dtype=policy)]
    model, x = keras.Sequential([keras.Input((4,), dtype=policy.split("_")[-1]), *body]), RNG.normal(size=(5, 4))
    net = pgdl.Network(model)
    assert len(net.layers) == 2
    np.testing.assert_allclose(net.logits(x), ops.cast(model(x), "float32"), atol=1e-5 if policy == "float64" else 0.06)


def test_kerass_global_settings_change_no_value():
    path, data = "fashion-small/model_0", pgdl.load_data("fashion-small").sample(20)
    measure = pgdl.get_measure("input-layer-margin")
    expected = measure(pgdl.load_network(path), data)
    try:
        keras.config.set_floatx("float16")
        keras.config.set_image_data_format("channels_first")
        assert measure(pgdl.Network(pgdl.load_network(path).model), data, rivals=99) == pytest.approx(
            expected, rel=1e-6
        )
        assert keras.config.floatx() == "float16"
    finally:
        keras.config.set_floatx("float32")
        keras.config.set_image_data_format("channels_last")


def test_loading_a_model_again_and_again_keeps_nothing(tmp_path):
    body = [layers.Normalization(mean=1.0, variance=2.0), layers.LayerNormalization(), layers.Dense(2)]
    keras.Sequential([keras.Input((3,)), *body]).save(tmp_path / "m.keras")

    def objects_after(loads):
        for _ in range(loads):
            pgdl.load_network(tmp_path / "m.keras").logits(np.ones((1, 3)))
        gc.collect()
        return len(gc.get_objects())

    assert -objects_after(3) + objects_after(20) < 200


IMPORTER = """
import numpy as np
import pgdl

@pgdl.hookimpl
def pgdl_model_files(path):
    return [path] if path.suffix == ".linear" else None

@pgdl.hookimpl
def pgdl_import_model(model):
    if getattr(model, "suffix", None) == ".linear":
        import keras
        kernel = SCALE * np.loadtxt(model)
        dense = keras.layers.Dense(kernel.shape[1], use_bias=False)
        made = keras.Sequential([keras.Input(kernel.shape[:1]), dense])
        dense.set_weights([kernel])
        return made

SCALE = 1
"""


def test_a_plugin_adds_a_format(tmp_path, monkeypatch, request):
    write(tmp_path / "site/linear_format.py", IMPORTER)
    write(tmp_path / "site/linear-1.dist-info/METADATA", "Name: linear\nVersion: 1\n")
    write(tmp_path / "site/linear-1.dist-info/entry_points.txt", "[pgdl.importers]\nlinear = linear_format\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    importing.importers.cache_clear()
    request.addfinalizer(importing.importers.cache_clear)
    request.addfinalizer(lambda: sys.modules.pop("linear_format"))
    write(tmp_path / "models/a.linear", "3 0\n0 4\n")
    np.savez(tmp_path / "d.npz", x=np.eye(2), y=[0, 1])

    def value():
        return run_json("rank", tmp_path / "models", "--train", tmp_path / "d.npz", "-mparameter-norm")["ranking"][0][
            "value"
        ]

    assert value() == 25
    write(tmp_path / "site/linear_format.py", IMPORTER.replace("SCALE = 1", "SCALE = 10"))
    assert value() == 2500
