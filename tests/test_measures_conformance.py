import json

import numpy as np
import pytest

import pgdl
from helpers import run_apart


@pytest.fixture(scope="module")
def expected(conformance):
    return json.loads((conformance / "small_convnets/expected_measures.json").read_text())


def with_all_samples(name):
    return f"{name}{',' if ':' in name else ':'}samples=all"


def assert_conform(results, expected):
    for result in results:
        name = result["measure"].removesuffix("samples=all")[:-1]
        wanted = expected[result["model"]]["measures"][name]
        assert result["value"] == pytest.approx(wanted["value"], abs=wanted["tolerance"]), result


def test_networks(conformance, expected):
    task = pgdl.open_task(conformance / "small_convnets")
    data = task.load_data()
    assert task.models.keys() == expected.keys()
    for model, wanted in expected.items():
        net = task.load_network(model)
        np.testing.assert_allclose(net.logits(data.x[:4]), wanted["logits_of_first_4"], atol=1e-4)
        np.testing.assert_allclose(net.operator_norms(), wanted["operator_norms"], rtol=1e-4)
        assert net.output_margin(data) == pytest.approx(wanted["output_margin"], abs=1e-4)


def test_measures(conformance, expected):
    names = list(map(with_all_samples, expected["model_7"]["measures"]))
    results = pgdl.predict(conformance / "small_convnets", names, debug=True).to_dict("records")
    assert len(results) == 16 * 8
    assert_conform(results, expected)


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_measures_on_the_other_back_ends(conformance, expected, tmp_path, backend):
    pytest.importorskip(backend)
    task = conformance / "small_convnets/input_data/task_small"
    for part in ("dataset_1", "model_612"):
        (tmp_path / part).symlink_to(task / part)
    options = [f"--measure={with_all_samples(name)}" for name in expected["model_612"]["measures"]]
    done = run_apart("predict", tmp_path, *options, "--format=json", "-j1", env={"KERAS_BACKEND": backend})
    results = json.loads(done.stdout)["results"]
    assert {result["provenance"]["backend"] for result in results} == {backend}
    assert_conform(results, expected)
