import shutil

import keras
import numpy as np
import pytest

import pgdl
from helpers import MODELS, run, run_json, write
from pgdl.scoring.ranking import Criterion, disagreement, order_models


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
        "corrupt.keras": "does not load",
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
    assert (ranking.attrs["measures"][1], ranking.outside_rule.all()) == ("disagreement", True)


def test_models_of_one_name_are_both_ranked(task, tmp_path):
    twin = shutil.copytree(task / "model_1", tmp_path / "elsewhere/model_0")
    result = run("rank", task / "model_0", twin, "--train", task, "-m", "path-norm", "--debug")
    assert (result.exit_code, str(twin) in result.stdout) == (0, True)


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
