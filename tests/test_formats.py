import json
import shutil
import subprocess
import zipfile

import h5py
import numpy as np
import pytest

import pgdl
from helpers import MODELS, PGDL, edit_json, measure_file, reference_of, run, run_json, write
from pgdl.data.shards import write_shards
from pgdl.formats.archives import extract_submission
from pgdl.formats.documents import read_json
from pgdl.importers.competition import read_sequential
from pgdl.tasks.building.recipe import read_recipe
from pgdl.tasks.predictions import read_predictions
from pgdl.tasks.reference import read_reference
from pgdl.tasks.task import find_tasks

RNG = np.random.default_rng(0)
X, Y = RNG.integers(0, 256, (12, 4, 4, 3), np.uint8), np.arange(12) // 4
RECIPE = '[data]\nsource = "mnist"\ntrain_size = 10\n[fixed]\nfamily = "mlp"\n[grid]\nwidth = [4, 8]\nseed = [0, 1]\n'


def test_every_layout_finds_the_task_and_its_reference(task, tmp_path):
    for debris in ("__MACOSX/model_1/x", ".DS_Store", "._model_0", "dataset_1/train/._shard_0.tfrecord"):
        write(task / debris, "junk")
    kit = shutil.copytree(task, tmp_path / "sample" / "toy")
    shutil.copy(reference_of(task), kit)
    (link := tmp_path / "link").symlink_to(task.parents[1])
    for place in (task, task.parent, task.parents[1], kit, kit.parent, link):
        (row,) = run_json("tasks", "list", place)["tasks"]
        assert (row["task"], row["models"], len(row["hyperparameters"])) == ("toy", len(MODELS), 5)
    assert len(find_tasks(task)[0].load_data()) == 1500


def test_a_task_and_a_measure_on_a_read_only_file_system(task, bubblewrap):
    measure = measure_file(task.parents[1] / "first.py", "return net.logits(data.x[:1])[0, 0]")
    read_only = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", task.parents[1], task.parents[1]]
    assert subprocess.run([*read_only, "touch", task / "x"], capture_output=True, check=False).returncode
    command = [*read_only, *PGDL, "score", task, "-m", measure, "-j1", "--format=json"]
    (row,) = json.loads(subprocess.run(command, capture_output=True, check=True, cwd=task).stdout)["scores"]
    assert (row["models"], row["partial"]) == (len(MODELS), False)


def test_the_bundled_task_is_what_it_claims():
    checks = pgdl.check_task(tolerance=1e-3, debug=True)
    (listed,) = pgdl.list_tasks().itertuples()
    assert checks.passed.all()
    assert len(checks) == 48
    assert checks.train_accuracy.min() >= 0.99
    assert listed.highest_test_accuracy - listed.lowest_test_accuracy >= 0.04


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 1])


def link_weights(task):
    with h5py.File(task / "model_0/weights.hdf5", "r+") as file:
        del file["layer_0"]
        file["layer_0"] = h5py.ExternalLink(str(task / "model_2/weights.hdf5"), "layer_0")


def set_layer(task, **changes):
    edit_json(task / "model_0/config.json", lambda config: config["model_config"][0].update(changes))


BAD_TASKS = {
    "shard": (lambda t: truncate(t / "dataset_1/train/shard_0.tfrecord"), 2, "shard_0.tfrecord: record 750"),
    "no data": (lambda t: shutil.rmtree(t / "dataset_1"), 2, "has no dataset_1/train"),
    "empty": (lambda t: (shutil.rmtree(t), t.mkdir()), 2, "holds no task"),
    "json": (lambda t: truncate(reference_of(t)), 2, "model_configs.json: cannot be read as JSON"),
    "no reference": (lambda t: reference_of(t).unlink(), 2, "pgdl predict"),
    "no entry": (lambda t: edit_json(reference_of(t), lambda r: r.pop("3")), 2, "no entry for model_3"),
    "percent": (lambda t: edit_json(reference_of(t), lambda r: r["3"]["metrics"].update(test_acc=81)), 2, "by 100"),
    "no folder": (lambda t: shutil.rmtree(t / "model_0"), 1, "has no folder"),
    "weights": (lambda t: truncate(t / "model_0/weights.hdf5"), 1, "weights.hdf5: is truncated"),
    "misfit": (lambda t: set_layer(t, filters=5), 1, "the config needs (3, 3, 1, 5)"),
    "unknown": (lambda t: set_layer(t, layer_name="Conv2Dd"), 1, "did you mean 'Conv2D'?"),
    "lambda": (lambda t: set_layer(t, layer_name="Lambda"), 1, "Lambda layer, which is refused"),
    "code": (lambda t: set_layer(t, activation={"module": "os", "config": "getcwd"}), 1, "could name code"),
    "huge": (lambda t: set_layer(t, filters=10**12), 1, "pass the limit"),
    "link": (link_weights, 1, "never followed"),
}


@pytest.mark.parametrize("fault", BAD_TASKS)
def test_bad_input_is_named_and_never_scored_as_sound(task, fault):
    spoil, exit_code, message = BAD_TASKS[fault]
    spoil(task)
    result = run("score", task, "-m", "parameter-norm", "--debug")
    assert (result.exit_code, message in result.stderr) == (exit_code, True), result.output
    assert "partial: 5 of 6" in result.stdout if exit_code == 1 else not result.stdout


def test_check_finds_a_model_that_loads_but_is_not_the_one_described(task):
    shutil.copy(task / "model_0/weights_init.hdf5", task / "model_0/weights.hdf5")
    checks = run_json("tasks", "check", task, "--debug", exit_code=1)["checks"]
    assert [row["model"] for row in checks if not row["passed"]] == ["model_0"]


def as_typed(document):
    """Keys reversed and capitalized, and numbers as strings."""
    if isinstance(document, dict):
        return {key.capitalize(): as_typed(value) for key, value in reversed(document.items())}
    if isinstance(document, list):
        return list(map(as_typed, document))
    return str(document) if type(document) in (int, float) else document


def test_files_as_people_save_them(task, tmp_path):
    def score():
        return run_json("score", task, "-m", "path-norm", "--debug")["scores"][0] | {"seconds": 0}

    clean = score()
    for path in (reference_of(task), *task.glob("*/config.json")):
        path.write_text(json.dumps(as_typed(read_json(path)), indent=1), encoding="utf-8-sig", newline="\r\n")
    assert score() == clean
    typed = '[GRID]\nSeed = ["0", "1"]\nwidth = [4.0, 8]\n[Fixed]\nFamily = "MLP"\n[data]\nsource = "mnist"\n'
    (tmp_path / "typed.toml").write_text(typed, encoding="utf-8-sig", newline="\r\n")
    assert read_recipe(tmp_path / "typed.toml")[1] == read_recipe(write(tmp_path / "clean.toml", RECIPE))[1]


def test_archives_stay_in_their_folder_and_within_bounds(tmp_path):
    for name, size, message in (("../out.py", 1, "outside the archive"), ("zeros", 2**28 + 1, "past the limit")):
        with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(name, bytes(size))
        with pytest.raises(pgdl.InputError, match=message):
            extract_submission(tmp_path / "a.zip", tmp_path / "unpacked")
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]


def test_limits_on_documents(tmp_path):
    for text, message in (("[" * 70 + "]" * 70, "nested deeper"), ("[" * 10**6, "JSON"), ('{"a":1,"a":2}', "twice")):
        with pytest.raises(pgdl.InputError, match=message):
            read_json(write(tmp_path / "d.json", text))


ODD = [None, True, -1, 0, 1e308, float("nan"), 10**30, "", "x", "7", [], [[]], [1, "a"], {}, {"a": {}}]


def mutated(document, rng):
    """With one part replaced by something odd, or removed."""
    if not isinstance(document, dict | list) or not document or rng.random() < 0.1:
        return ODD[rng.integers(len(ODD))]
    copy = document.copy()
    key = list(copy if isinstance(copy, dict) else range(len(copy)))[rng.integers(len(copy))]
    if rng.random() < 0.1:
        del copy[key]
    else:
        copy[key] = mutated(copy[key], rng)
    return copy


def corrupted(contents, rng):
    cut = rng.integers(len(contents))
    return contents[:cut] + rng.bytes(rng.integers(0, 3)) + contents[cut + rng.choice([0, 1, 2, 10**9]) :]


@pytest.mark.parametrize("kind", ["reference", "config", "predictions", "recipe", "shard", "npz", "zip"])
def test_fuzzed_files_give_a_result_or_a_clear_error(task, tmp_path, kind):
    write_shards(tmp_path, X, Y)
    np.savez_compressed(tmp_path / "d.npz", x=X, y=Y)
    reader, source = {
        "reference": (read_reference, reference_of(task)),
        "config": (read_sequential, task / "model_0/config.json"),
        "predictions": (read_predictions, write(tmp_path / "t.predict", '{"model_1": 1.5, "2": "EXCEEDED"}')),
        "recipe": (read_recipe, write(tmp_path / "r.toml", RECIPE)),
        "shard": (pgdl.load_data, tmp_path / "shard_0.tfrecord"),
        "npz": (pgdl.load_data, tmp_path / "d.npz"),
        "zip": (lambda path: extract_submission(path, tmp_path / "out"), tmp_path / "d.npz"),
    }[kind]
    rng, contents, refusals = np.random.default_rng(0), source.read_bytes(), []
    for trial in range(200):
        structured = trial % 2 and contents.startswith(b"{")
        source.write_bytes(
            json.dumps(mutated(json.loads(contents), rng)).encode() if structured else corrupted(contents, rng)
        )
        try:
            reader(source)
        except pgdl.InputError as error:
            refusals.append(str(error))
    assert len(refusals) > 50
    assert all(source.name in message for message in refusals)
