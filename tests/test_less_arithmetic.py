"""Measures that skip work, against the plain computation in float64."""

import math

import keras
import numpy as np
import pytest
from keras import layers

import pgdl
from pgdl_measures import flatness, jacobian, margins, spectra, transport

CLASSES = 8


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
