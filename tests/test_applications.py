"""Every measure on ResNet50 and MobileNetV2, with random weights."""

import keras
import numpy as np
import pytest

import pgdl
from pgdl.tasks.specimens import clustered_data, fit_last_layer
from pgdl_measures import pgdl_measures

DATA = clustered_data((32, 32, 3), 3, 12)
LAYERS = {"ResNet50": 54, "MobileNetV2": 53}
FEWER = {"draws": 2, "graphs": 1, "probes": 4, "steps": 1}


@pytest.fixture(scope="module", params=LAYERS)
def application(request):
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, request.param)(weights=None, input_shape=(32, 32, 3), classes=3)
    initial = model.get_weights()
    for layer in model.layers:
        layer.momentum = 0.0
    model(DATA.x, training=True)  # without real statistics, MobileNetV2's activations vanish
    fit_last_layer(model, DATA)
    return request.param, model, pgdl.Network(model, initial_weights=initial)


def test_logits_and_layers(application):
    name, model, net = application
    np.testing.assert_allclose(keras.ops.softmax(net.logits(DATA.x)), model(DATA.x), atol=2e-3)
    assert len(net.layers) == LAYERS[name]


@pytest.mark.parametrize("measure", pgdl_measures(), ids=lambda measure: measure.name)
def test_every_measure_has_a_value(application, measure):
    options = {key: value for key, value in FEWER.items() if key in measure.parameters}
    assert np.isfinite(measure(application[2], DATA, **options))
