"""`--out` replaces what pgdl wrote, as a whole, and nothing else."""

import errno
import json
import os
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import pgdl
from helpers import MODELS, ROOT, edit_json, reference_of, run, small_task, write
from pgdl import toolkit
from pgdl.report.folder import OutputFolder
from pgdl.tasks.specimens import clustered_data


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def predict_files(folder):
    return sorted(name for name in contents(folder) if name.endswith(".predict"))


def values(folder, *tasks, sign=1):
    for task in tasks or ["toy"]:
        write(folder / f"{task}.predict", json.dumps({model: sign * int(model[-1]) for model in MODELS}))
    return folder


def never_run(net, data):
    raise AssertionError("the clash should have been found first")


@pytest.fixture
def old(tmp_path):
    """Folders that release 0.2.0 wrote. Plotly is cut out of the pages, and the figure and the bundle are cut short."""
    with zipfile.ZipFile(ROOT / "tests/data/written-by-0.2.0.zip") as archive:
        archive.extractall(tmp_path / "old")
    for path in (tmp_path / "old").rglob("*"):
        os.utime(path, (1e9, 1e9))
    return tmp_path / "old"


@pytest.mark.parametrize(
    "name", ["results.csv", "results.json", "report.html", "scores.txt", "toy.predict", "another-task.predict"]
)
def test_a_file_of_the_users_stops_the_run_before_it_begins(task, tmp_path, name):
    write(tmp_path / "out" / name, "{}\n")
    with pytest.raises(pgdl.InputError, match=name):
        pgdl.score(task, never_run, debug=True, out=tmp_path / "out")
    assert contents(tmp_path / "out") == {name: b"{}\n"}


def test_every_command_refuses_before_it_runs(task, tmp_path):
    out, entries = tmp_path / "out", values(tmp_path / "entries/a").parent
    mine = {name: write(out / name, "mine").read_bytes() for name in ("report.html", "results.csv", "ood.png")}
    for command in (
        ["predict", task],
        ["rank", task],
        ["leaderboard", entries, "--task", task],
        ["pnml", "experiment", "ood"],
    ):
        result = run(*command, "--out", out)
        assert (result.exit_code, "pgdl did not write" in result.stderr, contents(out)) == (2, True, mine)


def test_a_rerun_leaves_nothing_over_and_keeps_the_users_files(task, tmp_path, monkeypatch):
    both = small_task(task.parents[1], name="other").parent
    first, second = values(tmp_path / "a", "toy", "other"), values(tmp_path / "b", "toy", "other", sign=-1)
    out = write(tmp_path / "out/notes.txt", "mine").parent
    monkeypatch.chdir(out)
    pgdl.score(both, predictions=[first, second], out=".")
    write(out / "a/notes.txt", "mine")
    pgdl.score(both, predictions=first, out=".")
    assert (predict_files(out), (out / "b").exists()) == (["other.predict", "toy.predict"], False)
    pgdl.predict(task, "parameter-count", debug=True, out=".")
    shown = {name for name in contents(out) if not name.startswith(".")}
    assert shown == {"notes.txt", "a/notes.txt", "results.csv", "results.json", "toy.predict"}


def test_an_edited_file_is_the_users(task, tmp_path):
    arguments = "score", task, "--predictions", values(tmp_path / "a"), "--out", tmp_path / "out"
    run(*arguments)
    with (tmp_path / "out/scores.csv").open("a") as file:
        file.write("a remark")
    before = contents(tmp_path / "out")
    assert "holds scores.csv, which" in run(*arguments).stderr
    assert contents(tmp_path / "out") == before
    pgdl.predict(task, "parameter-count", debug=True, out=tmp_path / "out")
    assert (tmp_path / "out/scores.csv").read_bytes() == before["scores.csv"]


def test_another_commands_tables_stay(task, tmp_path):
    entries = values(tmp_path / "entries/a").parent
    pgdl.score(task, predictions=entries, out=tmp_path / "out")
    pgdl.leaderboard(entries, task, out=tmp_path / "out")
    pgdl.score(task, predictions=entries, out=tmp_path / "out")
    assert {"leaderboard.json", "scores.json"} <= contents(tmp_path / "out").keys()


def test_scoring_a_folder_into_itself_loses_nothing(task, tmp_path):
    out, both = tmp_path / "out", small_task(task.parents[1], name="other").parent
    direct = pgdl.score(both, ["path-norm", "parameter-norm"], debug=True, out=out)
    kept = {name: data for name, data in contents(out).items() if "results" in name or "predict" in name}
    again = pgdl.score(task, predictions=out / "path-norm", out=out)
    assert kept.items() <= contents(out).items()
    assert again.attrs["provenance"]["measures"]["path-norm"] == direct.attrs["provenance"]["measures"]["path-norm"]
    pgdl.score(task, "parameter-count", predictions=out, debug=True, out=out)
    results = json.loads((out / "results.json").read_text())["results"]
    assert (results[:24], len(results), len(predict_files(out))) == (json.loads(kept["results.json"])["results"], 30, 5)


def test_the_users_own_predictions_are_scored_where_they_lie(task, tmp_path):
    before = contents(values(tmp_path / "mine"))
    for _ in range(2):
        pgdl.score(task, predictions=tmp_path / "mine", out=tmp_path / "mine")
    pgdl.score(task, "parameter-count", predictions=tmp_path / "mine", debug=True, out=tmp_path / "mine")
    assert before.items() <= contents(tmp_path / "mine").items()
    assert predict_files(tmp_path / "mine") == ["parameter-count/toy.predict", "toy.predict"]


@pytest.mark.parametrize("name", ["twice", "two", "rank", "board"])
def test_a_folder_of_the_last_release_takes_a_rerun(old, task, tmp_path, name):
    entries = values(tmp_path / "entries/a").parent
    pgdl.leaderboard(entries, task, out=old / name)
    pgdl.score(task, predictions=entries, out=old / name)
    assert predict_files(old / name) == ["toy.predict"]
    OutputFolder(old / name, ["ranking"]).require_free(["ranking.json", "ranking.csv"])


@pytest.mark.parametrize("name", ["scores.csv", "scores.json", "report.html", "toy.predict", "scores.txt"])
def test_edits_to_a_folder_of_the_last_release_are_kept(old, task, tmp_path, name):
    path = old / "twice" / name
    path.write_text(path.read_text().replace("5", "6", 1) + " " * (name == "scores.json"))
    before = contents(old)
    assert name in run("score", task, "--predictions", values(tmp_path / "a"), "--out", path.parent).stderr
    assert contents(old) == before


def test_experiments_share_a_folder_with_their_figures(old):
    for key in ("performance", "ood", "performance"):
        toolkit.save_frame(old / "pnml", key, pd.DataFrame({"loss": [1.0]}), Figure())
    suffixes = ("json", "csv", "png", "pdf", "svg")
    assert {f"{key}.{suffix}" for key in ("performance", "ood") for suffix in suffixes} <= contents(old / "pnml").keys()


@pytest.mark.parametrize(("owner", "function"), [(os, "fsync"), (Path, "rename")])
def test_a_failure_at_any_step_leaves_the_earlier_files_whole(tmp_path, monkeypatch, owner, function):
    folder = OutputFolder(tmp_path, ["results"])
    folder.write({"results": {"one": "old", "a/two": "old", "three": "old"}})
    real, new = getattr(owner, function), {"one": "new", "b/two": "new", "three": "new"}
    for failing in range(3 if function == "fsync" else 6):
        calls = iter(range(100))

        def fail_once(*arguments, calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(*arguments)

        monkeypatch.setattr(owner, function, fail_once)
        with pytest.raises(pgdl.InputError, match="the disk is full"):
            folder.write({"results": new})
        shown = {
            name: data for name, data in contents(tmp_path).items() if name not in (".pgdl-lock", ".pgdl-manifest")
        }
        assert (shown, (tmp_path / "b").exists()) == (dict.fromkeys(["one", "a/two", "three"], b"old"), False)
    monkeypatch.undo()
    folder.write({"results": new})


def test_links_are_never_written_through(task, tmp_path):
    mine, sources = write(tmp_path / "mine/file", "mine"), [values(tmp_path / "a"), values(tmp_path / "b")]
    for name, target in {"scores.csv": mine, "report.html": mine.with_name("nothing"), "a": mine.parent}.items():
        (out := tmp_path / f"out-{name}").mkdir()
        (out / name).symlink_to(target)
        with pytest.raises(pgdl.InputError, match=f"holds {name}, which"):
            pgdl.score(task, predictions=sources, out=out)
    (tmp_path / "link").symlink_to(mine.parent)
    for _ in range(2):
        pgdl.score(task, predictions=sources, out=tmp_path / "link")
    assert ((tmp_path / "link").is_symlink(), mine.read_text()) == (True, "mine")


def test_runs_at_once_leave_one_of_them_whole(tmp_path):
    def one_run(number):
        files = dict.fromkeys(["table", f"{number}.predict"], str(number))
        folder = OutputFolder(tmp_path, ["results"])
        folder.require_free(files)
        folder.write({"results": files})

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(one_run, range(16)))
    assert predict_files(tmp_path) == [f"{(tmp_path / 'table').read_text()}.predict"]


def test_export_replaces_only_an_untouched_bundle(task, old):
    edited, other = shutil.copy(old / "bundle.zip", old / "edited.zip"), write(old / "other.zip", "mine")
    for _ in range(2):
        pgdl.export_task(task, old / "bundle.zip")
    for bundle in (edited, old / "bundle.zip"):
        with zipfile.ZipFile(bundle, "a") as archive:
            archive.writestr("rules.md", "mine")
    before = contents(old)
    for path in (edited, old / "bundle.zip", other):
        assert run("tasks", "export", task, "--out", path).exit_code == 2
    assert contents(old) == before


def test_build_keeps_a_reference_that_is_not_its_own_and_edits_to_one_that_is(tmp_path):
    made = clustered_data((8, 8, 3), 3, 60)
    np.savez(tmp_path / "d.npz", x_train=made.x[:40], y_train=made.y[:40], x_test=made.x[40:], y_test=made.y[40:])
    recipe = write(tmp_path / "r.toml", 'data.source = "d.npz"\nfixed.family = "mlp"\ngrid.seed = [0, 1]')
    mine = write(tmp_path / "taken/reference_data/r/training/notes.txt", "mine")
    assert "reference_data/r: was not built" in run("tasks", "build", recipe, "--out", tmp_path / "taken").stderr
    assert contents(tmp_path / "taken") == {"reference_data/r/training/notes.txt": mine.read_bytes()}
    task = pgdl.build_task(recipe, tmp_path / "out", jobs=1)
    edit_json(reference_of(task), lambda entries: entries["0"].update(remark="mine"))
    write(reference_of(task).parent / "training/notes.txt", "mine")
    before, shard = contents(tmp_path / "out"), task / "dataset_1/train/shard_0.tfrecord"
    shard.write_bytes(shard.read_bytes()[:999])
    shutil.rmtree(task / "model_1")
    pgdl.build_task(recipe, tmp_path / "out", jobs=1)
    after = contents(tmp_path / "out")
    assert json.loads(after.pop(key := "reference_data/r/model_configs.json")) == json.loads(before.pop(key))
    assert after == before


def test_a_new_plugin_takes_no_name_that_is_in_use(tmp_path):
    (tmp_path / "linked").symlink_to(tmp_path / "nowhere")
    assert "exists already" in run("measures", "new", "linked", "--out", tmp_path).stderr
    assert run("measures", "new", "fresh", "--out", tmp_path).exit_code == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fresh", "linked"]
