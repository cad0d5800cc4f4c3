"""Sweeps, comparisons, and `--measure all`."""

import errno
import json
import shutil

import numpy as np
import pytest

import pgdl
from helpers import MODELS, measure_file, run, run_json, small_task, write
from pgdl.formats.locations import BUNDLED
from pgdl.plugins import catalogue
from pgdl.report import folder
from pgdl.tasks.reference import load_reference

SWEPT = """
from typing import Literal
import pgdl

@pgdl.measure
def size(net, data, power: float = 1, kind: Literal["first", "last"] = "first", file: str = "none"):
    return float(abs(net.layers[0 if kind == "first" else -1].kernel).sum()) ** power + len(file)
"""


def test_a_sweep_keeps_its_order_and_draws_a_curve(task, tmp_path):
    spec = f"{write(tmp_path / 'mine.py', SWEPT)}:file=/a/b,kind=last/first,power=2/-1/0.5"
    document = run_json("score", task, "-m", spec, "--debug", "--out", tmp_path / "out")
    labels = [f"size:file=/a/b,kind={kind},power={power}" for kind in ("last", "first") for power in (2, -1, 0.5)]
    assert [row["measure"] for row in document["scores"]] == labels
    assert document["scores"][1]["tau"] == -document["scores"][0]["tau"]
    assert [(sweep["parameter"], sweep["measures"]) for sweep in document["sweeps"]] == [
        ("power", labels[:3]),
        ("power", labels[3:]),
    ]
    table = run("score", task, "-m", spec, "--debug", "--format", "markdown").stdout
    assert [line.split()[1] for line in table.splitlines()[2:8]] == labels
    assert all(f">{text}<" in (tmp_path / "out/sweep.svg").read_text() for text in ("power", "file=/a/b,kind=last"))
    pgdl.score(task, "parameter-count", debug=True, out=tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").glob("*.pdf")) == ["scores.pdf"]


@pytest.mark.parametrize(("values", "fault"), [("10/many", "samples=many should be"), ("10//20", "an empty value")])
def test_a_bad_value_in_a_sweep_is_named(task, values, fault):
    assert fault in run("score", task, "-m", f"inverse-margin:samples={values}").stderr


def test_a_comparison_gives_the_interval_of_the_difference(tmp_path):
    reference = load_reference(BUNDLED / "input_data/fashion-small")
    gaps, rng = reference.target("gap"), np.random.default_rng(0)
    good = gaps + 0.3 * gaps.std() * rng.standard_normal(48)
    for name, values in {"good": good, "alike": 2 * good, "random": rng.random(48)}.items():
        write(tmp_path / name / "fashion-small.predict", json.dumps(dict(zip(reference.models, values, strict=True))))
    folders = [tmp_path / name for name in ("good", "alike", "random")]
    same, better = pgdl.compare(predictions=folders).itertuples()
    assert (same.difference, same.low, same.high, same.tied) == (0, 0, 0, True)
    scores = pgdl.score(predictions=folders[::2])
    assert better.difference == scores.cmi[0] - scores.cmi[1]
    assert (0 < better.low < better.difference < better.high, better.tied) == (True, False)
    assert scores.attrs["differences"][0]["low"] == better.low
    assert "first is worse" in run("compare", "--predictions", folders[2], "--predictions", folders[0]).stdout
    assert "needs two measures" in run("compare", "-m", "path-norm").stderr


def test_all_passes_over_what_cannot_apply(task, monkeypatch, tmp_path):
    few = {name: catalogue.catalogue()[name] for name in ("distance-from-init", "parameter-norm")}
    plugin = few["parameter-norm"][0][0]
    few["peeks"] = [catalogue.Claim(plugin, pgdl.measure(lambda net, data: 1, name="peeks", unlabelled=True))]
    monkeypatch.setattr(catalogue, "catalogue", lambda: few)
    shutil.rmtree(task / "dataset_1/test")
    shutil.rmtree(small_task(task.parents[1], name="whole") / "dataset_1/test")
    for model in MODELS:
        (task / model / "weights_init.hdf5").unlink()
    result = run("score", task, "-m", "all", "--debug")
    assert (result.exit_code, "distance-from-init" in result.stdout) == (0, False)
    assert "Passed over on toy: distance-from-init: " in result.stderr
    assert "Passed over on toy: peeks: " in result.stderr
    assert run("predict", task, "-m", "all", "--debug").exit_code == 0
    assert run("score", task, "-m", "all", "-m", "distance-from-init", "--debug").exit_code == 1
    both = run_json("score", task.parent, "-m", "all", "--debug", "--out", tmp_path / "out")
    (row,) = [row for row in both["scores"] if row["measure"] == "distance-from-init"]
    assert (row["task"], both["overall"][0]["score"]) == ("whole", row["cmi"] / 2)


def test_the_table_names_its_target_and_its_bins(tmp_path):
    rng = np.random.default_rng(0)
    entries = {
        str(number): {"hparams": {"rate": {"current_value": rng.random()}, "width": {"current_value": number % 2}}}
        | {"metrics": {"train_acc": 1, "test_acc": rng.random()}}
        for number in range(20)
    }
    write(tmp_path / "search/model_configs.json", json.dumps(entries))
    write(tmp_path / "mine/search.predict", json.dumps({key: int(key) for key in entries}))
    text = run("score", tmp_path / "search", "--predictions", tmp_path / "mine", "--target", "test-error").stdout
    assert ("Target: the test error." in text, "rate in 2 bins" in text) == (True, True)


def test_values_outlive_a_failure_to_write_them(task, tmp_path, monkeypatch):
    arguments = task, measure_file(tmp_path / "mine.py", "return net.layers[0].kernel.sum()")

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(pgdl.InputError, match="the disk is full"):
        patch.setattr(folder, "_write_draft", full)
        pgdl.score(*arguments, jobs=1, out=tmp_path / "out")
    pgdl.score(*arguments, jobs=1, out=tmp_path / "out")
    assert sum(row["cached"] for row in json.loads((tmp_path / "out/results.json").read_text())["results"]) >= 5
