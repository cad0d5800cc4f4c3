import json
from typing import Literal

import pytest

import pgdl
from helpers import ROOT, imports_tensorflow, measure_file, run, run_apart, run_json, write
from pgdl.running.specs import split_spec


def install(site, name, source):
    write(site / f"{name}.py", source)
    write(site / f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    write(site / f"{name}-1.dist-info/entry_points.txt", f"[pgdl]\n{name} = {name}\n")


def test_broken_and_clashing_plugins_break_nothing_else(task, tmp_path, monkeypatch):
    source = "import pgdl\n@pgdl.measure\ndef {}(net: pgdl.Network, data: pgdl.Data) -> float:\n    return 7"
    install(tmp_path, "good", source.format("seven"))
    install(tmp_path, "rival", source.format("alpha"))
    install(tmp_path, "broken", "raise SystemExit('no luck')")
    install(tmp_path, "hooked", "import pgdl\n@pgdl.hookimpl\ndef pgdl_measures():\n    raise OSError('bad hook')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    listed = run_apart("measures", "list")
    assert (listed.returncode, "seven" in listed.stdout) == (0, True)
    assert all(part in listed.stderr for part in ("no luck", "bad hook", "pgdl (pgdl_measures) and by rival"))
    assert not imports_tensorflow("measures", "list")
    assert run_apart("score", task, "-m", "alpha").returncode == 2
    done = run_apart("predict", task, "-m", "seven", "-m", "alpha@rival", "--format", "json", "-j1")
    assert [result["value"] for result in json.loads(done.stdout)["results"]] == [7] * 12


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("geometric-mean-noise-stabilty", "did you mean 'geometric-mean-noise-stability'?"),
        ("fast-log-spec:sample=3", "did you mean 'samples'?"),
        ("fast-log-spec:samples=0", "greater than or equal to 1, or 'all'"),
        ("mean-noise-stability:variant=other", "'paper' or 'submitted'"),
        ("mean-noise-stability:nu=nan", "finite"),
        ("fast-log-spec:samples", "name:key=value"),
        ("missing.py", "no such file"),
    ],
)
def test_mistakes_are_explained(spec, message):
    result = run("score", "--measure", spec)
    assert (result.exit_code, message in result.stderr) == (2, True), result.output


def test_parameters_take_their_types():
    @pgdl.measure
    def typed(net, data, *, a: int = 1, b: "float" = 1, c=False, d: Literal[1, 2] = 1, e: int | None = 1, f: str = ""):
        return 0

    values = typed.bind(split_spec("typed: a = 2, b=1e-3,c=yes,d=2,e=None,f=3")[1])
    assert values == {"a": 2, "b": 0.001, "c": True, "d": 2, "e": None, "f": "3"}


def test_show():
    shown = run("measures", "show", "fast-log-spec").stdout
    assert "ln gamma^2" in shown
    assert "samples automatic int | all margin_samples" in " ".join(shown.split())
    (described,) = run_json("measures", "show", "fast-log-spec:samples=9")["measures"]
    assert described["parameters"]["samples"] == {"default": "none", "type": "int | all | none"}
    assert "pixels" in run("measures", "show", ROOT / "submissions/entries/shifted_error.py").stdout


def test_unlabelled_inputs_come_only_when_declared_and_are_marked(task, tmp_path):
    def count(net, data):
        return len(data.unlabelled) + net.layers[0].kernel.sum()

    assert "unlabelled=True" in pgdl.predict(task, count, debug=True).reason[0]
    scores = pgdl.score(task, pgdl.measure(unlabelled=True)(count), debug=True, out=tmp_path / "out")
    assert scores.outside_rule[0]
    assert abs(scores["values"][0]["model_0"] - 500) < 50
    assert "outside the competition" in (tmp_path / "out/report.html").read_text()
    assert "out †" in run("score", task, "--predictions", tmp_path / "out").stdout


def test_check_finds_each_kind_of_fault(tmp_path, monkeypatch):
    monkeypatch.setattr("pgdl.workflows.check_measure._other_backends", list)
    # One measure with a parameter, since separate ones would each start a worker.
    source = """
        import numpy as np
        import pgdl

        KINDS = {
            "random": lambda net, data: np.random.default_rng().random(),
            "weights": lambda net, data: [net.model.weights[0].assign(0 * net.model.weights[0]), 1][1],
            "data": lambda net, data: data.x[0].fill(0) or 1,
            "colour": lambda net, data: data.x[..., 2].mean(),
            "ten": lambda net, data: np.eye(10)[data.y].mean(),
            "sound": lambda net, data: net.accuracy(data),
        }

        @pgdl.measure
        def fault(net, data, kind):
            return KINDS[kind](net, data)
        """
    kinds, file = ["random", "weights", "data", "colour", "ten", "sound"], write(tmp_path / "faults.py", source)
    checks = pgdl.check_measure([f"{file}:kind={kind}" for kind in kinds], jobs=1)
    by_kind = {kind: checks[checks.measure == f"fault:kind={kind}"] for kind in kinds}
    failed = {kind: rows.case[~rows.passed].tolist() for kind, rows in by_kind.items()}
    assert [len(failed[name]) for name in ("random", "weights", "data", "sound")] == [7, 7, 7, 0]
    assert (failed["colour"], failed["ten"]) == (["vgg, one-channel"], ["vgg, 102-classes"])
    assert by_kind["sound"].value.min() > 0.95


def test_check_finds_a_value_that_depends_on_the_back_end(tmp_path):
    pytest.importorskip("jax")
    pytest.importorskip("torch")
    body = "import keras; return net.accuracy(data) + (keras.backend.backend() == 'torch')"
    checks = run_json("measures", "check", measure_file(tmp_path / "partial.py", body), "-j1", exit_code=1)["checks"]
    assert {check["case"]: check["passed"] for check in checks if ", on " in check["case"]} == {
        f"{model}, colour, on {backend}": backend == "jax"
        for model in ("vgg", "residual")
        for backend in ("jax", "torch")
    }


def test_a_lone_kit_file_refuses_parameters(task, tmp_path):
    kit = write(tmp_path / "complexity.py", "def complexity(model, dataset):\n    return 1")
    with pytest.raises(pgdl.InputError, match="takes no parameters"):
        pgdl.predict(task, f"{kit}:samples=10", debug=True)


def test_folders_of_values_and_entries_may_be_at_home_or_missing(task, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(pgdl.InputError, match="entries: no such file or folder"):
        pgdl.score(task, predictions="~/entries")
    with pytest.raises(pgdl.InputError, match="entries: no such folder"):
        pgdl.leaderboard("~/entries", task)
    write(tmp_path / "entries/toy.predict", json.dumps({f"model_{number}": number for number in range(6)}))
    scored = pgdl.score(task, predictions="~/entries", permutations=0)
    assert pgdl.leaderboard("~/entries", task, permutations=0)["score"][0] == scored["counted"][0]
