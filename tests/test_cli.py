import csv
import io
import json
import shutil

import pytest

import pgdl
from helpers import MODELS, imports_tensorflow, reference_of, run, run_apart, run_json, small_task, write


def test_the_main_job_is_quiet_and_independent_of_the_number_of_jobs():
    done = run_apart("score", "--measure", "geometric-mean-noise-stability", "--format", "json", "--jobs", "2")
    assert (done.returncode, done.stderr) == (0, "")
    (row,) = json.loads(done.stdout)["scores"]
    assert (row["measure"], row["task"], len(row["values"])) == ("geometric-mean-noise-stability", "fashion-small", 48)
    assert pgdl.score(debug=True)["values"][0] == pytest.approx(row["values"], rel=1e-5)


def test_predict_needs_no_reference_and_its_files_score_alike(task, tmp_path):
    measures = ["-m", "path-norm", "-m", "inverse-margin:samples=99", "--debug"]
    direct = run_json("score", task, *measures, "--target", "test-error")["scores"]
    reference_of(task).rename(tmp_path / "aside")
    assert run("predict", task, *measures, "--out", tmp_path / "out").exit_code == 0
    (tmp_path / "aside").rename(reference_of(task))
    stored = run_json("score", task, "--predictions", tmp_path / "out", "--target", "test-error")["scores"]
    assert [(row["cmi"], row["values"]) for row in stored] == [(row["cmi"], row["values"]) for row in direct[::-1]]
    assert not imports_tensorflow("score", task, "--predictions", tmp_path / "out/path-norm")
    assert not imports_tensorflow("--help")


def test_a_partial_task_is_reported_and_counts_as_zero(task, tmp_path):
    other = small_task(task.parents[1], name="other")
    values = {model: number for number, model in enumerate(MODELS)}
    write(tmp_path / "=entry/toy.predict", json.dumps(values))
    write(tmp_path / "=entry/other.predict", json.dumps(values | {"model_0": "EXCEEDED", "model_1": float("nan")}))
    arguments = "score", other.parent, "--predictions", tmp_path / "=entry"
    document = run_json(*arguments, "--out", tmp_path / "out", exit_code=1)
    partial, whole = document["scores"]
    assert (partial["partial"], partial["missing"], partial["values"]["model_1"]) == (True, 2, None)
    assert document["overall"][0]["score"] == whole["cmi"] / 2
    assert "task_other_score: 0.000000000000" in (tmp_path / "out/scores.txt").read_text()
    assert "partial: 4 of 6 models" in run(*arguments).stdout
    row = next(csv.DictReader(io.StringIO(run(*arguments, "--format", "csv").stdout)))
    assert row["measure"] == "'=entry"
    assert {"granulated_tau", "sign_error_worst", "p_value", "chance", "pair.1"} <= row.keys()


def test_names_stay_text_on_a_terminal(task, tmp_path):
    name = "[bold]\x1b[31mred:smile:"
    write(tmp_path / name / "toy.predict", json.dumps(dict.fromkeys(MODELS, 1)))
    assert "[bold]\\x1b[31mred:smile:" in run("score", task, "--predictions", tmp_path / name).stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ["score", "nowhere"],
        ["score", "--predictions", "nowhere"],
        ["score", "--memory-limit", "lots"],
        ["score", "--jobs", "0"],
        ["score", "--seed", "-1"],
        ["score", "--out", __file__],
        ["tasks", "build", "nowhere.toml"],
        ["tasks", "fetch", "task1"],
        ["rank", "nowhere"],
        ["leaderboard", "nowhere"],
        ["measures", "new", "Not a name"],
    ],
)
def test_bad_usage_is_one_message(arguments):
    result = run(*arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)


def test_a_task_folder_is_never_written_to(task):
    def listing():
        return sorted((path, path.stat().st_mtime_ns) for path in task.parents[1].rglob("*"))

    shutil.rmtree(task / "dataset_1/test")
    before = listing()
    assert run("tasks", "check", task, "--debug").exit_code == 0
    assert listing() == before


def test_infinite_parameters_and_limits_are_written(task, tmp_path):
    def norm(net, data, p=float("inf")):
        return abs(net.layers[0].kernel).max()

    pgdl.score(task, norm, time_limit=float("inf"), debug=True, out=tmp_path)
    assert json.loads((tmp_path / "results.json").read_text())["results"][0]["provenance"]["parameters"] == {"p": "inf"}
