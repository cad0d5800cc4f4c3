"""`pgdl tasks import`, and the other commands on the task that it makes."""

import json
import shutil
import zipfile

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers

import pgdl
from helpers import measure_file, run, run_json, write
from pgdl.tasks.reference import load_reference
from pgdl.workflows import fitness
from pgdl.workflows.codabench import programs
from pgdl.workflows.importing import checking

SHAPE, NAMES = (4, 4, 3), ["calm-1", "brisk-2", "eager-3", "raw-4"]
FILES = [f"{name}.keras" for name in NAMES]
CENTRES = np.random.default_rng(0).uniform(0.3, 0.7, (3, *SHAPE))


def examples(count, seed):
    rng, y = np.random.default_rng(seed), np.arange(count) % 3
    return np.rint(255 * (CENTRES[y] + 0.25 * rng.standard_normal((count, *SHAPE))).clip(0, 1)).astype(np.uint8), y


TRAIN, TEST = examples(300, 1), examples(150, 2)


def nearest_centre(number):
    """The kernel and the bias, for inputs in [0, 1]. Each number makes it a little worse."""
    centres = CENTRES.reshape(3, -1) + 0.03 * number * np.random.default_rng(number).standard_normal((3, 48))
    return 20 * centres.T, -10 * (centres**2).sum(axis=1)


def true_accuracy(number, split):
    kernel, bias = nearest_centre(number)
    return np.mean((split[0].reshape(-1, 48) / 255 @ kernel + bias).argmax(axis=1) == split[1])


def keras_model(number, *first):
    model = keras.Sequential([keras.Input(SHAPE), *first, layers.Flatten(), layers.Dense(3)])
    model.set_weights(nearest_centre(number))
    return model


def runs_frame():
    accuracies = {
        f"{name}_acc": [true_accuracy(n, split) for n in range(4)] for name, split in (("train", TRAIN), ("test", TEST))
    }
    return pd.DataFrame({"name": NAMES, "lr": [0.1, 0.1, 0.2, 0.2], "width": [1, 2, 1, 2]} | accuracies)


def largest_input(net, data):
    return data.x.max()


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """The last model takes pixels from 0 to 255."""
    home = tmp_path / "my swéep"
    (home / "models").mkdir(parents=True)
    monkeypatch.chdir(home)
    for number, file in enumerate(FILES):
        keras_model(number, *[layers.Rescaling(1 / 255)] * (number == 3)).save(f"models/{file}")
    np.savez("data.npz", x_train=TRAIN[0], y_train=TRAIN[1], x_test=TEST[0], y_test=TEST[1])
    runs_frame().to_csv("runs.csv", index=False)
    return home


def import_it(*options, models="models", exit_code=0):
    common = ["--table", "runs.csv", "--train", "data.npz", "--out", "task", "--debug"]
    result = run("tasks", "import", models, *common, *options)
    assert result.exit_code == exit_code, result.output
    return " ".join(result.stderr.split())


def accuracies_of(task, names=FILES):
    reference = load_reference(task)
    order = [reference.models.index(name) for name in names]
    return [reference.train_accuracy[order], reference.test_accuracy[order]]


def assert_true_accuracies(task, names=FILES):
    expected = runs_frame()[["train_acc", "test_acc"]].to_numpy().T
    np.testing.assert_allclose(accuracies_of(task, names), expected[:, : len(names)])


def largest_inputs(task, **options):
    return pgdl.predict(task, largest_input, debug=True, **options).set_index("model")["value"].round(3).to_dict()


def test_every_command_takes_the_task(sweep):
    said = import_it("--test", "data.npz")
    assert "by the column 'name'" in said
    assert "Hyperparameters: lr (2 values), width (2 values)." in said
    assert "scaled to [0, 255] for raw-4.keras" in said
    assert sorted(file.name for file in (sweep / "task").glob("[!.]*")) == ["model_configs.json", "pgdl-task.json"]
    assert_true_accuracies(sweep / "task")
    assert largest_inputs("task") == dict(zip(FILES, [1, 1, 1, 255], strict=True))

    (scored,) = run_json("score", "task", "-m", "parameter-norm", "--out", "results", "--debug")["scores"]
    (again,) = run_json("score", "task", "--predictions", "results")["scores"]
    assert (again["cmi"], again["models"]) == (scored["cmi"], 4)
    assert run_json("tasks", "list", ".")["tasks"][0]["hyperparameters"] == ["lr", "width"]
    assert all(row["passed"] for row in run_json("tasks", "check", "task", "--debug")["checks"])
    ranked = run_json("rank", "task", "-m", "parameter-norm", "--repeats", "1", "--debug")
    assert ({row["model"] for row in ranked["ranking"]}, bool(ranked["quality"])) == (set(FILES), True)
    np.testing.assert_allclose(pgdl.load_data("task", "test").x, TEST[0] / 255, rtol=1e-6)
    assert pgdl.open_task("task").load_data(model="raw-4.keras").x.max() == pytest.approx(255)


def test_a_confined_entry_gets_each_models_scale_and_a_bundle_holds_no_answers(sweep, bubblewrap):
    import_it()
    entry = measure_file(sweep / "entries/largest.py", "return data.x.max()")
    board = pgdl.leaderboard("entries", "task", organizer=True, jobs=1)
    assert board["score"][0] == pgdl.score("task", entry, debug=True)["cmi"][0] > 0

    with zipfile.ZipFile(pgdl.export_task("task", "bundle.zip")) as bundle:
        bundle.extractall(unpacked := sweep.parent / "bundle")
    shutil.rmtree("models")
    given = unpacked / "input_data/task"
    assert sorted(np.load(given / "train.npz")) == ["x", "y"]
    assert not any(name in (given / "pgdl-task.json").read_text() for name in NAMES)
    pgdl.predict(given, entry, out=unpacked / "values", debug=True)
    programs.score(unpacked / "reference_data", unpacked / "values", unpacked)
    assert json.loads((unpacked / "scores.json").read_text())["score"] == pytest.approx(board["score"][0])


def test_the_task_moves_with_or_without_its_sources_and_notices_a_change(sweep):
    import_it()
    shutil.copytree("task", alone := sweep.parent / "elsewhere/alone")
    assert pgdl.open_task(alone).models["calm-1.keras"] == sweep / "models/calm-1.keras"
    moved = sweep.rename(sweep.with_name("moved"))
    assert pgdl.open_task(moved / "task").models["calm-1.keras"] == moved / "models/calm-1.keras"
    np.savez(moved / "data.npz", x=TEST[0], y=TEST[1])
    assert "data.npz has changed" in run("score", moved / "task").stderr
    shutil.copy(moved / "models/eager-3.keras", moved / "models/calm-1.keras")
    (moved / "models/brisk-2.keras").unlink()
    for command in ("score", "rank"):
        result = run(command, moved / "task")
        assert result.exit_code == 2
        assert "calm-1.keras has changed" in result.stderr
        assert "brisk-2.keras is gone" in result.stderr


def test_importing_again_replaces_only_what_is_ours(sweep):
    notes = write(sweep / "task/notes.txt", "mine")
    import_it()
    runs_frame().assign(name=[*NAMES[:3], "lost-5"]).to_csv("runs.csv")
    said = import_it(models=".")
    assert "Runs with no model: lost-5. Models with no run: raw-4.keras." in said
    assert (len(pgdl.open_task("task").models), notes.read_text()) == (3, "mine")
    edited = write(sweep / "task/model_configs.json", "{}")
    assert "which pgdl did not write or which changed since" in import_it(exit_code=2)
    assert edited.read_text() == "{}"


def test_a_table_of_names_alone_can_be_scored(sweep):
    write(sweep / "runs.csv", "name,seed\n" + "".join(f"{name},{seed}\n" for seed, name in enumerate(NAMES)))
    assert "Hyperparameters: none" in import_it("--test", "data.npz")
    assert pgdl.score("task", "parameter-norm", debug=True)["models"][0] == 4


def test_a_logs_training_accuracy_gives_way_to_the_models_own_unless_it_is_named(sweep):
    logged = runs_frame().assign(train_acc=lambda frame: frame.train_acc - 0.1)
    logged.to_csv("runs.csv")
    said = import_it()
    assert "which is up to 10.0 points off" in said and "--test DATA computes it" in said
    assert_true_accuracies(sweep / "task")
    import_it("--train-accuracy", "train_acc")
    np.testing.assert_allclose(accuracies_of(sweep / "task")[0], logged.train_acc)
    logged.drop(columns="train_acc").to_csv("runs.csv")
    assert "--test DATA" not in import_it()
    assert_true_accuracies(sweep / "task")


def test_models_that_do_not_reproduce_the_table_are_never_scored(sweep):
    keras_model(20).save("models/brisk-2.keras")
    assert "Left out brisk-2.keras: it is" in import_it(exit_code=1)
    assert "brisk-2.keras" not in pgdl.open_task("task").models
    np.savez("data.npz", x=TRAIN[0], y=(TRAIN[1] + 1) % 3)
    assert "wrong class order" in import_it(exit_code=2)
    assert "is the training data" in import_it("--test", "data.npz", exit_code=2)


def test_the_table_settles_the_scale_of_numbers_that_are_not_whole(sweep):
    np.savez("data.npz", x=TRAIN[0].astype(np.float32), y=TRAIN[1])
    import_it()
    assert largest_inputs("task") == dict(zip(FILES, [1, 1, 1, 255], strict=True))


def test_a_model_that_fits_at_any_scale_gets_that_of_its_sweep(sweep):
    x = (255 * CENTRES[TRAIN[1]]).astype(np.uint8)
    np.savez("data.npz", x=x, y=TRAIN[1])
    for number, file in enumerate(FILES[1:], 1):  # these take pixels from 0 to 255
        keras_model(number, layers.Rescaling(1 / 255)).save(f"models/{file}")
    robust, centres = keras_model(0), CENTRES.reshape(3, -1)
    kernel = np.linalg.lstsq(np.vstack([centres, np.ones(48)]), np.vstack([6 * np.eye(3), np.zeros(3)]))[0]
    robust.set_weights([kernel, np.zeros(3)])
    robust.save(f"models/{FILES[0]}")
    runs_frame().assign(train_acc=1.0).to_csv("runs.csv")
    import_it()
    assert list(largest_inputs("task").values()) == [x.max()] * 4


def test_checkpoints_without_a_loader_are_told_how_once(sweep):
    for name in NAMES:
        write(sweep / f"pickles/{name}.pt", "").write_bytes(b"\x80\x02")
    said = import_it(models="pickles", exit_code=2)
    assert said.count("def load(path):") == 1
    assert said.endswith("return model")


def test_a_task_runs_its_loader_only_when_it_is_passed(sweep):
    (sweep / "weights").mkdir()
    for number, name in enumerate(NAMES):
        keras_model(number).save_weights(f"weights/{name}.weights.h5")
    code = """
        import keras
        def load(path):
            open("ran", "w").close()
            model = keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Flatten(), keras.layers.Dense(3)])
            model.load_weights(path)
            return model
    """
    write(sweep / "load.py", code)
    import_it("--loader", "load.py:load", models="weights")
    (sweep / "ran").unlink()
    refused = run("score", "task", "--debug")
    assert (refused.exit_code, (sweep / "ran").exists()) == (2, False)
    assert f"--loader '{sweep}/load.py:load'" in refused.stderr
    assert list(largest_inputs("task", loader="load.py:load").values()) == [1] * 4


def test_a_frame_with_live_models_and_arrays(tmp_path):
    task = pgdl.import_task(
        map(keras_model, range(4)), runs_frame(), train=TRAIN, test=TEST, out=tmp_path / "a", debug=True
    )
    task = task.rename(tmp_path / "b")
    assert_true_accuracies(task, NAMES)
    assert largest_inputs(task) == dict.fromkeys(NAMES, 1)
    with pytest.raises(pgdl.InputError, match="the task that this import would replace"):
        pgdl.import_task(task, runs_frame(), train=task, out=task, debug=True)


def test_a_table_of_features_with_named_classes_and_a_model_with_code(tmp_path):
    class Same(layers.Layer):
        def call(self, x):
            return x

    def frame(split):
        return pd.DataFrame(split[0].reshape(-1, 48) / 255).assign(kind=np.array(["z", "a", "m"])[split[1]])

    models = {name: keras_model(number, Same()) for number, name in enumerate(NAMES[:2])}
    data = {"train": frame(TRAIN), "test": frame(TEST), "label": "kind", "classes": ["z", "a", "m"]}
    for name, model in models.items():
        models[name] = keras.Sequential([keras.Input((48,)), layers.Reshape(SHAPE), model])
    task = pgdl.import_task(models, runs_frame(), out=tmp_path / "task", debug=True, **data)
    assert_true_accuracies(task, NAMES[:2])
    with pytest.raises(pgdl.InputError, match=r"--loader .*load\.py:load"):
        largest_inputs(task)
    assert largest_inputs(task, loader=f"{task}/stored/load.py:load") == dict.fromkeys(NAMES[:2], 1)


def test_live_pytorch_modules_make_a_task_that_needs_no_code(tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnx")

    def module(number):
        kernel, bias = nearest_centre(number)
        made = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 4), torch.nn.Dropout(), torch.nn.Flatten())
        weights = {"0.weight": kernel.reshape(*SHAPE, 3).transpose(3, 2, 0, 1), "0.bias": bias}
        made.load_state_dict({key: torch.tensor(array) for key, array in weights.items()})
        return made

    train = torch.tensor(TRAIN[0]).permute(0, 3, 1, 2) / 255, torch.tensor(TRAIN[1])
    task = pgdl.import_task([module(0), module(1)], runs_frame()[:2], train=train, out=tmp_path / "task")
    assert_true_accuracies(task, NAMES[:2])
    assert pgdl.open_task(task).without_loader is None


def test_a_keras_tuner_folder(sweep):
    keras_tuner = pytest.importorskip("keras_tuner")
    code = """
        import keras
        def build(hp):
            hidden = keras.layers.Dense(hp.Choice("units", [8, 16]))
            model = keras.Sequential([keras.layers.Flatten(), hidden, keras.layers.Dense(3, "softmax")])
            model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["accuracy"])
            return model
    """
    exec(write(sweep / "tune.py", code).read_text(), made := {})
    tuner = keras_tuner.GridSearch(made["build"], "val_accuracy", directory="tuning")
    tuner.search(TRAIN[0] / 255, TRAIN[1], validation_data=(TEST[0] / 255, TEST[1]), epochs=4, verbose=0)
    command = ["tasks", "import", "tuning", "--train", "data.npz", "--out", "task", "--debug", "--tolerance", "0.2"]
    assert "--hypermodel tune.py:build_model" in run(*command).stderr
    result = run(*command, "--hypermodel", "tune.py:build")
    assert result.exit_code == 0, result.output
    task, reference = pgdl.open_task("task"), load_reference(sweep / "task")
    assert sorted(reference.hyperparameters["units"]) == ["16", "8"]
    for model, stated in zip(reference.models, reference.test_accuracy, strict=True):
        assert task.load_network(model).accuracy(pgdl.load_data(TEST)) == pytest.approx(stated)


def test_a_costly_models_small_sample_does_not_vouch_for_the_table(sweep, monkeypatch):
    monkeypatch.setattr(fitness, "sample_size", lambda _: 250)
    monkeypatch.setattr(checking, "_MOST_EXAMPLES_RECOUNTED", 5000)
    x, y = examples(6000, 3)
    y[::5] = (y[::5] + 1) % 3  # so that accuracies are far from 100%, where a sample is noisy
    np.savez("data.npz", x_train=x, y_train=y)
    truth = np.array([true_accuracy(number, (x, y)) for number in range(4)])
    for error, expected in ((0.004, truth - 0.004), (0.035, truth)):
        runs_frame().assign(train_acc=truth - error, test_acc=truth - 0.1).to_csv("runs.csv", index=False)
        import_it()
        np.testing.assert_allclose(accuracies_of(sweep / "task")[0], expected)
