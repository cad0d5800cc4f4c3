import os
import signal
import sys

import psutil
import pytest

import pgdl
from helpers import MODELS, measure_file, run, run_apart, small_task, spawn, wait_for, write

FAULTS = """
import ctypes, os, subprocess, sys, time
from pathlib import Path
import numpy as np
import pgdl

def state(net, data):
    return float(net.logits(data.x[:20]).sum() + net.model.get_weights()[0].sum() + data.y.sum())

def helper():
    return 1 / 0

def hang(net, data):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
    Path(__file__).with_name("child").write_text(str(child.pid))
    ctypes.PyDLL(None).sleep(600)

def hoard(net, data):
    kept = [np.ones(2**24) for _ in range(16)]
    time.sleep(600)

def vandal(net, data):
    data.x[:] = data.y[:] = 0
    net.model.set_weights([0 * weights for weights in net.model.get_weights()])
    return 1

for name, function in {
    "before": state,
    "raises": lambda net, data: helper(),
    "exits": lambda net, data: sys.exit(3),
    "prints": lambda net, data: print("hello") or os.write(1, b"native"),
    "nan": lambda net, data: float("nan"),
    "text": lambda net, data: "1.5",
    "vandal": vandal,
    "between": state,
    "dies": lambda net, data: os._exit(7),
    "segfaults": lambda net, data: ctypes.string_at(0),
    "hangs": hang,
    "hoards": hoard,
    "after": state,
}.items():
    globals()["measure_" + name] = pgdl.measure(name=name)(function)
"""


def gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_each_fault_affects_only_its_own_result(tmp_path, capfd):
    task, file = small_task(tmp_path, MODELS[:1]), write(tmp_path / "faults.py", FAULTS)
    results = pgdl.predict(task, file, time_limit=12, memory_limit="1.5GB").set_index("measure")
    assert results.status.to_dict() == {
        **dict.fromkeys(["before", "between", "after", "prints", "vandal"], "ok"),
        **dict.fromkeys(["raises", "exits"], "error"),
        **dict.fromkeys(["nan", "text"], "invalid"),
        **dict.fromkeys(["dies", "segfaults"], "crashed"),
        "hangs": "timeout",
        "hoards": "out-of-memory",
    }
    assert results.value["before"] == results.value["between"] == results.value["after"]
    assert "in helper" in results.reason["raises"]
    assert "evaluation.py" not in results.reason["raises"]
    assert "code 7" in results.reason["dies"]
    assert "SIGSEGV" in results.reason["segfaults"]
    assert gone(int((tmp_path / "child").read_text()))
    printed = capfd.readouterr()
    assert (printed.out, printed.err) == ("", "prints on model_0: hello\n")


def test_a_file_that_cannot_be_imported_is_bad_input(task, tmp_path):
    for text, message in [("def f(:", "SyntaxError"), ("import os; os._exit(1)", "code 1"), ("x = 1", "@pgdl.measure")]:
        result = run("score", task, "-m", write(tmp_path / "idea.py", text))
        assert (result.exit_code, message in result.stderr) == (2, True), result.output


def test_debug_raises_in_this_process(task, tmp_path):
    with pytest.raises(KeyError, match=str(os.getpid())):
        pgdl.score(task, measure_file(tmp_path / "idea.py", "raise KeyError(os.getpid())"), debug=True)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_command(task, tmp_path, how):
    started = tmp_path / "started"
    body = f"subprocess.Popen(['sleep', '600']); open({str(started)!r}, 'w'); ctypes.PyDLL(None).sleep(600)"
    file = measure_file(tmp_path / "slow.py", body, "import ctypes, subprocess")
    process = spawn("score", task, "-m", file, "-j1", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for(started.exists)
    family = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
    process.send_signal(how)
    _, errors = process.communicate(timeout=60)
    wait_for(lambda: all(map(gone, family)), 30)
    if how == signal.SIGINT:
        assert (process.returncode, "Traceback" in errors) == (130, False)


def test_a_killed_run_resumes_and_two_at_once_agree(task, tmp_path):
    log, go = tmp_path / "log", tmp_path / "go"
    body = f"""
        while os.path.exists({str(log)!r}) and os.path.getsize({str(log)!r}) == 3 and not os.path.exists({str(go)!r}):
            open({str(go)!r} + '-waiting', 'w'); time.sleep(0.1)
        with open({str(log)!r}, 'a') as file: file.write('x')
        return net.layers[0].kernel.sum()"""
    arguments = "predict", task, "-m", measure_file(tmp_path / "idea.py", body), "-j1", "--format", "csv"
    process = spawn(*arguments)
    wait_for((tmp_path / "go-waiting").exists)
    family = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
    process.kill()
    process.communicate()
    wait_for(lambda: all(map(gone, family)))
    go.touch()
    outputs = [process.communicate()[0].splitlines() for process in [spawn(*arguments), spawn(*arguments)]]
    assert 6 <= len(log.read_text()) <= 9
    assert [line.split(",")[4] for line in outputs[0]] == [line.split(",")[4] for line in outputs[1]]
    assert [line.split(",")[7] for line in outputs[0]].count("True") >= 3
    assert run_apart(*arguments).stdout.count(",True,") == 6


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


def test_work_on_the_data_is_done_once_among_workers(task, tmp_path):
    prelude = f"""
@pgdl.per_task
def centre(data):
    with open({str(tmp_path / "log")!r}, "a") as file: file.write("x")
    return data.x.mean(axis=0)
"""
    body = "mine = centre(data); total = mine.sum(); mine[:] = 0; time.sleep(1); return total"
    results = pgdl.predict(task, measure_file(tmp_path / "idea.py", body, prelude), jobs=2)
    assert results.value.tolist() == pytest.approx([pgdl.load_data(task).x.mean(axis=0).sum()] * 6)
    assert (tmp_path / "log").read_text() == "x"
