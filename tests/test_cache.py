import contextlib
import json
import os
import py_compile
import shutil

import pytest

import pgdl
from helpers import MODELS, imports_tensorflow, measure_file, run, run_json, small_task, write
from pgdl.data.shards import write_shards
from pgdl.running import cache, digests, reuse
from pgdl.running.entries import path_entry
from pgdl.running.messages import Reply
from pgdl.running.options import Options
from pgdl.running.plan import PlannedData, Planner
from pgdl.running.runner import Runner


def pure(file):
    file.write_text(file.read_text().replace("@pgdl.measure", "@pgdl.measure(pure=True)"))
    return file


def edit_behind_bytecode(path, text):
    """An edit that keeps the size and the time, by which Python judges its bytecode."""
    py_compile.compile(path, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    before = path.stat()
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_pure_measure_is_cached_until_its_source_or_a_model_changes(tmp_path):
    task, helper = small_task(tmp_path, MODELS[:2]), write(tmp_path / "code/helper.py", "SCALE = 1")
    file = pure(measure_file(tmp_path / "code/idea.py", "import helper\nreturn helper.SCALE + 10"))

    def again():
        results = pgdl.predict(task, file, jobs=1)
        return results.value[0], results.cached.tolist()

    assert again() == (11, [False, False])
    assert again() == (11, [True, True])
    edit_behind_bytecode(helper, "SCALE = 2")
    assert again() == (12, [False, False])
    shutil.copy(task / "model_1/weights_init.hdf5", task / "model_1/weights.hdf5")
    assert again() == (12, [True, False])


def test_a_finished_run_of_other_code_leaves_nothing_to_reuse(tmp_path, monkeypatch):
    task = small_task(tmp_path, MODELS[:1])
    source = "import os, pgdl\n@pgdl.measure\ndef idea(net, data, k=int(os.environ['K'])):\n    return k"
    for number in (1, 2):
        monkeypatch.setenv("K", str(number))
        (result,) = pgdl.predict(task, write(tmp_path / "idea.py", source)).itertuples()
        assert (result.value, result.cached, result.provenance["parameters"]) == (number, False, {"k": number})
    assert not list(cache.cache_folder().glob("[ru]*/*/*"))


def test_an_interrupted_run_resumes_only_if_a_check_agrees(tmp_path, monkeypatch):
    groups = [pgdl.open_task(small_task(tmp_path, MODELS[:3])).group()]
    file = measure_file(tmp_path / "idea.py", "return int(os.environ['K'])")

    def interrupted_run(number):
        monkeypatch.setenv("K", str(number))
        with contextlib.suppress(KeyboardInterrupt), Runner(Options(jobs=1)) as runner:
            results = runner.run(groups, runner.entries(file))
            raise KeyboardInterrupt
        return [(result.value, result.cached) for result in results]

    assert interrupted_run(1) == [(1, False)] * 3
    assert interrupted_run(2) == [(2, False)] * 3
    assert interrupted_run(2) == [(2, True)] * 3


def test_debug_imports_the_helpers_as_they_are_now(tmp_path, monkeypatch):
    task, helper = small_task(tmp_path, MODELS[:1]), write(tmp_path / "code/helper.py", "SCALE = 1")
    file = measure_file(tmp_path / "code/idea.py", "return helper.SCALE", "import helper")
    monkeypatch.syspath_prepend(helper.parent)
    assert pgdl.predict(task, file, debug=True).value[0] == 1
    edit_behind_bytecode(helper, "SCALE = 2")
    assert pgdl.predict(task, file, debug=True).value[0] == 2


def test_the_key_holds_parameters_seed_data_and_versions(tmp_path, monkeypatch):
    task = small_task(tmp_path, MODELS[:1])

    def provenance(measure="path-norm", **options):
        return pgdl.predict(task, measure, debug=True, **options).provenance[0]

    seen = [provenance(), provenance("path-norm:samples=9"), provenance(seed=1)]
    assert provenance("path-norm:over_margin=false") == seen[0]
    assert set(seen[0]) >= {"harness", "source", "model", "backend", "confined"}
    data = pgdl.load_data(task)
    write_shards(task / "dataset_1/train", data.x[::-1], data.y[::-1])
    seen.append(provenance())
    monkeypatch.setattr(digests, "versions", lambda *_: {"keras": "9"})
    assert len({json.dumps(item) for item in [*seen, provenance()]}) == 5


def test_a_cached_run_needs_no_tensorflow_and_survives_corruption_and_a_full_disk(task, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    values = run_json("score", task, "-j1")["scores"][0]["values"]
    assert not imports_tensorflow("score", task)
    assert run_json("cache", "info")["results"] == 6
    first, second, *_ = cache.cache_folder().glob("results/*/*.json")
    first.write_bytes(b"\0garbage")
    second.write_text(second.read_text().replace('"value": ', '"value": 1e9, "was": '))
    before = cache.cache_info()
    monkeypatch.setattr(cache.Path, "replace", full)
    again = run("score", task, "-j1", "--format", "json")
    assert (again.exit_code, json.loads(again.stdout)["scores"][0]["values"]) == (0, values)
    assert (again.stderr.count("No space left"), cache.cache_info()) == (1, before)
    assert run("cache", "clear").exit_code == 0
    assert run_json("cache", "info")["results"] == 0


def test_clearing_deletes_only_our_records():
    key = digests.of_value(1)
    cache.Cache(enabled=True).write("results", key, 1)
    names = ["results/thesis.txt", f"results/{key[:2]}/notes.json", "digests/ab/cd.json", "other"]
    theirs = {write(cache.cache_folder() / name, "mine") for name in names}
    assert run_json("cache", "info")["results"] == 1
    assert run("cache", "clear").exit_code == 0
    assert set(filter(cache.Path.is_file, cache.cache_folder().rglob("*"))) == theirs


@pytest.mark.parametrize("enabled", [True, False])
def test_no_cache_neither_reads_nor_writes(enabled):
    cache.Cache(enabled=enabled).write("results", "ab", 1.0)
    assert (cache.Cache(enabled=True).read("results", "ab") is not None) == enabled
    assert cache.Cache(enabled=False).read("results", "ab") is None


@pytest.mark.parametrize(
    "changed", ["model_0/weights.hdf5", "dataset_1/train/shard_0.tfrecord", "entry/complexity.py", "entry/.data/table"]
)
def test_a_job_notices_a_change_to_any_of_its_files(tmp_path, changed):
    task = small_task(tmp_path, MODELS[:1])
    write(task / "entry/complexity.py", "")
    write(task / "entry/.data/table", "")

    def plan():
        planner = Planner(cache.Cache(enabled=True), confined=True)
        return planner.jobs([pgdl.open_task(task).group()], [path_entry(task / "entry", tmp_path)], seed=0)[0]

    job = plan()
    assert (job.is_unchanged(), plan().key) == (True, job.key)
    with (task / changed).open("ab") as file:
        file.write(b"\n")
    assert not job.is_unchanged()
    assert plan().key != job.key


def test_a_model_that_is_replaced_during_the_run_is_not_stored(tmp_path):
    task = small_task(tmp_path, MODELS[:1])
    body = f"os.replace({str(task / 'model_0/weights_init.hdf5')!r}, {str(task / 'model_0/weights.hdf5')!r}); return 1"
    assert pgdl.predict(task, pure(measure_file(tmp_path / "idea.py", body))).value[0] == 1
    assert cache.cache_info()["results"] == 1  # the file's description alone


def test_a_model_that_is_replaced_between_repeats_is_opened_and_hashed_again(tmp_path):
    task = small_task(tmp_path, MODELS[:1])
    groups = [pgdl.open_task(task).group()]
    with Runner(Options()) as runner:
        entries = runner.entries("path-norm")
        (first,) = runner.run(groups, entries)
        shutil.copy(task / "model_0/weights_init.hdf5", task / "model_0/weights.hdf5")
        (second,) = runner.run(groups, entries)
    assert first.value != second.value
    assert first.provenance["model"] != second.provenance["model"]


@pytest.mark.parametrize("edited", [False, True])
def test_one_look_at_many_data_files_serves_the_results_since_the_last(tmp_path, monkeypatch, edited):
    task, looks, look = small_task(tmp_path), [], PlannedData.is_unchanged
    monkeypatch.setattr(PlannedData, "is_unchanged", lambda data: looks.append(data) or look(data))
    monkeypatch.setattr(reuse, "_SLOW_LOOK_SECONDS", -1)
    monkeypatch.setattr(reuse, "_SHARE_SPENT_LOOKING", 1e-12)
    with Runner(Options()) as runner:
        planner = Planner(cache.Cache(enabled=True), confined=False)
        jobs = planner.jobs([pgdl.open_task(task).group()], runner.entries("path-norm"), seed=0)
        keeper = reuse.Reuse(runner.store, jobs, confined=False)
        for job in jobs:
            keeper.keep(job, Reply("ok", 1.0))
        if edited:
            (task / "dataset_1/train/shard_0.tfrecord").touch()
        keeper.flush()
        assert (len(looks), len(keeper.lasting())) == (2, 1 if edited else 6)


def test_a_sweep_of_a_file_imports_it_once_to_list_it_and_once_in_each_worker(tmp_path):
    source = f"""
        import pgdl
        with open({str(tmp_path / "log")!r}, "a") as log: log.write("x")
        @pgdl.measure
        def idea(net, data, k: int = 0): return k"""
    results = pgdl.predict(small_task(tmp_path, MODELS[:1]), f"{write(tmp_path / 'idea.py', source)}:k=1/2/3")
    assert (results.value.tolist(), (tmp_path / "log").read_text()) == ([1, 2, 3], "xx")


def test_jax_keeps_compiled_programs_unless_there_is_no_cache(task, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    options = {"measures": "inverse-margin:samples=50", "repeats": 1}
    pgdl.rank(task / "model_0", task, cache=False, **options)
    assert not cache.programs_folder().exists()
    pgdl.rank(task / "model_0", task, **options)
    assert any(cache.programs_folder().iterdir())
    run("cache", "clear")
    assert not cache.programs_folder().exists()
