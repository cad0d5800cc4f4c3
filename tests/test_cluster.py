import json
import subprocess
import sys

import psutil
import pytest

import pgdl
from helpers import measure_file, run, run_json, small_task, spawn, wait_for, write
from pgdl.running import machine

pytest.importorskip("distributed")
from pgdl.running.cluster import Seats

DASK = [sys.executable, "-m", "dask"]


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address, and two workers."""
    file, quiet = tmp_path / "scheduler.json", {"stderr": subprocess.DEVNULL}
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
    processes = [psutil.Popen([*DASK, "scheduler", "--port", "0", *local], **quiet)]
    wait_for(lambda: file.exists() and file.read_text().endswith("}"))
    processes += [psutil.Popen([*DASK, "worker", "--nthreads", "1", *local], **quiet) for _ in range(2)]
    yield json.loads(file.read_text())["address"], processes[1:]
    for process in processes:
        kill_dask(process)


def kill_dask(process):
    """Dask's own processes, and none of ours."""
    if process.poll() is None:
        for member in [process, *process.children()]:
            member.kill()
        process.wait()


def test_same_values_with_a_worker_killed_midway(cluster, task, tmp_path):
    (address, workers), go = cluster, tmp_path / "go"
    body = f"""
        open({str(tmp_path)!r} + f"/at-{{os.getpid()}}", "w")
        while not os.path.exists({str(go)!r}): time.sleep(0.1)
        return net.margins(data.sample(50)).mean()"""
    arguments = "score", task, "-m", measure_file(tmp_path / "idea.py", body), "--seed", "3", "--no-cache"
    process = spawn(*arguments, "--scheduler", address, "--format", "json")
    wait_for(lambda: len(list(tmp_path.glob("at-*"))) == 2)
    kill_dask(workers[0])
    go.touch()
    remote = json.loads(process.communicate(timeout=180)[0])["scores"][0]["values"]
    assert remote == pytest.approx(run_json(*arguments, "--debug")["scores"][0]["values"], rel=1e-5)
    ours = [int(path.name[3:]) for path in tmp_path.glob("at-*") if int(path.name[3:]) != psutil.Process().pid]
    wait_for(lambda: not any(psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie" for pid in ours))


def test_limits_and_the_sandbox_hold_there_too(cluster, tmp_path, bubblewrap):
    task, secret = small_task(tmp_path, ["model_0", "model_1"]), write(tmp_path / "secret", "1")
    measure_file(tmp_path / "entries/reader.py", f"return data.x.sum() + int(open({str(secret)!r}).read())")
    measure_file(tmp_path / "entries/sleeper.py", "time.sleep(600)")
    board = pgdl.leaderboard(tmp_path / "entries", task, scheduler=cluster[0], time_limit=5, organizer=True)
    reader, sleeper = (failures[0] for failures in board.failures)
    assert f"No such file or directory: '{secret}'" in reader["reason"]
    assert sleeper["status"] == "timeout"


def test_a_bad_address_is_bad_input(task):
    result = run("score", task, "--scheduler", "nonsense://127.0.0.1:1")
    assert (result.exit_code, "no Dask scheduler answers" in result.stderr) == (2, True)


def test_dask_workers_on_one_node_divide_it(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 16)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3")
    workers = [Seats(tmp_path, name, threads=2) for name in ("a", "b")]
    shares = [seats.share(thread) for seats in workers for thread in range(2)]
    assert shares == [machine.Share(4, gpu) for gpu in "0123"]
