"""The all-layer margin's solver, against a closed form and against gradient ascent."""

import keras
import numpy as np
import pytest
from keras import layers

import pgdl
from helpers import randomized
from pgdl import ops
from pgdl_measures.all_layer import all_layer_margin, all_layer_margins
from pgdl_measures.perturbations import Effort, perturbed_logits, search

# model_12 has many dead units, and is the furthest from linear.
bundled_models = pytest.mark.parametrize("model", ["model_12", "model_47"])


def correct_examples(model, count=24):
    task = pgdl.open_task()
    net, data = task.load_network(model), task.load_data().sample(count)
    return net, data.take(net.margins(data) > 0)


def length(deltas):
    return ops.sqrt(sum(map(ops.row_squares, deltas)))


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("steps", [1, 4])
def test_a_linear_model(classes, steps):
    net = pgdl.Network(randomized(keras.Sequential([keras.Input((12,)), layers.Dense(classes)])))
    x = np.random.default_rng(0).normal(size=(90, 12)).astype(np.float32)
    data = pgdl.Data(x, net.logits(x).argmax(axis=1))
    closed_form = net.margins(data) / (np.sqrt(2) * np.linalg.norm(x, axis=1))
    assert all_layer_margin(net, data, steps=steps) == pytest.approx(np.sqrt(np.mean(closed_form**-2)), rel=3e-3)


def searched_and_applied(f, x, y, *options):
    deltas, claimed, _ = search(f, x, y, Effort(*options))
    return perturbed_logits(f, x, deltas), claimed, length(deltas)


@bundled_models
@pytest.mark.parametrize("ascent", [False, True])
def test_the_perturbation_changes_the_prediction_and_has_the_length_claimed(model, ascent):
    net, data = correct_examples(model)
    logits, claimed, lengths = net.map(searched_and_applied, data.x, data.y, shared=(8, 32, ascent))
    assert np.isfinite(claimed).all()
    assert (logits.argmax(axis=1) != data.y).all()
    np.testing.assert_allclose(claimed, lengths, rtol=1e-4)


def gradient_ascent(f, x, y, stride):
    """The length at which steps of one size up the loss first change the prediction."""
    own = ops.one_hot(y, 10)

    def step(_, state):
        deltas, found = state
        logits, pullback, _ = ops.vjp(lambda moved: (perturbed_logits(f, x, moved), ()), deltas)
        found = ops.where(ops.logical_and(ops.isinf(found), ops.argmax(logits, axis=1) != y), length(deltas), found)
        slope = pullback(ops.softmax(logits - 1e9 * own) - own)  # the loss's gradient, but for its length
        return [d + ops.row_scale(s, stride / length(slope)) for d, s in zip(deltas, slope, strict=True)], found

    zeros = [ops.zeros((ops.shape(x)[0], *z.shape)) for _, z in f.layers]
    return ops.fori_loop(0, 200, step, (zeros, stride + np.inf))[1]


@bundled_models
def test_the_perturbation_is_no_larger_than_gradient_ascent_finds(model):
    net, data = correct_examples(model)
    ours = all_layer_margins(net, data, 4)
    plain = net.map(gradient_ascent, data.x, data.y, ours / 50)
    assert np.isfinite(plain).sum() > 15
    assert np.max(ours / plain) <= 1.02  # one of its strides
    assert np.median(ours / plain) < 0.98


@bundled_models
def test_the_shortcuts_of_the_default_keep_the_value(model):
    net, data = correct_examples(model, 400)
    in_full = np.sqrt(np.mean(all_layer_margins(net, data, 4) ** -2))
    assert all_layer_margin(net, data, samples="all") == pytest.approx(in_full, rel=0.03)
    assert all_layer_margin(net, data) == pytest.approx(in_full, rel=0.04)
