import json

import numpy as np
import pytest

import pgdl
from helpers import run, run_json
from pgdl_measures.layerwise import by_layer


def test_the_columns_are_the_terms_of_the_measures():
    net, data = pgdl.load_network("fashion-small/model_47"), pgdl.load_data("fashion-small")
    table = by_layer(net, data)
    totals = {
        "geometric-mean-noise-stability": table.noise.mean(),
        "spectral-product": np.log(table.operator**2).sum(),
        "parameter-norm": (table.frobenius**2).sum(),
        "distance-from-init": (table.moved**2).sum(),
        "parameter-count": table.weights.sum(),
        "alpha": table.alpha.mean(),
    }
    assert totals == pytest.approx({name: pgdl.get_measure(name)(net, data) for name in totals}, rel=1e-4)
    sample, last = data.sample(1000), net.layers[-1]
    margins, slopes = net.margin_gradients(sample, last.input)
    lengths = np.linalg.norm(net.activations(sample.x, last.input), axis=1)
    assert table.margin.iloc[-1] == pytest.approx(np.percentile(margins / (slopes * lengths), 10), rel=1e-4)


def test_the_command_writes_a_table_and_a_figure(tmp_path):
    models = ["fashion-small/model_0", "fashion-small/model_1"]
    rows = run_json("layers", *models, "--samples", 50, "--out", tmp_path / "out")["layers"]
    assert [row["layer"] for row in rows] == ["conv2d", "conv2d_1", "dense", "dense_1"] * 2
    assert json.loads((tmp_path / "out/layers.json").read_text())["layers"] == rows
    assert (tmp_path / "out/layers.pdf").read_bytes().startswith(b"%PDF")
    refused = run("layers", "submissions/models/perceptron.keras")
    assert (refused.exit_code, "--train" in refused.stderr) == (2, True)
