import copy

import keras
import numpy as np
import pytest
from keras import layers

import pgdl
from helpers import randomized

RNG = np.random.default_rng(0)


def chain(shape, *body):
    return keras.Sequential([keras.Input(shape), *body, layers.Flatten(), layers.Dense(3)])


def branched():
    x = inputs = keras.Input((6, 6, 2))
    x = layers.Conv2D(4, 3, padding="same")(layers.Rescaling(2, -1)(x))
    x = x + layers.Conv2D(4, 1)(layers.ReLU()(layers.BatchNormalization()(x)))
    left, right = keras.ops.split(x, 2, axis=-1)
    inner = keras.Sequential([layers.Conv2D(3, 1), layers.Dropout(0.5), layers.LayerNormalization(), layers.PReLU()])
    x = layers.Concatenate()([inner(left), inner(right), x * layers.Dense(4, "sigmoid")(x)])
    return keras.Model(inputs, layers.Dense(3)(layers.GlobalMaxPooling2D()(x)))


def nested():
    return keras.Sequential([keras.Input((6, 6, 2)), layers.RandomFlip(), branched(), layers.Dense(3, use_bias=False)])


MODELS = {
    "strided": lambda: chain((7, 8, 2), layers.Conv2D(3, (3, 4), strides=(2, 3), padding="same")),
    "dilated": lambda: chain((8, 8, 2), layers.Conv2D(3, 3, dilation_rate=2, padding="same")),
    "grouped": lambda: chain((5, 5, 4), layers.Conv2D(6, 3, groups=2), layers.BatchNormalization(scale=False)),
    "depthwise": lambda: chain((6, 6, 2), layers.DepthwiseConv2D(3, 2, "same", 2), layers.BatchNormalization()),
    "separable": lambda: chain((6, 6, 2), layers.SeparableConv2D(3, 3, depth_multiplier=2, activation="gelu")),
    "causal": lambda: chain(
        (9, 2), layers.Conv1D(3, 3, padding="causal", dilation_rate=2), layers.SeparableConv1D(2, 2)
    ),
    "3-d": lambda: chain((4, 4, 4, 1), layers.Conv3D(2, 2, strides=2)),
    "padded": lambda: chain((5, 5, 2), layers.ZeroPadding2D(((0, 1), (2, 1))), layers.Conv2D(3, 3, strides=2)),
    # Keras 3.13 itself adds the bias along the wrong axis if there are as many channels as columns.
    "channels first": lambda: chain(
        (2, 5, 5), layers.Conv2D(4, 3, data_format="channels_first"), layers.BatchNormalization(axis=1)
    ),
    "norm after activation": lambda: chain((4,), layers.Dense(5, "relu"), layers.BatchNormalization()),
    "dense by position": lambda: chain((3, 4), layers.Normalization(mean=1.0, variance=4.0), layers.Dense(2)),
    "branched": branched,
    "nested": nested,
}


def layer_on(f, a, *, number):
    return f.linear(number, a)


@pytest.mark.parametrize("name", MODELS)
def test_logits_and_operator_norms(name):
    model = randomized(MODELS[name]())
    net, x = pgdl.Network(model), RNG.normal(size=(5, *model.input_shape[1:])).astype(np.float32)
    np.testing.assert_allclose(net.logits(x), model(x, training=False), atol=2e-5)
    for number, layer in enumerate(net.layers):
        basis = np.eye(layer.input.size).reshape(-1, *layer.input.shape)
        matrix = net.map(layer_on, basis, number=number).reshape(len(basis), -1).astype(float)
        assert net.operator_norms()[number] == pytest.approx(np.linalg.norm(matrix, 2), rel=1e-4)
        assert layer.operator_frobenius == pytest.approx(np.linalg.norm(matrix), rel=1e-5)
    for count in {1, len(net.layers)}:
        features, tail = net.tail(count)
        np.testing.assert_allclose(tail.logits(features(x)), net.logits(x), atol=2e-5)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.hidden, self.head = layers.Dense(4, "relu"), layers.Dense(3, "softmax")

    def call(self, x, training=None):
        return self.head(self.hidden(x))


def test_a_subclassed_model_is_opened():
    model, x = Subclassed(), RNG.normal(size=(9, 5)).astype(np.float32)
    net = pgdl.Network(model, input_shape=(5,))
    kernel, bias = model.head.get_weights()
    np.testing.assert_allclose(net.logits(x), model.hidden(x) @ kernel + bias, atol=1e-5)
    assert [layer.kernel.shape for layer in net.layers] == [(5, 4), (4, 3)]


def test_an_unknown_layer_is_named():
    net = pgdl.Network(chain((4, 3), layers.Conv1D(2, 1), layers.GRU(2, name="memory")))
    assert net.logits(RNG.normal(size=(2, 4, 3))).shape == (2, 3)
    with pytest.raises(pgdl.Unsupported, match=r"'memory' \(GRU\)"):
        net.operator_norms()


def test_a_single_sigmoid_is_two_logits():
    model, x = keras.Sequential([keras.Input((4,)), layers.Dense(1, "sigmoid")]), RNG.normal(size=(6, 4))
    np.testing.assert_allclose(keras.ops.softmax(pgdl.Network(model).logits(x))[:, 1:], model(x), atol=1e-6)


def test_mixed_precision_runs_in_float32_and_keeps_its_policy():
    def build(policy):
        body = [layers.Conv2D(4, 3, dtype=policy), layers.LayerNormalization(dtype=policy), layers.ReLU(dtype=policy)]
        return chain((6, 6, 2), *body, layers.MaxPooling2D(dtype=policy))

    single, mixed, x = build("float32"), build("mixed_float16"), RNG.normal(size=(4, 6, 6, 2))
    mixed.set_weights(single.get_weights())
    np.testing.assert_allclose(pgdl.Network(mixed).logits(x), single(x), atol=1e-5)
    assert mixed.layers[1].compute_dtype == "float16"


def test_an_open_input_shape_comes_from_the_data():
    model = keras.Sequential([keras.Input((None, None, 1)), layers.Conv2D(3, 3), layers.GlobalAveragePooling2D()])
    assert pgdl.Network(model, input_shape=(5, 6)).layers[0].output.shape == (3, 4, 3)


def test_models_that_share_a_trace_keep_their_own_weights_and_constants():
    x = RNG.normal(size=(3, 4)).astype(np.float32)
    for mean in (0.0, 3.0):
        model = randomized(
            chain((4,), layers.Normalization(mean=mean, variance=1.0), layers.LayerNormalization()), int(mean)
        )
        np.testing.assert_allclose(pgdl.Network(model).logits(x), model(x), atol=1e-5)


def test_a_network_follows_neither_its_source_nor_its_model():
    source, x = chain((4,), layers.Dense(5, "relu"), layers.LayerNormalization()), RNG.random((3, 4))
    net, before = pgdl.Network(source), np.array(source(x))
    source.set_weights([2 * weights for weights in source.get_weights()])
    np.testing.assert_allclose(net.model(x), before, atol=1e-5)
    net.model.set_weights([0 * weights for weights in source.get_weights()])
    np.testing.assert_allclose(net.logits(x), before, atol=1e-5)
    np.testing.assert_allclose(copy.copy(net).model(x), before, atol=1e-5)
    with pytest.raises(AttributeError):
        net.weights = None
    with pytest.raises(ValueError, match="read-only"):
        net.layers[0].kernel[:] = 0


def test_sampling():
    data = pgdl.Data(np.arange(100.0)[:, None], np.minimum(np.arange(100) // 5, 3), seed=1)
    assert list(data.sample(10).x) == list(data.sample(30).x[:10]) != list(data.sample(10, draw=1).x)
    assert list(np.bincount(data.sample(24, balanced=True).y)) == [5, 5, 5, 9]
    assert len(np.unique(data.sample(99).x)) == 99
    np.testing.assert_array_equal(data.noise((3,))[4:9], data.noise((3,))[:][4:9])


def test_masks_are_honoured():
    body = [layers.Embedding(5, 4, mask_zero=True), layers.Dense(4), layers.GlobalAveragePooling1D(), layers.Dense(3)]
    model, x = keras.Sequential([keras.Input((6,)), *body]), np.array([[1, 2, 0, 0, 0, 0], [4, 3, 2, 1, 0, 0]], "f")
    np.testing.assert_allclose(pgdl.Network(model).logits(x), model(x), atol=1e-6)
