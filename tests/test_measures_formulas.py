"""Each measure against its formula, written plainly in float64 for a two-layer network."""

import itertools

import keras
import numpy as np
import pytest
import scipy.optimize
import scipy.spatial
import scipy.stats
import tensorflow as tf
from keras import layers

import pgdl
from helpers import randomized
from pgdl_measures import augmentation, flatness, margins, mixup, noise, norms, spectra, transport

RNG = np.random.default_rng(0)
keras.utils.set_random_seed(0)
MODEL = randomized(keras.Sequential([keras.Input((12,)), layers.Dense(16, "relu"), layers.Dense(3)]))
W1, B1, W2, B2 = (weights.astype(float) for weights in MODEL.get_weights())
NET = pgdl.Network(MODEL, initial_weights=[weights / 2 for weights in MODEL.get_weights()])


def hidden(x):
    return np.maximum(x @ W1 + B1, 0)


def logits(x):
    return hidden(x) @ W2 + B2


def margin_and_rival(x, y):
    others = np.where(np.eye(3)[y] > 0, -np.inf, logits(x))
    return logits(x)[np.arange(len(x)), y] - others.max(axis=1), others.argmax(axis=1)


X = (RNG.normal(size=(90, 12)) * np.linspace(2, 0.5, 12)).astype(np.float32)
Y = logits(X).argmax(axis=1)
DATA = pgdl.Data(X, Y)
GAMMA = np.percentile(margin_and_rival(X, Y)[0], 10)
FROBENIUS, SPECTRAL = (np.array([np.linalg.norm(w, order) ** 2 for w in (W1, W2)]) for order in ("fro", 2))


@pytest.mark.parametrize(
    ("measure", "plain", "over_margin"),
    [
        (norms.parameter_norm, FROBENIUS.sum(), FROBENIUS.sum() / GAMMA**2),
        (norms.distance_from_init, FROBENIUS.sum() / 4, FROBENIUS.sum() / 4 / GAMMA**2),
        (norms.path_norm, paths := np.sum((np.sum(W1**2, axis=0) + B1**2) @ W2**2 + B2**2), paths / GAMMA**2),
        (norms.spectral_product, np.log(SPECTRAL.prod()), np.log(SPECTRAL.prod() / GAMMA**2)),
        (norms.frobenius_product, np.log(FROBENIUS.prod()), np.log(FROBENIUS.prod() / GAMMA**2)),
        (norms.spectral_sum, np.log(2 * SPECTRAL.prod() ** 0.5), np.log(2 * SPECTRAL.prod() ** 0.5 / GAMMA)),
        (norms.frobenius_sum, np.log(2 * FROBENIUS.prod() ** 0.5), np.log(2 * FROBENIUS.prod() ** 0.5 / GAMMA)),
        (norms.frobenius_over_spectral, ranks := np.sum(FROBENIUS / SPECTRAL), ranks / GAMMA**2),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_norms(measure, plain, over_margin):
    assert [measure(NET, DATA), measure(NET, DATA, over_margin=True)] == pytest.approx([plain, over_margin], rel=1e-4)


def test_counts_and_margins():
    assert norms.parameter_count(NET, DATA) == 12 * 16 + 16 * 3
    assert norms.inverse_margin(NET, DATA) == pytest.approx(GAMMA**-2, rel=1e-4)


def test_noise_stability_equals_noise_drawn_for_each_example():
    betas = []
    for a, w, b in ((X, W1, B1), (hidden(X), W2, B2)):
        added = np.sqrt(0.1 / a.shape[1]) * np.linalg.norm(a, axis=1)[:, None] * RNG.normal(size=(400, *a.shape))
        betas.append(np.sum((added @ w) ** 2, axis=2) / (0.1 * np.sum((a @ w + b) ** 2, axis=1)))
    assert noise.mean_noise_stability(NET, DATA) == pytest.approx(np.mean(betas), rel=0.02)
    assert noise.geometric_mean_noise_stability(NET, DATA) == pytest.approx(np.mean(np.log(betas)), abs=0.04)


def test_zero_inputs_are_left_out_of_noise_stability():
    linear = pgdl.Network(randomized(keras.Sequential([keras.Input((12,)), layers.Dense(3)])))
    padded = pgdl.Data(np.vstack([X, 0 * X[:5]]), np.append(Y, Y[:5]))
    for measure in (noise.geometric_mean_noise_stability, noise.geometric_mean_noise_stability_output):
        assert measure(linear, padded) == pytest.approx(measure(linear, DATA))


@pytest.mark.parametrize("components", [2, 12])
def test_constrained_margin(components):
    axes = np.linalg.svd(X - X.mean(axis=0))[2][:components]
    distances = [
        min((f[y] - f[k]) / np.linalg.norm(axes @ (W1 * (h > 0)) @ (W2[:, y] - W2[:, k])) for k in range(3) if k != y)
        for f, h, y in zip(logits(X), hidden(X), Y, strict=True)
    ]
    found = margins.constrained_margin(NET, DATA, components=components)
    assert found == pytest.approx(-np.percentile(distances, 10), rel=1e-3)


def test_kv_margins():
    gaps, rivals = margin_and_rival(X, Y)
    slopes, rng, variances = np.linalg.norm(W2[:, Y] - W2[:, rivals], axis=0), DATA.rng("halves"), []
    for label in range(3):
        phi = hidden(X[rng.permutation(np.flatnonzero(label == Y))])
        costs = scipy.spatial.distance.cdist(phi[: len(phi) // 2], phi[len(phi) // 2 : len(phi) // 2 * 2])
        variances.append(np.mean(label == Y) * costs[scipy.optimize.linear_sum_assignment(costs)].mean())
    lipschitz = [slopes[label == Y].max() for label in range(3)]
    assert transport.kv_margin(NET, DATA) == pytest.approx(-np.median(gaps) / np.dot(variances, lipschitz), rel=1e-4)
    assert transport.kv_gn_margin(NET, DATA) == pytest.approx(-np.median(gaps / slopes) / sum(variances), rel=1e-4)


def test_mixup_error_averages_over_classes_and_keeps_rare_ones():
    y = np.append((Y[:20] + (np.arange(20) % 3 == 0)) % 2, 2)
    errors = [
        np.mean([logits((a + b) / 2).argmax() != label for a, b in itertools.permutations(X[:21][y == label], 2)])
        for label in (0, 1)
    ]
    turns = int(np.lcm(*(np.bincount(y)[:2] - 1)))
    found = mixup.mixup_error(NET, pgdl.Data(X[:21], y), partners=turns)
    assert found == pytest.approx(np.mean([*errors, Y[20] != 2]))


def test_mixup_margin():
    mixed = mixup.midpoints(DATA, 0).x
    gaps, rivals = margin_and_rival(mixed, Y)
    spread = np.sqrt(scipy.stats.trim_mean(hidden(mixed).var(axis=0), 0.05))
    expected = -np.mean(gaps / np.linalg.norm(W2[:, Y] - W2[:, rivals], axis=0)) / spread
    assert mixup.mixup_margin(NET, DATA) == pytest.approx(expected, rel=1e-4)


def test_the_submitted_mixup_margin_leaves_about_one_example_of_a_class_in_fifty_unmixed(monkeypatch):
    x, seen = RNG.normal(size=(3000, 12)).astype(np.float32), []
    monkeypatch.setattr(pgdl.Network, "margin_gradients", lambda _, data, site: seen.append(data.x) or np.ones((2, 1)))
    mixup.mixup_margin(NET, pgdl.Data(x, np.arange(3000) % 3), samples="all", variant="submitted")
    assert np.mean((seen[0] == x).all(axis=1)) == pytest.approx(3 / 50, abs=0.015)


def test_kv_margins_do_not_depend_on_how_many_classes_are_held_at_once(monkeypatch):
    together = transport.kv_margin(NET, DATA)
    monkeypatch.setattr(transport, "_FEATURE_BYTES", 1)
    assert transport.kv_margin(NET, DATA) == pytest.approx(together, rel=1e-5)


def test_davies_bouldin():
    classes = [np.array([[0.0, 1], [0, -1]]), np.array([[4.0, 2], [4, -2]]), np.array([[-10.0, 0]])]
    assert mixup.davies_bouldin(classes) == pytest.approx(np.mean([3 / 4, 3 / 4, 2 / 14]))


def test_label_variation():
    rng = DATA.rng("graph 0")
    partner, weight = rng.permutation(90), rng.beta(2, 2, (90, 1))
    x, y = (weight * rows + (1 - weight) * rows[partner] for rows in (X, np.eye(3)[Y]))
    nearest = np.argsort(scipy.spatial.distance.cdist(hidden(x), hidden(x), "cosine"), axis=1)[:, 1]
    assert mixup.label_variation(NET, DATA, graphs=1) == pytest.approx(np.mean(np.sum(y * (y - y[nearest]), axis=1)))


def test_transforms_equal_those_of_tensorflow():
    x = tf.constant(RNG.normal(0.5, 0.6, (2, 32, 32, 3)), tf.float32)
    cropped = tf.image.resize_with_pad(tf.image.central_crop(x, 0.9), 32, 32)
    np.testing.assert_allclose(augmentation.crop(x), cropped, atol=1e-5)
    np.testing.assert_allclose(augmentation.sobel(x), tf.image.sobel_edges(x)[..., 1] / 4 + 0.5, atol=1e-5)
    for factor in (0.7, 1.5):
        found = augmentation.saturate(x, tf.fill([2], factor))
        np.testing.assert_allclose(found, tf.image.adjust_saturation(x, factor), atol=1e-4)


def test_the_exponent_of_a_pareto_tail():
    assert spectra.tail_exponent(np.sort(1 + RNG.pareto(2.0, 2000))) == pytest.approx(3, abs=0.2)


def test_flatness_of_a_linear_model():
    """With one input of +-1 and weights of +-1, the margin is 2, and it is the sum of four weights."""
    model = keras.Sequential([keras.Input((1,)), layers.Dense(2)])
    model.set_weights([np.array([[1.0, -1.0]]), np.zeros(2)])
    net, data = pgdl.Network(model), pgdl.Data(np.tile([[1.0], [-1.0]], (500, 1)), np.tile([0, 1], 500))
    reach = 2 / scipy.stats.norm.ppf(0.9)
    assert flatness.pac_bayes_flatness(net, data, samples="all", draws=999) ** -0.5 == pytest.approx(
        reach / 2, rel=0.12
    )
    found = flatness.pac_bayes_magnitude_flatness(net, data, samples="all", draws=999) ** -0.5
    assert found == pytest.approx(reach / np.sqrt(2), rel=0.12)
    by_class = data.take(np.argsort(data.y))  # the order of the examples must not matter to what a draw sees
    assert flatness.pac_bayes_flatness(net, by_class, draws=700) ** -0.5 == pytest.approx(reach / 2, rel=0.12)
    assert flatness.sharpness(net, data.take(data.y == 0).take(slice(7))) ** -0.5 == pytest.approx(0.5, rel=0.07)
