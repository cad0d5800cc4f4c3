import pytest

import pgdl
from helpers import MODELS, small_task, write
from pgdl.running import dispatch, machine

GB = 2**30


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": 2 * GB}),
        ("0::/", {"memory.max": 8 * GB, "memory.high": 2 * GB}),
        ("5:cpu:/other\n4:memory:/job\n0::/", {"memory/job/memory.limit_in_bytes": 2 * GB}),
        ("4:blkio,memory:/docker/abc", {"memory/memory.limit_in_bytes": 2 * GB}),
    ],
)
def test_the_limit_of_a_control_group_or_of_one_above_it(tmp_path, membership, files):
    write(tmp_path / "proc/self/cgroup", f"{membership}\n")
    for name, limit in files.items():
        write(tmp_path / "sys/fs/cgroup" / name, f"{limit}\n")
    assert min(machine.cgroup_limits(tmp_path)) == 2 * GB


@pytest.mark.parametrize(
    "variables", [{"SLURM_MEM_PER_NODE": "2048"}, {"SLURM_MEM_PER_CPU": "512", "SLURM_CPUS_ON_NODE": "4"}]
)
def test_slurm_limits_the_memory_and_so_the_workers(monkeypatch, variables):
    monkeypatch.setattr(machine, "cores", lambda: 64)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")
    assert machine.memory() > 2 * GB
    for name, text in variables.items():
        monkeypatch.setenv(name, text)
    assert machine.memory() == 2 * GB
    assert machine.cpu_workers(large_models=False) <= 2


def test_a_gpu_that_cannot_be_used_does_not_decide_the_number_of_workers(tmp_path, monkeypatch):
    class Started(Exception):
        pass

    def start(size, limits):
        raise Started(size)

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")
    monkeypatch.setattr(machine, "cpu_workers", lambda **_: 3)
    monkeypatch.setattr(dispatch, "LocalPool", start)
    with pytest.raises(Started, match="3"):
        pgdl.predict(small_task(tmp_path, MODELS[:4]), "parameter-count")
