"""Embeddings, attention, masks and several inputs; and a thousand classes."""

import functools

import keras
import numpy as np
import pytest
import tf_keras
from keras import layers, ops

import pgdl
from helpers import randomized
from pgdl.tasks.specimens import fit_last_layer
from pgdl_measures import jacobian, margins, mixup, pgdl_measures, stand_ins

RNG = np.random.default_rng(0)
LABELS = np.arange(60) % 2
IDS = np.where(np.arange(7) < RNG.integers(3, 8, (60, 1)), RNG.integers(1, 10, (60, 7)) + 10 * LABELS[:, None], 0)


class TokensAndPositions(layers.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.tokens, self.positions = layers.Embedding(20, 12), layers.Embedding(7, 12)

    def call(self, ids):
        return self.tokens(ids) + self.positions(ops.arange(ops.shape(ids)[-1]))

    def compute_mask(self, ids, mask=None):
        return ops.not_equal(ids, 0)


class Block(layers.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.supports_masking = True
        self.attention, self.norm = layers.MultiHeadAttention(2, 6, dropout=0.1), layers.LayerNormalization()
        self.mlp = keras.Sequential([layers.Dense(16, "gelu"), layers.Dense(12)])
        self.gain = self.add_weight((12,), "ones")

    def call(self, x, training=None):
        x = self.norm(x + self.attention(x, x, training=training))
        return x + self.gain * self.mlp(x)


def with_custom_layers():
    return keras.Sequential(
        [keras.Input((7,)), TokensAndPositions(), Block(), layers.GlobalAveragePooling1D(), layers.Dense(2)]
    )


def with_masked_zeros(kit=keras, **options):
    ids = kit.Input((7,), dtype="int32")
    x = kit.layers.Embedding(20, 12, mask_zero=True)(ids)
    x = kit.layers.Add()([x, kit.layers.MultiHeadAttention(2, 4, 3)(x, x, **options)])
    return kit.Model(ids, kit.layers.Dense(2, "softmax")(kit.layers.GlobalAveragePooling1D()(x)))


def with_masks_as_arguments():
    ids = keras.Input((7,), dtype="int32")
    mask, x = ops.not_equal(ids, 0), layers.Dense(4)(layers.Embedding(20, 12)(ids))
    x = layers.BatchNormalization(epsilon=9.0)(x, mask=mask)  # the test draws its variances, some below zero
    x = layers.Softmax(axis=1)(x, mask=mask[:, :, None])
    return keras.Model(ids, layers.Dense(2, "softmax")(layers.GlobalAveragePooling1D()(x, mask=mask)))


def with_a_mask_as_input():
    ids, mask = keras.Input((7,), dtype="int32", name="ids"), keras.Input((7,), name="mask")
    x = layers.Embedding(20, 12)(ids)
    x = layers.MultiHeadAttention(3, 4)(x, x, attention_mask=mask[:, None, :])
    x = layers.EinsumDense("abc,cde->abde", (7, 3, 4), bias_axes="de", activation="tanh")(x)
    return keras.Model({"mask": mask, "ids": ids}, layers.Dense(2)(layers.Flatten()(x)))


@pytest.mark.parametrize(
    ("build", "count"),
    [
        (with_custom_layers, 9),
        (with_masked_zeros, 6),
        (functools.partial(with_masked_zeros, use_causal_mask=True), 6),
        (functools.partial(with_masked_zeros, tf_keras), 6),
        (with_masks_as_arguments, 3),
        (with_a_mask_as_input, 7),
    ],
)
def test_embeddings_and_projections_are_layers(build, count):
    model = build()
    model.set_weights([RNG.normal(0, 0.5, weights.shape) for weights in model.get_weights()])
    x = {"ids": IDS, "mask": np.float32(IDS > 0)} if build is with_a_mask_as_input else IDS
    net, expected = pgdl.Network(model), np.array(model(x))
    logits = net.logits(x)
    np.testing.assert_allclose(logits if expected.min() < 0 else ops.softmax(logits), expected, atol=1e-4)
    assert (len(net.layers), net.layers[0].embedding, net.takes_tokens) == (count, True, True)
    # An edit of every tensor must not shake the masks off.
    np.testing.assert_allclose(net.map(edited, pgdl.Data(x, LABELS).x), logits, atol=1e-5)


def edited(f, x):
    return f(x, lambda site, value, _: value if site.discrete else value + 0)


@functools.cache
def transformer():
    keras.utils.set_random_seed(0)
    model = with_custom_layers()
    initial, data = model.get_weights(), pgdl.Data(IDS.astype(np.float32), LABELS, held_out=np.float32(IDS[::-1]))
    fit_last_layer(randomized(model), data)
    return pgdl.Network(model, initial_weights=initial), data


@pytest.mark.parametrize("measure", pgdl_measures(), ids=lambda measure: measure.name)
def test_each_measure_has_a_value_on_a_transformer_or_says_why_not(measure):
    if {"continuous-inputs", "images"} & set(measure.needs) or measure.name == "path-norm":
        with pytest.raises(pgdl.Unsupported, match=r"ids|attention"):
            measure(*transformer())
    else:
        assert np.isfinite(measure(*transformer(), **{"draws": 4} if "draws" in measure.parameters else {}))


@pytest.mark.parametrize("name", ["path-norm", "spectral-product", "alpha", "all-layer-margin", "hessian-trace"])
def test_an_embedding_is_the_dense_map_of_one_hot_rows(name):
    data = pgdl.Data(IDS.astype(np.float32), LABELS)
    model = randomized(
        keras.Sequential([keras.Input((7,)), layers.Embedding(20, 12), layers.Flatten(), layers.Dense(2)])
    )
    fit_last_layer(model, data)
    dense = keras.Sequential(
        [keras.Input((7, 20)), layers.Dense(12, use_bias=False), layers.Flatten(), layers.Dense(2)]
    )
    dense.set_weights(model.get_weights())
    measure = pgdl.get_measure(name)
    expected = measure(pgdl.Network(dense), pgdl.Data(np.eye(20, dtype=np.float32)[IDS], LABELS))
    assert measure(pgdl.Network(model), data) == pytest.approx(expected, rel=1e-3)


def test_ids_are_never_rounded_or_clipped_in_silence():
    body = [layers.Embedding(20, 4), layers.GRU(3), layers.Dense(2)]
    net = pgdl.Network(keras.Sequential([keras.Input((7,)), *body]))
    with pytest.raises(pgdl.Unsupported, match="cannot be blended"):
        net.logits((IDS[:30] + IDS[30:]) / 2)
    with pytest.raises(pgdl.InputError, match="knows the ids 0 to 19"):
        net.logits(IDS + 1)
    with pytest.raises(pgdl.Unsupported, match="holds ids"):
        net.margin_gradients(pgdl.Data(IDS, LABELS), net.sites[0])


@pytest.mark.parametrize(
    ("first", "tokens"),
    [
        (lambda x: ops.one_hot(ops.cast(x, "int32"), 20), True),
        (lambda x: layers.CategoryEncoding(20, "count")(x), True),
        (lambda x: ops.concatenate([layers.Embedding(20, 2)(x[:, 0]), x[:, 1:]], axis=1), True),
        (lambda x: x[:, :, None] + TokensAndPositions().positions(ops.zeros_like(x)), False),
    ],
)
def test_a_model_takes_tokens_if_it_looks_its_inputs_up_in_any_way(first, tokens):
    inputs = keras.Input((7,))
    model = keras.Model(inputs, layers.Dense(2)(layers.Flatten()(first(inputs))))
    assert pgdl.Network(model).takes_tokens == tokens


@functools.cache
def thousand_classes():
    centres, y = RNG.normal(size=(1000, 48)), np.arange(20_000) % 1000
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    model = keras.Sequential([keras.Input((48,)), layers.Dense(48, "tanh"), layers.Dense(1000)])
    model.set_weights([np.eye(48), np.zeros(48), 20 * centres.T, np.zeros(1000)])
    return pgdl.Network(model), pgdl.Data(np.float32(centres[y] + 0.1 * RNG.normal(size=(20_000, 48))), y)


def test_margins_at_a_thousand_classes_are_near_the_exact_ones():
    net, data = thousand_classes()
    assert margins.input_layer_margin(net, data) == pytest.approx(
        margins.input_layer_margin(net, data, samples=1200, rivals=999), rel=1e-3
    )
    exact = jacobian.margin_jacobian(net, data, samples=200, directions="all")
    assert jacobian.margin_jacobian(net, data, samples=200) == pytest.approx(exact, rel=0.01)


def test_at_a_thousand_classes_every_example_has_classmates(monkeypatch):
    net, data = thousand_classes()
    assert min(map(len, stand_ins.originals(data).class_members())) >= 3
    seen = []
    monkeypatch.setattr(pgdl.Network, "margins", lambda _, mixed: seen.append(mixed) or np.ones(len(mixed)))
    mixup.mixup_error(net, data)
    assert set(map(len, seen[0].class_members())) == {12}


@pytest.mark.parametrize("name", ["kv-gn-margin", "label-variation", "mixup-margin", "constrained-margin"])
def test_at_a_thousand_classes_two_seeds_agree(name):
    net, data = thousand_classes()
    first, second = (pgdl.get_measure(name)(net, pgdl.Data(data.x, data.y, seed)) for seed in (0, 1))
    assert first == pytest.approx(second, rel=0.15)
