"""Measures that skip work, against the plain computation in float64."""

import dataclasses
import math

import keras
import numpy as np
import pytest
from keras import layers

import pgdl
from pgdl.backends.processor import multiplies_bfloat16
from pgdl.network import rough
from pgdl.network.lowered import Lowered
from pgdl_measures import curvature, flatness, jacobian, margins, spectra, transport

CLASSES = 8
needs_bfloat16 = pytest.mark.skipif(not multiplies_bfloat16(), reason="the processor does not multiply bfloat16")


def two_layers(seed, *, loud_class=1.0, wrong_labels=0.0):
    """A network, data that it classifies, and each example's logits and Jacobians at the two layers' inputs."""
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=(10, 40)) / 3, rng.normal(size=(40, CLASSES))
    second[:, 0], bias = loud_class * second[:, 0], np.eye(CLASSES)[0] * 12 * (1 - loud_class)
    model = keras.Sequential([keras.Input((10,)), layers.Dense(40, "relu"), layers.Dense(CLASSES)])
    model.set_weights([first, np.zeros(40), second, bias])
    x = rng.normal(size=(1000, 10)).astype(np.float32)
    logits = np.maximum(x @ first, 0) @ second + bias
    y = np.where(rng.random(1000) < wrong_labels, rng.integers(CLASSES, size=1000), logits.argmax(axis=1))
    return pgdl.Network(model), pgdl.Data(x, y), logits, (first * (x @ first > 0)[:, None]) @ second, second


@pytest.mark.parametrize(("seed", "loud_class", "wrong_labels"), [(0, 1, 0), (1, 1, 0.05), (2, 1, 0.5), (3, 30, 0)])
def test_passing_over_far_rivals_leaves_the_input_margin_as_it_is(seed, loud_class, wrong_labels):
    net, data, logits, jacobians, _ = two_layers(seed, loud_class=loud_class, wrong_labels=wrong_labels)
    distances = [
        min((f[y] - f[k]) / np.linalg.norm(slopes[:, y] - slopes[:, k]) for k in range(CLASSES) if k != y)
        for f, slopes, y in zip(logits, jacobians, data.y, strict=True)
    ]
    assert margins.input_layer_margin(net, data) == pytest.approx(-np.percentile(distances, 10), rel=1e-3)


def test_most_rivals_are_passed_over():
    _, data, logits, _, _ = two_layers(0)
    ranked, tried = -np.sort(-logits), []
    numbered = pgdl.Data(np.arange(1000.0)[:, None], data.y)

    def gaps_and_slopes(some, places):
        rows = some.x[:, 0].astype(int)
        tried.append(places.size)
        return ranked[rows, :1] - ranked[rows, 1:], np.ones(places.shape)

    margins._screened(gaps_and_slopes, numbered, CLASSES - 1)
    assert sum(tried) < 1500


@pytest.mark.parametrize("seed", range(3))
def test_a_few_directions_give_the_jacobians_term_to_a_few_percent(seed):
    net, data, _, jacobians, second = two_layers(seed)
    gamma = net.output_margin(data)
    term = (np.mean(jacobians**2) + np.mean(second**2)) / 2 / (2 * gamma)

    def found(**options):
        return jacobian.margin_jacobian(net, data, margin_samples="all", **options) - math.sqrt(2) / gamma

    assert found() == pytest.approx(term, rel=1e-4)
    assert found(samples=500) == pytest.approx(found(samples=500, directions="all"), rel=0.03)
    assert found(samples=500) != found(samples=500, directions="all")


@pytest.mark.parametrize("power", [0.7, 1, 2, 4])
@pytest.mark.parametrize("start", [0.01, 0.5, 40])
def test_the_radius_of_a_cost_that_saturates(power, start):
    def cost(radius):
        return 0.9 * radius**power / (1 + radius**power)

    assert flatness._radius(cost, 0.1, start) == pytest.approx(8 ** (-1 / power), rel=0.02)


def test_the_kv_margins_share_their_terms_only_for_one_network_and_sample():
    (net, data, *_), (other, *_) = two_layers(0), two_layers(1)
    first = transport.kv_margin(net, data, samples=200)
    assert transport.kv_margin(other, data, samples=200) != first
    assert transport.kv_margin(net, data, samples=200) == first
    data.x[:] *= 2
    assert transport.kv_margin(net, data, samples=200, layer=1) == pytest.approx(
        transport.kv_margin(net, pgdl.Data(data.x / 2, data.y), samples=200, layer=1), rel=1e-4
    )
    assert transport.kv_margin(net, pgdl.Data(data.x, data.y, seed=1), samples=200) != first


@pytest.mark.parametrize("seed", range(8))
def test_ruling_tails_out_finds_the_one_that_trying_all_does(seed):
    rng = np.random.default_rng(seed)
    values = np.sort(rng.chisquare(3, 40 * seed + 10) * (1 + rng.pareto(2, 40 * seed + 10)))
    fits = []
    for tail in (values[start:] for start in range(len(values) - 1)):
        exponent = 1 + len(tail) / np.log(tail / tail[0]).sum()
        fits.append((np.abs(1 - (tail / tail[0]) ** (1 - exponent) - np.arange(len(tail)) / len(tail)).max(), exponent))
    assert spectra.tail_exponent(values) == pytest.approx(min(fits)[1])


@pytest.mark.parametrize("error", [0, 0.01, 0.3])
@pytest.mark.parametrize("seed", range(4))
def test_a_percentile_from_rough_values_is_exact(seed, error):
    rng, redone = np.random.default_rng(seed), []
    values = rng.normal(size=rng.integers(200, 3000)).round(2 if seed else 9)
    found = rough.percentile(
        values + error * rng.normal(size=len(values)), lambda indices: redone.extend(indices) or values[indices], 10
    )
    assert found == pytest.approx(np.percentile(values, 10), abs=1e-12)
    assert len(redone) == len(set(redone))
    assert error > 0.01 or len(redone) < max(33, len(values) / 8)


@pytest.mark.parametrize("library", ["tensorflow", "torch"])
@needs_bfloat16
def test_a_first_pass_in_bfloat16_leaves_gamma_as_it_is(library, monkeypatch):
    keras.utils.set_random_seed(0)
    start = keras.Input((8, 8, 3))
    wide = layers.Conv2D(32, 3, padding="same", activation="relu")(layers.Rescaling(2.0, -1)(start))
    joined = layers.MaxPooling2D()(layers.Add()([wide, layers.Conv2D(32, 3, padding="same")(wide)]))
    hidden = layers.Dense(32, "gelu")(layers.Flatten()(layers.LayerNormalization()(joined)))
    model = keras.Model(start, layers.Dense(4)(hidden))
    x = np.random.default_rng(0).random((400, 8, 8, 3), np.float32)
    logits, opened = np.asarray(model(x)), pgdl.Network(model)
    net = pgdl.Network(Lowered(dataclasses.replace(opened.graph, backend=library), opened.weights))
    monkeypatch.setattr(rough, "_LEAST_PRODUCTS", 0)
    assert rough.pays(net.graph, len(x))
    assert 1e-4 < np.abs(net.map(rough.logits, x) - logits).max() < 0.1
    gamma = np.percentile(np.diff(np.sort(logits)[:, -2:]), 10)
    assert net.output_margin(pgdl.Data(x, logits.argmax(axis=1))) == pytest.approx(gamma, abs=1e-5)


@needs_bfloat16
def test_under_a_rough_pass_a_network_is_dead_only_if_all_its_logits_are_alike(monkeypatch):
    model = keras.Sequential([keras.Input((40,)), layers.Dense(32, "relu"), layers.Dense(2)])
    model.set_weights([np.ones((40, 32)), np.zeros(32), np.tile([1.0, 0], (32, 1)), np.array([1.0, 0])])
    net, x = pgdl.Network(model), np.random.default_rng(0).normal(size=(400, 40)).astype(np.float32)
    monkeypatch.setattr(rough, "_LEAST_PRODUCTS", 0)
    assert net.output_margin(pgdl.Data(x, np.zeros(400, int))) == 1  # half of the inputs meet no active unit
    with pytest.raises(pgdl.Undefined, match="dead"):
        net.output_margin(pgdl.Data(-np.abs(x), np.zeros(400, int)))


def test_pytorch_writes_over_no_tensor_that_is_still_needed():
    keras.utils.set_random_seed(0)
    start = keras.Input((6,))
    once, twice = layers.Dense(6)(start), layers.Dense(6)(layers.ReLU()(start))
    joined = layers.Add()([layers.Add()([once, layers.ReLU()(twice)]), twice])
    model = keras.Model(start, layers.Dense(3)(layers.Add()([start, layers.ReLU()(joined)])))
    opened, x = pgdl.Network(model), np.random.default_rng(0).normal(size=(9, 6)).astype(np.float32)
    net = pgdl.Network(Lowered(dataclasses.replace(opened.graph, backend="torch"), opened.weights))
    assert len(net.graph.overwriting) == 3
    np.testing.assert_allclose(net.logits(x), model(x), atol=1e-5)


def test_the_surest_examples_hardly_move_the_top_eigenvalue():
    net, data, *_ = two_layers(0)
    net = net.with_weights([3 * layer.kernel for layer in net.layers], [layer.bias for layer in net.layers])
    assert len(curvature._weighted_sample(net, data, "all").without_least(0.03**2).data) < len(data) / 2
    closely = curvature.hessian_top_eigenvalue(net, data, samples="all", tolerance=1e-4)
    assert curvature.hessian_top_eigenvalue(net, data, samples="all") == pytest.approx(closely, rel=0.005)
