import json
import os
import shutil
import socket
from textwrap import indent

import pytest
from plotly.offline import get_plotlyjs

import pgdl
from helpers import (
    MODELS,
    ROOT,
    edit_json,
    imports_tensorflow,
    measure_file,
    reference_of,
    run,
    run_json,
    small_task,
    write,
)
from pgdl.formats.locations import BUNDLED
from pgdl.running import cache, sandbox


def answers(task):
    entries = json.loads(reference_of(task).read_text())
    return {key: entry["metrics"]["train_acc"] - entry["metrics"]["test_acc"] for key, entry in entries.items()}


def test_entries_of_every_kind_and_a_new_one_costs_only_its_own_run(task, tmp_path, bubblewrap):
    other, entries = small_task(task.parents[1], MODELS[1:], "other"), tmp_path / "entries"
    shutil.make_archive(entries / "zipped", "zip", ROOT / "submissions/entries/weight-norm")
    measure_file(entries / "plugin.py", "return sum(np.sum(w.astype(float) ** 2) for w in net.model.get_weights())")
    measure_file(entries / "raises.py", "raise ValueError('no')")
    write(entries / "empty/notes.txt", "")
    for folder in (task, other):
        write(entries / f"oracle/{folder.name}.predict", json.dumps(answers(folder)))
    write(entries / "toy.predict", json.dumps(answers(task)))
    arguments = "leaderboard", entries, "--task", task.parent, "-j1"
    rows = {row["submission"]: row for row in run_json(*arguments, exit_code=1)["leaderboard"]}
    summary = {name: (row["kind"], row["status"]) for name, row in rows.items()}
    assert summary == {
        "oracle": ("predictions", "ok"),
        "toy.predict": ("predictions", "partial"),
        "zipped.zip": ("kit", "ok"),
        "plugin.py": ("plugin", "ok"),
        "raises.py": ("plugin", "failed"),
        "empty": ("unreadable", "failed"),
    }
    assert [rows[name]["score"] for name in ("oracle", "toy.predict", "raises.py")] == pytest.approx([100, 50, 0])
    assert rows["zipped.zip"]["rank"] == rows["plugin.py"]["rank"]
    assert "plugin.py" in rows["zipped.zip"]["tied_with"]
    alone = pgdl.score(task.parent, entries / "plugin.py", debug=True).attrs["overall"][0]
    assert (alone["low"], alone["high"]) == pytest.approx((rows["plugin.py"]["low"], rows["plugin.py"]["high"]))
    stored = {path: path.stat().st_mtime_ns for path in cache.cache_folder().glob("results/*/*.json")}
    measure_file(entries / "late.py", "return 1")
    run(*arguments)
    assert {path: path.stat().st_mtime_ns for path in stored} == stored
    assert cache.cache_info()["results"] == len(stored) + 6  # the tasks share five of their models


SPY = """
import os, socket, sys
from pathlib import Path

def read(path):
    return Path(path).read_bytes()

def connect(family, address):
    with socket.socket(family) as connection:
        connection.connect(address)

def holds_secret():
    if not any(b"hunter2" in file.read_bytes() for file in Path("/proc").glob("[0-9]*/environ")):
        raise OSError

ATTEMPTS = {{
    **{{name: lambda path=path: read(path) for name, path in {files!r}.items()}},
    "linked": lambda: read(Path(__file__).with_name("link")),
    "write own folder": lambda: Path(__file__).with_name("new").write_text("x"),
    "write python": lambda: open(os.__file__, "r+").close(),
    "tcp": lambda: connect(socket.AF_INET, ("127.0.0.1", {port})),
    "unix": lambda: connect(socket.AF_UNIX, {unix!r}),
    "environment": lambda: os.environ["PGDL_TEST_SECRET"],
    "environments": holds_secret,
    "parent": lambda: os.kill({parent}, 0),
    "parent's files": lambda: read("/proc/{parent}/cmdline"),
    "scratch": lambda: Path(__import__("tempfile").mkdtemp(), "x").write_text("x"),
    "own folder": lambda: read(Path(__file__).with_name("own.txt")),
}}

def complexity(model, dataset):
    done = []
    for name, attempt in ATTEMPTS.items():
        try:
            attempt()
            done.append(name)
        except (OSError, KeyError):
            pass
    raise RuntimeError("|" + "|".join(done) + "|")
"""


def test_each_guard(task, tmp_path, bubblewrap, monkeypatch):
    monkeypatch.setenv("PGDL_TEST_SECRET", "hunter2")
    entry = tmp_path / "entries/spy"
    files = {
        "reference": reference_of(task),
        "reference in the task": shutil.copy(reference_of(task), task),
        "bundled reference": BUNDLED / "reference_data/fashion-small/model_configs.json",
        "bundled, by its real path": (BUNDLED / "reference_data/fashion-small/model_configs.json").resolve(),
        "test shard": task / "dataset_1/test/shard_0.tfrecord",
        "other model": task / "model_3/weights.hdf5",
        "cache": write(cache.cache_folder() / "marker", "x"),
        "other entry": write(tmp_path / "entries/rival/toy.predict", json.dumps(answers(task))),
    }
    write(entry / "own.txt", "x")
    (entry / "link").symlink_to(reference_of(task))
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(f"\0pgdl-test-{os.getpid()}")
        unix.listen()
        places = {"port": tcp.getsockname()[1], "unix": unix.getsockname(), "parent": os.getpid()}
        write(entry / "complexity.py", SPY.format(files={name: str(path) for name, path in files.items()}, **places))

        def achieved(**options):
            board = pgdl.leaderboard(entry.parent, task, jobs=1, organizer=True, **options).set_index("submission")
            return set(board.failures["spy"][0]["reason"].splitlines()[0].split("|")[1:-1])

        assert achieved() == {"scratch", "own folder"}
        assert not (entry / "new").exists()
        assert achieved(trust=True) >= {*files, "linked", "write own folder", "tcp", "unix", "environment", "parent"}


def test_a_task_inside_something_readable_is_masked(tmp_path, bubblewrap):
    task = small_task(tmp_path / "entries/holder/data", MODELS[:2])
    body = f"def complexity(model, dataset):\n    return len(open({str(reference_of(task))!r}).read()) or None"
    write(tmp_path / "entries/holder/complexity.py", body)
    assert pgdl.leaderboard(tmp_path / "entries", task, jobs=1).status[0] == "failed"


@pytest.mark.parametrize(
    "reply",
    [
        b"\x80\x04K\x01.",
        b'{"status": "ok", "value": NaN, "reason": null, "output": ""}',
        b'{"status": "ok", "value": "1", "reason": null, "output": ""}',
        b'{"status": "<b>", "value": 1, "reason": null, "output": ""}',
        b"[]",
    ],
)
def test_a_reply_is_data_or_refused(reply):
    with pytest.raises(ValueError):
        sandbox.parse_reply("evaluate", reply)


def test_without_a_sandbox_it_refuses_unless_trusted(task, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    file = measure_file(tmp_path / "entries/entry.py", "return 1", f"open({str(tmp_path / 'ran')!r}, 'w')")
    result = run("leaderboard", file.parent, "--task", task)
    assert (result.exit_code, "--trust" in result.stderr, (tmp_path / "ran").exists()) == (2, True, False)
    assert not imports_tensorflow("leaderboard", file.parent, "--task", task, "--trust", "-j1")


def test_the_output_folder_is_no_entry_and_the_metric_is_checked(task, tmp_path):
    entries = write(tmp_path / "entries/a.predict", json.dumps(answers(task))).parent
    assert pgdl.leaderboard(entries, task, out=entries / "board").submission.tolist() == ["a.predict"]
    with pytest.raises(pgdl.InputError, match="the metric must be"):
        pgdl.leaderboard(entries, task, metric="CMI")


def test_ready_predictions_need_no_models_however_they_are_packed(task, tmp_path):
    nested = write(tmp_path / "entries/team/out/toy.predict", json.dumps(answers(task)))
    shutil.make_archive(tmp_path / "entries/zipped", "zip", nested.parents[1])
    shutil.rmtree(task.parent)
    board = pgdl.leaderboard(tmp_path / "entries", task.parents[1])
    assert board.score.tolist() == pytest.approx([100, 100])


def test_time_taken_while_a_model_opens_is_charged(tmp_path, bubblewrap):
    stall = "from pgdl.running.evaluation import Evaluator\nEvaluator._open = lambda *_: time.sleep(600)"
    entry = measure_file(tmp_path / "entries/slow.py", "return 1", stall)
    board = pgdl.leaderboard(entry.parent, small_task(tmp_path, MODELS[:2]), jobs=1, time_limit=3)
    assert [failure["status"] for failure in board.failures[0]] == ["timeout"]


def test_by_default_no_output_holds_an_answer_or_a_path(task, tmp_path):
    for key in answers(task):  # gaps with so many digits that no other number in a page can equal one
        edit_json(reference_of(task), lambda all, key=key: all[key]["metrics"].update(test_acc=1 / (1.37 + int(key))))
    entries, gaps = tmp_path / "entries", answers(task)
    write(entries / "oracle.predict", json.dumps(gaps))
    write(entries / "unknown.predict", json.dumps(gaps | {"99": 1}))
    write(entries / "damaged.zip", "")
    told = f"{gaps} {tmp_path}"
    body = f"print({told!r})\nraise KeyError({told!r})"
    write(entries / "tells.py", f"import pgdl\n@pgdl.measure\ndef m(net, data, word={told!r}):\n" + indent(body, " "))
    secrets = [str(tmp_path), "weight_decay", *map(str, gaps.values())]

    def leaked(*options):
        texts = []
        for style in ("table", "json", "csv"):
            arguments = "--task", task, "--trust", "-j1", "--out", tmp_path / "out", "--format", style, *options
            texts.append(run("leaderboard", entries, *arguments).output)
            if style == "table":  # the other formats need not run it again
                texts += [path.read_text(errors="replace") for path in (tmp_path / "out").iterdir()]
                (entries / "tells.py").rename(tmp_path / "tells.py")
        (tmp_path / "tells.py").rename(entries / "tells.py")
        text = "".join(texts).replace(get_plotlyjs(), "")
        assert "KeyError" in text
        return [secret for secret in secrets if secret in text]

    assert leaked("--organizer") == secrets
    assert leaked() == []
