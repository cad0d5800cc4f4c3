import re
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pgdl
from helpers import MODELS, run, run_json, write
from pgdl.scoring.ranking import Criterion, disagreement, order_models
from pgdl.workflows import fitness
from pgdl.workflows.fitness import GUESSES


def changed(folder, first=1.0, roll=0):
    model = pgdl.load_network(folder).model
    weights = model.get_weights()
    model.set_weights([first * weights[0], *weights[1:-2], *(np.roll(w, roll, axis=-1) for w in weights[-2:])])
    return model


@pytest.fixture
def zoo(task, tmp_path):
    folder = tmp_path / "my models"
    shutil.copytree(task / "model_0", folder / "folder")
    changed(task / "model_1").save(folder / "saved é.keras")
    changed(task / "model_2").save(folder / "old.h5")
    changed(task / "model_3", first=1 / 255).save(folder / "wants-255.keras")
    changed(task / "model_4", roll=1).save(folder / "rolled.keras")
    shutil.copytree(task / "model_5", folder / "untrained")
    shutil.copy(task / "model_5/weights_init.hdf5", folder / "untrained/weights.hdf5")
    keras.Sequential([keras.Input((5,)), keras.layers.Dense(10)]).save(folder / "other-shape.keras")
    write(folder / "corrupt.keras", "not a model")
    return folder


def test_what_does_not_fit_or_load_is_explained_and_never_on_top(zoo, task):
    rows = run_json(
        "rank", zoo, "--train", task, "-m", "inverse-margin:samples=200", "-m", "path-norm", "--debug", exit_code=1
    )
    by_name = {row["model"]: row for row in rows["ranking"]}
    assert {row["model"] for row in rows["ranking"][:3]} == {"folder", "saved é.keras", "old.h5"}
    assert [row["rank"] for row in rows["ranking"][:3]] == [1, 2, 3]
    assert min(row["train_accuracy"] for row in rows["ranking"][:3]) >= 0.99
    reasons = {
        "wants-255.keras": "wrong scale",
        "rolled.keras": "wrong class order",
        "untrained": "little better than guessing",
        "other-shape.keras": "takes inputs of shape (5,)",
        "corrupt.keras": "is not a model",
    }
    assert {name: reason for name, reason in reasons.items() if reason not in by_name[name]["reason"]} == {}
    assert len(rows["taus_between_measures"]) == 1


def test_raw_pixels_get_the_scale_that_each_model_fits(zoo, task, tmp_path):
    data = pgdl.load_data(task)
    np.savez(tmp_path / "d.npz", x_train=np.round(255 * data.x[..., 0]).astype(np.uint8), y_train=np.eye(10)[data.y])
    models = [zoo / "wants-255.keras", task / "model_3"]
    ranking = pgdl.rank(models, tmp_path / "d.npz", "inverse-margin", repeats=1, debug=True).set_index("model")
    assert ranking.inputs.to_dict() == {"wants-255.keras": "scaled to [0, 255]", "model_3": "as given"}
    assert ranking.value.iloc[0] == pytest.approx(ranking.value.iloc[1], rel=1e-3)


def test_inputs_that_are_too_large_are_found_though_the_predictions_hold(zoo, task, tmp_path):
    data = pgdl.load_data(task)
    np.savez(tmp_path / "d.npz", x=255 * data.x, y=data.y)
    ranking = pgdl.rank([task / "model_3", zoo / "wants-255.keras"], tmp_path / "d.npz", "path-norm", debug=True)
    assert ranking.status.tolist() == ["ok", "unfit"]
    assert "fits the inputs scaled to [0, 1]" in ranking.reason[1]


def test_a_task_is_ranked_by_default_and_judged_against_its_reference(task):
    ranking = pgdl.rank(task, unlabelled=task, repeats=2, jobs=1)
    quality = ranking.attrs["quality"]
    accuracies = [quality["test_accuracy"][model] for model in ranking.model]
    assert sorted(ranking.model) == MODELS
    assert quality["accuracy_lost"] == max(accuracies) - accuracies[0]
    assert quality["tau"] > 0
    assert (ranking.attrs["measures"], ranking.outside_rule.all()) == (["unlabelled-error:predict=error"], True)
    assert ranking.error.tolist() == pytest.approx([1 - accuracy for accuracy in accuracies], rel=0.25)
    chosen = pgdl.rank(task, measures="path-norm", unlabelled=task, repeats=1, debug=True)
    assert chosen.attrs["measures"] == ["path-norm", "disagreement"]


def test_models_of_one_name_are_both_ranked(task, tmp_path):
    twin = shutil.copytree(task / "model_1", tmp_path / "elsewhere/model_0")
    result = run("rank", task / "model_0", twin, "--train", task, "-m", "path-norm", "--debug")
    assert (result.exit_code, "elsewhere/model_0" in result.stdout) == (0, True)


def test_neighbours_that_swap_with_the_seed_are_tied():
    criterion = Criterion("m", np.array([[1, 2, 3, 0], [1, 3.5, 3, 0]]), np.array([False, False, False, True]))
    placings = order_models("abcd", [criterion])
    assert {model: row.tied_with for model, row in placings.items()} == {"a": [], "b": ["c"], "c": ["b"], "d": []}
    assert list(placings) == list("abcd")


def test_disagreement_equals_a_plain_loop():
    guesses = dict(zip("abcd", np.random.default_rng(0).integers(0, 3, (4, 50)), strict=True))
    expected = {m: np.mean([guesses[m] != guesses[other] for other in "abc" if other != m]) for m in guesses}
    assert disagreement(guesses, "abc") == pytest.approx(expected)


def test_a_model_that_takes_its_images_flat_gets_the_same_value(task, tmp_path):
    model = changed(task / "model_0")
    keras.Sequential([keras.Input((784,)), keras.layers.Reshape((28, 28, 1)), model]).save(tmp_path / "flat.keras")
    measures = ["synthetic-holdout:samples=200", "distance-from-init"]
    model.save(tmp_path / "square.keras")
    ranking = pgdl.rank(tmp_path.glob("*.keras"), task, measures, repeats=1, debug=True)
    assert (ranking.attrs["measures"], ranking.status.tolist()) == (measures[:1], ["ok", "ok"])
    assert ranking.value[0] == pytest.approx(ranking.value[1], abs=2e-3)


def test_unlabelled_inputs_at_another_scale_are_refused(task, tmp_path):
    np.save(tmp_path / "x.npy", 255 * pgdl.load_data(task, "test").x)
    with pytest.raises(pgdl.InputError, match="Preprocess both"):
        pgdl.rank(task, unlabelled=tmp_path / "x.npy")


def linear_model(path, kernel, bias=None, shape=None):
    model = keras.Sequential(
        [keras.Input(shape or kernel.shape[:1]), keras.layers.Flatten(), keras.layers.Dense(kernel.shape[1])]
    )
    model.set_weights([kernel, np.zeros(kernel.shape[1]) if bias is None else np.array(bias)])
    model.save(path)


def test_only_a_measure_that_is_blind_to_underfitting_demotes(tmp_path):
    """A fifth of the labels are wrong. One model reads the signal; the other also has a feature for each example."""
    truth = np.arange(100) % 2
    y = np.where(np.arange(100) < 20, 1 - truth, truth)
    x = np.column_stack([2 * truth - 1, np.eye(100)]).astype(np.float32)
    signal = np.outer(np.eye(101)[0], [-2, 2])
    linear_model(tmp_path / "early.keras", signal)
    linear_model(tmp_path / "memorized.keras", signal + np.vstack([[0, 0], 9 * np.eye(2)[y]]))

    def size(net, data):
        return np.abs(net.layers[0].kernel).sum()

    gap, error = pgdl.measure(size, name="gap"), pgdl.measure(size, name="error", predicts_error=True)
    blind, seeing, both = (pgdl.rank(tmp_path, (x, y), m, repeats=1, debug=True) for m in (gap, error, [gap, error]))
    assert (blind.model[0], blind.status.tolist()) == ("memorized.keras", ["ok", "unfit"])
    assert (seeing.model[0], seeing.status.tolist(), seeing.train_accuracy[0]) == ("early.keras", ["ok", "ok"], 0.8)
    assert both.set_index("model").ranks["early.keras"] == {"gap": 2, "error": 1}
    assert pgdl.rank(tmp_path, (x, y), repeats=1, debug=True).status.tolist() == ["ok", "ok"]


def test_an_imbalanced_table_with_names_for_labels(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.random(2000) < 0.1
    z = rng.normal(size=(2000, 2)) + np.outer(y, [2, 0])
    table = pd.DataFrame(z * [40, 3] + 100, columns=["a", "b"]).assign(state=np.where(y, "ill", "well"))
    table.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    linear_model(tmp_path / "balanced.keras", np.array([[0, 2.3], [0, 0]]), [0, -2.2])
    linear_model(tmp_path / "majority.keras", np.array([[0, 0], [0, 0.01]]), [0, -2.2])
    command = ["rank", tmp_path, "--train", tmp_path / "t.csv", "--label", "state", "--debug", "--repeats", 1]

    def reasons(*options):
        return {row["model"]: row["reason"] for row in run_json(*command, *options)["ranking"]}

    assert "Pass --scale=standardize" in reasons("--classes", "well,ill")["balanced.keras"]
    assert "Pass --classes 'well,ill'" in reasons("--scale", "standardize")["balanced.keras"]
    options = ["--scale", "standardize", "--classes", "well,ill"]
    assert reasons(*options) == {"balanced.keras": None, "majority.keras": GUESSES}
    printed = run(*command, *options).stdout
    assert "(2 columns, 'a' to 'b'), standardized." in printed
    assert "Classes, from the column 'state': 0 = well, 1 = ill." in printed


def test_models_of_several_sizes_and_scales_share_a_folder_of_mixed_sizes(tmp_path):
    """Each model tells dark from light by a threshold that lies between them only at its own scale."""
    rng = np.random.default_rng(0)
    for number in range(24):
        (folder := tmp_path / "images" / ("dark", "light")[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(-5, 5, (*rng.integers(8, 30, 2), 3)) + (10, 40)[number % 2]
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")

    def save(name, shape, middle, slope):
        model = keras.Sequential([keras.Input(shape), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)])
        model.set_weights([np.outer(np.eye(shape[2])[0], [0, slope]), np.array([0, -slope * middle])])
        model.save(tmp_path / f"{name}.keras")

    save("small-grey", (8, 8, 1), 25 / 255, 100)
    save("imagenet", (16, 12, 3), (25 / 255 - 0.485) / 0.229, 20)
    save("open", (None, None, 3), 25, 0.4)
    models, data = list(tmp_path.glob("*.keras")), pgdl.load_data(tmp_path / "images", image_size=10)
    ranking = pgdl.rank(models, data, "inverse-margin", repeats=1, debug=True)
    assert ranking.train_accuracy.tolist() == [1, 1, 1]
    assert ranking.set_index("model").inputs.to_dict() == {
        "small-grey.keras": "as given",
        "imagenet.keras": "standardized as ImageNet",
        "open.keras": "scaled to [0, 255]",
    }
    assert (ranking.attrs["data"]["classes"], ranking.attrs["data"]["scaling"]) == (["dark", "light"], "divided by 255")
    assert "(8x8x1, 16x12x3)" in ranking.attrs["notes"][0]
    damaged = tmp_path / "images/light/23.png"
    damaged.write_bytes(damaged.read_bytes()[:100])
    result = run("rank", *models, "--train", tmp_path / "images", "--debug")
    assert (result.exit_code, f"{damaged}: cannot be read as an image" in result.stderr) == (2, True)


def test_ids_that_are_all_common_are_ranked_with_no_error_rate(tmp_path):
    ids = np.random.default_rng(0).integers(0, 3, (60, 6)) + 3 * (np.arange(60) % 2)[:, None]
    for name, middle in (("right", 2.5), ("biased", 3.7)):
        layers = [keras.layers.Embedding(6, 1), keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(2)]
        model = keras.Sequential([keras.Input((6,), dtype="int32"), *layers])
        model.set_weights([np.arange(6)[:, None] - middle, np.array([[-1, 1]]), np.zeros(2)])
        model.save(tmp_path / f"{name}.keras")
    np.savez(tmp_path / "d.npz", x=ids, y=np.arange(60) % 2)
    command = ["rank", *tmp_path.glob("*.keras"), "--train", tmp_path / "d.npz", "--repeats", 1, "--debug"]
    rows, printed = run_json(*command)["ranking"], run(*command).stdout
    assert [(row["model"], row["error"]) for row in rows] == [("right.keras", None), ("biased.keras", None)]
    assert "No error is estimated where the inputs are ids" in printed
    assert ("est. error" in printed, "value" in printed) == (False, False)


def test_an_estimate_is_averaged_over_the_seeds_with_its_interval_and_comes_back_from_the_cache(task, tmp_path):
    source = "import pgdl\n@pgdl.measure(pure=True)\ndef mine(net, data):\n"
    source += "    return pgdl.Estimate(0.25, (0.2, 0.4)) if data.seed else pgdl.Estimate(0.15, (0.1, 0.2))\n"
    command = ["rank", task / "model_0", "--train", task, "-m", write(tmp_path / "mine.py", source), "--repeats", 2]
    assert re.search(r"20\.0% +15\.0-30\.0%", run(*command).stdout)
    (row,) = run_json(*command)["ranking"]
    assert (row["error"], row["error_low"], row["error_high"], row["doubt"]) == pytest.approx((0.2, 0.15, 0.3, None))
    with pytest.raises(ValueError, match="must hold"):
        pgdl.Estimate(0.2, (0.25, 0.3))


def test_ranks_equal_those_of_pandas():
    rng = np.random.default_rng(0)
    values, demoted = rng.integers(0, 4, (20, 9)).astype(float), rng.random(9) < 0.4
    expected = pd.DataFrame(values + 10 * demoted).rank(axis=1)
    np.testing.assert_array_equal(Criterion("m", values, demoted).ranks(), expected)


def test_a_costly_model_with_many_classes_in_another_order_is_told_so(monkeypatch):
    model = keras.Sequential([keras.Input((300,)), keras.layers.Dense(300)])
    model.set_weights([np.roll(np.eye(300), 1, axis=1), np.zeros(300)])
    net, y = pgdl.Network(model), np.arange(3000) % 300
    monkeypatch.setattr(fitness, "sample_size", lambda _: 100)
    x = np.eye(300, dtype=np.float32)
    assert fitness.assess(net, pgdl.Data(x[y], (y + 1) % 300), scale_given=True).counted == 100
    assert fitness.assess(net, pgdl.Data(x[y], y), scale_given=True).fault.startswith("wrong class order")
