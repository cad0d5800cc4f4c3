import json
import os
import signal
import sys

import psutil
import pytest

import pgdl
from helpers import MODELS, measure_file, run, run_apart, small_task, spawn, wait_for, write
from pgdl.running import sandbox
from pgdl.running.cache import cache_folder

FAULTS = """
import ctypes, os, subprocess, sys, tempfile, time
from pathlib import Path
import numpy as np
import pgdl

def state(net, data):
    return float(net.logits(data.x[:20]).sum() + net.model.get_weights()[0].sum() + data.y.sum())

def helper():
    return 1 / 0

def hang(net, data):
    daemon = subprocess.check_output("setsid sleep 600 >/dev/null 2>&1 & echo $!", shell=True, text=True)
    Path(__file__).with_name("left").write_text(f"{daemon.strip()} {tempfile.mkstemp()[1]}")
    ctypes.PyDLL(None).sleep(600)

def hoard(net, data):
    kept = [np.ones(2**24) for _ in range(16)]
    time.sleep(600)

def vandal(net, data):
    data.x[:] = data.y[:] = 0
    net.model.set_weights([0 * weights for weights in net.model.get_weights()])
    return 1

FAULTS = {
    "state": state,
    "raises": lambda net, data: helper(),
    "exits": lambda net, data: sys.exit(3),
    "prints": lambda net, data: print("hello") or os.write(1, b"native" * 100_000),
    "nan": lambda net, data: float("nan"),
    "text": lambda net, data: "1.5",
    "vandal": vandal,
    "keras": lambda net, data: net.origin.model()(np.zeros((1, 2))),
    "dies": lambda net, data: os._exit(7),
    "segfaults": lambda net, data: ctypes.string_at(0),
    "hangs": hang,
    "hoards": hoard,
}

@pgdl.measure
def fault(net, data, kind, turn=""):
    return FAULTS[kind](net, data)
"""


def gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_each_fault_affects_only_its_own_result(tmp_path, capfd):
    task, file = small_task(tmp_path, MODELS[:1]), write(tmp_path / "faults.py", FAULTS)
    statuses = {
        "state,turn=before": "ok",
        **dict.fromkeys(["raises", "exits", "keras"], "error"),
        **dict.fromkeys(["nan", "text"], "invalid"),
        **dict.fromkeys(["prints", "vandal", "state,turn=between"], "ok"),
        **dict.fromkeys(["dies", "segfaults"], "crashed"),
        "hangs": "timeout",
        "hoards": "out-of-memory",
        "state,turn=after": "ok",
    }
    specs = [f"{file}:kind={kind}" for kind in statuses]
    results = pgdl.predict(task, specs, time_limit=10, memory_limit="1.5GB").set_axis(list(statuses))
    assert results.status.to_dict() == statuses
    assert results.value.filter(like="state").nunique() == 1
    assert "in helper" in results.reason["raises"]
    assert "evaluation.py" not in results.reason["raises"]
    assert "\x1b" not in results.reason["keras"]
    assert "code 7" in results.reason["dies"]
    assert "SIGSEGV" in results.reason["segfaults"]
    daemon, temporary_file = (tmp_path / "left").read_text().split(maxsplit=1)
    assert (gone(int(daemon)), os.path.exists(temporary_file)) == (True, False)  # noqa: PTH110
    printed = capfd.readouterr()
    assert (printed.out, printed.err) == ("", "fault:kind=prints on model_0: hello\n")


def test_a_file_that_cannot_be_imported_is_bad_input(task, tmp_path):
    for text, message in [("def f(:", "SyntaxError"), ("import os; os._exit(1)", "code 1"), ("x = 1", "@pgdl.measure")]:
        result = run("score", task, "-m", write(tmp_path / "idea.py", text))
        assert (result.exit_code, message in result.stderr) == (2, True), result.output


def test_debug_raises_in_this_process(task, tmp_path):
    with pytest.raises(KeyError, match=str(os.getpid())):
        pgdl.score(task, measure_file(tmp_path / "idea.py", "raise KeyError(os.getpid())"), debug=True)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_process_or_temporary_file_outlives_the_command(task, tmp_path, how, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(temporary := write(tmp_path / "temporary/mine", "").parent))
    started = tmp_path / "started"
    body = f"""
        tempfile.mkdtemp(); os.system("setsid sleep 600 &")
        open({str(started)!r}, "w"); ctypes.PyDLL(None).sleep(600)"""
    file = measure_file(tmp_path / "slow.py", body, "import ctypes, tempfile")
    process = spawn("score", task, "-m", file, "-j1", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for(started.exists)
    family = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
    wait_for(lambda: "sleep" in [child.name() for child in psutil.Process(process.pid).children(recursive=True)], 30)
    process.send_signal(how)
    _, errors = process.communicate(timeout=60)
    wait_for(lambda: all(map(gone, family)), 30)
    assert [path.name for path in temporary.iterdir()] == ["mine"]
    if how == signal.SIGINT:
        assert (process.returncode, "Traceback" in errors) == (130, False)


def test_a_killed_run_resumes(task, tmp_path):
    log, go = tmp_path / "log", tmp_path / "go"
    body = f"""
        while os.path.exists({str(log)!r}) and os.path.getsize({str(log)!r}) == 3 and not os.path.exists({str(go)!r}):
            open({str(go)!r} + '-waiting', 'w'); time.sleep(0.1)
        with open({str(log)!r}, 'a') as file: file.write('x')
        return net.layers[0].kernel.sum()"""
    arguments = "predict", task, "-m", measure_file(tmp_path / "idea.py", body), "-j1", "--format", "json"
    process = spawn(*arguments)
    wait_for((tmp_path / "go-waiting").exists)
    family = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
    process.kill()
    process.communicate()
    wait_for(lambda: all(map(gone, family)))
    go.touch()
    rows = json.loads(run_apart(*arguments).stdout)["results"]
    assert len(log.read_text()) == 7  # one of the first three was computed again, as a check
    assert [row["cached"] for row in rows].count(True) == 3
    sums = [pgdl.load_network(task / model).layers[0].kernel.sum() for model in MODELS]
    assert [row["value"] for row in rows] == pytest.approx(sums)


def test_a_script_needs_no_main_guard_and_may_define_its_measure(task, tmp_path):
    script = f"""
        import pgdl
        scale = 3
        def mine(net, data):
            return scale * len(net.layers)
        print(pgdl.predict({str(task)!r}, mine, jobs=1).value.tolist())"""
    process = psutil.Popen([sys.executable, write(tmp_path / "script.py", script)], stdout=-1, stderr=-1, text=True)
    assert process.communicate() == (f"{[12.0] * 6}\n", "")


def test_a_leaking_worker_is_replaced(task, tmp_path):
    file = measure_file(tmp_path / "leak.py", "KEPT.append(np.ones(2**24)); return len(KEPT)", "KEPT = []")
    assert pgdl.predict(task, file, jobs=1).value.max() < 6


def test_only_an_entrys_own_failure_is_remembered(tmp_path, bubblewrap, capsys):
    task, entries = small_task(tmp_path, MODELS[:2]), tmp_path / "entries"
    measure_file(entries / "raises.py", "raise ValueError('no')")
    measure_file(entries / "killed.py", "os.kill(os.getpid(), 9)")
    measure_file(entries / "full.py", "open('/dev/full', 'wb', 0).write(b'x')")
    assert set(pgdl.leaderboard(entries, task, jobs=1).status) == {"failed"}
    (record,) = cache_folder().glob("failures/*/*.json")
    assert "ValueError" in record.read_text()
    (entries / "killed.py").unlink()
    (entries / "full.py").unlink()
    pgdl.leaderboard(entries, task, jobs=1)
    assert "raises.py failed toy in an earlier run. `pgdl cache clear --failures`" in capsys.readouterr().err
    assert (run("cache", "clear", "--failures").exit_code, record.exists()) == (0, False)


def test_a_sandbox_that_does_not_start_is_not_remembered(tmp_path, bubblewrap, monkeypatch):
    monkeypatch.setattr(sandbox, "SCRATCH_BYTES", "no size")
    entries = measure_file(tmp_path / "entries/sound.py", "return 1").parent
    assert pgdl.leaderboard(entries, small_task(tmp_path, MODELS[:2]), jobs=1).status[0] == "failed"
    assert not list(cache_folder().glob("failures/*/*"))
